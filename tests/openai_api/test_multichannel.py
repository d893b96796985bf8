import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from openai.types.audio import TranscriptionDiarized, TranscriptionStreamEvent
from pydantic import TypeAdapter

from gateway.audio.files import count_channels, decode_file
from gateway.audio.media.timeline import Timeline
from gateway.streams import SAMPLE_RATE, Capabilities
from testing import kyutai
from tests.conftest import SENTENCE
from tests.openai_api.conftest import parse_error
from tests.openai_api.fake_server import encode_channels, post_upload, serve_recognizers
from tests.openai_api.media import Track, insert_gap, mux_tracks

CALL = encode_channels("1230004", "0500600")
CALL_TEXT = "w1 w2 w3 w5 w6 w4"


@pytest.fixture(scope="module")
def http():
    with serve_recognizers({}) as (http, _):
        yield http


def post_multichannel(http, file=CALL, **fields):
    return post_upload(http, file, multichannel="true", **fields)


def list_spans(spans, text_key):
    return [(span["channel"], span[text_key], span["start"], span["end"]) for span in spans]


@pytest.mark.parametrize("has_segments", [True, False])
def test_verbose_json_merges_segments_and_words_by_start_time(has_segments):
    with serve_recognizers({"capabilities": Capabilities(segments=has_segments)}) as (http, _):
        result = post_multichannel(
            http, response_format="verbose_json", timestamp_granularities="word"
        ).json()
    assert (result["text"], result["duration"]) == (CALL_TEXT, 7)
    expected = [(0, " w1 w2 w3", 0, 3), (1, " w5", 1, 2), (1, " w6", 4, 5), (0, " w4", 6, 7)]
    assert list_spans(result["segments"], "text") == expected
    expected = [(0, "w1"), (0, "w2"), (1, "w5"), (0, "w3"), (1, "w6"), (0, "w4")]
    assert [(word["channel"], word["word"]) for word in result["words"]] == expected


def test_mono_file_is_channel_0_only_on_request(http):
    fields = {"file": encode_channels("01"), "response_format": "verbose_json"}
    assert list_spans(post_multichannel(http, **fields).json()["segments"], "text") == [(0, " w1", 1, 2)]
    assert "channel" not in post_upload(http, **fields).json()["segments"][0]


def test_diarized_json_and_its_events_have_the_sdk_types(http):
    body = post_multichannel(http, response_format="diarized_json").json()
    segments = TranscriptionDiarized.model_validate(body).segments
    assert [segment.speaker for segment in segments] == ["A", "B", "B", "A"]
    lines = post_multichannel(http, response_format="diarized_json", stream="true").text.splitlines()
    *events, done = [json.loads(line.removeprefix("data: ")) for line in lines if line]
    TypeAdapter(list[TranscriptionStreamEvent]).validate_python([*events, done])
    deltas = events[::2]
    assert (events[1::2], done["result"]) == (body["segments"], body)
    assert [delta["segment_id"] for delta in deltas] == [segment.id for segment in segments]
    assert "".join(delta["delta"] for delta in deltas) == CALL_TEXT
    assert [delta["end"] for delta in deltas] == [3, 3, 5, 7]


def test_subtitles_name_speakers_and_keep_overlapping_times(http):
    assert post_multichannel(http, response_format="srt").text.startswith(
        "1\n00:00:00,000 --> 00:00:03,000\n[Channel 0] w1 w2 w3\n\n"
        "2\n00:00:01,000 --> 00:00:02,000\n[Channel 1] w5\n\n"
    )
    assert post_multichannel(http, response_format="vtt").text.startswith(
        "WEBVTT\n\n00:00:00.000 --> 00:00:03.000\n<v Channel 0>w1 w2 w3\n\n"
        "00:00:01.000 --> 00:00:02.000\n<v Channel 1>w5\n\n"
    )


@pytest.mark.parametrize(
    ("batch_size", "max_streams", "expected_stream_count"),
    [(64, None, 8), (3, None, 3), (1, None, 1), (64, 1, 1)],
)
def test_channels_share_the_available_slots(batch_size, max_streams, expected_stream_count):
    file = encode_channels(*("0" * (8 - level) + str(level) + "0" * (level + 4) for level in range(1, 9)))
    with serve_recognizers({"batch_size": batch_size}, max_streams=max_streams) as (http, module):
        assert post_multichannel(http, file).json()["text"] == "w8 w7 w6 w5 w4 w3 w2 w1"
    assert module.peak_stream_count == expected_stream_count


