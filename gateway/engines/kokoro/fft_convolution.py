"""Convolution by short FFTs, as three matrix products. It needs 2 to 4 times fewer multiplications.

Time is split into overlapping blocks. A real DFT turns each block's convolution into one complex product per
frequency, and each of those takes three real products. The result equals the direct one, up to rounding.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from gateway.engines.onnx_graph import GraphBuilder

# By kernel size. A longer block saves products, but its transforms and its weights grow.
_BLOCK_SIZES = {3: 8, 7: 20, 11: 28}

type Matrix = NDArray[np.float32]


def build_indexes(
    step_count: int, kernel_size: int, dilation: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the input step for each [position in a block, block], and each output step's row among them.

    A dilated convolution is `dilation` interleaved ordinary ones. Step `step_count` stands for the padding.
    """
    block_size = _BLOCK_SIZES[kernel_size]
    span = (block_size - kernel_size + 1) * dilation
    block_starts = (np.arange(0, step_count, span)[:, None] + np.arange(dilation)).ravel()
    steps = block_starts + dilation * (np.arange(block_size)[:, None] - kernel_size // 2)
    block_index, offset = np.divmod(np.arange(step_count), span)
    rows = offset // dilation * len(block_starts) + block_index * dilation + offset % dilation
    return np.where((steps >= 0) & (steps < step_count), steps, step_count), rows


def add_convolution(builder: GraphBuilder, x: str, weight: Matrix, indexes: tuple[str, str]) -> str:
    """`x` is [steps, channels], `weight` is [outputs, inputs, kernel], `indexes` are from `build_indexes`."""
    add = builder.add_node
    channel_count, _, kernel_size = weight.shape
    input_transform, kernel_transform, output_transform = _build_transforms(kernel_size)
    product_count, block_size = input_transform.shape
    blocks = add("Gather", add("Pad", x, [0, 0, 1, 0]), indexes[0])
    factors = add("MatMul", input_transform, add("Reshape", blocks, [block_size, -1]))
    weights = np.einsum("pk,oik->pio", kernel_transform, weight, optimize=True)
    products = add("MatMul", add("Reshape", factors, [product_count, -1, channel_count]), weights)
    outputs = add("MatMul", output_transform, add("Reshape", products, [product_count, -1]))
    return add("Gather", add("Reshape", outputs, [-1, channel_count]), indexes[1])


@cache
def _build_transforms(kernel_size: int) -> tuple[Matrix, Matrix, Matrix]:
    size = _BLOCK_SIZES[kernel_size]
    inputs, kernels, outputs = [], [], []
    for frequency in range(size // 2 + 1):
        angles = 2 * np.pi * frequency * np.arange(size) / size
        cos, sin = np.cos(angles), np.sin(angles)
        if frequency in (0, size // 2):  # real, and without a mirror image
            inputs.append(cos)
            kernels.append(cos)
            outputs.append(cos / size)
        else:
            inputs += cos - sin, cos, -sin
            kernels += cos, sin - cos, cos + sin
            outputs += 2 * (cos - sin) / size, -2 * sin / size, -2 * cos / size
    return (
        np.array(inputs, np.float32),
        np.array(kernels, np.float32)[:, :kernel_size],
        np.array(outputs, np.float32).T[: size - kernel_size + 1],
    )
