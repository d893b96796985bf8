"""Linear layers. On x86 CPUs, their weights are prepacked for oneDNN or FBGEMM."""

import torch
from torch import Tensor
from torch.nn import functional

from gateway.nn import onednn
from gateway.nn.checkpoints import Weights
from gateway.nn.fbgemm import Float16Matmul, Int8Matmul
from gateway.nn.precision import TensorOptions

# oneDNN selects a blocked layout by batch size. The layout for 64 serves all sizes without repacking.
_PACKING_BATCH_SIZE = 64


class Linear:
    """Maps x [..., in_features] to [..., out_features]."""

    def __init__(self, weight: Tensor, bias: Tensor | None, options: TensorOptions) -> None:
        self._bias = None if bias is None else options.copy_to_device(bias)
        is_x86 = onednn.is_available(options.device)
        self._narrow_matmul: Int8Matmul | Float16Matmul | None = None
        if options.int8:
            if not is_x86:
                raise ValueError("int8 weights need an x86 CPU with AVX2 or later")
            self._narrow_matmul = Int8Matmul(weight)
        elif is_x86 and options.dtype == torch.float32 and weight.dtype.itemsize == 2:
            self._narrow_matmul = Float16Matmul(weight)
        self._is_packed = is_x86 and onednn.is_dtype_supported(options.dtype) and not self._narrow_matmul
        if self._narrow_matmul:
            return
        self._weight = options.copy_to_device(weight)
        if self._is_packed:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, _PACKING_BATCH_SIZE)
            self._linear_op = torch.ops.mkldnn._linear_pointwise.default
            self._linear_binary_op = torch.ops.mkldnn._linear_pointwise.binary

    def __call__(self, x: Tensor) -> Tensor:
        if self._narrow_matmul:
            output = self._narrow_matmul(x.float())
            return (output if self._bias is None else output.add_(self._bias)).to(x.dtype)
        if not self._is_packed:
            return functional.linear(x, self._weight, self._bias)
        y: Tensor = self._linear_op(x, self._weight, self._bias, "none", [], "")
        return y

    def forward_gelu(self, x: Tensor) -> Tensor:
        """Return gelu(self(x)), fused if the weight is packed."""
        if not self._is_packed:
            return functional.gelu(self(x))
        y: Tensor = self._linear_op(x, self._weight, self._bias, "gelu", [], "none")
        return y

    def forward_add(self, x: Tensor, residual: Tensor) -> Tensor:
        """Return self(x) + residual, in one operation where possible. `residual` may be overwritten."""
        if x.is_cuda and self._bias is None:
            residual.view(-1, len(self._weight)).addmm_(x.flatten(0, -2), self._weight.T)
            return residual
        if not self._is_packed:
            return self(x).add_(residual)
        y: Tensor = self._linear_binary_op(x, residual, self._weight, self._bias, "add")
        return y


def load_linear(weights: Weights, name: str, options: TensorOptions, scale: Tensor | None = None) -> Linear:
    """Load the layer `name`, with `scale` [out_features] folded into its weight and bias."""
    weight, bias = weights[f"{name}.weight"], weights.get(f"{name}.bias")
    if scale is not None:
        weight = weight.float() * scale[:, None]
        bias = None if bias is None else bias.float() * scale
    return Linear(weight, bias, options)
