"""VoxCPM2 against the library's own generation. The weights are random: equivalence, not quality."""

import json
import logging
import shutil
import sys
from itertools import zip_longest

import numpy as np
import pytest
import soxr
import torch
from pydantic import ValidationError
from safetensors.torch import load_file, save_file

from gateway.config.modules.voxcpm import VoxCpmConfig
from gateway.engines.voxcpm.compat import Recording, voxcpm2
from gateway.engines.voxcpm.engine import VoxCpm
from gateway.engines.voxcpm.generation import _count_prompt_positions
from gateway.errors import BadInput, GatewayError, SetupError
from gateway.services.voices.config_sources import read_configured_voices
from gateway.streams import Audio, SamplingParams, StreamOptions, VoiceClip
from testing import kyutai, tiny_voxcpm
from tests.engines.conftest import ENGINE_CONTEXT

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm")

TEXT, PATCH_COUNT, PATCH_SAMPLES = "Fresh bread today.", 4, 7680
TIME = np.arange(16_000, dtype=np.float32) / 16_000
CLIP = 0.5 * np.sin(900 * TIME + 700 * TIME**2)


def load_engine(directory, **keys):
    table = {"type": "VoxCpm", "path": "/tts", "model": str(directory), "max_patches": PATCH_COUNT}
    return VoxCpm(VoxCpmConfig.model_validate(table | {"dtype_override": "f32"} | keys), ENGINE_CONTEXT)


def build_options(voice="zero-shot", seed=1):
    return StreamOptions(voice=voice, sampling=SamplingParams(seed=seed))


def concatenate_audio(events):
    return np.concatenate([event.pcm for event in events if isinstance(event, Audio)])


def synthesize_audio(engine, voice="zero-shot", seed=1):
    return concatenate_audio(engine.create_session(build_options(voice, seed))(TEXT.split()))


def synthesize_reference(reference_model, seed=1, **prompt):
    torch.manual_seed(seed)
    chunks = reference_model.generate_streaming(target_text=TEXT, max_len=PATCH_COUNT, **prompt)
    return torch.cat(list(chunks), 1)[0].numpy()


def is_close(first, second):
    assert first.shape == second.shape
    return np.abs(first - second).max() < 1e-4 * np.abs(first).max()


@pytest.fixture(scope="module")
def engine(voxcpm_directory):
    engine = load_engine(voxcpm_directory)
    engine.add_voice(VoiceClip("clip-only", CLIP, 16_000))
    engine.add_voice(VoiceClip("transcribed", CLIP, 16_000, "A rising tone."))
    return engine


@pytest.fixture(scope="module")
def reference_model(voxcpm_directory):
    return voxcpm2.VoxCPM2Model.from_local(str(voxcpm_directory), optimize=False, device="cpu")


def test_streamed_audio_matches_the_reference(engine, reference_model):
    clip = Recording(pcm=CLIP)
    prompts = {
        "zero-shot": {},
        "clip-only": {"reference_wav_path": clip},
        "transcribed": {
            "reference_wav_path": clip,
            "prompt_wav_path": clip,
            "prompt_text": "A rising tone. ",
        },
    }
    actual = {voice: synthesize_audio(engine, voice) for voice in prompts}
    for voice, prompt in prompts.items():
        assert len(actual[voice]) == PATCH_COUNT * PATCH_SAMPLES
        assert is_close(actual[voice], synthesize_reference(reference_model, **prompt)), voice
    assert not is_close(actual["zero-shot"], actual["clip-only"])
    assert not is_close(actual["transcribed"], actual["clip-only"])
    assert not is_close(actual["clip-only"], synthesize_audio(engine, "clip-only", seed=2))
    assert not is_close(synthesize_audio(engine, seed=None), synthesize_audio(engine, seed=None))


def test_interleaved_sentences_match_sequential(engine):
    requests = [("zero-shot", 1), ("transcribed", 2)]
    streams = [engine.create_session(build_options(*request))(TEXT.split()) for request in requests]
    cancelled = engine.create_session(build_options("clip-only"))(["Never", "finished."])
    steps = []
    for index, step in enumerate(zip_longest(*streams)):
        steps.append(step)
        next(cancelled) if index < 2 else cancelled.close()
    for request, events in zip(requests, zip(*steps, strict=True), strict=True):
        np.testing.assert_array_equal(concatenate_audio(events), synthesize_audio(engine, *request))


def test_cancellation_generates_no_further_patch(engine):
    forward_calls = []
    with engine._model.feat_decoder.register_forward_hook(lambda *_: forward_calls.append(1)):
        stream = engine.create_session(build_options())(TEXT.split())
        assert len(next(stream).pcm) == PATCH_SAMPLES
        stream.close()
    assert len(forward_calls) == 1


