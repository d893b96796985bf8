"""The private torch operators that `gateway.nn` calls. Run these before raising torch's version bound."""

import pytest
import torch
from torch.nn import functional

from gateway.nn import onednn
from gateway.nn.fbgemm import Int8Matmul
from gateway.nn.linear import Linear
from gateway.nn.precision import DTYPES, TensorOptions, select_dtype
from tests.nn.tiny_models import CPU

pytestmark = pytest.mark.skipif(not onednn.is_available(CPU), reason="needs oneDNN on an x86 CPU")

IN_FEATURES, OUT_FEATURES = 96, 80
BATCH_SIZES = (1, 3, 64, 130)  # around the batch size that the weights are packed for


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_linear_and_fused_ops_match_functional(dtype, has_bias):
    weight = (torch.randn(OUT_FEATURES, IN_FEATURES) * IN_FEATURES**-0.5).to(dtype)
    bias = torch.randn(OUT_FEATURES).to(dtype) if has_bias else None
    layer = Linear(weight, bias, TensorOptions(CPU, dtype))
    assert layer._weight.is_mkldnn == onednn.is_dtype_supported(dtype)
    # In f32, this also separates the exact GELU from its tanh approximation.
    tolerance = 1e-5 if dtype == torch.float32 else 4 * torch.finfo(dtype).eps
    for batch_size in BATCH_SIZES:
        x = torch.randn(batch_size, 2, IN_FEATURES).to(dtype)
        residual = torch.randn(batch_size, 2, OUT_FEATURES).to(dtype)
        output = functional.linear(x.float(), weight.float(), bias.float() if has_bias else None)
        expected = [output, functional.gelu(output), output + residual, residual.clone()]
        actual = [layer(x), layer.forward_gelu(x), layer.forward_add(x, residual), residual]
        torch.testing.assert_close(
            actual, [tensor.to(dtype) for tensor in expected], atol=tolerance, rtol=tolerance
        )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_dtype_query_predicts_whether_packing_succeeds(dtype):
    weight = torch.ones(OUT_FEATURES, IN_FEATURES, dtype=dtype)
    if onednn.is_dtype_supported(dtype):
        assert torch.ops.mkldnn._reorder_linear_weight(weight, 64).is_mkldnn
    else:
        with pytest.raises(RuntimeError, match="needs the cpu support"):
            torch.ops.mkldnn._reorder_linear_weight(weight, 64)


@pytest.mark.parametrize("weight_dtype", [torch.bfloat16, torch.float16])
def test_f32_layer_with_16_bit_weights_has_f32_precision(weight_dtype):
    weight, bias = (torch.randn(OUT_FEATURES, IN_FEATURES) / 50).to(weight_dtype), torch.randn(OUT_FEATURES)
    layer = Linear(weight, bias, TensorOptions(CPU, torch.float32))
    assert layer._narrow_matmul
    for batch_size in BATCH_SIZES:
        x = torch.randn(batch_size, 2, 2 * IN_FEATURES)[:, :, ::2]
        output = functional.linear(x, weight.float(), bias)
        actual = [layer(x), layer.forward_gelu(x), layer.forward_add(x, output)]
        torch.testing.assert_close(actual, [output, functional.gelu(output), 2 * output], atol=2e-6, rtol=0)


@pytest.mark.parametrize("batch_size", BATCH_SIZES)
def test_int8_matmul_keeps_14_bits_of_the_activations(batch_size):
    """The weights quantize exactly. Row 0 of both operands gives the largest sum, which could saturate."""
    weight = torch.randint(-127, 128, (OUT_FEATURES, IN_FEATURES)).float()
    weight[0], weight[:, 0] = 127, 127
    weight *= torch.rand(OUT_FEATURES, 1) + 0.5
    x = torch.randn(batch_size, IN_FEATURES)
    x[0] = 1
    error = Int8Matmul(weight)(x) - x @ weight.T
    max_error = x.abs().amax(1, keepdim=True) * 2**-13 * weight.abs().sum(1)
    assert (error.abs() <= max_error).all()


@pytest.mark.parametrize("has_avx512_bf16", [False, True])
@pytest.mark.parametrize("is_supported_by_onednn", [False, True])
def test_bf16_is_the_default_only_with_native_support(monkeypatch, has_avx512_bf16, is_supported_by_onednn):
    assert "avx512_bf16" in torch.cpu.get_capabilities()
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_avx512_bf16})
    monkeypatch.setattr(onednn, "is_dtype_supported", lambda dtype: is_supported_by_onednn)
    expected = torch.bfloat16 if has_avx512_bf16 and is_supported_by_onednn else torch.float32
    assert select_dtype(None, CPU) == expected
