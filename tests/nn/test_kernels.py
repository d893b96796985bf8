"""The Triton kernels against references. Without a GPU, Triton's interpreter runs them."""

import math

import pytest
import torch
from torch.nn import functional

from gateway.nn.positions import compute_rope_rotations
from gateway.nn.sampling import sample_top_k
from tests.nn import fake_graphs

attention, cache_write, gating, sampling = (
    pytest.importorskip(f"gateway.nn.kernels.{name}")
    for name in ("attention", "cache_write", "gating", "sampling")
)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HEAD_COUNT, LAYER_INDEX = 2, 1

parametrize_ring_buffers = pytest.mark.parametrize(
    ("step_count", "head_dim", "capacity", "context", "dtype", "is_int8"),
    [
        (1, 128, 75, 75, torch.float16, False),
        (1, 128, 75, 75, torch.float32, True),
        (2, 64, 70, 70, torch.float32, False),
        (2, 12, 9, 5, torch.float32, False),
        (2, 12, 9, 5, torch.float32, True),
        (1, 3, 1, 1, torch.float32, False),
    ],
)


def copy_to_device(*tensors):
    return [None if tensor is None else tensor.to(DEVICE, copy=True) for tensor in tensors]


def make_ring_buffers(lengths, capacity, head_dim, dtype, is_int8):
    """Return the storage, scales and descriptors of shuffled slots. Unwritten entries are NaN."""
    torch.manual_seed(0)
    slots = torch.randperm(len(lengths)).tolist()
    shape = 2, 2, len(slots), HEAD_COUNT, capacity, head_dim
    storage = torch.randint(-127, 128, shape, dtype=torch.int8) if is_int8 else torch.randn(shape).to(dtype)
    scales = torch.rand(*shape[:-1], 1) / 50 if is_int8 else None
    for slot, length in zip(slots, lengths, strict=True):
        (scales if is_int8 else storage)[:, :, slot, :, min(length, capacity) :] = math.nan
    offsets = [slot * storage.stride(2) for slot in slots]
    return storage, scales, torch.tensor([offsets, [capacity] * len(slots), lengths]).T.contiguous()


@parametrize_ring_buffers
def test_each_row_reads_only_its_own_context(step_count, head_dim, capacity, context, dtype, is_int8):
    lengths = [step_count, 0, capacity // 2 + step_count, capacity, capacity + 1, 3 * capacity, 2**33 + 5]
    rings = make_ring_buffers(lengths, capacity, head_dim, dtype, is_int8)
    queries = 3 * torch.randn(len(lengths), step_count, HEAD_COUNT, head_dim).to(dtype)
    arguments = LAYER_INDEX, len(lengths) * HEAD_COUNT, context
    expected = fake_graphs.compute_attention(queries, *rings, *arguments)
    actual = attention.compute_attention(*copy_to_device(queries, *rings), *arguments)
    torch.testing.assert_close(actual.cpu(), expected, atol=1e-5, rtol=10 * torch.finfo(dtype).eps)


@parametrize_ring_buffers
def test_each_row_writes_only_its_newest_entries(step_count, head_dim, capacity, context, dtype, is_int8):
    lengths = [step_count, capacity, capacity + 1, 2**33 + 5]
    rings = make_ring_buffers(lengths, capacity, head_dim, dtype, is_int8)
    qkv = torch.randn(len(lengths), step_count, 3, HEAD_COUNT, head_dim).to(dtype)
    rotations = None
    if head_dim % 2 == 0:
        positions = torch.randint(1000, qkv.shape[:2])
        rotations = torch.view_as_real(compute_rope_rotations(positions, head_dim, 100))
    arguments = LAYER_INDEX, len(lengths) * HEAD_COUNT
    device_rings = copy_to_device(*rings)
    actual = cache_write.write_cache(*copy_to_device(qkv, rotations), *device_rings, *arguments)
    expected = fake_graphs.write_cache(qkv, rotations, *rings, *arguments)
    torch.testing.assert_close(
        [actual, *device_rings], [expected, *rings], check_device=False, equal_nan=True
    )


@pytest.mark.parametrize("width", [5, 1500])
def test_silu_gate_matches_torch(width):
    projected = 30 * torch.randn(3, 2, 2 * width, generator=torch.Generator().manual_seed(0))
    expected = functional.silu(projected[..., :width]) * projected[..., width:]
    actual = gating.apply_silu_gate(projected.to(DEVICE))
    torch.testing.assert_close(actual.cpu(), expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("vocab_size", [5, 2048, 8000])
def test_sampling_matches_torch(vocab_size):
    torch.manual_seed(0)
    top_ks = torch.tensor([0, 1, 2, 25, 250, 2**31] * 3)
    logits = (2 * torch.randn(len(top_ks), vocab_size)).bfloat16().float()  # with ties
    logits[6:12] -= 20  # all negative
    logits[12:, ::2] = -math.inf
    settings = torch.rand(len(top_ks), 4)
    settings[:, 0] += 0.5
    settings[:, 1] = top_ks
    expected = sample_top_k(logits, 1, settings, 2**31)
    assert not torch.equal(expected, logits.argmax(-1))
    assert torch.equal(sampling.sample_top_k(logits.to(DEVICE), 1, settings.to(DEVICE)).cpu(), expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("uniform", [0.0, 1.0])
def test_sampling_stays_within_top_k_and_vocabulary(uniform):
    logits = torch.tensor([[0, 5, 6, 1, 2], [math.nan] * 5, [math.inf] * 5])
    settings = torch.tensor([[1, 2, uniform]] * 3)
    for tokens in (
        sample_top_k(logits, 0, settings, 2),
        sampling.sample_top_k(logits.to(DEVICE), 0, settings.to(DEVICE)),
    ):
        assert int(tokens[0]) in (1, 2)
        assert all(0 <= token < 5 for token in tokens.tolist())