@pytest.mark.parametrize(
    ("max_patches", "patch_count", "message"),
    [(5, 5, "max_patches=5"), (4096, 6 * 2 + 10, "the limit of 22 patches for its length")],
)
def test_speech_that_exceeds_a_patch_limit_ends_with_an_error(
    voxcpm_directory, max_patches, patch_count, message
):
    engine = load_engine(voxcpm_directory, max_patches=max_patches, inference_timesteps=1)
    engine._model.stop_head.weight.data.zero_()  # the model never predicts the end
    engine.add_voice(VoiceClip("transcribed", CLIP, 16_000, "A rising tone."))
    events = []
    with pytest.raises(GatewayError, match=f"speech is incomplete.*{message}"):
        events.extend(engine.create_session(build_options("transcribed"))(["a"]))
    assert len(concatenate_audio(events)) == patch_count * PATCH_SAMPLES


def test_voxcpm_limits_a_sentence_to_six_patches_per_token_plus_ten(reference_model, monkeypatch):
    """`generate_patches` reports the limit that voxcpm would apply silently."""
    never_stop = torch.zeros_like(reference_model.stop_head.weight)
    monkeypatch.setattr(reference_model.stop_head.weight, "data", never_stop)
    patches = list(reference_model.generate_with_prompt_cache_streaming("a", None, inference_timesteps=1))
    assert len(patches) == 6 * len(reference_model.text_tokenizer("a")) + 10


@pytest.mark.parametrize(("voice", "unused_count"), [("zero-shot", 2), ("clip-only", 0), ("transcribed", 0)])
def test_kv_cache_is_sized_for_the_prompt_that_voxcpm_builds(engine, voice, unused_count):
    """Only a prompt with a clip has the two special tokens around it."""
    events = engine.create_session(build_options(voice))(TEXT.split())
    next(events)
    prompt_length = engine._model.base_lm.kv_cache.current_length
    events.close()
    assert (
        _count_prompt_positions(engine._model, TEXT, engine._prompts[voice]) == prompt_length + unused_count
    )


def test_import_stubs_are_not_left_in_sys_modules():
    for name in ("librosa", "torchaudio"):
        assert name not in sys.modules or sys.modules[name].__spec__ is not None


def test_a_zero_shot_stream_uses_its_first_sentence_as_the_prompt(engine, reference_model):
    synthesize = engine.create_session(build_options())
    first, second = concatenate_audio(synthesize(TEXT.split())), concatenate_audio(synthesize(TEXT.split()))
    torch.manual_seed(1)
    _, _, latents = reference_model.generate_with_prompt_cache(TEXT, None, max_len=PATCH_COUNT)
    prompt = reference_model.merge_prompt_cache(None, f"{TEXT} ", latents)
    torch.manual_seed(1)
    chunks = reference_model.generate_with_prompt_cache_streaming(TEXT, prompt, max_len=PATCH_COUNT)
    assert is_close(second, torch.cat([chunk[0] for chunk in chunks], 1)[0].numpy())
    assert not is_close(first, second)
    assert is_close(first, synthesize_audio(engine)), "the next stream inherited the voice"


def test_an_open_stream_keeps_a_voice_that_is_deleted(engine):
    engine.add_voice(VoiceClip("temporary", CLIP, 16_000))
    synthesize = engine.create_session(build_options("temporary"))
    engine.remove_voice("temporary")
    assert is_close(concatenate_audio(synthesize(TEXT.split())), synthesize_audio(engine, "clip-only"))
    with pytest.raises(BadInput, match="was deleted"):
        engine.create_session(build_options("temporary"))


def test_configured_clips_load_from_four_formats_and_are_encoded_once(
    voxcpm_directory, tmp_path, monkeypatch
):
    formats = {"wav": "pcm_s16le", "flac": "flac", "mp3": "libmp3lame", "ogg": "libopus"}
    for name, codec in formats.items():
        data = kyutai.encode_audio(soxr.resample(CLIP, 16_000, 24_000), name, codec)
        (tmp_path / f"clip.{name.upper()}").write_bytes(data)
    engine = load_engine(
        voxcpm_directory, voices={name: str(tmp_path / f"clip.{name.upper()}") for name in formats}
    )
    clips = read_configured_voices(engine._config).model_clips
    for clip in clips:
        engine.add_voice(clip)
    assert [*engine.capabilities.voices, *(clip.name for clip in clips)] == ["zero-shot", *formats]
    assert engine.capabilities.default_voice == "wav"
    monkeypatch.setattr(engine._model.audio_vae, "encode", None)
    assert is_close(synthesize_audio(engine, "wav"), synthesize_audio(engine, "flac"))
    for name in ("mp3", "ogg"):
        assert not is_close(synthesize_audio(engine, name), synthesize_audio(engine))

    (tmp_path / "notes.wav").write_text("not audio")
    with pytest.raises(SetupError, match=r"voices\.notes: the file is not audio"):
        voices = {"notes": str(tmp_path / "notes.wav")}
        read_configured_voices(engine._config.model_copy(update={"voices": voices}))


