"""The base classes of engines. An engine runs in its own process and knows no protocol.

It is constructed from its module's config, with hub addresses already fetched, and an `EngineContext`.
It should be warmed up when its constructor returns. It raises `SetupError` for what the operator must
fix, and `GatewayError` for what is wrong with one stream.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gateway.config.context import EngineContext as EngineContext
from gateway.engines.cancellation import Cancellation
from gateway.errors import GatewayError
from gateway.streams import (
    Audio,
    Capabilities,
    Event,
    Input,
    Pcm,
    StreamOptions,
    TranscriptSegment,
    VoiceClip,
    Word,
    WordTimestamp,
)


class Engine:
    """Its methods serve the requests in `gateway.streams.rpc`, on a thread that may use the model."""

    capabilities = Capabilities()
    step_timeout = 300.0  # seconds after which a step or job counts as hung
    worker_count = 1  # jobs that may run at once, each on its own thread
    # Further jobs that may share the cores, so that a short job need not wait for long ones.
    extra_worker_count = 0
    expected_cost = 0.0  # seconds of jobs per second of live audio, until that is measured. 0: unknown

    def add_voice(self, clip: VoiceClip) -> None:
        """Required with `Capabilities.cloning`. Encode `clip`, replacing any voice of that name.

        Open streams keep the voice that they started with. The server stores the clips, and adds them
        again after a restart.
        """
        raise NotImplementedError

    def remove_voice(self, name: str) -> None:
        """Required with `Capabilities.cloning`."""
        raise NotImplementedError

    def embed_voice_files(self, files: list[str]) -> NDArray[np.float32]:
        """Return the values of a `SpeakerEmbedding` with one speaker for each of `files`."""
        raise NotImplementedError

    def embed_clip(self, pcm: Pcm) -> NDArray[np.float32]:
        """Return the values of a `SpeakerEmbedding` for the speaker in `pcm`."""
        raise NotImplementedError


@dataclass(slots=True)
class Utterance:
    pcm: Pcm  # at `Capabilities.sample_rate`
    speech_end: float  # seconds at which the VAD last detected speech
    options: StreamOptions
    # The engine's own data for this stream. Replace values, never mutate them: the dict is copied shallowly.
    stream_state: dict[str, Any]
    committed_words: list[Word] = field(default_factory=list)  # already sent; the result must start with them
    is_partial: bool = False  # the speech continues: decode quickly, and return nothing if in doubt
    is_cancelled: Cancellation = field(default_factory=Cancellation)  # set once the result is not needed
    speech_probabilities: Sequence[float] = ()  # from the VAD, evenly spaced over `pcm`
    # The times at which `pcm` joins audio that was not adjacent. No segment of the result may span one.
    joins: Sequence[float] = ()


class TurnModel(Protocol):
    window_seconds: float  # of the latest audio that it reads

    def predict_completion(self, pcm: Pcm, sample_rate: int) -> float:
        """Return the probability that the turn is complete. `pcm` ends about 0.2 s into a pause."""


class OfflineSttEngine(Engine, ABC):
    """A model that transcribes whole utterances. `SttStreamAdapter` adds the VAD that makes it stream."""

    max_utterance_seconds = 30.0
    max_batch_size = 1  # utterances in one call of `transcribe`
    max_batch_seconds = math.inf  # of their audio in total; a longer utterance runs alone
    min_silence_seconds = 0.6  # that end an utterance
    supports_prefix = False  # it honors `Utterance.committed_words`, so words can be sent early
    supports_partials = False  # decoding the open utterance repeatedly is cheap enough for partial results
    max_pack_seconds = 0.0  # an upload's utterances are joined up to this duration; see `Utterance.joins`
    # An utterance shorter than this reads the `stream_state` of earlier ones, so it waits for them.
    context_seconds = 0.0
    turn_model: TurnModel | None = None  # set by the executor, from the config

    @abstractmethod
    def transcribe(self, utterances: list[Utterance]) -> list[list[TranscriptSegment]]:
        """Return the segments of each utterance, timed from its start."""

    def detect_languages(self, pcm: Pcm) -> dict[str, float]:
        """Return the probability of each language code. Required of another module's `fallback`."""
        raise NotImplementedError


