"""The workload for each task: what a stream sends, and how responses are matched to frames."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gateway.audio.pcm import Framer, make_silence
from gateway.cli.loadgen.raw_websocket import RawWebSocket, serialize_frame
from gateway.cli.loadgen.trial import MAX_FINAL_WORD_LATENCY_SECONDS, Trial, Workload
from gateway.client import Audio, Client
from gateway.client.sockets import WebSocketSession
from gateway.streams import FRAME_SAMPLES, FRAME_SECONDS, SAMPLE_RATE, Pcm
from gateway.wire import messages as wire
from gateway.wire import tags

SENTENCES = [
    "Thank you for calling, how can I help you today?",
    "Your order left the warehouse this morning, and should arrive on Thursday.",
    "I am sorry, I did not catch that.",
    "The next train to the airport leaves from platform four, in about ten minutes.",
]
TURN_GAP_SECONDS = 1.5  # of silence between utterances
_MARKER_INTERVAL_SECONDS = 0.5  # between the final Markers of two streams
_MAX_RAMP_UP_SECONDS = 3
_STEP_TYPE_FIELD = wire.pack_message("Step")[1:]  # without the map header

type WordCallback = Callable[[int, dict[str, Any]], object]  # takes a stream's index and its Word message


def _attach_raw_socket(
    trial: Trial, session: WebSocketSession, on_message: Callable[[bytes], None]
) -> RawWebSocket:
    on_close = partial(trial.record_failure, "the server closed a stream")
    socket = RawWebSocket(session.connection, on_message, on_close)
    trial.exit_stack.callback(socket.close)
    return socket


def _send_looped_frame(socket: RawWebSocket, frames: list[bytes], start_index: int, frame_index: int) -> None:
    socket.write(frames[(start_index + frame_index) % len(frames)])


def build_conversation_frames(utterances: Sequence[Pcm]) -> Pcm:
    """Concatenate `utterances`, with a pause after each. The result has the shape [frames, samples]."""
    pause = make_silence(round(TURN_GAP_SECONDS * SAMPLE_RATE))
    return Framer().add_samples(np.concatenate([part for pcm in utterances for part in (pcm, pause)]))


def get_start_frame(stream_index: int, stream_count: int, frame_count: int) -> int:
    """Streams start at evenly spaced frames of the same audio."""
    return stream_index * frame_count // stream_count


class _SttLatencyRecorder:
    """For one stream. Each Step acknowledges one frame or, with `frames_per_word`, each Word that many."""

    def __init__(
        self,
        trial: Trial,
        stream_index: int,
        frames_per_word: int | None,
        measure_final_words: bool,
        on_word: WordCallback | None,
    ) -> None:
        self.has_received_marker = False
        self._trial, self._stream_index, self._on_word = trial, stream_index, on_word
        self._phase = stream_index / trial.stream_count
        self._frames_per_word = frames_per_word
        self._measure_final_words = measure_final_words
        self._acknowledged_frames = 0
        self._last_word_end: float | None = None
        self._last_word_latency = 0.0

    def on_message(self, data: bytes) -> None:
        if data.startswith(_STEP_TYPE_FIELD, 1):
            if not self._frames_per_word:
                self._acknowledge_frames(1)
            return
        message = wire.unpack_message(data)
        if self._on_word and message["type"] == "Word":
            self._on_word(self._stream_index, message)
        match message["type"]:
            case "Word" if self._frames_per_word:
                self._acknowledge_frames(self._frames_per_word)
            case "Word" if self._last_word_end is not None:
                if message["start_time"] - self._last_word_end > TURN_GAP_SECONDS * 0.8:  # a new utterance
                    self._trial.record_final_word(self._last_word_latency)
            case "EndWord" if self._measure_final_words:
                self._last_word_end = end = message["stop_time"]
                audio_start_time = self._trial.get_send_time(self._phase, -1)
                self._last_word_latency = time.perf_counter() - audio_start_time - end
            case "Marker":
                self.has_received_marker = True

    def _acknowledge_frames(self, frame_count: int) -> None:
        self._acknowledged_frames += frame_count
        self._trial.record_response(self._trial.get_send_time(self._phase, self._acknowledged_frames - 1))


def create_stt_workload(
    client: Client,
    path: str,
    frames: Pcm,
    *,
    measure_final_words: bool,
    frames_per_word: int | None = None,
    on_word: WordCallback | None = None,
) -> Workload:
    """Each stream sends `frames` in a loop.

    `measure_final_words` also times the last word before each pause, for utterance models.
    """
    serialized_frames = [serialize_frame(wire.pack_audio(frame)) for frame in frames]
    marker_frame = serialize_frame(wire.pack_message("Marker", id=0))

    async def run_streams(trial: Trial) -> None:
        recorders, sockets, senders = [], [], []
        for index in range(trial.stream_count):
            session = await trial.exit_stack.enter_async_context(client.transcription(path=path))
            await session.ready()
            recorders.append(
                recorder := _SttLatencyRecorder(trial, index, frames_per_word, measure_final_words, on_word)
            )
            sockets.append(socket := _attach_raw_socket(trial, session, recorder.on_message))
            start_index = get_start_frame(index, trial.stream_count, len(serialized_frames))
            senders.append(partial(_send_looped_frame, socket, serialized_frames, start_index))
        trial.expected_responses = trial.stream_count * (trial.frame_count // (frames_per_word or 1))
        await trial.send_frames(senders)
        if not measure_final_words:
            return

        # Words that are pending after the last frame also count: each Marker is echoed after them.
        def has_all_markers() -> bool:
            return all(recorder.has_received_marker for recorder in recorders)

        for index, socket in enumerate(sockets):
            asyncio.get_running_loop().call_later(
                index * _MARKER_INTERVAL_SECONDS, socket.write, marker_frame
            )
        await trial.wait_until(
            has_all_markers, len(sockets) * _MARKER_INTERVAL_SECONDS + MAX_FINAL_WORD_LATENCY_SECONDS
        )
        if not has_all_markers():
            trial.record_failure("words were still pending at the end of the trial")

    return run_streams


class _RoomLatencyRecorder:
    """For one listener. Each audio message acknowledges one frame of the producer."""

    def __init__(self, trial: Trial, phase: float) -> None:
        self._trial, self._phase = trial, phase
        self._frame_index = 0

    def on_message(self, data: bytes) -> None:
        if data[:1] == tags.AUDIO:
            self._trial.record_response(self._trial.get_send_time(self._phase, self._frame_index))
            self._frame_index += 1


def create_room_workload(
    client: Client, send_path: str, recv_path: str, room_ids: Sequence[str], *, is_single_room: bool
) -> Workload:
    """A stream is a room with one producer and listener or, with `is_single_room`, one more listener."""
    random_codes = np.random.default_rng(0).integers(2048, size=(250, 8)).tolist()
    serialized_frames = [serialize_frame(tags.pack_codes(codes)) for codes in random_codes]

    async def run_streams(trial: Trial) -> None:
        open_session = trial.exit_stack.enter_async_context
        active_ids = room_ids[: 1 if is_single_room else trial.stream_count]
        for index in range(trial.stream_count):
            room_index = index % len(active_ids)
            listener = await open_session(client.room_listener(active_ids[room_index], path=recv_path))
            await anext(aiter(listener))  # the Ogg headers
            recorder = _RoomLatencyRecorder(trial, room_index / len(active_ids))
            _attach_raw_socket(trial, listener, recorder.on_message)
        producers = [
            await open_session(client.room_sender(room_id, path=send_path)) for room_id in active_ids
        ]
        sockets = [_attach_raw_socket(trial, producer, lambda _: None) for producer in producers]
        trial.expected_responses = trial.stream_count * trial.frame_count
        await trial.send_frames(
            [partial(_send_looped_frame, socket, serialized_frames, 0) for socket in sockets]
        )

    return run_streams


def create_tts_workload(client: Client, path: str) -> Workload:
    """Each stream requests a sentence, waits for its playback and repeats. Latency is from playback time."""

    async def run_stream(trial: Trial, stream_index: int, end_time: float) -> None:
        ramp_up_seconds = min(_MAX_RAMP_UP_SECONDS, trial.frame_count * FRAME_SECONDS / 2)
        await asyncio.sleep(ramp_up_seconds * stream_index / trial.stream_count)
        sentence_index = stream_index
        while time.perf_counter() < end_time and not trial.failure_reason:
            sentence_index += 1
            playback_time = time.perf_counter()
            async with client.speech(path=path) as session:
                await session.send(SENTENCES[sentence_index % len(SENTENCES)])
                await session.finish()
                async for event in session:
                    if isinstance(event, Audio):
                        trial.record_response(playback_time)
                        playback_time += len(event.pcm) / FRAME_SAMPLES * FRAME_SECONDS
            await asyncio.sleep(playback_time - time.perf_counter())

    async def run_streams(trial: Trial) -> None:
        trial.expected_responses = trial.stream_count * trial.frame_count  # an estimate, until the end
        end_time = time.perf_counter() + trial.frame_count * FRAME_SECONDS
        streams = (run_stream(trial, index, end_time) for index in range(trial.stream_count))
        for error in await asyncio.gather(*streams, return_exceptions=True):
            if error:
                raise error
        trial.expected_responses = len(trial.latencies)
        trial.latencies[:] = [max(latency, 0) for latency in trial.latencies]

    return run_streams
