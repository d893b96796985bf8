"""The metrics of requests and of their latency."""

import pytest

from gateway.audio.pcm import make_silence
from gateway.streams import Audio, Reset, Text, Transcript, Word
from gateway.supervisor.latency import FinalTextMeter, FirstAudioMeter
from testing.fake_clock import FakeClock
from tests.openai_api.fake_server import encode_channels, post_upload, serve_recognizers


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr("time.monotonic", lambda: clock.now)
    return clock


def test_first_audio_is_measured_once_from_the_first_text(clock):
    meter = FirstAudioMeter((observed := []).append)
    for record, message in [(meter.record_input, Text("a"))] * 2 + [
        (meter.record_event, Audio(make_silence(1)))
    ] * 2:
        clock.advance(1)
        record(message)
    assert observed == [2]


def test_final_text_is_measured_from_the_audio_of_its_last_word(clock):
    meter = FinalTextMeter((observed := []).append, sample_rate=10)
    for _ in range(2):
        for _ in range(5):
            clock.advance(1)
            meter.record_input(Audio(make_silence(10)))
        for is_final in (False, True):
            meter.record_event(Transcript(0, [Word("a", 0, 1), Word("b", 2, 2.5)], is_final, 2))
        meter.record_input(Reset())
    assert observed == [2, 2]


def test_requests_are_labeled_by_route_template_and_never_by_the_clients_text():
    with serve_recognizers({}) as (http, _):
        post_upload(http, encode_channels("1"))
        http.delete("/v1/voices/secret", headers={"Authorization": "Bearer wrong"})
        http.request("SECRET", "/secret")
        text = http.get("/metrics").text
    assert "secret" not in text.lower()
    for series in (
        'gateway_requests_total{method="POST",route="/v1/audio/transcriptions",status="200"}',
        'gateway_requests_total{method="DELETE",route="/v1/voices/{voice_id}",status="401"}',
        'gateway_request_seconds_count{method="other",route="other"}',
        'gateway_queue_wait_seconds_count{module="stt0",queue="slot"}',
    ):
        assert f"{series} 1.0" in text
