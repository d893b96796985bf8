"""The language model against `moshi`.

The models are tiny and random, so these tests show numerical equivalence, not output quality.
"""

import math
from dataclasses import replace
from functools import partial
from unittest import mock

import pytest
import torch
from moshi.models import LMGen, LMModel
from safetensors.torch import save_file

from gateway.nn.checkpoints import load_lm
from gateway.nn.config import CrossAttentionConfig, DepformerConfig, ExtraHeadsConfig, LmConfig
from gateway.nn.graphs import GRAPH_RECORDERS
from gateway.nn.lm import LanguageModel, get_cache_bytes_per_slot
from gateway.nn.precision import TensorOptions
from gateway.nn.sampling import sample_top_k
from tests.nn.schedule import SLOT_COUNT, apply_schedule_step, generate_schedule
from tests.nn.tiny_models import (
    ASR_CONFIG,
    CPU,
    DEPTH_TRANSFORMER,
    DUPLEX_CONFIG,
    MAIN_TRANSFORMER,
    assert_close,
    build_model,
    make_random_tokens,
    make_random_weights,
)

VARIANTS = {
    "asr": ASR_CONFIG,
    "long context": replace(ASR_CONFIG, transformer=replace(MAIN_TRANSFORMER, context=130, num_layers=1)),
    "plain": replace(
        ASR_CONFIG,
        transformer=replace(
            MAIN_TRANSFORMER, norm="LayerNorm", gating=None, layer_scale=0.5, positional_embedding="Sin"
        ),
    ),
    "no positions": replace(
        ASR_CONFIG, transformer=replace(MAIN_TRANSFORMER, positional_embedding="None", gating="gelu")
    ),
    "duplex": DUPLEX_CONFIG,
    "tts": replace(
        DUPLEX_CONFIG,
        transformer=replace(MAIN_TRANSFORMER, cross_attention=CrossAttentionConfig()),
        depformer=DepformerConfig(
            4, replace(DEPTH_TRANSFORMER, positional_embedding="Rope"), 8, (0, 1, 1, 2)
        ),
        demux_second_text_stream=True,
    ),
}


def build_reference_model(config: LmConfig) -> LMModel:
    transformer, heads = config.transformer, config.extra_heads or ExtraHeadsConfig(0, 1)
    depformer = config.depformer or DepformerConfig(0, DEPTH_TRANSFORMER)
    torch.manual_seed(0)
    model = LMModel(
        delays=[0] * (config.audio_codebooks + 1),
        n_q=config.audio_codebooks,
        dep_q=depformer.num_slices,
        card=config.audio_vocab_size - 1,
        text_card=config.text_in_vocab_size - 1,
        demux_second_text_stream=config.demux_second_text_stream,
        dim=transformer.d_model,
        num_heads=transformer.num_heads,
        num_layers=transformer.num_layers,
        hidden_scale=4.125 if transformer.gating else 4,
        context=transformer.context,
        max_period=transformer.max_period,
        gating=transformer.gating or "none",
        norm="rms_norm_f32" if transformer.norm == "RmsNorm" else "layer_norm",
        positional_embedding=transformer.positional_embedding.lower(),
        layer_scale=transformer.layer_scale,
        cross_attention=transformer.cross_attention is not None,
        extra_heads_num_heads=heads.num_heads,
        extra_heads_dim=heads.dim,
        depformer_multi_linear=True,
        depformer_weights_per_step=True,
        depformer_weights_per_step_schedule=depformer.weights_per_step_schedule,
        depformer_low_rank_embeddings=depformer.low_rank_embeddings,
        depformer_dim=DEPTH_TRANSFORMER.d_model,
        depformer_num_heads=DEPTH_TRANSFORMER.num_heads,
        depformer_num_layers=DEPTH_TRANSFORMER.num_layers,
        depformer_max_period=DEPTH_TRANSFORMER.max_period,
        depformer_pos_emb=depformer.transformer.positional_embedding.lower(),
    )
    model.requires_grad_(False)
    for name, parameter in model.named_parameters():
        if "norm" in name or "layer_scale" in name:  # constant initial values would hide a swap
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model.eval()


def convert_reference_model(reference: LMModel, config: LmConfig, directory, device) -> LanguageModel:
    save_file(reference.state_dict(), directory / "model.safetensors")
    return build_model(config, load_lm(directory / "model.safetensors", config), device)


