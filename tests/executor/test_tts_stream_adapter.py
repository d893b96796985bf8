import asyncio

import pytest

from gateway.engines.base import FastStartTtsEngine
from gateway.executor.tts_stream_adapter import serve_tts_stream
from gateway.ipc.flow_control import OUTPUT_WINDOW_BYTES
from gateway.ipc.messages import Cancel
from gateway.streams import (
    FRAME_SAMPLES,
    SAMPLE_RATE,
    Audio,
    EndOfInput,
    Flush,
    Pause,
    Phrase,
    StreamOptions,
    WordGroup,
    WordTimestamp,
)
from tests.executor.conftest import run_in_virtual_time
from tests.executor.fakes import FakeTtsEngine, create_job_scheduler


class FakeFastStartEngine(FakeTtsEngine, FastStartTtsEngine):
    def __init__(self, clock):
        super().__init__(clock)
        self.urgent_sentences = []

    def create_session(self, options, is_urgent=False):
        def synthesize(words):
            if is_urgent:
                self.urgent_sentences.append(" ".join(words))
            return self._synthesize(words)

        return synthesize


class Harness:
    def __init__(self, clock, engine_class=FakeTtsEngine, **attributes):
        self.engine = engine_class(clock)
        vars(self.engine).update(attributes)
        self.scheduler, self.connection = create_job_scheduler(clock, self.engine, serve_tts_stream)

    def send_messages(self, *messages, stream_id=1):
        for message in messages:
            self.scheduler.on_message(stream_id, message)

    def count_samples(self):
        return sum(len(audio.pcm) for audio in self.connection.get_messages(1, Audio))


def make_phrase(text):
    return Phrase([WordGroup([word], [word]) for word in text.split()])


@run_in_virtual_time
async def test_typed_words_are_timed_across_pauses(clock):
    harness = Harness(clock)
    price = Phrase(
        [WordGroup(["-"], []), WordGroup(["$5"], ["five", "dollars"]), WordGroup(["1", "2"], ["twelve"])]
    )
    harness.send_messages(
        StreamOptions(), price, Pause(2, "<break>"), Pause(1), make_phrase("now"), EndOfInput()
    )
    await harness.connection.wait_for_end(1)
    assert harness.engine.sentences == ["five dollars twelve", "now"]
    assert [
        (word.text, word.start, word.end) for word in harness.connection.get_messages(1, WordTimestamp)
    ] == [("-", 0, 0), ("$5", 0, 1), ("1", 1, 1.25), ("2", 1.25, 1.5), ("<break>", 1.5, 3.5), ("now", 4.5, 5)]
    assert harness.count_samples() == 5 * SAMPLE_RATE


@run_in_virtual_time
async def test_flush_pads_the_audio_to_whole_frames(clock):
    harness = Harness(clock)
    harness.send_messages(StreamOptions(), make_phrase("Hello"), Flush())
    await asyncio.sleep(5)
    assert harness.count_samples() == 7 * FRAME_SAMPLES


@pytest.mark.parametrize("is_cancelled", [False, True])
@run_in_virtual_time
async def test_idle_workers_start_later_phrases_and_the_output_keeps_its_order(clock, is_cancelled):
    harness = Harness(clock, worker_count=2, has_independent_phrases=True)
    texts = ["a b c d", "e f", "g", "h i j"]
    harness.send_messages(StreamOptions(), *map(make_phrase, texts), EndOfInput())
    if is_cancelled:
        await asyncio.sleep(0.12)
        harness.send_messages(Cancel())
    await asyncio.sleep(5)
    assert harness.engine.synthesized_words.index("e") < 4
    assert harness.engine.closed_count == len(harness.engine.sentences)
    if not is_cancelled:
        words = harness.connection.get_messages(1, WordTimestamp)
        assert [(word.text, word.start) for word in words] == [
            (text, index / 2) for index, text in enumerate("abcdefghij")
        ]


@run_in_virtual_time
async def test_a_new_stream_runs_before_one_that_has_buffered_audio(clock):
    harness = Harness(clock)
    harness.send_messages(StreamOptions(), make_phrase("a " * 10), EndOfInput())
    await asyncio.sleep(0.22)
    harness.send_messages(StreamOptions(), make_phrase("b b b"), EndOfInput(), stream_id=2)
    await harness.connection.wait_for_end(1)
    assert "".join(harness.engine.synthesized_words) == "aaaaabbbaaaaa"


@run_in_virtual_time
async def test_max_frames_truncates_the_audio_and_closes_the_generator(clock):
    harness = Harness(clock)
    harness.send_messages(StreamOptions(max_frames=8), make_phrase("a b c d"), EndOfInput())
    await asyncio.sleep(5)
    assert (harness.count_samples(), harness.engine.synthesized_words) == (8 * FRAME_SAMPLES, ["a", "b"])
    assert harness.engine.closed_count == 1


@run_in_virtual_time
async def test_synthesis_stops_at_the_output_window_and_on_cancellation(clock):
    harness = Harness(clock)
    harness.send_messages(StreamOptions(), *[make_phrase("Many words.") for _ in range(500)], EndOfInput())
    await asyncio.sleep(100)
    assert 4 * harness.count_samples() == pytest.approx(OUTPUT_WINDOW_BYTES, rel=0.02)
    word_count = len(harness.engine.synthesized_words)
    harness.send_messages(Cancel())
    await asyncio.sleep(100)
    assert len(harness.engine.synthesized_words) == word_count
    assert harness.engine.closed_count == len(harness.engine.sentences)


@pytest.mark.parametrize(
    ("messages", "idle_seconds", "expected"),
    [([], 10, ["a", "e"]), ([Flush()], 2, ["a", "e"]), ([], 2, ["a"]), ([Flush()], 1, ["a"])],
)
@run_in_virtual_time
async def test_a_later_reply_starts_fast_unless_enough_audio_is_buffered(
    clock, messages, idle_seconds, expected
):
    harness = Harness(clock, FakeFastStartEngine)
    harness.send_messages(StreamOptions(), make_phrase("a"), make_phrase("b c d d"), *messages)
    await asyncio.sleep(idle_seconds)
    harness.send_messages(make_phrase("e"), make_phrase("f"), EndOfInput())
    await harness.connection.wait_for_end(1)
    assert harness.engine.urgent_sentences == expected


@pytest.mark.parametrize("worker_count", [1, 2])
@pytest.mark.parametrize(("is_exact", "expected"), [(False, ["a"]), (True, ["a", "b", "c"])])
@run_in_virtual_time
async def test_a_slow_engine_starts_later_phrases_fast_only_if_that_keeps_the_samples(
    clock, worker_count, is_exact, expected
):
    harness = Harness(
        clock, FakeFastStartEngine, is_fast_start_exact=is_exact, worker_count=worker_count, _word_seconds=2
    )
    harness.send_messages(StreamOptions(), *map(make_phrase, "abc"), EndOfInput())
    await harness.connection.wait_for_end(1)
    # With two workers, "c" starts while "b" still precedes it.
    assert harness.engine.urgent_sentences == expected[: 4 - worker_count]
