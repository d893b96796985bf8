"""CUDA graphs, which launch the hundreds of small kernels of a step in one call."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

type GraphFunction = Callable[..., Tensor]
type ReplayFunction = Callable[[], Tensor]

_BATCH_SIZE_STEP = 64  # maximum difference between consecutive captured batch sizes


class _CudaRecorder:
    def __init__(self) -> None:
        # The graphs can share one memory pool, because each result is cloned right after its replay.
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, function: GraphFunction, inputs: Sequence[Tensor]) -> ReplayFunction:
        function(*inputs)  # warm-up: kernels compile on first use, which a capture does not allow
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool):
            result = function(*inputs)

        def replay_graph() -> Tensor:
            graph.replay()
            return result

        return replay_graph


# By device type.
GRAPH_RECORDERS: dict[str, Callable[[], Callable[[GraphFunction, Sequence[Tensor]], ReplayFunction]]] = {
    "cuda": _CudaRecorder
}


def _get_padded_batch_size(row_count: int, max_batch_size: int) -> int:
    """Return the smallest captured batch size that holds `row_count` rows."""
    return min(
        1 << (row_count - 1).bit_length(),
        -(-row_count // _BATCH_SIZE_STEP) * _BATCH_SIZE_STEP,
        max_batch_size,
    )


class CudaGraphRunner:
    """Runs `function` as a graph if the device supports it. The first call captures all batch sizes.

    All inputs have the same row count, and are padded by repeating the last row. `function` must not depend
    on mutable host state, and must be idempotent. With `is_stateful`, it updates its last input in place.
    """

    def __init__(
        self, function: GraphFunction, device: torch.device, max_batch_size: int, *, is_stateful: bool = False
    ) -> None:
        self._function, self._device = function, device
        self._max_batch_size, self._is_stateful = max_batch_size, is_stateful
        self._record_graph = GRAPH_RECORDERS[device.type]() if device.type in GRAPH_RECORDERS else None
        self._input_buffers: list[Tensor] = []
        self._graphs: dict[int, ReplayFunction] = {}

    def __call__(self, *inputs: Tensor) -> Tensor:
        if self._record_graph is None:
            return self._function(*(tensor.to(self._device) for tensor in inputs))
        if not self._graphs:
            self._input_buffers = [
                x.new_empty(self._max_batch_size, *x.shape[1:], device=self._device) for x in inputs
            ]
            self._copy_inputs(inputs, self._max_batch_size)
            batch_sizes = {
                _get_padded_batch_size(row_count + 1, self._max_batch_size)
                for row_count in range(self._max_batch_size)
            }
            # Largest first, so that the smaller graphs reuse its memory.
            for batch_size in sorted(batch_sizes, reverse=True):
                self._graphs[batch_size] = self._record_graph(
                    self._function, [buffer[:batch_size] for buffer in self._input_buffers]
                )
        row_count = len(inputs[0])
        self._copy_inputs(inputs, batch_size := _get_padded_batch_size(row_count, self._max_batch_size))
        result = self._graphs[batch_size]()[:row_count].clone()
        if self._is_stateful:
            inputs[-1].copy_(self._input_buffers[-1][:row_count])
        return result

    def _copy_inputs(self, inputs: Sequence[Tensor], batch_size: int) -> None:
        for buffer, tensor in zip(self._input_buffers, inputs, strict=True):
            buffer[: (row_count := len(tensor))].copy_(tensor, non_blocking=True)
            if row_count < batch_size:
                buffer[row_count:batch_size] = buffer[row_count - 1]