def test_the_voice_name_zero_shot_is_reserved(engine, voxcpm_directory):
    with pytest.raises(ValidationError, match="choose another name"):
        load_engine(voxcpm_directory, voices={"Zero-Shot": "clip.wav"})
    with pytest.raises(BadInput, match="choose another name"):
        engine.add_voice(VoiceClip("zero-shot", CLIP, 16_000))


@pytest.mark.parametrize("has_config", [True, False])
def test_a_lora_is_applied_and_reported(voxcpm_directory, engine, tmp_path, caplog, has_config):
    lora_config = tiny_voxcpm.save_lora(tmp_path, has_config=has_config)
    with caplog.at_level(logging.INFO, "gateway"):
        lora_engine = load_engine(
            voxcpm_directory, lora={"weights": str(tmp_path)} | ({} if has_config else {"alpha": 32})
        )
    reference_model = voxcpm2.VoxCPM2Model.from_local(
        str(voxcpm_directory), False, device="cpu", lora_config=lora_config
    )
    loaded, _ = reference_model.load_lora_weights(str(tmp_path))
    assert is_close(synthesize_audio(lora_engine), synthesize_reference(reference_model))
    assert not is_close(synthesize_audio(lora_engine), synthesize_audio(engine))
    assert lora_engine.capabilities.details["lora"] == {
        "rank": 4,
        "alpha": 32,
        "targets": {"lm": ["q_proj", "v_proj"]},
        "tensors_loaded": len(loaded),
        "tensors_skipped": 0,
    }
    assert "rank 4, alpha 32, targets {'lm': ['q_proj', 'v_proj']}, tensors_loaded 12" in caplog.text


LORA_TENSOR_NAME = "base_lm.layers.0.self_attn.q_proj.lora_B"


@pytest.mark.parametrize(
    ("transform", "has_config", "message"),
    [
        (
            lambda tensors: (
                tensors | {LORA_TENSOR_NAME.replace(".0.", ".9."): tensors[LORA_TENSOR_NAME].clone()}
            ),
            True,
            "1 tensors are unexpected",
        ),
        (
            lambda tensors: {name: tensors[name] for name in tensors if name != LORA_TENSOR_NAME},
            True,
            "1 tensors are missing",
        ),
        (
            lambda tensors: tensors | {LORA_TENSOR_NAME: torch.ones(1, 4)},
            True,
            r"wrong shape .*\[1, 4\], not \[32, 4\]",
        ),
        (lambda _: {"weight": torch.ones(1)}, True, "has no lora_A"),
        (dict, False, "lora.alpha: required"),
    ],
)
def test_a_lora_that_does_not_match_is_an_error(voxcpm_directory, tmp_path, transform, has_config, message):
    tiny_voxcpm.save_lora(tmp_path, transform, has_config)
    with pytest.raises(SetupError, match=message):
        load_engine(voxcpm_directory, lora={"weights": str(tmp_path)})


def test_missing_tensors_and_other_architectures_are_errors(voxcpm_directory, tmp_path):
    directory = shutil.copytree(voxcpm_directory, tmp_path / "model")
    tensors = load_file(voxcpm_directory / "model.safetensors")
    del tensors["stop_proj.bias"]
    save_file(tensors, directory / "model.safetensors")
    with pytest.raises(SetupError, match=r"lacks 1 tensors, such as stop_proj\.bias"):
        load_engine(directory)
    (directory / "config.json").write_text(json.dumps({}))
    with pytest.raises(SetupError, match="only 'voxcpm2'"):
        load_engine(directory)


def test_bf16_model_outputs_f32_audio(voxcpm_directory):
    pcm = synthesize_audio(load_engine(voxcpm_directory, dtype_override="bf16"))
    assert pcm.dtype == np.float32
    assert 0 < np.abs(pcm).max() <= 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(See below) It works.", "See below, It works."),
        ("(Really.)", "Really."),
        ("It (still) works,", "It (still) works,"),
    ],
)
def test_a_leading_parenthesis_is_spoken(text, expected):
    from gateway.engines.voxcpm.engine import remove_leading_parentheses

    assert remove_leading_parentheses(text) == expected
