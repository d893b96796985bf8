"""Whisper behind the STT stream adapter, on the BatchedAsr routes."""

import time

import numpy as np
import pytest
import sphn
from websockets.sync.client import connect

from testing.kyutai import (
    ASR_PATH,
    FRAME_SAMPLES,
    SAMPLE_RATE,
    encode_audio,
    extract_text,
    filter_by_type,
    make_silence,
    normalize_transcript,
    pack_message,
    receive_message,
    receive_until_marker,
    send_audio,
    stream_audio,
)
from tests.conftest import SENTENCE, synthesize_speech

EXPECTED_TEXT = normalize_transcript(SENTENCE)


def filter_word_messages(messages):
    return [message for message in messages if message["type"] in ("Word", "EndWord")]


def test_live_words_are_timed_and_come_before_the_marker(worker, speech):
    messages = stream_audio(worker, np.concatenate([make_silence(2), speech]))
    assert messages[0] == {"type": "Ready"}
    assert messages[-1] == {"type": "Marker", "id": 1}
    assert normalize_transcript(extract_text(messages)) == EXPECTED_TEXT
    times = [
        message.get("start_time", message.get("stop_time")) for message in filter_word_messages(messages)
    ]
    assert len(times) == 2 * len(EXPECTED_TEXT.split())
    assert times == sorted(times)
    assert times[0] == pytest.approx(2, abs=0.45)
    assert times[-1] == pytest.approx(2 + len(speech) / SAMPLE_RATE, abs=0.6)


