import asyncio
import pickle

import pytest

from gateway.audio.vad import WINDOW_SECONDS
from gateway.executor.stt_stream_adapter import serve_stt_stream
from gateway.ipc.messages import Cancel, StreamEnd
from gateway.streams import (
    EndOfInput,
    FrameProcessed,
    Marker,
    RecognizerState,
    Reset,
    SpeechEnded,
    SpeechStarted,
    StableWordCursor,
    StreamOptions,
    Transcript,
    Word,
)
from tests.executor.conftest import run_in_virtual_time
from tests.executor.fakes import FakeSttEngine, create_job_scheduler, create_windows

TWO_TURNS = [Word("hello", 1.0, 1.5), Word("again", 4.0, 4.5)]
LONG_TURN = [Word(f"word{index}", 1 + index / 2, 1.45 + index / 2) for index in range(12)]


class Harness:
    def __init__(self, clock, words, options=None, **engine_attributes):
        self.engine = FakeSttEngine(clock, words, **engine_attributes)
        self.scheduler, self.connection = create_job_scheduler(clock, self.engine, serve_stt_stream)
        self.send_messages(StreamOptions(**{"external_vad_threshold": 0.35} | (options or {})))

    def send_messages(self, *messages):
        for message in messages:
            self.scheduler.on_message(1, message)

    async def send_in_real_time(self, seconds):
        for window in create_windows(self.engine.words, seconds):
            await asyncio.sleep(WINDOW_SECONDS)
            self.send_messages(window)

    async def finish_stream(self):
        self.send_messages(EndOfInput())
        await self.connection.wait_for_end(1)

    def get_events(self, event_type):
        return self.connection.get_messages(1, event_type)

    def get_stable_words(self):
        cursor = StableWordCursor()
        return [word for transcript in self.get_events(Transcript) for word in cursor.advance(transcript)[1]]


@run_in_virtual_time
async def test_each_turn_gives_speech_events_around_one_final_transcript(clock):
    harness = Harness(clock, TWO_TURNS)
    await harness.send_in_real_time(6)
    await harness.finish_stream()
    events = harness.get_events(SpeechStarted | Transcript | SpeechEnded)
    assert list(map(type, events)) == [SpeechStarted, Transcript, SpeechEnded] * 2
    assert [(event.utterance_id, event.is_final) for event in events[1::3]] == [(0, True), (1, True)]
    assert [event.time for event in events[::3]] == pytest.approx([0.6, 3.6], abs=WINDOW_SECONDS)
    assert [event.time for event in events[2::3]] == pytest.approx([1.5, 4.5], abs=WINDOW_SECONDS)
    assert harness.get_stable_words() == TWO_TURNS
    assert [event.index for event in harness.get_events(FrameProcessed)] == list(range(1, 76))


@run_in_virtual_time
async def test_the_decode_that_starts_in_a_pause_becomes_the_final_result(clock):
    harness = Harness(clock, TWO_TURNS[:1], job_seconds=0.3)
    await harness.send_in_real_time(3)
    assert len(harness.engine.utterances) == 1
    assert harness.connection.get_times(1, Transcript) == [pytest.approx(1.5 + 0.6, abs=2 * WINDOW_SECONDS)]


@run_in_virtual_time
async def test_a_speculative_decode_is_discarded_when_speech_resumes(clock):
    words = [Word("one", 1.0, 1.5), Word("two", 1.9, 2.4)]
    harness = Harness(clock, words, {"recognizer_state": b""})
    await harness.send_in_real_time(4)
    await harness.finish_stream()
    assert len(harness.engine.utterances) == 2
    assert [transcript.words for transcript in harness.get_events(Transcript)] == [words]
    assert pickle.loads(harness.get_events(RecognizerState)[0].data) == {"utterance_count": 1}


