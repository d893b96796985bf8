"""Runs a `SentenceTtsEngine` for one stream: joins its phrases and pauses, at the output rate."""

import math
import time
from contextlib import aclosing

import soxr

from gateway.audio.pcm import make_silence
from gateway.engines.base import FastStartTtsEngine, SentenceSynthesizer, SentenceTtsEngine
from gateway.errors import BadInput
from gateway.executor.job_scheduler import JobScheduler
from gateway.executor.phrase_pipeline import PhrasePipeline
from gateway.executor.scheduler import ExecutorStream
from gateway.streams import (
    FRAME_SAMPLES,
    SAMPLE_RATE,
    Audio,
    EndOfInput,
    Flush,
    Pause,
    Pcm,
    Phrase,
    SpeakerEmbedding,
    WordTimestamp,
)

_URGENT_SECONDS = 1.0  # with less audio than this left to play, a phrase needs a fast start


async def serve_tts_stream(
    engine: SentenceTtsEngine, scheduler: JobScheduler, stream: ExecutorStream
) -> None:
    await TtsStreamAdapter(engine, scheduler, stream).run()


class TtsStreamAdapter:
    def __init__(self, engine: SentenceTtsEngine, scheduler: JobScheduler, stream: ExecutorStream) -> None:
        self._stream = stream
        self._options = options = stream.options
        self._sample_rate = engine.get_sample_rate(options)
        self._resampler = (
            soxr.ResampleStream(self._sample_rate, SAMPLE_RATE, 1)
            if self._sample_rate != SAMPLE_RATE
            else None
        )
        self._max_samples = options.max_frames * FRAME_SAMPLES if options.max_frames else math.inf
        self._session = self._urgent_session = engine.create_session(options)
        self._is_fast_start_exact = False
        if isinstance(engine, FastStartTtsEngine):
            self._urgent_session = engine.create_session(options, is_urgent=True)
            self._is_fast_start_exact = engine.is_fast_start_exact
        self._pipeline = PhrasePipeline(
            scheduler,
            lambda: max(self._underrun_time, time.monotonic()),
            sample_rate=self._sample_rate,
            stream=stream,
            max_lookahead=engine.worker_count if engine.has_independent_phrases else 0,
        )
        self._sent_samples = 0
        self._generated_seconds = 0.0  # including the audio that is still in the resampler
        self._underrun_time = 0.0  # when a client that plays in real time runs out of audio
        self._last_word_end = 0.0  # which may be later than the audio so far
        self._has_spoken = False
        self._is_flushed = False  # since the last phrase

    @property
    def _is_at_limit(self) -> bool:
        return self._sent_samples >= self._max_samples

    async def run(self) -> None:
        try:
            while not self._is_at_limit:
                is_waiting_for_text = not self._stream.inbox
                match await self._stream.recv(None):
                    case Phrase() as phrase:
                        await self._emit_phrase(phrase, self._select_session(is_waiting_for_text))
                        self._has_spoken, self._is_flushed = True, False
                    case Pause(seconds, label):
                        start, seconds = self._generated_seconds, seconds / self._options.speed
                        if label:
                            await self._emit_word_timestamp(label, start, start + seconds)
                        await self._emit_audio(make_silence(round(seconds * self._sample_rate)))
                    case SpeakerEmbedding():
                        raise BadInput(
                            "this model cannot take a voice embedding; choose a voice by name", "voice"
                        )
                    case Flush():
                        self._is_flushed = True
                        await self._flush_resampler()
                        # A protocol that sends whole frames would otherwise hold back the last one.
                        await self._send_audio(make_silence(-self._sent_samples % FRAME_SAMPLES))
                        self._generated_seconds = self._sent_samples / SAMPLE_RATE
                    case EndOfInput():
                        await self._flush_resampler()
                        return
        finally:
            self._pipeline.cancel()

    def _select_session(self, was_waiting_for_text: bool) -> SentenceSynthesizer:
        """Select the urgent session for the first phrase of a reply, and if it is exact, for any late one."""
        buffered_seconds = self._underrun_time - time.monotonic()
        starts_reply = was_waiting_for_text and (self._is_flushed or buffered_seconds <= 0)
        is_late = buffered_seconds < _URGENT_SECONDS and (starts_reply or self._is_fast_start_exact)
        return self._urgent_session if is_late or not self._has_spoken else self._session

    def _select_lookahead_session(self, index: int) -> SentenceSynthesizer:
        pending_seconds = max(self._last_word_end - self._generated_seconds, 0)  # of the current phrase
        is_late = not index and self._underrun_time + pending_seconds < time.monotonic() + _URGENT_SECONDS
        return self._urgent_session if is_late and self._is_fast_start_exact else self._session

    async def _flush_resampler(self) -> None:
        if self._resampler:
            await self._send_audio(self._resampler.resample_chunk(make_silence(0), last=True))
            self._resampler.clear()

    async def _emit_phrase(self, phrase: Phrase, synthesize: SentenceSynthesizer) -> None:
        offset = self._generated_seconds
        async with aclosing(self._pipeline.iter_chunks(phrase, synthesize)) as chunks:
            async for events in chunks:
                for event in events:
                    if isinstance(event, Audio):
                        await self._emit_audio(event.pcm)
                    else:
                        await self._emit_word_timestamp(event.text, offset + event.start, offset + event.end)
                if self._is_at_limit:
                    return
                if self._sent_samples:  # until then, the first audio gets every core
                    self._pipeline.start_lookahead(self._stream.inbox, self._select_lookahead_session)

    async def _emit_word_timestamp(self, text: str, start: float, end: float) -> None:
        self._last_word_end = end
        if start * SAMPLE_RATE < self._max_samples:
            await self._stream.send(WordTimestamp(text, round(start, 3), round(end, 3)))

    async def _emit_audio(self, pcm: Pcm) -> None:
        seconds = len(pcm) / self._sample_rate
        self._generated_seconds += seconds
        self._underrun_time = max(self._underrun_time, time.monotonic()) + seconds
        await self._send_audio(self._resampler.resample_chunk(pcm) if self._resampler else pcm)

    async def _send_audio(self, pcm: Pcm) -> None:
        if sample_count := int(min(len(pcm), self._max_samples - self._sent_samples)):
            self._sent_samples += sample_count
            await self._stream.send(Audio(pcm[:sample_count]))