def test_each_frame_gives_a_step_and_pause_probability_rises_after_the_words(worker, speech):
    pcm = np.concatenate([make_silence(0.8), speech, make_silence(1.6)])
    with connect(worker.get_websocket_url(ASR_PATH), max_queue=None) as websocket:
        send_audio(websocket, pcm)
        websocket.send(pack_message("Marker", id=1))
        messages = receive_until_marker(websocket)
        send_audio(websocket, make_silence(0.08))
        messages.append(receive_message(websocket))
    steps = filter_by_type(messages, "Step")
    assert [step["step_idx"] for step in steps] == list(range(1, len(pcm) // FRAME_SAMPLES + 2))
    assert all(step["prs"] == [1.0] * 4 for step in [*steps[:10], steps[-1]])
    last_word_index = max(index for index, message in enumerate(messages) if message["type"] == "EndWord")
    assert {step["prs"][2] for step in filter_by_type(messages[:last_word_index], "Step")[15:]} == {0.0}


@pytest.mark.parametrize("size", [333, 10**6])
def test_any_chunking_gives_the_same_words(worker, speech, size):
    pcm = np.concatenate([speech, make_silence(1)])
    expected = stream_audio(worker, pcm, chunk_samples=20 * FRAME_SAMPLES)
    assert (
        normalize_transcript(extract_text(stream_audio(worker, pcm, chunk_samples=size)))
        == normalize_transcript(extract_text(expected))
        == EXPECTED_TEXT
    )


def test_the_last_word_is_sent_when_input_stalls(worker, speech):
    last_speech_index = np.flatnonzero(np.abs(speech) > 0.02)[-1]
    with connect(worker.get_websocket_url(ASR_PATH), max_queue=None) as websocket:
        send_audio(websocket, speech[:last_speech_index])
        words = []
        while len(words) < len(EXPECTED_TEXT.split()):
            words += filter_by_type([receive_message(websocket, timeout=30)], "Word")
    assert normalize_transcript(extract_text(words)).endswith("for dinner")


def test_a_burst_of_silence_after_the_marker_is_processed(worker, speech):
    with connect(worker.get_websocket_url(ASR_PATH)) as websocket:
        send_audio(websocket, speech)
        websocket.send(pack_message("Marker", id=-5))
        send_audio(websocket, make_silence(35))
        messages = receive_until_marker(websocket)
        step_count = len(filter_by_type(messages, "Step"))
        for _ in range(step_count, (len(speech) + 35 * SAMPLE_RATE) // FRAME_SAMPLES):
            assert receive_message(websocket)["type"] == "Step"
    assert normalize_transcript(extract_text(messages)) == EXPECTED_TEXT
    assert messages[-1]["id"] == -5


def test_words_are_sent_once_during_continuous_speech(worker, speech):
    speech_indexes = np.flatnonzero(np.abs(speech) > 0.02)
    pcm = np.tile(speech[speech_indexes[0] : speech_indexes[-1]], 2)
    with connect(worker.get_websocket_url(ASR_PATH), max_queue=None) as websocket:
        for start in range(0, len(pcm), FRAME_SAMPLES):
            send_audio(websocket, pcm[start : start + FRAME_SAMPLES])
            time.sleep(0.12)  # slower than real time, so that partial decoding runs even under load
        websocket.send(pack_message("Marker", id=1))
        messages = receive_until_marker(websocket)
    last_step_index = max(index for index, message in enumerate(messages) if message["type"] == "Step")
    assert normalize_transcript(extract_text(messages[:last_step_index])).startswith("the children")
    assert normalize_transcript(extract_text(messages)) == f"{EXPECTED_TEXT} {EXPECTED_TEXT}"


def test_low_level_speech_is_transcribed(worker, speech):
    quiet = speech * (0.004 / np.abs(speech).max())
    assert normalize_transcript(extract_text(stream_audio(worker, quiet))) == EXPECTED_TEXT
    assert (
        normalize_transcript(
            extract_text(worker.http.post(ASR_PATH, content=encode_audio(quiet, codec="pcm_f32le")).json())
        )
        == EXPECTED_TEXT
    )


def generate_noises():
    white = np.random.default_rng(0).standard_normal(6 * SAMPLE_RATE).astype(np.float32)
    hum = np.sin(np.arange(6 * SAMPLE_RATE) * 2 * np.pi * 50 / SAMPLE_RATE).astype(np.float32)
    rumble = np.convolve(white, np.ones(40, np.float32) / 40, "same")
    clicks = np.where(np.arange(6 * SAMPLE_RATE) % 9000 < 20, white, 0)
    return {"silence": make_silence(6), "hiss": white * 0.001, "white": white * 0.2, "hum": hum * 0.3} | {
        "rumble": rumble,
        "clicks": clicks * 0.3,
        "not finite": np.where(white > 0, np.nan, np.inf).astype(np.float32),
    }


@pytest.mark.parametrize("name", generate_noises())
def test_silence_and_noise_give_no_words(worker, name):
    pcm = generate_noises()[name]
    assert extract_text(stream_audio(worker, pcm)) == ""
    assert worker.http.post(ASR_PATH, content=encode_audio(pcm, codec="pcm_f32le")).json() == []


def test_ogg_opus_split_inside_a_page_is_decoded(worker, speech):
    writer = sphn.OpusStreamWriter(SAMPLE_RATE)
    pcm = np.concatenate([speech, make_silence(1)])
    ogg = b"".join(
        writer.append_pcm(pcm[index : index + FRAME_SAMPLES])
        for index in range(0, len(pcm) - FRAME_SAMPLES, FRAME_SAMPLES)
    )
    with connect(worker.get_websocket_url(ASR_PATH), max_queue=None) as websocket:
        websocket.send(pack_message("OggOpus", data=list(ogg[:777])))
        websocket.send(pack_message("OggOpus", data=ogg[777:]))
        websocket.send(pack_message("Marker", id=1))
        assert normalize_transcript(extract_text(receive_until_marker(websocket))) == EXPECTED_TEXT


def test_init_discards_pending_audio_and_resets_timestamps(worker, speech):
    with connect(worker.get_websocket_url(ASR_PATH), max_queue=None) as websocket:
        send_audio(websocket, np.concatenate([make_silence(5), speech[:SAMPLE_RATE]]), chunk_samples=10**6)
        websocket.send(pack_message("Init"))
        send_audio(websocket, speech)
        websocket.send(pack_message("Marker", id=1))
        messages = receive_until_marker(websocket)
    assert len(filter_by_type(messages, "Ready")) == 2
    assert normalize_transcript(extract_text(messages)) == EXPECTED_TEXT
    assert filter_by_type(messages, "Word")[0]["start_time"] < 0.5


def test_a_long_upload_keeps_every_sentence_and_its_time(worker, speech):
    gaps = [3, 20, 4, 9]
    pcm = np.concatenate([chunk for gap in gaps for chunk in (make_silence(gap), speech)])
    messages = worker.http.post(ASR_PATH, content=encode_audio(pcm, "flac", "flac", 44100)).json()
    assert normalize_transcript(extract_text(messages)) == " ".join([EXPECTED_TEXT] * 4)
    starts = [word["start_time"] for word in filter_by_type(messages, "Word")[:: len(EXPECTED_TEXT.split())]]
    assert starts == pytest.approx(np.cumsum(gaps) + np.arange(4) * len(speech) / SAMPLE_RATE, abs=0.45)


def upload_audio(worker, pcm, **fields):
    form = {"files": {"file": encode_audio(pcm)}, "data": {"response_format": "verbose_json", **fields}}
    return worker.http.post("/v1/audio/transcriptions", **form).json()


def test_an_upload_is_packed_into_one_window_and_no_segment_spans_a_long_pause(worker, speech):
    """Segments from one window share their score."""
    half = len(speech) * 9 // 20
    segments = upload_audio(worker, np.concatenate([speech[:half], make_silence(10), speech[half:]]))[
        "segments"
    ]
    assert len({segment["avg_logprob"] for segment in segments}) == 1
    assert segments[0]["end"] < half / SAMPLE_RATE + 0.5
    assert segments[1]["start"] > half / SAMPLE_RATE + 9.5


@pytest.mark.parametrize("word", ["four", "nine", "yes", "hello"])
def test_a_one_word_answer_is_transcribed_once(worker, word):
    pcm = np.concatenate([make_silence(0.3), synthesize_speech(f"{word}."), make_silence(0.3)])
    for text in (
        upload_audio(worker, pcm, language="en")["text"],
        extract_text(stream_audio(worker, pcm, language="en")),
    ):
        assert len(normalize_transcript(text).split()) == 1


def test_a_spoken_repetition_is_kept(worker):
    pcm = synthesize_speech("It was very, very, very cold.")
    assert normalize_transcript(upload_audio(worker, pcm)["text"]) == "it was very very very cold"


@pytest.mark.parametrize(
    "prompt", [SENTENCE, "The children walked to the market", "Thanks for watching! " * 80], ids=range(3)
)
def test_a_prompt_neither_adds_nor_removes_words(worker, speech, prompt):
    assert normalize_transcript(upload_audio(worker, speech, prompt=prompt)["text"]) == EXPECTED_TEXT


def test_a_prompt_sets_the_spelling_of_a_name(worker):
    pcm = synthesize_speech("Please send the report to Catherine today.")
    assert "Kathryn" not in upload_audio(worker, pcm)["text"]
    assert "Kathryn" in upload_audio(worker, pcm, prompt="Kathryn called. I told Kathryn about it.")["text"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\xc1", "must be one MessagePack map"),
        (b"\x91" * 5000 + b"\x01", "must be one MessagePack map"),
        (pack_message("Audio", pcm=[[]] * 10_000), "must be one MessagePack map"),
        (pack_message("Audio", pcm=["a"]), "Audio.pcm must be an array of numbers"),
        (pack_message("Marker"), "Marker.id must be of type int"),
        (pack_message("OggOpus", data=[300]), "OggOpus.data must be bin"),
        (pack_message("Eos"), "unknown message type 'Eos'"),
    ],
    ids=range(7),
)
def test_an_invalid_message_gives_an_error_and_closes_the_connection(worker, data, message):
    with connect(worker.get_websocket_url(ASR_PATH)) as websocket:
        assert receive_message(websocket) == {"type": "Ready"}
        websocket.send(data)
        assert message in receive_message(websocket)["message"]
        assert list(websocket) == []


def test_an_unknown_language_is_rejected(worker, speech):
    response = worker.http.post(ASR_PATH, params={"language": "xx"}, content=encode_audio(speech))
    assert response.status_code == 400
    assert response.json()["error"]["param"] == "language"


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (["Our number is", "seven.", "five.", "nine.", "two.", "three."], "ournumberis75923"),
        (["My name is spelled", "M A", "R K", "U S"], "mynameisspelledmarkus"),
    ],
)
def test_dictation_with_long_pauses_has_each_symbol_once(worker, parts, expected):
    """Whisper may emit it as one word, which spans several utterances."""
    pcm = np.concatenate([chunk for part in parts for chunk in (synthesize_speech(part), make_silence(1))])
    assert normalize_transcript(upload_audio(worker, pcm)["text"]).replace(" ", "") == expected
