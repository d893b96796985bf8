"""Finds the start and the end of each turn in a caller's audio."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from gateway.audio.vad import wait_for_vad_model
from gateway.audio.vad_gate import GateEvent, VadGate, build_gate_options
from gateway.audio.vad_state import VadOptions, get_stall_timeout
from gateway.errors import BadInput
from gateway.services.model_registry import ModelRegistry
from gateway.services.turns.events import Turn, TurnCommitted, TurnPaused, TurnResumed, TurnStarted
from gateway.services.turns.options import TurnInputOptions
from gateway.services.turns.transcriber import TurnEventHandler, TurnTranscriber
from gateway.streams import Audio, Pcm, PeekResult, SpeechEnded, SpeechStarted
from gateway.text.end_of_turn import MIN_PAUSE_SECONDS, get_turn_timeout, has_lexical_word
from gateway.text.transcript import add_leading_space
from gateway.utils.asyncio_utils import TaskScope

# When the client commits the turns, the gate only saves the slot, so it is biased towards open.
_MANUAL_TURN_OPTIONS = build_gate_options(threshold=0.3, prefix_padding=1.0, min_silence_duration=2.0)
_STALL_TIMEOUT_SECONDS = 3.0  # without a message, after which the slot is released
_MAX_JITTER_SECONDS = 0.25  # by which real-time audio may be early or late
_CHUNK_SECONDS, _PAUSE_CHUNK_SECONDS = 1.0, 0.1  # the second is short enough to see every pause
# A hidden turn is decoded after each interval of speech, and revealed once it has a word.
_PROBE_INTERVAL_SECONDS = 0.22
# From this duration of speech, it is revealed without one. The second is for recognizers that cannot peek.
_MAX_HIDDEN_SECONDS, _MAX_UNPROBED_SECONDS = 1.0, 0.4


class EmptyCommitError(BadInput):
    code = "input_audio_buffer_commit_empty"


@dataclass(slots=True)
class _Pause:
    speech_duration: float  # of the gate, which changes once the speech resumes
    start_time: float  # on the monotonic clock
    peek: asyncio.Future[PeekResult]
    is_reported: bool = False


class TurnDetector:
    def __init__(
        self,
        models: ModelRegistry,
        scope: TaskScope,
        emit: TurnEventHandler,
        options: TurnInputOptions,
        *,
        reports_pauses: bool = False,
        needs_word_to_start: Callable[[], bool] = lambda: False,
    ) -> None:
        """A turn that begins while `needs_word_to_start()` is hidden until it is known not to be a noise."""
        self.options = options  # may be replaced at any time
        self._scope, self._emit = scope, emit
        self._reports_pauses, self._needs_word_to_start = reports_pauses, needs_word_to_start
        self._transcriber = TurnTranscriber(models, scope, emit)
        self._gate = VadGate(options.sample_rate, 0.0, self._vad_options)
        self._turn = Turn()
        self._lock = asyncio.Lock()  # between the input and the task that watches a pause
        self._pause: _Pause | None = None
        self._probe: asyncio.Future[PeekResult] | None = None
        self._probed_speech_duration = 0.0
        self._stall_timer: asyncio.TimerHandle | None = None
        self._next_audio_time = 0.0  # by which a client in real time sends its next chunk

    @property
    def input_seconds(self) -> float:
        return self._gate.time

    @property
    def is_speaking(self) -> bool:
        return self._turn.start_time is not None and not self._turn.is_hidden

    @property
    def _vad_options(self) -> VadOptions:
        return self.options.detection.vad_options if self.options.detection else _MANUAL_TURN_OPTIONS

    @property
    def _watches_pauses(self) -> bool:
        detection = self.options.detection
        return bool(detection and (detection.eagerness or self._reports_pauses))

    async def add_audio(self, pcm: Pcm) -> None:
        async with self._lock:
            await wait_for_vad_model()
            if self._stall_timer:
                self._stall_timer.cancel()
            sample_rate, self._next_audio_time = self.options.sample_rate, math.inf
            if sample_rate != self._gate.sample_rate:
                self._transcriber.end_stream()
                self._gate = VadGate(sample_rate, self._gate.time, self._vad_options)
            step = round(sample_rate * (_PAUSE_CHUNK_SECONDS if self._watches_pauses else _CHUNK_SECONDS))
            for start in range(0, len(pcm), step):
                is_ahead = (len(pcm) - start - step) / sample_rate > _MAX_JITTER_SECONDS
                await self._process_chunk(pcm[start : start + step], is_ahead)
            seconds = len(pcm) / sample_rate
            self._next_audio_time = time.monotonic() + get_stall_timeout(_MAX_JITTER_SECONDS, seconds)
            if self._transcriber.stream:
                self._stall_timer = asyncio.get_running_loop().call_later(
                    get_stall_timeout(_STALL_TIMEOUT_SECONDS, seconds), self._transcriber.end_stream
                )

    async def commit_turn(self) -> None:
        async with self._lock:
            if not self._turn.seconds:
                raise EmptyCommitError("there is no audio to commit")
            await self._reveal_turn()
            self._gate.reset()
            await self._end_turn(self._gate.time, is_detected=False)

    async def transcribe_clip(self, turn: Turn, pcm: Pcm) -> None:
        """Transcribe a whole recording as `turn`, between the turns of the live audio."""
        transcriber, options = self._transcriber, self.options
        turn.seconds = len(pcm) / options.sample_rate
        async with self._lock:
            transcriber.end_stream()
            for start in range(0, len(pcm), options.sample_rate):
                await transcriber.send_audio(
                    turn, Audio(pcm[start : start + options.sample_rate]), options, None
                )
            transcriber.end_stream()
            await transcriber.finish_turn(turn)

    async def clear_turn(self) -> None:
        async with self._lock:
            self._gate.reset()
            self._transcriber.abort_stream()
            self._turn.is_hidden = True
            self._turn = Turn()
            await self._discard_pause()

    def close(self) -> None:
        if self._stall_timer:
            self._stall_timer.cancel()
        self._transcriber.close()

    async def _process_chunk(self, pcm: Pcm, is_ahead: bool) -> None:
        gate = self._gate
        if not self.options.detection or not self._turn.seconds:
            self._turn.seconds += len(pcm) / gate.sample_rate
        if is_ahead or len(pcm) > _PAUSE_CHUNK_SECONDS * gate.sample_rate:
            events = await asyncio.to_thread(gate.add_audio, pcm, self._vad_options)
        else:  # a switch of threads costs more than the VAD on a microphone's chunk
            events = gate.add_audio(pcm, self._vad_options)
        for event in events:
            await self._handle_gate_event(event)
        if self._pause and self._pause.speech_duration != gate.speech_duration:
            await self._discard_pause()
        if gate.is_open and self._watches_pauses:
            if gate.silence_duration >= MIN_PAUSE_SECONDS:
                await self._continue_pause(is_ahead)
            elif self._turn.is_hidden:
                await self._probe_hidden_turn()

    async def _handle_gate_event(self, event: GateEvent) -> None:
        turn, has_detection = self._turn, self.options.detection is not None
        match event:
            case SpeechStarted(start_time) if has_detection and turn.start_time is None:
                turn.start_time, turn.seconds, turn.is_hidden = start_time, 0.0, True
                self._probe, self._probed_speech_duration = None, 0.0
                if not self._needs_word_to_start():
                    await self._reveal_turn()
            case Audio(pcm):
                turn.seconds += len(pcm) / self._gate.sample_rate if has_detection else 0
                await self._transcriber.send_audio(
                    turn, event, self.options, self._vad_options.sustain_threshold
                )
            case SpeechEnded(end_time) if has_detection:
                await self._end_turn(end_time, self._vad_options.min_silence_duration)
            case SpeechEnded():
                self._transcriber.end_stream()

    async def _probe_hidden_turn(self) -> None:
        stream, probe, duration = self._transcriber.stream, self._probe, self._gate.speech_duration
        max_duration = _MAX_HIDDEN_SECONDS if stream and stream.can_peek else _MAX_UNPROBED_SECONDS
        is_due = duration - self._probed_speech_duration >= _PROBE_INTERVAL_SECONDS
        if duration >= max_duration or (
            probe and probe.done() and has_lexical_word(probe.result().text or "")
        ):
            await self._reveal_turn()
        elif stream and is_due and (not probe or probe.done()):
            self._probe, self._probed_speech_duration = (
                stream.request_peek(predicts_completion=False),
                duration,
            )

    async def _reveal_turn(self) -> None:
        if (turn := self._turn).is_hidden:
            turn.is_hidden = False
            await self._emit(TurnStarted(turn))
            await self._transcriber.send_new_words(turn)

    async def _continue_pause(self, is_ahead: bool) -> None:
        gate, detection = self._gate, self.options.detection
        if not self._pause and (stream := self._transcriber.stream):
            peek = stream.request_peek(predicts_completion=bool(detection and detection.eagerness))
            self._pause = _Pause(gate.speech_duration, time.monotonic() - gate.silence_duration, peek)
            self._scope.start_task(self._watch_pause(self._pause))
        if pause := self._pause:
            # Audio that is ahead of real time waits for the decode, or its pauses could not end a turn.
            is_ahead |= gate.silence_duration > time.monotonic() - pause.start_time + _MAX_JITTER_SECONDS
            if is_ahead and detection and detection.eagerness:
                await asyncio.wait([pause.peek])
            await self._evaluate_pause(pause)

    async def _watch_pause(self, pause: _Pause) -> None:
        """Act on the decode at once. If the audio stops, count the time without it as silence."""
        await asyncio.wait([pause.peek])
        while True:
            async with self._lock:
                if self._pause is not pause or (remaining := await self._evaluate_pause(pause)) is None:
                    return
                delay = remaining + max(self._next_audio_time - time.monotonic(), 0)
            await asyncio.sleep(delay)

    async def _evaluate_pause(self, pause: _Pause) -> float | None:
        """Return the seconds of silence that would still end the turn, if its content decides that."""
        if not pause.peek.done():
            return None
        turn, gate, peek = self._turn, self._gate, pause.peek.result()
        if peek.text is not None:
            peek = replace(peek, text=turn.text + add_leading_space(turn.text, peek.text))
        elif stream := self._transcriber.stream:
            peek = PeekResult(None, stream.pause_probability)
        if not pause.is_reported and has_lexical_word(text := peek.text or ""):
            pause.is_reported = True
            await self._reveal_turn()
            turn.speech_end_time = pause.start_time
            await self._emit(TurnPaused(turn, text))
        if not (self.options.detection and (eagerness := self.options.detection.eagerness)):
            return None
        silence_seconds = gate.silence_duration + max(time.monotonic() - self._next_audio_time, 0)
        if (remaining := get_turn_timeout(peek, eagerness) - silence_seconds) > 0:
            return remaining
        gate.reset()
        await self._end_turn(gate.time)
        return None

    async def _discard_pause(self) -> None:
        pause, self._pause = self._pause, None
        if pause and pause.is_reported:
            await self._emit(TurnResumed())

    async def _end_turn(
        self, end_time: float, silence_seconds: float = 0.0, *, is_detected: bool = True
    ) -> None:
        turn, transcriber = self._turn, self._transcriber
        turn.speech_end_time = self._pause.start_time if self._pause else time.monotonic() - silence_seconds
        turn.is_detected = is_detected
        transcriber.end_stream()
        if turn.is_hidden:
            await transcriber.wait_for_text()
            if turn.error or has_lexical_word(turn.text):
                await self._reveal_turn()
        self._turn, self._pause = Turn(), None
        if not turn.is_hidden:
            await self._emit(TurnCommitted(turn, end_time))
            await transcriber.finish_turn(turn)
