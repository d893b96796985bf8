"""A fake of CUDA graphs for the CPU. It replays the recorded operators on the same memory, without the Python
code around them. It shows that a step can be captured, not that CUDA accepts the capture.
"""

import ctypes
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

# These operators transfer a value to or from the host.
HOST_TRANSFER_OPERATORS = ("_local_scalar_dense", "item", "nonzero", "lift_fresh")


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator.overloadpacket.__name__ not in HOST_TRANSFER_OPERATORS, operator
        result = operator(*args, **(kwargs or {}))
        # `to` and `reshape` count as views, but may copy.
        if not operator.is_view or (torch.is_tensor(result) and not torch._C._is_alias_of(result, args[0])):
            self.calls.append((operator, args, kwargs or {}, result))
        return result


@torch.library.custom_op("gateway_tests::compute_attention", mutates_args=())
def compute_attention(
    queries: Tensor,
    storage: Tensor,
    scales: Tensor | None,
    ring_descriptors: Tensor,
    layer_index: int,
    plane_count: int,
    context: int,
) -> Tensor:
    """The reference for the kernel of that name. It is a custom operator, so that it can be recorded."""
    if scales is not None:
        storage = storage * scales
    row_count, step_count, head_count, head_dim = queries.shape
    output = queries.new_zeros(row_count, step_count, head_count, head_dim)
    for row, (offset, capacity, length) in enumerate(ring_descriptors.tolist()):
        if not length:
            continue
        byte_count = (layer_index + 1) * 2 * plane_count * capacity * head_dim * storage.itemsize
        buffer = (ctypes.c_char * byte_count).from_address(storage.data_ptr() + offset * storage.itemsize)
        ring = torch.frombuffer(buffer, dtype=storage.dtype).view(-1, 2, plane_count, capacity, head_dim)[
            layer_index, :, :head_count
        ]
        for step in range(step_count):
            position = length - step_count + step
            key_positions = torch.arange(max(position - context + 1, length - capacity, 0), position + 1)
            keys, values = ring[:, :, key_positions % capacity].float()
            query = queries[row, step, :, None].float()
            output[row, step] = functional.scaled_dot_product_attention(query, keys, values)[:, 0]
    return output.flatten(2)


@torch.library.custom_op("gateway_tests::write_cache", mutates_args=("storage", "scales"))
def write_cache(
    qkv: Tensor,
    rotations: Tensor | None,
    storage: Tensor,
    scales: Tensor | None,
    ring_descriptors: Tensor,
    layer_index: int,
    plane_count: int,
) -> Tensor:
    """The reference for the kernel of that name. `storage` is [layers, 2, slots, heads, capacity, d]."""
    rotated = qkv.to(torch.float32, copy=True)
    if rotations is not None:
        rotated.view(torch.complex64)[:, :, :2] *= torch.view_as_complex(rotations)[:, :, None, None]
    for row, (offset, capacity, length) in enumerate(ring_descriptors.tolist()):
        for position, entry in enumerate(rotated[row, :, 1:], length - qkv.shape[1]):
            index = layer_index, slice(None), offset // storage.stride(2), slice(None), position % capacity
            if scales is not None:
                scales[index] = entry.abs().amax(-1, keepdim=True).clamp(min=1e-12) / 127
                entry = (entry / scales[index]).round()
            storage[index] = entry
    return rotated[:, :, 0].to(qkv.dtype).contiguous()


def record_graph(function, inputs):
    function(*inputs)  # the warm-up, as in the real recorder
    with OperatorRecorder() as recorder, mock.patch.object(Tensor, "is_cpu", False):
        result = function(*inputs)

    def replay_graph():
        for operator, args, kwargs, recorded_result in recorder.calls:
            new_result = operator(*args, **kwargs)
            for target, source in (
                [(recorded_result, new_result)]
                if torch.is_tensor(recorded_result)
                else zip(recorded_result, new_result, strict=True)
            ):
                target.copy_(source)
        return result

    return replay_graph