@run_in_virtual_time
async def test_stable_words_are_sent_early_and_never_revised(clock):
    harness = Harness(clock, LONG_TURN, supports_prefix=True)
    await harness.send_in_real_time(9)
    *partials, final = harness.get_events(Transcript)
    assert partials and harness.connection.get_times(1, Transcript)[0] < 4
    assert all(not item.is_final and item.words == final.words[: item.stable_word_count] for item in partials)
    assert final.is_final and [word for segment in final.segments for word in segment.words] == final.words
    assert harness.get_stable_words() == LONG_TURN
    prefix = [word.text for word in harness.engine.utterances[-1].committed_words]
    assert prefix and prefix == [word.text for word in LONG_TURN[: len(prefix)]]


@run_in_virtual_time
async def test_audio_that_is_faster_than_real_time_gets_no_partial_decodes(clock):
    harness = Harness(clock, LONG_TURN, supports_prefix=True)
    harness.send_messages(*create_windows(LONG_TURN, 9))
    await harness.finish_stream()
    assert (len(harness.engine.utterances), harness.get_stable_words()) == (1, LONG_TURN)


@pytest.mark.parametrize(("messages", "expected_seconds"), [([Marker(7)], 0.15), ([], 1 + WINDOW_SECONDS)])
@run_in_virtual_time
async def test_an_open_utterance_ends_when_input_stops(clock, messages, expected_seconds):
    harness = Harness(clock, TWO_TURNS[:1])
    await harness.send_in_real_time(1.536)
    harness.send_messages(*messages)
    await asyncio.sleep(5)
    assert harness.connection.get_times(1, Transcript) == [pytest.approx(1.536 + expected_seconds + 0.1)]
    assert harness.get_events(Transcript | Marker)[1:] == messages


@run_in_virtual_time
async def test_results_and_markers_keep_their_order_when_a_later_job_finishes_first(clock):
    harness = Harness(clock, TWO_TURNS, worker_count=2, job_seconds=5)
    windows = create_windows(TWO_TURNS, 6)
    harness.send_messages(*windows[:90], Marker(1))
    await asyncio.sleep(0.1)
    harness.engine.job_seconds = 0.1
    harness.send_messages(*windows[90:])
    await harness.finish_stream()
    first, marker, second = harness.get_events(Transcript | Marker)
    assert (first.words + second.words, marker) == (TWO_TURNS, Marker(1))


@run_in_virtual_time
async def test_an_upload_is_packed_and_keeps_stream_times(clock):
    harness = Harness(clock, TWO_TURNS, {"live": False}, max_pack_seconds=20)
    harness.send_messages(*create_windows(TWO_TURNS, 6))
    await harness.finish_stream()
    (utterance,) = harness.engine.utterances
    assert len(utterance.joins) == 1
    assert (harness.get_stable_words(), harness.get_events(FrameProcessed)) == (TWO_TURNS, [])


@run_in_virtual_time
async def test_a_reset_discards_pending_speech_and_restarts_the_clock(clock):
    harness = Harness(clock, TWO_TURNS, job_seconds=1)
    harness.send_messages(*create_windows(TWO_TURNS, 6))
    await asyncio.sleep(1.5)
    harness.send_messages(Reset(), *create_windows(TWO_TURNS, 3))
    await harness.finish_stream()
    assert harness.get_stable_words() == [TWO_TURNS[0]] * 2


@run_in_virtual_time
async def test_a_cancelled_stream_runs_no_further_jobs(clock):
    harness = Harness(clock, TWO_TURNS, job_seconds=1)
    harness.send_messages(*create_windows(TWO_TURNS, 6))
    await asyncio.sleep(0.5)
    harness.send_messages(Cancel())
    await asyncio.sleep(5)
    (utterance,) = harness.engine.utterances
    assert utterance.is_cancelled() and not harness.get_events(Transcript | StreamEnd)


@run_in_virtual_time
async def test_speech_that_an_upstream_gate_passed_at_a_low_threshold_is_kept(clock):
    harness = Harness(clock, TWO_TURNS, {"external_vad_threshold": 0.1})
    for window in create_windows(TWO_TURNS, 6):
        window.speech_probabilities = [0.15 * window.speech_probabilities[0]]
        harness.send_messages(window)
    await harness.finish_stream()
    assert harness.get_stable_words() == TWO_TURNS
