"""Name resolution and the sources of a voice registry, on a fake module."""

import asyncio
from types import SimpleNamespace

import numpy as np
import pytest

from gateway.config.base import CloningTtsModuleConfig
from gateway.errors import BadInput, OverloadedError, SetupError, UnavailableError
from gateway.services.voices.registry import ResolvedVoice, VoiceRegistry
from gateway.streams import Capabilities
from testing.kyutai import SAMPLE_RATE, encode_audio

MODEL_VOICES = {"Ann": "en", "ben": "fr"}


def load_registry(directory, *, model_voices=MODEL_VOICES, engine_error=None, **config_keys):
    """Return the loaded registry, and the requests that its engine received."""
    requests = []

    async def call_engine(request):
        requests.append(request)
        if engine_error:
            raise engine_error

    module = SimpleNamespace(
        name="tts",
        config=CloningTtsModuleConfig(type="VoxCpm", path="/tts", **config_keys),
        capabilities=Capabilities(voices=model_voices, default_voice="Ann", cloning=True),
        call_engine=call_engine,
    )
    registry = VoiceRegistry(module, directory)
    asyncio.run(registry.load_voices())
    return registry, requests


@pytest.fixture
def clip_path(tmp_path):
    path = tmp_path / "clip.wav"
    path.write_bytes(encode_audio(0.3 * np.sin(np.arange(SAMPLE_RATE) / 9)))
    return str(path)


@pytest.mark.parametrize(
    ("name", "aliases", "expected"),
    [
        (None, {"*": "ben"}, "Ann"),
        ("Ann", {"Ann": "ben"}, "Ann"),
        ("ann", {"ann": "ben"}, "ben"),
        ("ann", {"*": "ben"}, "Ann"),
        ("alloy", {"*": "ben"}, "ben"),
        ("Alloy", {}, "Ann"),
    ],
)
def test_names_resolve_in_documented_order(tmp_path, name, aliases, expected):
    registry, _ = load_registry(tmp_path, voice_aliases=aliases)
    assert registry.accepts_voice(name)
    assert registry.resolve_voice(name) == ResolvedVoice(expected, MODEL_VOICES[expected])


def test_unknown_name_is_rejected_with_close_matches(tmp_path):
    registry, _ = load_registry(tmp_path)
    assert not registry.accepts_voice("benn")
    with pytest.raises(BadInput, match="close matches: ben"):
        registry.resolve_voice("benn")


def test_engine_without_a_voice_list_gets_stock_names_only_if_forwarded(tmp_path):
    registry, _ = load_registry(tmp_path, model_voices=None)
    assert [registry.resolve_voice(name).name for name in ("other", "alloy")] == ["other", "Ann"]
    assert registry.resolve_voice("alloy", forward_stock_names=True).name == "alloy"


def test_alias_of_an_unknown_voice_is_a_setup_error(tmp_path):
    with pytest.raises(SetupError, match=r"modules\.tts\.voice_aliases\.x: no voice is named 'absent'"):
        load_registry(tmp_path, voice_aliases={"x": "absent"})


def test_voices_table_is_sent_to_the_engine_without_mutating_capabilities(tmp_path, clip_path):
    model_voices = dict(MODEL_VOICES)
    registry, requests = load_registry(tmp_path, model_voices=model_voices, voices={"zoe": clip_path})
    assert [request.clip.name for request in requests] == ["zoe"]
    listing = [(voice.id, voice.source) for voice in registry.list_voices()]
    assert listing == [("Ann", "model"), ("ben", "model"), ("zoe", "model")]
    assert model_voices == MODEL_VOICES


@pytest.mark.parametrize(
    ("engine_error", "expected_type"),
    [(BadInput("cause"), SetupError), (OverloadedError("cause"), UnavailableError)],
)
def test_rejected_clip_is_fatal_unless_the_backend_failed(tmp_path, clip_path, engine_error, expected_type):
    with pytest.raises(expected_type, match=r"voices\.zoe: cause"):
        load_registry(tmp_path, engine_error=engine_error, voices={"zoe": clip_path})
