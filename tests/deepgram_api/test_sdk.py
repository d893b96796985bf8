"""deepgram-sdk against a real worker."""

import sys

import numpy as np
import pytest
from deepgram.core.api_error import ApiError
from deepgram.listen.v1 import types
from deepgram.types import ListenV1Response
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from gateway.audio.pcm import encode_s16
from testing.kyutai import count_word_errors, encode_audio, make_silence
from tests.conftest import SENTENCE
from tests.deepgram_api.conftest import connect_client, validate_with_sdk
from tests.deepgram_api.test_audio_input import WEBM
from tests.openai_api.snippets import extract_snippet, run_command


def is_idle(worker):
    return 'gateway_slots_used{module="whisper"} 0.0' in worker.http.get("/metrics").text


def test_browser_stream(worker, speech):
    data = encode_audio(np.concatenate([make_silence(1), speech, make_silence(1.5)]), *WEBM)
    options = {
        "smart_format": "true",
        "interim_results": "true",
        "vad_events": "true",
        "utterance_end_ms": 1000,
    }
    with connect_client(worker.url).listen.v1.connect(model="nova-3", **options) as connection:
        for start in range(0, len(data), 2000):
            connection.send_media(data[start : start + 2000])
        messages = [connection.recv()]
        while not isinstance(messages[-1], types.ListenV1UtteranceEnd):
            messages.append(connection.recv())
        connection.send_keep_alive()
        connection.send_finalize()
        connection.send_close_stream()
        messages += connection
    for message in messages:
        validate_with_sdk(type(message), message.dict())
    onset, *_, final, utterance_end, finalized, metadata = messages
    (alternative,) = final.channel.alternatives
    assert count_word_errors(SENTENCE, alternative.transcript) <= 1
    assert final.is_final and final.speech_final and 0.5 < alternative.confidence < 1
    assert (onset.timestamp, alternative.words[0].start) == pytest.approx((1, 1), abs=0.45)
    assert utterance_end.last_word_end == alternative.words[-1].end
    assert finalized.from_finalize and metadata.request_id == final.metadata.request_id


def test_prerecorded(worker, speech):
    response = connect_client(worker.url).listen.v1.media.transcribe_file(
        request=encode_audio(speech), model="nova-3", smart_format=True, utterances=True, detect_language=True
    )
    validate_with_sdk(ListenV1Response, response.model_dump(mode="json"))
    (channel,), (utterance,) = response.results.channels, response.results.utterances
    assert count_word_errors(SENTENCE, utterance.transcript) <= 1
    assert channel.alternatives[0].paragraphs.transcript.strip() == utterance.transcript
    assert channel.detected_language == "en"


def test_errors_reach_the_caller(worker):
    with pytest.raises(ApiError, match="neither fetches") as raised:
        connect_client(worker.url).listen.v1.media.transcribe_url(url=f"{worker.url}/sample.opus")
    assert raised.value.status_code == 400
    with (
        pytest.raises(InvalidStatus) as raised,
        connect_client(worker.url, "x").listen.v1.connect(model="nova-3"),
    ):
        pass
    assert raised.value.response.status_code == 401


@pytest.mark.parametrize(("size", "code"), [(64_000, 1008), ((16 << 20) + 1, 1009)])
def test_samples_without_an_encoding_and_oversized_messages_are_refused(worker, speech, size, code):
    with (
        connect(worker.get_websocket_url("/v1/listen")) as socket,
        pytest.raises(ConnectionClosedError) as raised,
    ):
        socket.send(encode_s16(speech).ljust(size)[:size])
        while True:
            socket.recv(5)
    assert raised.value.rcvd.code == code


def test_disconnect_stops_the_transcription_of_a_long_message(worker, speech):
    with connect(worker.get_websocket_url("/v1/listen", encoding="linear16", sample_rate=24_000)) as socket:
        socket.send(encode_s16(np.tile(speech, 70)))
        worker.wait_until(lambda: not is_idle(worker))
    worker.wait_until(lambda: is_idle(worker), timeout=15)


def test_documented_example_runs(worker, speech, tmp_path):
    (tmp_path / "speech.wav").write_bytes(encode_audio(speech))
    output = run_command(tmp_path, sys.executable, "-c", extract_snippet(worker, "deepgram.md", "Python"))
    assert output.lower().count("market") == 2