def test_concurrent_requests_complete_on_one_slot():
    with serve_recognizers({"batch_size": 1}) as (http, _), ThreadPoolExecutor(4) as executor:
        texts = list(executor.map(lambda _: post_multichannel(http).json()["text"], range(4)))
    assert texts == [CALL_TEXT] * 4


@pytest.mark.parametrize(
    ("file", "limits", "expected", "stream_count"),
    [
        (encode_channels(*"1" * 9), {}, (400, "invalid_request", "multichannel"), 0),
        (CALL, {"upload_seconds": 3}, (413, "too_large", "file"), 0),
        (
            CALL,
            {"spool_bytes": 2 * len(CALL), "upload_bytes": len(CALL)},
            (413, "too_large", "multichannel"),
            2,
        ),
        (b"not audio", {}, (400, "invalid_request", "file"), 1),
    ],
    ids=["channel_count", "duration", "spool", "format"],
)
def test_invalid_file_is_an_http_error_even_when_streaming(file, limits, expected, stream_count):
    with serve_recognizers({}, **limits) as (http, module):
        assert parse_error(post_multichannel(http, file, stream="true")) == expected
    assert len(module.received_options) == stream_count


def test_other_routes_reject_multichannel_and_name_the_routes_that_support_it(http):
    response = http.post("/stt0", content=CALL, params={"multichannel": "true"})
    assert parse_error(response) == (400, "invalid_request", "multichannel")
    with http.websocket_connect("/v1/realtime?intent=transcription") as socket:
        socket.receive_json()
        session = {"audio": {"input": {"transcription": {"multichannel": True}}}}
        socket.send_json({"type": "session.update", "session": session})
        error = socket.receive_json()["error"]
    assert error["param"] == "audio.input.transcription.multichannel"
    assert "/v1/audio/transcriptions" in error["message"]


def decode_channels(data):
    file, timeline = io.BytesIO(data), Timeline()
    chunks = decode_file(file, SAMPLE_RATE, 60, timeline, channel_count=count_channels(file))
    return np.concatenate(list(chunks)), timeline


@pytest.mark.parametrize(("container", "codec"), [("mp3", "libmp3lame"), ("ogg", "libopus"), ("mp4", "aac")])
def test_compressed_stereo_keeps_its_channels_separate(container, codec):
    tone = 0.5 * np.sin(np.arange(SAMPLE_RATE) / 10)
    samples, _ = decode_channels(kyutai.encode_audio(np.stack([0 * tone, tone]), container, codec, 48_000))
    assert samples.std(0) == pytest.approx([0, tone.std()], abs=0.03)


def test_tracks_are_channels_on_the_container_clock():
    tracks = (Track(np.full(2 * SAMPLE_RATE, level), insert_gap(1, 10)) for level in (0.1, 0.2))
    samples, timeline = decode_channels(mux_tracks("matroska", "flac", *tracks))
    assert samples[[SAMPLE_RATE // 2, 2 * SAMPLE_RATE, -SAMPLE_RATE // 2]] == pytest.approx(
        np.array([[0.1, 0.2], [0, 0], [0.1, 0.2]]), abs=0.01
    )
    assert timeline.duration == pytest.approx(12, abs=0.1)


def test_concatenated_part_with_fewer_channels_is_padded():
    samples, _ = decode_channels(encode_channels("1") + encode_channels("2", "3"))
    assert samples[SAMPLE_RATE // 2 :: SAMPLE_RATE] == pytest.approx(
        np.array([[0.1, 0], [0.2, 0.3]]), abs=0.01
    )


def test_real_recognizer_transcribes_overlapping_speech(client, speech):
    silence = kyutai.make_silence(1)
    file = kyutai.encode_audio(
        np.stack([np.concatenate([silence, speech]), np.concatenate([speech, silence])])
    )
    second_channel, first_channel = client.audio.transcriptions.create(
        model="whisper-1", file=file, response_format="diarized_json", extra_body={"multichannel": True}
    ).segments
    assert (first_channel.speaker, second_channel.speaker) == ("A", "B")
    assert second_channel.start < first_channel.start < second_channel.end
    for segment in (first_channel, second_channel):
        assert kyutai.normalize_transcript(segment.text) == kyutai.normalize_transcript(SENTENCE)
