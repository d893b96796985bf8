"""Confidence, keywords and the selection of a module, on uploads and realtime sessions."""

import base64
import json
import math

import numpy as np
import pytest
from openai.types.audio import Transcription
from openai.types.realtime import ConversationItemInputAudioTranscriptionCompletedEvent

from gateway.protocols.openai.logprobs import build_logprobs
from gateway.streams import SAMPLE_RATE, Capabilities, Word
from tests.openai_api.conftest import parse_error
from tests.openai_api.fake_server import CONFIDENCE, encode_channels, post_upload, serve_recognizers
from tests.openai_api.realtime import TRANSCRIPTION_COMPLETED, encode_s16

FILE = encode_channels("1203")
KEYWORDS = [f"Name {index}" for index in range(1000)]
ENGLISH = {"capabilities": Capabilities(languages=("en",), segments=True), "keywords": ["Acme", "Name 1"]}
MULTILINGUAL = {"capabilities": Capabilities(languages=("en", "ja"), translation=True, segments=True)}


@pytest.fixture(scope="module")
def server():
    with serve_recognizers(ENGLISH, MULTILINGUAL) as server:
        yield server


def run_realtime_turn(http, include=None, **transcription):
    """Return the events up to the completion of a turn with the words "w1 w2", or the first error."""
    settings = {"transcription": transcription, "turn_detection": {"threshold": 0}}
    audio = base64.b64encode(encode_s16(np.repeat([0.1, 0.2], SAMPLE_RATE))).decode()
    with http.websocket_connect("/v1/realtime?intent=transcription") as socket:
        socket.send_json(
            {"type": "session.update", "session": {"audio": {"input": settings}, "include": include}}
        )
        events = [socket.receive_json(), socket.receive_json()]
        if events[-1]["type"] != "error":
            socket.send_json({"type": "input_audio_buffer.append", "audio": audio})
            socket.send_json({"type": "input_audio_buffer.commit"})
        while not events[-1]["type"].endswith((TRANSCRIPTION_COMPLETED, "error", "failed")):
            events.append(socket.receive_json())
    return events


def test_upload_has_confidence_and_logprobs_on_request(server):
    http = server[0]
    result = post_upload(http, FILE, response_format="verbose_json", timestamp_granularities="word").json()
    assert ([word["confidence"] for word in result["words"]], "logprobs" in result) == ([0.877] * 3, False)
    body = post_upload(http, FILE, **{"include[]": "logprobs"}).json()
    assert [(entry.token, entry.logprob) for entry in Transcription.model_validate(body).logprobs] == [
        (token, math.log(CONFIDENCE)) for token in ("w1", " w2", " w3")
    ]
    lines = post_upload(http, FILE, include="logprobs", stream="true").text.splitlines()
    *deltas, done = [json.loads(line.removeprefix("data: ")) for line in lines if line]
    assert [entry for delta in deltas for entry in delta["logprobs"]] == done["logprobs"] == body["logprobs"]


def test_logprobs_are_finite_and_keep_the_spacing_of_the_text():
    words = [Word("你", 0, 1, confidence=0), Word("好", 1, 2, confidence=1), Word("unscored", 2, 3)]
    first, second = build_logprobs("你好 unscored", words)
    assert (first.token, second.token, bytes(second.bytes).decode(), second.logprob) == ("你", "好", "好", 0)
    assert -100 < first.logprob < -10


def test_realtime_has_languages_and_logprobs_on_request(server):
    assert not any("logprobs" in event for event in run_realtime_turn(server[0]))
    events = run_realtime_turn(server[0], ["item.input_audio_transcription.logprobs"])
    completed = ConversationItemInputAudioTranscriptionCompletedEvent.model_validate(events[-1])
    assert [entry.token for entry in completed.logprobs] == ["w1", " w2"]
    assert [language.code for language in completed.languages] == ["en"]
    assert [entry for event in events[:-1] for entry in event.get("logprobs", [])] == events[-1]["logprobs"]


def test_1000_keywords_follow_those_of_the_module(server):
    http, module, _ = server
    post_upload(http, FILE, **{"keywords[]": KEYWORDS}).raise_for_status()
    post_upload(http, FILE, keywords=KEYWORDS).raise_for_status()
    run_realtime_turn(http, keywords=KEYWORDS)
    http.post("/stt0", content=FILE).raise_for_status()
    expected = ("Acme", "Name 1", "Name 0", *KEYWORDS[2:])
    assert [options.keywords for options in module.received_options[-4:]] == [*[expected] * 3, expected[:2]]


@pytest.mark.parametrize("keywords", [[*KEYWORDS, "extra"], KEYWORDS * 5, ["a" * 201]], ids=len)
def test_keywords_over_a_limit_are_rejected_by_name(server, keywords):
    assert parse_error(post_upload(server[0], FILE, **{"keywords[]": keywords}))[2] == "keywords"
    assert run_realtime_turn(server[0], keywords=keywords)[-1]["error"]["param"] == "keywords"


def test_request_goes_to_the_first_module_with_its_language_and_task():
    with serve_recognizers(ENGLISH, MULTILINGUAL) as (http, english, multilingual):
        post_upload(http, FILE, language="en-GB").raise_for_status()
        post_upload(http, FILE, model="whisper-1", language="ja").raise_for_status()
        post_upload(http, FILE, "translations", multichannel="true").raise_for_status()
        assert run_realtime_turn(http, language="ja")[-1]["transcript"] == "w1 w2"
        assert parse_error(post_upload(http, FILE, model="stt0", language="ja"))[2] == "language"
        assert parse_error(post_upload(http, FILE, language="de"))[2] == "language"
    assert [options.language for options in english.received_options] == ["en"]
    requests = [(options.language, options.translate) for options in multilingual.received_options]
    assert requests == [("ja", False), (None, True), ("ja", False)]