@pytest.mark.parametrize("variant", VARIANTS)
def test_matches_moshi_beyond_the_context_with_resets_and_pauses(variant, tmp_path, device):
    config = VARIANTS[variant]
    reference = build_reference_model(config)
    model = convert_reference_model(reference, config, tmp_path, device)
    sampler = RecordingSampler(config, device)
    conditions = torch.randn(SLOT_COUNT, 1, MAIN_TRANSFORMER.d_model)
    sources = (
        torch.randn(SLOT_COUNT, 7, MAIN_TRANSFORMER.d_model) if config.transformer.cross_attention else None
    )
    with reference.streaming(SLOT_COUNT):
        for step, (reset_slots, slots) in enumerate(generate_schedule(config.transformer.context + 20)):
            apply_schedule_step(reference, reset_slots, slots)
            for slot in reset_slots if step else range(SLOT_COUNT):
                source = None if sources is None else model.project_source(sources[slot])
                model.reset(slot, condition=conditions[slot, 0], source=source)
            text, audio = make_random_tokens(config, SLOT_COUNT)
            tokens = torch.cat([text[:, None], audio], 1)[:, :, None]
            hidden, logits = reference.forward_text(tokens, conditions, sources)
            output = model.step(slots, text[slots], audio[slots])
            assert_close(output.text_logits, logits[slots, 0, 0])
            if config.extra_heads:
                expected = torch.cat([head(hidden[slots]).softmax(-1) for head in reference.extra_heads], 1)
                assert_close(output.head_probabilities, expected)
            if config.depformer:
                check_depformer(model, reference, sampler, output.hidden, text[slots])


def sample_greedy(logits, _):
    return logits.argmax(-1)


class RecordingSampler:
    """A sampler that records the logits and returns `forced_tokens`."""

    def __init__(self, config, device):
        self.logits = torch.zeros(
            SLOT_COUNT, config.audio_codebooks, config.audio_vocab_size - 1, device=device
        )

    def __call__(self, logits, index, forced_tokens):
        self.logits[: len(logits), index] = logits
        return forced_tokens[:, index]


def check_depformer(model, reference, sampler, hidden, text):
    forced_tokens = torch.randint(reference.card + 1, (len(text), reference.dep_q))
    assert torch.equal(model.depformer.generate(hidden, text, sampler, forced_tokens).cpu(), forced_tokens)
    input_tokens = torch.cat([text[:, None], forced_tokens], 1)
    with reference.depformer.streaming(len(text)):
        for index in range(reference.dep_q):
            expected = reference.forward_depformer(
                index, input_tokens[:, index, None, None], hidden[:, None].cpu()
            )
            assert_close(sampler.logits[: len(text), index], expected[:, 0, 0])


def test_greedy_generation_matches_lmgen(tmp_path, device):
    reference = build_reference_model(DUPLEX_CONFIG)
    model = convert_reference_model(reference, DUPLEX_CONFIG, tmp_path, device)
    generator = LMGen(reference, use_sampling=False)
    text = torch.full((2,), DUPLEX_CONFIG.text_in_vocab_size - 1)
    audio = torch.full((2, DUPLEX_CONFIG.audio_codebooks), DUPLEX_CONFIG.audio_vocab_size - 1)
    text_tokens = set()
    with generator.streaming(2):
        for step in range(30):
            input_codes = torch.randint(reference.card, (2, DUPLEX_CONFIG.audio_codebooks - reference.dep_q))
            if step:
                audio = torch.cat([audio, input_codes], 1)
            output = model.step([2, 0], text, audio)
            text = output.text_logits.argmax(-1).cpu()
            audio = model.depformer.generate(output.hidden, text, sample_greedy).cpu()
            assert torch.equal(
                torch.cat([text[:, None], audio], 1), generator.step(input_codes[:, :, None])[:, :, 0]
            )
            text_tokens.update(text.tolist())
    assert len(text_tokens) > 5


def test_rope_is_precise_at_large_positions(device):
    """RoPE is relative, so with a full context the logits must not depend on the absolute position."""
    model = build_model(ASR_CONFIG, make_random_weights(ASR_CONFIG), device)
    model._cache.storage.zero_()
    model._cache.positions[1] = 100_000_000
    for _ in range(MAIN_TRANSFORMER.num_layers * MAIN_TRANSFORMER.context):
        text, audio = make_random_tokens(ASR_CONFIG, 1)
        early_logits, late_logits = model.step([0, 1], text.repeat(2), audio.repeat(2, 1)).text_logits
    assert_close(late_logits, early_logits)


