"""Mimi with its real weights, against `moshi` streaming one frame per call."""

import math
from dataclasses import dataclass

import pytest
import torch
from moshi.models import loaders
from torch import Tensor

from gateway.nn.config import FRAME_SAMPLES
from gateway.nn.mimi import MimiDecoder, MimiEncoder
from tests.nn.schedule import SLOT_COUNT, apply_schedule_step, generate_schedule
from tests.nn.tiny_models import CPU, assert_close

FRAME_COUNT = 132  # the transformers' context is 125 frames
CODEBOOK_COUNT = 8


def generate_voiced_audio(stream_count: int, frame_count: int) -> Tensor:
    """Return harmonics with a varying pitch and a syllable-rate envelope, plus noise: [streams, samples]."""
    generator = torch.Generator().manual_seed(0)
    seconds = torch.arange(frame_count * FRAME_SAMPLES, dtype=torch.float64) / 24_000
    stream_index = torch.arange(stream_count)[:, None]
    pitch = 110 + 30 * stream_index + 25 * torch.sin(4.1 * seconds + stream_index)
    phase = 2 * math.pi * pitch.cumsum(1) / 24_000
    voiced = sum(torch.sin(k * phase) * (1.1 + torch.sin(k * 2.3 * seconds)) / k for k in range(1, 16))
    envelope = torch.sin(9 * seconds + stream_index).abs()
    return (0.08 * voiced * envelope).float() + 0.003 * torch.randn(phase.shape, generator=generator)


@dataclass
class ReferenceStep:
    reset_slots: list[int]
    slots: list[int]
    pcm: Tensor
    codes: Tensor
    decoded: Tensor


@pytest.fixture(scope="module")
def reference(mimi_weights):
    model = loaders.get_mimi(None, num_codebooks=CODEBOOK_COUNT)
    model.load_state_dict(dict(mimi_weights))
    return model.requires_grad_(False)


@pytest.fixture(scope="module")
def reference_steps(reference) -> list[ReferenceStep]:
    steps = []
    frames = generate_voiced_audio(SLOT_COUNT, FRAME_COUNT).split(FRAME_SAMPLES, 1)
    with reference.streaming(SLOT_COUNT):
        for (reset_slots, slots), pcm in zip(generate_schedule(FRAME_COUNT), frames, strict=True):
            apply_schedule_step(reference, reset_slots, slots)
            codes = reference.encode(pcm[:, None])
            steps.append(
                ReferenceStep(
                    reset_slots, slots, pcm[slots], codes[slots, :, 0], reference.decode(codes)[slots, 0]
                )
            )
    return steps


def build_decoder(weights, dtype=torch.float32, slot_count=SLOT_COUNT, device=CPU) -> MimiDecoder:
    return MimiDecoder(
        weights, slot_count=slot_count, codebook_count=CODEBOOK_COUNT, device=device, dtype=dtype
    )


def run_steps(model, steps: list[ReferenceStep], field: str) -> Tensor:
    outputs = []
    for step in steps:
        for slot in step.reset_slots:
            model.reset(slot)
        outputs.append(model.step(step.slots, getattr(step, field)))
    return torch.cat(outputs).cpu()


def test_decoder_matches_moshi(mimi_weights, reference_steps, device):
    expected = torch.cat([step.decoded for step in reference_steps])
    assert expected.std() > 0.01
    assert_close(run_steps(build_decoder(mimi_weights, device=device), reference_steps, "codes"), expected)


@pytest.mark.parametrize("device", ["eager", "cuda"], indirect=True)
def test_bf16_decoder_snr_exceeds_40_db(mimi_weights, reference_steps, device):
    expected = torch.cat([step.decoded for step in reference_steps])
    noise = (
        run_steps(build_decoder(mimi_weights, torch.bfloat16, device=device), reference_steps, "codes")
        - expected
    )
    assert 20 * math.log10(expected.norm() / noise.norm()) > 40


def test_encoder_matches_moshi(mimi_weights, reference_steps, device):
    encoder = MimiEncoder(mimi_weights, slot_count=SLOT_COUNT, codebook_count=CODEBOOK_COUNT, device=device)
    expected = torch.cat([step.codes for step in reference_steps])
    assert len(expected.unique()) > 200
    assert torch.equal(run_steps(encoder, reference_steps, "pcm"), expected)


def test_noncontiguous_batch_with_32_codebooks_matches_moshi(mimi_weights, reference, device):
    slots = [11, 2, 3, 7, 0, 4, 12, 9, 8]
    encoder = MimiEncoder(mimi_weights, slot_count=16, codebook_count=32, device=device)
    decoder = MimiDecoder(mimi_weights, slot_count=16, codebook_count=32, device=device, dtype=torch.float32)
    reference.set_num_codebooks(32)
    try:
        with reference.streaming(len(slots)):
            for pcm in generate_voiced_audio(len(slots), 3).split(FRAME_SAMPLES, 1):
                codes = reference.encode(pcm[:, None])
                assert torch.equal(encoder.step(slots, pcm).cpu(), codes[:, :, 0])
                expected = reference.decode(codes)[:, 0]
                assert_close(decoder.step(slots, codes[:, :, 0]), expected)
    finally:
        reference.set_num_codebooks(CODEBOOK_COUNT)


@pytest.mark.parametrize("device", ["eager", "cuda"], indirect=True)
def test_latent_of_clip_longer_than_context_matches_moshi(mimi_weights, reference, device):
    clip = generate_voiced_audio(1, 150)[0, :-700]
    expected = reference.encode_to_latent(clip[None, None], quantize=False)[0].T
    encoder = MimiEncoder(mimi_weights, slot_count=1, codebook_count=1, device=device)
    assert_close(encoder.encode_to_latent(clip), expected)


def test_nan_input_affects_no_other_slot_or_later_stream(mimi_weights, reference_steps, device):
    encoder = MimiEncoder(mimi_weights, slot_count=SLOT_COUNT, codebook_count=CODEBOOK_COUNT, device=device)
    for _ in range(20):
        encoder.step([0, 2], torch.full((2, FRAME_SAMPLES), math.nan))
    encoder.reset(0)
    for step in reference_steps[:20]:
        row = step.slots.index(0)
        pcm = torch.stack([step.pcm[row], torch.full((FRAME_SAMPLES,), math.nan)])
        assert torch.equal(encoder.step([0, 1], pcm)[0].cpu(), step.codes[row])


def test_unused_slots_are_not_resident(mimi_weights):
    process = pytest.importorskip("psutil").Process()
    initial_rss = process.memory_info().rss
    model = build_decoder(mimi_weights, slot_count=400)  # 3.3 GB of cache
    model.step([0, 399], torch.zeros(2, CODEBOOK_COUNT, dtype=torch.int64))
    assert process.memory_info().rss - initial_rss < 600e6


def test_invalid_input_is_rejected_without_changing_state(mimi_weights, reference_steps):
    model, first_step = build_decoder(mimi_weights), reference_steps[0]
    valid_codes = torch.zeros(2, CODEBOOK_COUNT, dtype=torch.int64)
    for slots, codes, message in [
        ([0, 0], valid_codes, "distinct slots"),
        ([0, SLOT_COUNT], valid_codes, "distinct slots"),
        ([-1, 0], valid_codes, "distinct slots"),
        ([], valid_codes[:0], "one or more"),
        ([0], valid_codes, "shape"),
        ([0, 2], valid_codes + 2048, "from 0 to 2047"),
        ([0, 2], valid_codes - 1, "from 0 to 2047"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.step(slots, codes)
    assert_close(model.step(first_step.slots, first_step.codes), first_step.decoded)
