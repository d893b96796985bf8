"""Makes an `OfflineSttEngine` stream: the VAD splits the audio into utterances, and each becomes a job."""

import asyncio
import pickle
import time
from collections import deque
from typing import Any

import soxr

from gateway.audio.segmentation import SpeechSegment, UtteranceSegmenter
from gateway.audio.vad import ExternalVad, SileroVad
from gateway.audio.vad_state import get_stall_timeout
from gateway.engines.base import OfflineSttEngine, Utterance
from gateway.executor.job_scheduler import JobScheduler
from gateway.executor.lead import LeadTracker
from gateway.executor.local_agreement import LocalAgreementDecoder, TranscriptionJob
from gateway.executor.packing import Pack, Packer
from gateway.executor.partial_scheduler import get_partial_scheduler
from gateway.executor.scheduler import ExecutorStream
from gateway.executor.transcript_emitter import MAX_QUEUE_LENGTH, TranscriptEmitter
from gateway.executor.turn_prediction import PauseSignal, PendingPeek, TurnPredictor
from gateway.streams import (
    FRAME_SECONDS,
    Audio,
    EndOfInput,
    FrameProcessed,
    Marker,
    Pcm,
    Peek,
    RecognizerState,
    Reset,
    SpeechEnded,
    SpeechStarted,
    Word,
)

# A live frame waits for the VAD of several upload chunks, so they are smaller beside a real-time stream.
_UPLOAD_CHUNK_FRAMES, _SMALL_UPLOAD_CHUNK_FRAMES = 25, 5
_MAX_BURST_SECONDS = 0.5  # of audio that may arrive at once and still get partial results
_MARKER_TIMEOUT_SECONDS = 0.15  # without input after a marker, after which the open utterance is ended
_STALL_TIMEOUT_SECONDS = 1.0  # the same without a marker


async def serve_stt_stream(engine: OfflineSttEngine, scheduler: JobScheduler, stream: ExecutorStream) -> None:
    await SttStreamAdapter(engine, scheduler, stream).run()