def test_reset_clears_all_slot_state(device):
    config = VARIANTS["tts"]
    weights = make_random_weights(config)
    reused_model, fresh_model = build_model(config, weights, device), build_model(config, weights, device)
    nan_source = torch.full((3, MAIN_TRANSFORMER.d_model), math.nan)
    reused_model.reset(1, condition=nan_source[0], source=reused_model.project_source(nan_source))

    def generate_frame(model, text, audio):
        output = model.step([1], text, audio)
        codes = model.depformer.generate(output.hidden, text, sample_greedy)
        return output.text_logits, codes

    for _ in range(MAIN_TRANSFORMER.context):
        assert generate_frame(reused_model, *make_random_tokens(config, 1))[0].isnan().all()
    reused_model.reset(1)
    for _ in range(3):
        tokens = make_random_tokens(config, 1)
        assert_close(generate_frame(reused_model, *tokens), generate_frame(fresh_model, *tokens))


@pytest.mark.parametrize("shared", [False, True])
def test_batch_with_mixed_source_lengths_matches_single_rows(shared, device):
    config = VARIANTS["tts"]
    config = replace(
        config, transformer=replace(config.transformer, shared_cross_attn=shared, bias_attn=True)
    )
    weights = make_random_weights(config)
    batched_model, eager_model = build_model(config, weights, device), build_model(config, weights)
    eager_model._cache.uses_graphs = False
    for slot, length in [(0, 4), (2, 9)]:
        source = torch.randn(length, MAIN_TRANSFORMER.d_model)
        for model in (batched_model, eager_model):
            model.reset(slot, source=model.project_source(source))
    text, audio = make_random_tokens(config, 3)
    single_row_logits = [
        eager_model.step([slot], text[[row]], audio[[row]]).text_logits for row, slot in enumerate([2, 1, 0])
    ]
    assert_close(batched_model.step([2, 1, 0], text, audio).text_logits, torch.cat(single_row_logits))