# Synthesizes the words of one sentence, timed from its start. Other streams are scheduled at each yield.
type SentenceSynthesizer = Callable[[list[str]], Iterator[Audio | WordTimestamp]]


class SentenceTtsEngine(Engine, ABC):
    """A model that synthesizes whole sentences. The text front end lets it take streamed text."""

    has_independent_phrases = False  # a session may be called again, on another thread, before it finishes

    @abstractmethod
    def get_sample_rate(self, options: StreamOptions) -> int: ...

    @abstractmethod
    def create_session(self, options: StreamOptions) -> SentenceSynthesizer:
        """Called once per stream, on the event loop. The result may keep state between sentences."""


class FastStartTtsEngine(SentenceTtsEngine):
    """A model that can spend more compute on a phrase, so that its first audio is ready sooner."""

    has_independent_phrases = True
    extra_worker_count = 1
    # A fast start changes no sample. If it does, only the timing of the text may select it, never the load.
    is_fast_start_exact = False

    @abstractmethod
    def create_session(self, options: StreamOptions, is_urgent: bool = False) -> SentenceSynthesizer:
        """Called twice per stream. The session with `is_urgent` gets the phrases that need a fast start."""


class RemoteEngine(Engine, ABC):
    """An engine that depends on another server. While that is down, only this module is unavailable.

    The constructor raises `UnavailableError` while the backend is down, and is retried.
    """

    @abstractmethod
    async def wait_until_unreachable(self) -> str:
        """Return the reason once the backend is down. The engine is then constructed again."""


class EngineStream(Protocol):
    """A frame engine's end of a stream. Events are addressed to the stream, never to its reusable slot."""

    options: StreamOptions
    inbox: deque[Input]  # for inspection; remove a message with `recv_nowait`
    is_ended: bool

    @property
    def is_writable(self) -> bool:
        """False while the client is too far behind in reading events."""

    def recv_nowait(self) -> Input: ...

    def send_nowait(self, message: Event) -> None: ...

    def end(self, error: GatewayError | None = None) -> None: ...


class FrameEngine[State](Engine, ABC):
    """A model that advances a batch of streams by one frame per step. `State` is its state for one stream."""

    step_timeout = 30.0
    fixed_cost = False  # step time does not depend on the batch size, so rejecting a stream would not help

    @abstractmethod
    def open_stream(self, stream: EngineStream, slot: int) -> State:
        """Start `stream` in the free `slot`, which must keep no state from its previous stream."""

    @abstractmethod
    def prepare_step(self, state: State) -> bool:
        """Consume input until there is enough for a step, and return whether there is.

        It may send events, and may end the stream.
        """

    @abstractmethod
    def step(self, states: list[State]) -> Counter[str] | None:
        """Advance the prepared `states` and send their events. Return increments for counters in /metrics."""

    def close_stream(self, state: State) -> None:
        """Called when the stream has ended, for any reason."""

    def profile_step(self, batch_size: int) -> None:
        """Run one worst-case step on the first `batch_size` slots. Called at startup to estimate capacity."""


class PolledFrameEngine[State](FrameEngine[State]):
    """A model that decides which slots advance, so it is also stepped with an empty batch."""

    advanced_slot_count = 0  # in the last step. A step that advanced none is not measured

    @abstractmethod
    def get_poll_timeout(self) -> float | None:
        """Return the seconds until the next step, unless input arrives first. None: wait for input."""


class StepError(Exception):
    """Raised from the error of a step, to name the streams that fail when they are not the whole batch."""

    def __init__(self, streams: list[EngineStream], *, is_client_error: bool = False) -> None:
        self.streams = streams
        self.is_client_error = is_client_error