class SttStreamAdapter:
    def __init__(self, engine: OfflineSttEngine, scheduler: JobScheduler, stream: ExecutorStream) -> None:
        self._engine, self._scheduler, self._stream = engine, scheduler, stream
        self._partial_scheduler = get_partial_scheduler(engine, scheduler)
        self._options = options = stream.options
        self._frame_samples = round(FRAME_SECONDS * options.sample_rate)
        self._emitter = TranscriptEmitter(stream)
        self._sample_count = 0
        self._markers: deque[tuple[float, Marker]] = deque()  # held until the open utterance has ended
        self._burst = LeadTracker(_MAX_BURST_SECONDS, max_speed=1.5)
        self._is_speech_active = False  # between SpeechStarted and SpeechEnded
        self._speech_end = 0.0  # of the last utterance
        # The state comes from this engine through the API process, never from a client.
        self._reset_recognition(pickle.loads(options.recognizer_state) if options.recognizer_state else {})

    def _reset_recognition(self, stream_state: dict[str, Any]) -> None:
        engine, options = self._engine, self._options
        self._stream_state = stream_state
        vad_class = SileroVad if options.external_vad_threshold is None else ExternalVad
        self._vad = vad_class(options.sample_rate)
        self._segmenter = UtteranceSegmenter(
            options.sample_rate,
            is_live=options.live,
            min_silence_seconds=engine.min_silence_seconds,
            max_utterance_seconds=engine.max_utterance_seconds,
            max_threshold=options.external_vad_threshold or 1.0,
        )
        # The words of a translation cannot be assigned to the segments of a pack by their times.
        self._packer = Packer(0 if options.live or options.translate else engine.max_pack_seconds)
        self._decoder = self._create_decoder()
        self._predictor = self._pause_signal = None
        if engine.turn_model and options.live:
            self._predictor = TurnPredictor(engine.turn_model, self._scheduler, self._stream)
            if options.external_vad_threshold is None:  # otherwise the caller decides when a turn ends
                self._pause_signal = PauseSignal(self._segmenter, self._predictor, self._start_peek)

    def _create_decoder(self) -> LocalAgreementDecoder:
        return LocalAgreementDecoder(
            self._segmenter,
            self._partial_scheduler,
            lambda pack, words: self._create_utterance(pack, words, dict(self._stream_state)),
            self._submit_job,
            commits_words=self._engine.supports_prefix,
            sends_unstable_words=self._options.partials and self._engine.supports_partials,
        )

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._read_input())
                tasks.create_task(self._emitter.run())
        finally:
            self._cancel_jobs()
        await self._send_speech_events()
        if self._options.recognizer_state is not None:
            await self._stream.send(RecognizerState(pickle.dumps(self._stream_state)))

    async def _read_input(self) -> None:
        stall_timeout = _STALL_TIMEOUT_SECONDS
        while True:
            timeout = None
            if self._options.live and self._segmenter.utterance_start is not None:
                timeout = _MARKER_TIMEOUT_SECONDS if self._markers else stall_timeout
            match await self._stream.recv(timeout):
                case Audio(pcm, speech_probabilities):
                    seconds = len(pcm) / self._options.sample_rate
                    stall_timeout = get_stall_timeout(_STALL_TIMEOUT_SECONDS, seconds)
                    if isinstance(self._vad, ExternalVad):
                        self._vad.add_probabilities(speech_probabilities)
                    await self._process_audio(pcm)
                case Marker() as marker:
                    self._markers.append((self._segmenter.duration, marker))
                    is_full = len(self._markers) > MAX_QUEUE_LENGTH
                    await self._submit_segments(self._segmenter.flush() if is_full else [])
                case Peek(predicts_completion):
                    await self._emitter.enqueue(self._start_peek(predicts_completion))
                case Reset() as reset:
                    self._cancel_jobs()
                    self._reset_recognition({})
                    await self._emitter.enqueue(reset)
                    await self._submit_segments([])
                case None:
                    await self._submit_segments(self._segmenter.flush(), flush=True)
                case EndOfInput():
                    await self._submit_segments(self._segmenter.flush(), flush=True)
                    await self._emitter.enqueue(None)
                    return

    async def _process_audio(self, pcm: Pcm) -> None:
        is_live = self._options.live
        while len(pcm):
            chunk_samples = self._frame_samples * self._get_chunk_frame_count()
            chunk = pcm[: chunk_samples - self._sample_count % chunk_samples]
            pcm = pcm[len(chunk) :]
            self._sample_count += len(chunk)
            probabilities = self._vad.compute_speech_probabilities(chunk)
            if self._predictor:
                self._predictor.add_audio(chunk)
            await self._submit_segments(self._segmenter.add_audio(chunk, probabilities))
            if self._pause_signal and self._pause_signal.detect_end_of_turn():
                await self._submit_segments(self._segmenter.flush())
            if is_live and not self._sample_count % chunk_samples:
                await self._finish_frame(buffered_samples=len(pcm))
            await self._scheduler.yield_turn(self._stream)  # between the chunks of a long message

    def _get_chunk_frame_count(self) -> int:
        if self._options.live:
            return 1
        return _SMALL_UPLOAD_CHUNK_FRAMES if self._scheduler.has_real_time_streams else _UPLOAD_CHUNK_FRAMES

    def _start_peek(self, predicts_completion: bool = True) -> PendingPeek:
        segments = self._decoder.decode_open_utterance() if self._segmenter.is_speaking else None
        if not (predicts_completion and self._predictor):
            return PendingPeek(segments, None)
        self._partial_scheduler.reclaim_worker()
        return PendingPeek(segments, self._predictor.submit_prediction())

    async def _finish_frame(self, buffered_samples: int) -> None:
        self._stream.lead.add_audio(FRAME_SECONDS)
        if self._stream.is_real_time:
            self._scheduler.estimator.record_audio(FRAME_SECONDS)
        await self._send_speech_events()
        frame_index = self._sample_count // self._frame_samples
        await self._stream.send(FrameProcessed(frame_index, None, buffered_samples))
        self._burst.add_audio(FRAME_SECONDS)
        # Partial results are of no use to a client that sends faster than real time.
        is_real_time = not self._burst.is_ahead
        is_allowed = self._segmenter.is_speaking and is_real_time and not self._emitter.pending_jobs
        if is_allowed and (revision := self._decoder.read_revision()):
            await self._emitter.enqueue(revision)
        self._decoder.schedule_decode(is_allowed=is_allowed)

    async def _send_speech_events(self) -> None:
        """Speech counts as active until the final transcripts of all its utterances have been sent."""
        jobs = self._emitter.pending_jobs
        is_turn_open = self._pause_signal.is_turn_open if self._pause_signal else self._segmenter.is_speaking
        if (is_active := bool(jobs) or is_turn_open) != self._is_speech_active:
            self._is_speech_active = is_active
            start = jobs[0].pack.start if jobs else self._segmenter.utterance_start or 0.0
            await self._stream.send(SpeechStarted(start) if is_active else SpeechEnded(self._speech_end))

    async def _submit_segments(self, segments: list[SpeechSegment], *, flush: bool = False) -> None:
        """Submit the final jobs for `segments`, and release the markers that no open utterance precedes."""
        for pack in self._packer.add_segments(segments, flush=flush or bool(self._markers)):
            start_time = time.monotonic()
            await self._emitter.wait_for_capacity()
            self._stream.lead.exclude_time(time.monotonic() - start_time)
            decoder, self._decoder = self._decoder, self._create_decoder()
            job = decoder.finalize_utterance(pack) or self._submit_final_job(pack, decoder.committed_words)
            self._stream_state, self._speech_end = job.utterance.stream_state, pack.segments[-1].speech_end
            await self._emitter.enqueue(job)
        utterance_start = self._segmenter.utterance_start
        while self._markers and (utterance_start is None or self._markers[0][0] <= utterance_start):
            await self._emitter.enqueue(self._markers.popleft()[1])
        self._segmenter.force_endpoint = bool(self._markers)

    def _create_utterance(
        self, pack: Pack, committed_words: list[Word], stream_state: dict[str, Any]
    ) -> Utterance:
        sample_rates = self._options.sample_rate, self._engine.capabilities.sample_rate
        return Utterance(
            soxr.resample(pack.concatenate_audio(), *sample_rates),
            pack.speech_end,
            self._options,
            stream_state,
            committed_words,
            speech_probabilities=pack.concatenate_probabilities(),
            joins=pack.offsets[1:-1],
        )

    def _submit_final_job(self, pack: Pack, committed_words: list[Word]) -> TranscriptionJob:
        if self._stream.is_real_time:
            self._partial_scheduler.reclaim_worker()
        utterance = self._create_utterance(pack, committed_words, self._stream_state)
        return self._submit_job(pack, utterance, is_speculative=False)

    def _submit_job(self, pack: Pack, utterance: Utterance, *, is_speculative: bool) -> TranscriptionJob:
        engine = self._engine
        needs_context = pack.duration < engine.context_seconds
        result = self._scheduler.submit(
            engine.transcribe,
            utterance,
            is_live=self._options.live,
            # Audio that is ahead of real time is due once the audio before it would have been played.
            deadline=time.monotonic() + (0 if self._stream.is_real_time else self._emitter.backlog_seconds),
            stream=self._stream,
            audio_seconds=pack.duration,
            batch_share=max(1 / engine.max_batch_size, pack.duration / engine.max_batch_seconds),
            is_speculative=is_speculative,
            dependencies=[job.result for job in self._emitter.pending_jobs if needs_context],
        )
        return TranscriptionJob(pack, utterance, result)

    def _cancel_jobs(self) -> None:
        self._decoder.cancel_pending()
        if self._predictor:
            self._predictor.cancel_pending()
        for job in self._emitter.pending_jobs:
            job.result.cancel()