@pytest.mark.parametrize(
    ("dtype", "int8", "min_snr_db"),
    [(torch.bfloat16, False, 30), (torch.float16, False, 45), (torch.float32, True, 30)],
)
def test_low_precision_logits_meet_the_snr_limit(dtype, int8, min_snr_db, device):
    if int8 and not (device == CPU and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        pytest.skip("int8 needs an x86 CPU")
    config = replace(ASR_CONFIG, transformer=replace(MAIN_TRANSFORMER, bias_attn=True, bias_ff=True))
    weights = make_random_weights(config)
    f32_model = build_model(config, weights)
    low_precision_model = LanguageModel(
        config, weights, slot_count=SLOT_COUNT, device=device, dtype=dtype, int8=int8
    )
    for _ in range(15):
        tokens = make_random_tokens(config, 2)
        expected, logits = (
            model.step([0, 1], *tokens).text_logits.cpu() for model in (f32_model, low_precision_model)
        )
        assert 20 * math.log10(expected.norm() / (logits - expected).norm()) > min_snr_db


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_int8_cache_meets_the_snr_limit_beyond_the_context_and_after_nan(dtype, device):
    config = VARIANTS["tts"]
    weights = make_random_weights(config)
    f32_model = build_model(config, weights)
    int8_model = LanguageModel(
        config, weights, slot_count=SLOT_COUNT, device=device, dtype=dtype, int8_cache=True
    )
    int8_model.reset(0, condition=torch.full([MAIN_TRANSFORMER.d_model], math.nan))
    for _ in range(MAIN_TRANSFORMER.context):
        int8_model.step([0], *make_random_tokens(config, 1))
    source = torch.randn(5, MAIN_TRANSFORMER.d_model)
    for model in (f32_model, int8_model):
        model.reset(0, source=model.project_source(source))
    for _ in range(MAIN_TRANSFORMER.context + 5):
        tokens = make_random_tokens(config, 2)
        expected, logits = (
            model.step([2, 0], *tokens).text_logits.cpu() for model in (f32_model, int8_model)
        )
        snr_db = 20 * math.log10(expected.norm() / (logits - expected).norm())
        assert snr_db > (40 if dtype == torch.float32 else 30)


@pytest.mark.parametrize("int8_cache", [False, True])
def test_cache_size_estimate_matches_allocation(int8_cache):
    config, options = VARIANTS["tts"], TensorOptions(CPU, torch.float32, int8_cache=int8_cache)
    model = LanguageModel(
        config,
        make_random_weights(config),
        slot_count=SLOT_COUNT,
        device=CPU,
        dtype=torch.float32,
        int8_cache=int8_cache,
    )
    tensors = model._cache.storage, model._cache.scales, model.depformer._cache.storage
    cache_bytes = sum(tensor.nbytes for tensor in tensors if tensor is not None)
    source_bytes = model.project_source(torch.zeros(5, MAIN_TRANSFORMER.d_model)).nbytes
    assert get_cache_bytes_per_slot(config, options, 5) == cache_bytes // SLOT_COUNT + source_bytes


@pytest.mark.skipif(torch.cuda.is_available(), reason="the `cuda` variants run the compiled kernels")
@pytest.mark.parametrize("int8_cache", [False, True])
def test_gpu_path_in_tritons_interpreter_matches_eager_path(int8_cache, monkeypatch):
    pytest.importorskip("triton")
    transformer = replace(VARIANTS["tts"].transformer, context=2, num_heads=2, num_layers=1)
    config = replace(
        VARIANTS["tts"], transformer=transformer, depformer=DepformerConfig(2, DEPTH_TRANSFORMER)
    )
    weights, source = make_random_weights(config), torch.randn(3, transformer.d_model)
    inputs = [make_random_tokens(config, 2) for _ in range(3)]
    settings = torch.tensor([[1, 5, 0.3, 0.9], [2, 0, 0.6, 0.1]])

    def generate_frames():
        model = LanguageModel(
            config, weights, slot_count=2, device=CPU, dtype=torch.float32, int8_cache=int8_cache
        )
        model.reset(1, source=model.project_source(source))
        outputs = [model.step([1, 0], text, audio) for text, audio in inputs]
        sample = partial(sample_top_k, max_top_k=5)
        codes = model.depformer.generate(outputs[-1].hidden, inputs[-1][0], sample, settings)
        return [output.text_logits for output in outputs], codes

    expected = generate_frames()
    monkeypatch.setitem(GRAPH_RECORDERS, "cpu", lambda: lambda function, inputs: partial(function, *inputs))
    monkeypatch.setattr("gateway.nn.onednn.is_available", lambda device: False)
    with mock.patch.object(torch.Tensor, "is_cuda", True):
        assert_close(generate_frames(), expected)


def test_step_needs_no_device_sync():
    """Meta tensors have no values, so any operation that would force a GPU sync fails here."""
    config, meta = replace(VARIANTS["tts"], extra_heads=ASR_CONFIG.extra_heads), torch.device("meta")
    model = LanguageModel(
        config, make_random_weights(config), slot_count=SLOT_COUNT, device=meta, dtype=torch.bfloat16
    )
    model.reset(2, source=model.project_source(torch.zeros(5, MAIN_TRANSFORMER.d_model)))
    text, audio = make_random_tokens(config, 2)
    output = model.step([2, 0], text, audio.to(meta))
    codes = model.depformer.generate(output.hidden, text, sample_greedy)
    assert (codes.device, codes.shape) == (meta, (2, 4))


def test_invalid_input_is_rejected():
    model = build_model(ASR_CONFIG, make_random_weights(ASR_CONFIG))
    text, audio = make_random_tokens(ASR_CONFIG, 1)
    for call, message in [
        (lambda: model.step([SLOT_COUNT], text, audio), "distinct slots"),
        (lambda: model.step([0], text, audio[:, 1:]), "audio of shape"),
        (
            lambda: model.step([0], text, torch.full_like(audio, ASR_CONFIG.audio_vocab_size)),
            "out of range for vocab sizes",
        ),
        (lambda: model.step([0], torch.tensor([-2]), audio), "out of range for vocab sizes"),
        (lambda: model.reset(0, condition=torch.zeros(3)), "condition of shape"),
        (lambda: model.project_source(torch.zeros(2, MAIN_TRANSFORMER.d_model)), "no cross-attention"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
