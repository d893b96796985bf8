"""The bundled configs, and the validation of Kyutai module sections."""

import math
from typing import get_args

import pytest

from gateway.bundled import CONFIGS_DIRECTORY
from gateway.config.load import read_config
from gateway.config.modules.kyutai_model import AUDIO_VOCAB_SIZE, MIMI_CODEBOOK_COUNT, GateName, NormName
from gateway.engines.kyutai.loading import resolve_languages
from gateway.engines.kyutai.model_config import build_model_config
from gateway.nn.config import MIMI_CODEBOOK_SIZE, MIMI_CODEBOOKS, GateType, NormType
from gateway.nn.shapes import get_lm_shapes
from testing import tiny_kyutai
from testing.oracle import COMMON_CONFIG_HEADER


@pytest.mark.parametrize(
    ("name", "expected_billions"), [("stt-1b", 0.99), ("stt-2.6b", 2.62), ("moshi", 7.69)]
)
def test_bundled_config_has_published_parameter_count(name, expected_billions):
    config, _ = read_config(CONFIGS_DIRECTORY / f"{name}.toml", require_variables=False)
    (module,) = config.modules.values()
    parameter_count = sum(map(math.prod, get_lm_shapes(build_model_config(module.model)).values()))
    assert parameter_count / 1e9 == pytest.approx(expected_billions, abs=0.01)


@pytest.mark.parametrize(("name", "expected"), [("stt-1b", (("en", "fr"), 0)), ("stt-2.6b", (("en",), 1))])
def test_published_models_need_no_languages_or_silence_prefix_key(name, expected):
    (module,) = read_config(CONFIGS_DIRECTORY / f"{name}.toml", require_variables=False)[0].modules.values()
    moshi_server_module = module.model_copy(update={"languages": None, "silence_prefix_s": None})
    for config in (module, moshi_server_module):
        languages = resolve_languages(config.languages, config.model.text_out_vocab_size)
        assert (languages, config.silence_prefix_seconds) == expected


@pytest.mark.parametrize("name", ["stt-1b", "stt-2.6b", "tts", "moshi", "rooms", "unmute-cpu"])
def test_bundled_config_is_valid_and_has_no_hardcoded_api_key(name, monkeypatch):
    monkeypatch.setenv("GATEWAY_API_KEY", "mine")
    config, report = read_config(CONFIGS_DIRECTORY / f"{name}.toml")
    assert (report.errors, report.unknown_keys, config.authorized_ids) == ([], [], ["mine"])


@pytest.mark.parametrize(
    ("build_config", "old", "new", "message"),
    [
        (
            tiny_kyutai.build_asr_config,
            "learnt_padding = true",
            "learnt_padding = false",
            "needs conditioning_delay or",
        ),
        (tiny_kyutai.build_asr_config, "temperature", "conditioning_delay = 1\ntemperature", "not both"),
        (tiny_kyutai.build_asr_config, '"delay"', '"lag"', "model.conditioners.delay must be"),
        (
            tiny_kyutai.build_asr_config,
            '"audio_codebooks" = 8',
            '"audio_codebooks" = 33',
            "at most Mimi's 32",
        ),
        (tiny_kyutai.build_asr_config, "2049", "1025", "audio_vocab_size must be 2049"),
        (tiny_kyutai.build_tts_config, "also_good", "fine", "a Lut with the value 'also_good'"),
        (
            tiny_kyutai.build_tts_config,
            '"speaker_cond_dim" = 32',
            '"speaker_cond_dim" = 8',
            "speaker_cond_dim",
        ),
        (tiny_kyutai.build_lm_config, '"num_slices" = 8', '"num_slices" = 4', "num_slices of at least 8"),
        (
            tiny_kyutai.build_lm_config,
            '"text_pad_token" = 3',
            '"text_pad_token" = 99',
            "text_pad_token must be below",
        ),
    ],
)
def test_invalid_model_section_is_rejected_before_loading(tmp_path, build_config, old, new, message):
    (file := tmp_path / "config.toml").write_text(
        COMMON_CONFIG_HEADER + build_config(tmp_path).replace(old, new)
    )
    (error,) = read_config(file)[1].errors
    assert message in error


@pytest.mark.parametrize(
    ("module_type", "expected_steps"), [("Asr", tiny_kyutai.ASR_DELAY_STEPS), ("BatchedAsr", 32)]
)
def test_conditioning_sets_the_delay_of_batched_asr_only(tmp_path, module_type, expected_steps):
    toml = tiny_kyutai.build_asr_config(
        tmp_path, type=module_type, conditioning_delay=2.5, conditioning_learnt_padding=None
    )
    (file := tmp_path / "config.toml").write_text(COMMON_CONFIG_HEADER + toml)
    assert read_config(file)[0].modules["asr"].delay_steps == expected_steps


def test_config_constants_match_nn():
    assert (MIMI_CODEBOOK_COUNT, AUDIO_VOCAB_SIZE) == (MIMI_CODEBOOKS, MIMI_CODEBOOK_SIZE + 1)
    assert get_args(NormName) == get_args(NormType.__value__)
    assert get_args(GateName) == get_args(GateType.__value__)
