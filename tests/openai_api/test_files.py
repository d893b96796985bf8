import io
import socket

import numpy as np
import openai
import pytest

from gateway.audio.files import decode_file
from gateway.errors import PayloadTooLargeError
from testing.kyutai import SAMPLE_RATE, encode_audio, make_silence, normalize_transcript
from tests.conftest import SENTENCE
from tests.openai_api.recordings import RECORDING_ENCODERS, encode_video


def transcribe_file(client, name, data, **fields):
    return client.audio.transcriptions.create(model="whisper", file=(name, data), language="en", **fields)


def get_rejection_message(client, name, data):
    with pytest.raises(openai.BadRequestError) as raised:
        transcribe_file(client, name, data)
    assert raised.value.param == "file"
    return raised.value.message


@pytest.mark.parametrize("variant", RECORDING_ENCODERS)
def test_recording_format_decodes_to_the_source_samples(speech, variant):
    pcm = np.concatenate(list(decode_file(io.BytesIO(RECORDING_ENCODERS[variant](speech)), SAMPLE_RATE, 60)))
    assert -2 <= len(pcm) - len(speech) < 0.1 * SAMPLE_RATE
    size = 2 * len(pcm)
    correlation = np.fft.irfft(np.fft.rfft(pcm, size) * np.fft.rfft(speech, size).conj()).max()
    assert correlation / np.linalg.norm(pcm) / np.linalg.norm(speech) > 0.9


@pytest.mark.parametrize(
    ("variant", "name"), [("browser webm", "blob"), ("video", "CLIP.MOV"), ("right channel", "call.mp3")]
)
def test_format_detection_ignores_the_filename(client, speech, variant, name):
    words = normalize_transcript(
        transcribe_file(client, name, RECORDING_ENCODERS[variant](speech)).text
    ).split()
    assert len(set(words) & set(normalize_transcript(SENTENCE).split())) >= 9


def test_long_m4a_with_trailing_moov_atom_is_transcribed(client, speech):
    data = encode_audio(np.concatenate([make_silence(61), speech]), "ipod", "aac")
    assert data.index(b"moov") > data.index(b"mdat")
    result = transcribe_file(client, "Memo.m4a", data, response_format="verbose_json")
    assert "market" in result.text
    assert result.segments[0].start == pytest.approx(61, abs=0.5)
    assert "damaged" in get_rejection_message(client, "Memo.m4a", data[: data.index(b"moov") - 4])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"Minutes of the meeting.\n" * 99, "not audio"),
        (b"%PDF-1.7\n" + np.random.default_rng(0).bytes(9999), "not audio"),
        (encode_video(None), "no audio track"),
        (encode_audio(make_silence(1))[:78], "no audio"),
    ],
    ids=["empty", "text", "pdf", "video only", "header only"],
)
def test_file_without_audio_is_rejected_with_the_cause(client, data, cause):
    assert cause in get_rejection_message(client, "speech.wav", data)


@pytest.mark.parametrize(
    ("name", "template"),
    [
        (
            "a.m3u8",
            "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:9,\n{}\n#EXT-X-ENDLIST\n",
        ),
        ("a.ffconcat", "ffconcat version 1.0\nfile '{}'\n"),
    ],
    ids=["hls", "concat"],
)
def test_playlist_is_rejected_and_not_followed(client, worker, wav, name, template):
    (worker.directory / "local.wav").write_bytes(wav[1])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for target in ("local.wav", f"http://127.0.0.1:{listener.getsockname()[1]}/a.wav"):
            assert "playlists" in get_rejection_message(client, name, template.format(target).encode())
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_audio_over_the_duration_limit_is_rejected():
    with pytest.raises(PayloadTooLargeError, match="limit of 5 s"):
        list(decode_file(io.BytesIO(encode_audio(make_silence(9), "flac", "flac")), SAMPLE_RATE, 5))
