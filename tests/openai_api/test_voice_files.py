"""The format of stored voices, and the reading of voices that a config names."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from gateway.config.base import CloningTtsModuleConfig, TtsModuleConfig
from gateway.errors import SetupError, VoiceExistsError
from gateway.services.voices.config_sources import read_configured_voices
from gateway.services.voices.ownership import VoiceForbiddenError, require_ownership
from gateway.services.voices.store import VoiceStore
from gateway.services.voices.voice import Voice
from testing.kyutai import SAMPLE_RATE, encode_audio

FORMAT_1_PATH = Path(__file__).with_name("format1.voice")  # written by the first release; never regenerate it
CLIP = encode_audio(0.3 * np.sin(np.arange(SAMPLE_RATE) / 9))
ENTRY = {
    "voice_id": "asha",
    "ref_audio": "clips/a.wav",
    "ref_text": "नमस्ते।",
    "lang": "hi-IN",
    "meta": {"age": 30},
}


def read_entries(**paths):
    config = TtsModuleConfig(type="Tts", path="/tts", **{key: str(path) for key, path in paths.items()})
    return read_configured_voices(config).entries


@pytest.fixture
def voices_file(tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips/a.wav").write_bytes(CLIP)
    return tmp_path / "voices.json"


def test_format_1_is_readable(tmp_path):
    store = VoiceStore(tmp_path, "tts")
    store.directory.mkdir(parents=True)
    voice, clip = store.read(shutil.copy(FORMAT_1_PATH, store.get_path("old")))
    assert voice == Voice("old", "upload", "icl_spk", "fr", 1_799_000_000)
    assert (clip.text, clip.sample_rate) == ("Un été.", 8000)
    np.testing.assert_allclose(clip.pcm, 0.3 * np.sin(2 * np.pi * 220 * np.arange(4000) / 8000), atol=1e-6)


def test_write_without_replace_keeps_the_existing_voice(tmp_path):
    store = VoiceStore(tmp_path, "tts")
    store.write(Voice("Ann", "upload", "plain", "en"), None, may_replace=False)
    with pytest.raises(VoiceExistsError):
        store.write(Voice("Ann", "upload", "plain", "fr"), None, may_replace=False)
    assert [store.read(file)[0].language for file in store.directory.iterdir()] == ["en"]


def test_a_request_without_a_key_cannot_change_the_voice_of_a_named_key():
    require_ownership("a", Voice("a", "upload"))
    with pytest.raises(VoiceForbiddenError):
        require_ownership("a", Voice("a", "upload", owner="ann"))


def test_clips_dir_tolerates_case_bom_and_stray_files(tmp_path):
    for name in ("Masry.WAV", "alone.wav", "._Masry.wav"):
        (tmp_path / name).write_bytes(CLIP)
    (tmp_path / "masry.TXT").write_bytes("\ufeffأهلا\r\nبيك\r\n".encode())
    ((voice, clip),) = read_entries(clips_dir=tmp_path)
    assert (voice.id, voice.mode, clip.text, len(clip.pcm)) == ("Masry", "icl_spk", "أهلا بيك", SAMPLE_RATE)


@pytest.mark.parametrize(
    "content", [[ENTRY], {"voices": [ENTRY | {"ref_audio": "clips\\a.wav", "mode": "Clone"}]}]
)
def test_voices_file_accepts_a_list_or_an_object(voices_file, content):
    voices_file.write_text(json.dumps(content, ensure_ascii=False, indent=1), "utf-8-sig", newline="\r\n")
    ((voice, clip),) = read_entries(voices_file=voices_file)
    assert (voice, clip.text) == (Voice("asha", "config", "icl_spk", "hi", 0, {"age": 30}), "नमस्ते।")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'[{"voice_id": "a",}]', "line 1, column"),
        (json.dumps([ENTRY]).encode("utf-16"), "save it as UTF-8"),
        (json.dumps(ENTRY).encode(), "must be a list"),
        (json.dumps([ENTRY, ENTRY]).encode(), "more than once"),
        (json.dumps([ENTRY | {"ref_audio": "b.wav"}]).encode(), "voice 1: ref_audio: .*b.wav: No such file"),
        (json.dumps([ENTRY, {"ref_text": "Hi."}]).encode(), "voice 2: voice_id"),
    ],
    ids=range(6),
)
def test_invalid_voices_file_reports_the_cause(voices_file, content, cause):
    voices_file.write_bytes(content)
    with pytest.raises(SetupError, match=cause):
        read_entries(voices_file=voices_file)


def test_voices_table_keeps_its_order_and_transcripts(tmp_path):
    (path := tmp_path / "clip.wav").write_bytes(CLIP)
    voices = dict.fromkeys(["zoe", "ann"], str(path))
    config = CloningTtsModuleConfig(
        type="VoxCpm", path="/tts", voices=voices, transcripts={"ann": " A\n tone. "}
    )
    clips = read_configured_voices(config).model_clips
    assert [(clip.name, clip.text) for clip in clips] == [("zoe", None), ("ann", "A tone.")]
