"""Causal streaming convolutions over time-major tensors [n, steps, channels], each as one matmul."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn import functional

from gateway.nn.checkpoints import Weights
from gateway.nn.linear import Linear
from gateway.nn.precision import TensorOptions

_LOG2_E, _ONE = torch.tensor(math.log2(math.e)), torch.tensor(1.0)


def elu(x: Tensor) -> Tensor:
    if not x.is_cpu:
        return functional.elu(x)
    # torch's CPU kernel for elu is 20 times slower, and exp is 4 times slower than exp2.
    # f32 keeps exp(x) - 1 precise near zero.
    x_f32 = x.float()
    negative_branch = x_f32.clamp(max=0).mul_(_LOG2_E).exp2_().sub_(_ONE)
    return torch.maximum(x_f32, negative_branch, out=negative_branch).to(x.dtype)


class ConvStateLayout:
    """Assigns each convolution a range of columns in the row that holds a stream's state."""

    def __init__(self) -> None:
        self.width = 0

    def allocate_state(self, step_count: int, channel_count: int) -> ConvState:
        start, self.width = self.width, self.width + step_count * channel_count
        return ConvState(slice(start, self.width), step_count, channel_count)


class ConvState:
    """Locates the last `step_count` inputs of one convolution in the state rows [n, width]."""

    def __init__(self, columns: slice, step_count: int, channel_count: int) -> None:
        self._columns, self._step_count, self._channel_count = columns, step_count, channel_count

    def get_view(self, states: Tensor) -> Tensor:
        return states[:, self._columns].view(-1, self._step_count, self._channel_count)

    def prepend_to(self, x: Tensor, states: Tensor) -> Tensor:
        """Return the stored inputs followed by x, and store the newest inputs in `states`."""
        previous_inputs = self.get_view(states)
        joined = torch.cat([previous_inputs, x], 1)
        previous_inputs.copy_(joined[:, -self._step_count :])
        return joined


class ConvStateCache:
    """One row of convolution state per slot. A row is uninitialized until a stream starts in its slot."""

    def __init__(self, layout: ConvStateLayout, slot_count: int, options: TensorOptions) -> None:
        self._storage = torch.empty(slot_count, layout.width, device=options.device, dtype=options.dtype)

    @contextmanager
    def gather_state(self, slots: Sequence[int], starting_rows: Sequence[int]) -> Iterator[Tensor]:
        """Yield a copy of the rows of `slots`, with `starting_rows` zeroed, and write it back on exit."""
        index = torch.tensor(slots).to(self._storage.device, non_blocking=True)
        rows = self._storage.index_select(0, index)
        for row in starting_rows:
            rows[row] = 0
        yield rows
        self._storage.index_copy_(0, index, rows)


class Conv:
    """`weight` is [out_channels, in_channels, kernel_size], and kernel_size must exceed `stride`."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        stride: int,
        layout: ConvStateLayout,
        options: TensorOptions,
    ) -> None:
        _, in_channels, kernel_size = weight.shape
        self._window_size, self._hop_size = kernel_size * in_channels, stride * in_channels
        self._linear = Linear(weight.transpose(1, 2).flatten(1), bias, options)
        self.state = layout.allocate_state(kernel_size - stride, in_channels)

    def __call__(self, x: Tensor, states: Tensor) -> Tensor:
        windows = self.state.prepend_to(x, states).flatten(1).unfold(1, self._window_size, self._hop_size)
        return self._linear(windows.contiguous())


def load_conv(
    weights: Weights, name: str, stride: int, layout: ConvStateLayout, options: TensorOptions
) -> Conv:
    weight, bias = weights[f"{name}.conv.conv.weight"], weights.get(f"{name}.conv.conv.bias")
    return Conv(weight, bias, stride, layout, options)


class TransposedConv:
    """Upsampling with kernel_size = 2 * stride, as a size-2 convolution that emits `stride` steps."""

    def __init__(self, weights: Weights, name: str, layout: ConvStateLayout, options: TensorOptions) -> None:
        weight, bias = weights[f"{name}.convtr.convtr.weight"], weights[f"{name}.convtr.convtr.bias"]
        in_channels, self._out_channels, kernel_size = weight.shape
        # The kernel's second half overlaps the output of the next input, so it weights the older input.
        halves = weight.reshape(in_channels, self._out_channels, 2, kernel_size // 2).flip(2)
        taps = halves.permute(3, 1, 0, 2).reshape(-1, in_channels, 2)
        self._conv = Conv(taps, bias.repeat(kernel_size // 2), 1, layout, options)

    def __call__(self, x: Tensor, states: Tensor) -> Tensor:
        return self._conv(x, states).view(len(x), -1, self._out_channels)


class ResidualBlock:
    def __init__(self, weights: Weights, name: str, layout: ConvStateLayout, options: TensorOptions) -> None:
        self._reduce = load_conv(weights, f"{name}.block.1", 1, layout, options)
        expand_name = f"{name}.block.3.conv.conv"
        self._expand = Linear(
            weights[f"{expand_name}.weight"][:, :, 0], weights[f"{expand_name}.bias"], options
        )

    def __call__(self, x: Tensor, states: Tensor) -> Tensor:
        return self._expand.forward_add(elu(self._reduce(elu(x), states)), x)
