"""Container times, damage reports and rejected parameters, through a real worker."""

import json
import re

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from testing import kyutai
from testing.kyutai import SAMPLE_RATE, encode_audio, make_silence
from tests.client.test_commands import CommandRunner
from tests.openai_api.conftest import parse_error
from tests.openai_api.media import Track, insert_gap, mux_tracks, zero_tenth

TRANSCRIPTIONS_PATH = "/v1/audio/transcriptions"
GAP_SECONDS = 36_000  # over upload_seconds


@pytest.fixture(scope="module")
def gapped_file(speech):
    """The sentence 5 s after the video starts, and again after a gap."""
    shift = insert_gap(len(speech) / SAMPLE_RATE, GAP_SECONDS)
    track = Track(np.tile(speech, 2), lambda seconds: 5 + shift(seconds))
    return mux_tracks("matroska", "libopus", track, video_seconds=1)


@pytest.fixture(scope="module")
def damaged_file():
    return zero_tenth(encode_audio(make_silence(5), "mp3", "libmp3lame"))


def assert_container_times(spans, speech):
    """`spans` are the (start, end) of each word or cue."""
    seconds = len(speech) / SAMPLE_RATE
    before, after = (
        [span for span in spans if (span[0] > GAP_SECONDS) == is_after_gap] for is_after_gap in (False, True)
    )
    for group, start in ((before, 5), (after, 5 + seconds + GAP_SECONDS)):
        assert group[0][0] == pytest.approx(start, abs=0.6)
        assert group[-1][1] == pytest.approx(start + seconds, abs=0.8)


def test_streamed_words_follow_the_container_clock(client, gapped_file, speech):
    fields = {"response_format": "verbose_json", "timestamp_granularities": ["word"], "language": "en"}
    *deltas, done = client.audio.transcriptions.create(
        model="whisper", file=gapped_file, stream=True, **fields
    )
    assert_container_times([(word["start"], word["end"]) for word in done.result["words"]], speech)
    assert GAP_SECONDS < deltas[-1].end < done.result["duration"] + 1 < GAP_SECONDS + 20
    assert {segment["language"] for segment in done.result["segments"]} == {"english"}
    assert "warnings" not in done.result


def test_cues_follow_the_container_clock(worker, gapped_file, speech):
    response = worker.http.post(
        TRANSCRIPTIONS_PATH, files={"file": gapped_file}, data={"response_format": "srt", "language": "en"}
    )
    timestamps = re.findall(r"(\d+):(\d+):(\d+),(\d+)", response.text)
    times = np.array(timestamps, float) @ [3600, 60, 1, 0.001]
    assert_container_times(times.reshape(-1, 2), speech)
    assert "x-gateway-warning" not in response.headers


def test_kyutai_post_follows_the_container_clock(worker, gapped_file, speech):
    messages = worker.http.post(kyutai.ASR_PATH, content=gapped_file, params={"language": "en"}).json()
    pairs = zip(
        kyutai.filter_by_type(messages, "Word"), kyutai.filter_by_type(messages, "EndWord"), strict=True
    )
    assert_container_times([(word["start_time"], end["stop_time"]) for word, end in pairs], speech)


def test_pipe_follows_the_container_clock(worker, tmp_path, gapped_file, speech):
    stdout, stderr = CommandRunner(worker, tmp_path).run(
        "transcribe", "-f", "json", "-l", "en", input=gapped_file
    )
    words = [word for line in stdout.splitlines() for word in json.loads(line)["words"]]
    assert_container_times([(word["start"], word["end"]) for word in words], speech)
    assert stderr == ""


@pytest.mark.parametrize("response_format", ["json", "verbose_json", "text", "srt", "vtt"])
def test_damage_is_reported_in_every_format(client, damaged_file, response_format):
    fields = {"model": "whisper", "file": damaged_file, "response_format": response_format}
    response = client.audio.transcriptions.with_raw_response.create(**fields)
    *_, done = client.audio.transcriptions.create(**fields, stream=True)
    (warning,) = done.warnings
    assert (warning["start"], warning["end"]) == pytest.approx((2.25, 2.75), abs=0.15)
    assert (warning["code"], warning["message"]) == ("damaged_audio", response.headers["x-gateway-warning"])
    if "json" in response_format:
        assert response.parse().warnings == [warning]


def test_kyutai_post_reports_damage(worker, damaged_file):
    assert (
        "audio is missing from 2."
        in worker.http.post(kyutai.ASR_PATH, content=damaged_file).headers["x-gateway-warning"]
    )


def test_cli_reports_damage_in_a_file(worker, tmp_path, damaged_file):
    (tmp_path / "call.mp3").write_bytes(damaged_file)
    _, stderr = CommandRunner(worker, tmp_path).run("transcribe", "call.mp3", "-f", "srt")
    assert "Warning: call.mp3: the file is damaged: audio is missing from 2." in stderr


def test_cli_decodes_concatenated_files_and_reports_damage(worker, tmp_path, damaged_file, speech):
    data = damaged_file + encode_audio(speech, "mp3", "libmp3lame", 44_100)
    stdout, stderr = CommandRunner(worker, tmp_path).run("transcribe", "-l", "en", input=data)
    assert b"market" in stdout
    assert "Warning: the file is damaged: audio is missing from 2." in stderr


def test_overlong_wav_is_413_before_any_event(worker, speech):
    """12 hours at 1 kHz, with speech that a stream would deliver before it reached the limit."""
    start = encode_audio(speech, "wav", "pcm_u8", 1000)
    index = start.index(b"data") + 4
    samples = start[index + 4 :].ljust(12 * 3600 * 1000, b"\x80")
    data = start[:index] + len(samples).to_bytes(4, "little") + samples
    response = worker.http.post(
        TRANSCRIPTIONS_PATH, files={"file": data}, data={"stream": "true"}, timeout=10
    )
    assert parse_error(response) == (413, "too_large", "file")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("diarize", "true"), ("dual_channel", "1"), ("known_speaker_names[]", "Ann")],
        *[("task", "translate"), ("model", "gpt-4o-transcribe-diarize")],
    ],
)
def test_unsupported_parameter_is_rejected_by_name(worker, wav, key, value):
    expected = (400, "invalid_request", key.removesuffix("[]"))
    assert (
        parse_error(worker.http.post(TRANSCRIPTIONS_PATH, files={"file": wav}, data={key: value})) == expected
    )
    assert (
        parse_error(worker.http.post(TRANSCRIPTIONS_PATH, json={"input_audio": {"data": ""}, key: value}))
        == expected
    )
    assert parse_error(worker.http.post(kyutai.ASR_PATH, content=wav[1], params={key: value})) == expected
    with (
        pytest.raises(InvalidStatus) as raised,
        connect(worker.get_websocket_url(kyutai.ASR_PATH, **{key: value})),
    ):
        pass
    assert json.loads(raised.value.response.body)["error"]["param"] == expected[2]


def test_false_values_and_hints_are_accepted(worker):
    data = {"diarize": "False", "multichannel": "0", "chunking_strategy": "auto", "include[]": "logprobs"}
    assert (
        worker.http.post(
            TRANSCRIPTIONS_PATH, files={"file": encode_audio(make_silence(1))}, data=data
        ).json()["text"]
        == ""
    )
