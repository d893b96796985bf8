"""Scripted engines, and the API process's end of the connection."""

import asyncio
from collections import defaultdict

import numpy as np

from gateway.audio.vad import WINDOW_SECONDS
from gateway.engines.base import FrameEngine, OfflineSttEngine, SentenceTtsEngine
from gateway.engines.word_timestamps import group_into_segments
from gateway.executor.job_scheduler import JobScheduler
from gateway.ipc.messages import StreamEnd
from gateway.streams import SAMPLE_RATE, Audio, EndOfInput, Text, Word, WordTimestamp
from testing.fake_clock import FakeThreadPool

WINDOW_SAMPLES = round(WINDOW_SECONDS * SAMPLE_RATE)


class FakeConnection:
    """Records each stream's messages with their times. It returns no credit."""

    def __init__(self, clock):
        self._clock = clock
        self.timed_messages = defaultdict(list)

    def send_nowait(self, stream_id, message):
        self.timed_messages[stream_id].append((self._clock.elapsed, message))

    def get_messages(self, stream_id, message_type=object):
        return [message for _, message in self.timed_messages[stream_id] if isinstance(message, message_type)]

    def get_times(self, stream_id, message_type):
        return [time for time, message in self.timed_messages[stream_id] if isinstance(message, message_type)]

    async def wait_for_end(self, stream_id):
        async with asyncio.timeout(1000):
            while not self.get_messages(stream_id, StreamEnd):  # noqa: ASYNC110
                await asyncio.sleep(0.01)


def create_job_scheduler(clock, engine, adapter=None, **options):
    connection, thread_pool = FakeConnection(clock), FakeThreadPool(clock)
    scheduler = JobScheduler(
        "fake", engine, connection, adapter=adapter, thread_pool=thread_pool, max_load=1, **options
    )
    return scheduler, connection


class FakeSttEngine(OfflineSttEngine):
    """Returns the scripted words that an utterance covers. Each sample's value is its time in the stream."""

    cost = 0.0  # seconds per second of audio, in addition to `job_seconds`

    def __init__(self, clock, words, job_seconds=0.1, **attributes):
        self._clock, self.words, self.job_seconds = clock, words, job_seconds
        self.utterances = []
        vars(self).update(attributes)

    def transcribe(self, utterances):
        audio_seconds = sum(len(utterance.pcm) for utterance in utterances) / SAMPLE_RATE
        self._clock.advance(self.job_seconds + self.cost * audio_seconds)
        self.utterances += utterances
        return [self._transcribe_utterance(utterance) for utterance in utterances]

    def _transcribe_utterance(self, utterance):
        utterance.stream_state["utterance_count"] = utterance.stream_state.get("utterance_count", 0) + 1
        times = utterance.pcm
        words = [
            Word(f" {word.text}", *(np.searchsorted(times, [word.start, word.end]) / SAMPLE_RATE).tolist())
            for word in self.words
            if times[0] <= word.start and word.end <= times[-1]
        ]
        return [segment for word in words for segment in group_into_segments([word], "en")]


def create_windows(words, seconds):
    """Return one `Audio` per VAD window, with a speech probability of 1 during `words`."""
    windows = []
    for index in range(round(seconds / WINDOW_SECONDS)):
        times = np.arange(index * WINDOW_SAMPLES, (index + 1) * WINDOW_SAMPLES) / SAMPLE_RATE
        is_speech = any(word.start <= times[-1] and times[0] <= word.end for word in words)
        windows.append(Audio(times.astype(np.float32), [float(is_speech)]))
    return windows


class FakeTtsEngine(SentenceTtsEngine):
    """Synthesizes half a second for each word."""

    def __init__(self, clock, word_seconds=0.05):
        self._clock, self._word_seconds = clock, word_seconds
        self.sentences, self.synthesized_words, self.closed_count = [], [], 0

    def get_sample_rate(self, options):
        return SAMPLE_RATE

    def create_session(self, options):
        return self._synthesize

    def _synthesize(self, words):
        self.sentences.append(" ".join(words))
        try:
            for index, word in enumerate(words):
                self._clock.advance(self._word_seconds)
                self.synthesized_words.append(word)
                yield WordTimestamp(word, index / 2, (index + 1) / 2)
                yield Audio(np.ones(SAMPLE_RATE // 2, np.float32))
        finally:
            self.closed_count += 1


class FakeFrameEngine(FrameEngine):
    """Echoes one input per step, and fails on `Text("fail")`. A step costs `stream_seconds` per stream."""

    def __init__(self, clock, stream_seconds=0.001):
        self._clock, self._stream_seconds = clock, stream_seconds
        self.slots, self.batches = {}, []

    def open_stream(self, stream, slot):
        self.slots[stream.id] = slot
        return stream

    def close_stream(self, stream):
        del self.slots[stream.id]

    def prepare_step(self, stream):
        if stream.inbox and isinstance(stream.inbox[0], EndOfInput):
            stream.end()
        return bool(stream.inbox)

    def step(self, streams):
        self.profile_step(len(streams))
        self.batches.append([stream.id for stream in streams])
        for stream in streams:
            if isinstance(message := stream.recv_nowait(), Text) and message.text == "fail":
                raise RuntimeError("/secret/path")
            stream.send_nowait(message)

    def profile_step(self, batch_size):
        self._clock.advance(batch_size * self._stream_seconds)
