"""Transcribes one channel, on streams that are open only around its speech."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Never

import numpy as np

from gateway.audio.pcm import make_silence
from gateway.audio.segmentation import LIVE_SPEECH_THRESHOLD
from gateway.audio.vad import WINDOW_SECONDS, wait_for_vad_model
from gateway.audio.vad_state import get_stall_timeout
from gateway.errors import GatewayError, UnavailableError
from gateway.services.endpointing.events import ChannelEvent, SpeechOnset
from gateway.services.endpointing.gate import (
    Boundary,
    EndpointingGate,
    EndpointingOptions,
    GateClosed,
    GatedAudio,
    GateEvent,
)
from gateway.services.endpointing.results import ResultAssembler
from gateway.streams import Audio, EndOfInput, Marker, Pcm, RecognizerState, StreamOptions, Transcript
from gateway.supervisor.client_stream import ClientStream
from gateway.supervisor.module_handle import ModuleHandle
from gateway.utils.asyncio_utils import TaskScope, open_task_scope

_STALL_TIMEOUT_SECONDS = 1.0  # without audio, after which the words are final and the slot is released
_MAX_INLINE_SECONDS = 0.5  # the VAD of a longer chunk runs on a thread
_MAX_QUEUED_SECONDS = 30.0  # of audio that waits for a slot or for the engine
_MAX_QUEUED_BOUNDARIES = 256


class ChannelTranscription:
    """Keep `run` running, and call the other coroutines from one task. It holds at most one slot."""

    def __init__(
        self,
        module: ModuleHandle,
        options: StreamOptions,
        endpointing: EndpointingOptions,
        on_event: Callable[[ChannelEvent], Awaitable[None]],
    ) -> None:
        """Audio must have the rate `module.capabilities.sample_rate`."""
        self._module, self._options, self._on_event = module, options, on_event
        self._sample_rate = module.capabilities.sample_rate
        self._gate = EndpointingGate(self._sample_rate, endpointing)
        self._results = ResultAssembler(module.capabilities)
        self._inputs = asyncio.Queue[GatedAudio | Boundary | GateClosed]()
        self._queued_seconds = 0.0
        self._boundaries = deque[Boundary]()  # not yet reported
        self._progress_event = asyncio.Event()
        self._stall_timeout = _STALL_TIMEOUT_SECONDS
        self._recognizer_state = b"" if module.capabilities.recognizer_state else None
        self._has_open_input = False

    @property
    def is_speech_active(self) -> bool:
        return self._gate.is_open

    def set_options(self, options: StreamOptions) -> None:
        """They apply from the next pause."""
        self._options = options
        self._gate.close_at_next_pause()

    async def add_audio(self, pcm: Pcm) -> None:
        """Block while the recognizer is far behind."""
        await wait_for_vad_model()
        seconds, gate = len(pcm) / self._sample_rate, self._gate
        self._stall_timeout = get_stall_timeout(_STALL_TIMEOUT_SECONDS, seconds)
        is_long = seconds > _MAX_INLINE_SECONDS
        await self._enqueue(await asyncio.to_thread(gate.add_audio, pcm) if is_long else gate.add_audio(pcm))

    async def finalize(self) -> None:
        """Request a final result for the audio so far, even if it has no words."""
        await self._enqueue(self._gate.flush(is_requested=True))

    async def finish(self) -> None:
        """Return once all audio has been reported."""
        await self._enqueue(self._gate.flush(is_requested=False))
        await self._wait_until(lambda: not self._boundaries)

    async def run(self) -> Never:
        """Raise `GatewayError` if a stream is refused or fails, after reporting the words that are final."""
        try:
            async with open_task_scope() as scope:
                while True:
                    match await self._receive_input(self._results.has_held_segments):
                        case GatedAudio() as audio:
                            await self._transcribe_speech(audio, scope)
                        case Boundary():
                            await self._report_boundary()
                        case None:
                            await self._send_events(self._results.release_segments())
        except GatewayError:
            await self._send_events(self._results.add_boundary(Boundary(self._gate.time)))
            raise

    async def _enqueue(self, events: list[GateEvent]) -> None:
        for event in events:
            if isinstance(event, SpeechOnset):
                if self._boundaries:
                    self._boundaries[-1].next_onset = event
                else:
                    await self._on_event(event)
                continue
            if isinstance(event, Boundary):
                self._boundaries.append(event)
            self._queued_seconds += _get_seconds(event)
            self._inputs.put_nowait(event)
        await self._wait_until(self._has_capacity)

    def _has_capacity(self) -> bool:
        return self._queued_seconds < _MAX_QUEUED_SECONDS and len(self._boundaries) < _MAX_QUEUED_BOUNDARIES

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._progress_event.clear()
            await self._progress_event.wait()

    async def _receive_input(self, has_timeout: bool) -> GatedAudio | Boundary | GateClosed | None:
        """Return None if the input has stalled."""
        try:
            async with asyncio.timeout(self._stall_timeout if has_timeout and self._inputs.empty() else None):
                item = await self._inputs.get()
        except TimeoutError:
            return None
        self._queued_seconds -= _get_seconds(item)
        self._progress_event.set()
        return item

    async def _transcribe_speech(self, first_audio: GatedAudio, scope: TaskScope) -> None:
        """Run one stream, until the gate closes or the input stalls."""
        options = replace(
            self._options,
            sample_rate=self._sample_rate,
            silence_prefix=True,
            recognizer_state=self._recognizer_state,
            external_vad_threshold=LIVE_SPEECH_THRESHOLD,
        )
        # The stream starts with the VAD window of its first probability.
        start_sample = round(first_audio.first_window * WINDOW_SECONDS * self._sample_rate)
        first_audio.chunks.insert(0, make_silence(max(first_audio.start_sample - start_sample, 0)))
        self._results.start_stream(start_sample / self._sample_rate)
        with await self._module.open_stream(options, queue_seconds=self._module.limits.queue_s) as stream:
            self._has_open_input, reader = True, scope.start_task(self._read_stream(stream))
            item: GatedAudio | Boundary | GateClosed | None = first_audio
            while isinstance(item, GatedAudio | Boundary):
                if isinstance(item, Boundary):
                    await stream.send(Marker(0))
                else:
                    await stream.send(Audio(np.concatenate(item.chunks), item.speech_probabilities))
                item = await self._receive_input(has_timeout=True)
            self._has_open_input = False
            await stream.send(EndOfInput())
            await asyncio.wait([reader])
        self._results.close_segment(self._gate.time)
        if item is None or not self._is_boundary_expected():
            await self._send_events(self._results.release_segments())

    async def _read_stream(self, stream: ClientStream) -> None:
        results = self._results
        async for event in stream:
            match event:
                case Transcript():
                    await self._send_events(results.add_transcript(event, self._gate.time))
                case Marker():
                    await self._report_boundary()
                case RecognizerState(data):
                    self._recognizer_state = data
            if results.has_held_segments and not self._is_boundary_expected():
                await self._send_events(results.release_segments())
            is_due = isinstance(event, Transcript) and not (event.is_final and self._boundaries)
            if is_due and self._options.partials:
                await self._send_events(results.build_interim_result(self._gate.time))
        if self._has_open_input:  # a draining worker has ended the input
            raise UnavailableError("the server is shutting down")

    def _is_boundary_expected(self) -> bool:
        return bool(self._boundaries) or self._gate.is_awaiting_endpoint

    async def _report_boundary(self) -> None:
        """The boundary stays queued while its result is sent, so that a later onset cannot overtake that."""
        boundary = self._boundaries[0]
        await self._send_events(self._results.add_boundary(boundary))
        self._boundaries.popleft()
        if boundary.next_onset:
            await self._on_event(boundary.next_onset)
        self._progress_event.set()

    async def _send_events(self, events: Iterable[ChannelEvent]) -> None:
        for event in events:
            await self._on_event(event)


def _get_seconds(item: GatedAudio | Boundary | GateClosed) -> float:
    return len(item.speech_probabilities) * WINDOW_SECONDS if isinstance(item, GatedAudio) else 0.0
