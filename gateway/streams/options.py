"""What a request may ask for, and what an engine supports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gateway.streams.common import SAMPLE_RATE


@dataclass(frozen=True, slots=True)
class WeightsSource:
    """Shown by /health, which needs no key, so it has no local path."""

    name: str  # a hub repository, a package, or "local"
    revision: str | None = None  # the commit, or the package's version


@dataclass(frozen=True, slots=True)
class Runtime:
    device: str  # as in a module's config, but never "auto"
    precision: str  # of the weights


@dataclass(frozen=True, slots=True)
class Capabilities:
    """What a loaded engine supports. A request for anything else is rejected before it reaches the engine."""

    sample_rate: int = SAMPLE_RATE  # the input rate at which the engine does not resample
    languages: tuple[str, ...] | None = None  # None: unknown, so no language is rejected
    translation: bool = False
    segments: bool = False  # final transcripts have `segments`
    # The built-in voices: name -> language. None: the engine validates names itself.
    voices: Mapping[str, str | None] | None = None
    default_voice: str | None = None
    cloning: bool = False
    needs_leading_silence: bool = False  # speech may begin within the first frame, which Opus players skip
    details: Mapping[str, Any] = field(default_factory=dict)  # shown by /health, which needs no key
    language_candidates: bool = False  # language detection can be limited to `StreamOptions.languages`
    recognizer_state: bool = False  # one stream can continue from the `RecognizerState` of another
    word_delay_seconds: float = 0.0  # by which word times are later than the audio
    peek: bool = False  # set for every `OfflineSttEngine`, which also takes input at any sample rate
    phrase_input: bool = False  # set for every `SentenceTtsEngine`
    # It phonemizes text by the rules of one language, which is the voice's. It takes `PronouncedWord`.
    phonemes: bool = False
    cross_lingual_voices: bool = False  # with `phonemes`: a named voice can speak any of `languages`
    sound_tags: bool = False  # it reads tags such as "[laughs]". Otherwise the front end drops them
    voice_mixing: bool = False  # `StreamOptions.voice` may be a mix; see `parse_voice_mix`
    speed_range: tuple[float, float] = (1.0, 1.0)  # of `StreamOptions.speed`; the service stretches the rest
    runtime: Runtime | None = None  # None: unknown
    weights: tuple[WeightsSource, ...] = ()  # the server adds those that it fetches for the engine


@dataclass(frozen=True, slots=True)
class SamplingParams:
    """None selects the engine's default. An engine ignores the parameters that it does not have."""

    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    cfg_alpha: float | None = None


@dataclass(frozen=True, slots=True)
class StreamOptions:
    live: bool = True  # the client needs output in real time; false for uploads, which have lower priority
    language: str | None = None
    prompt: str | None = None
    translate: bool = False
    sample_rate: int = SAMPLE_RATE  # of the input: this or `Capabilities.sample_rate`. Output is SAMPLE_RATE
    voice: str | None = None  # an engine gets the name that the voice registry resolved
    sampling: SamplingParams = field(default_factory=SamplingParams)
    max_frames: int | None = None
    speed: float = 1.0  # of synthesized speech
    languages: tuple[str, ...] = ()  # candidates that limit language detection; empty means any
    silence_prefix: bool = False  # prepend the silence that the model requires; it is excluded from times
    # The last `RecognizerState` of the same speaker, or b"" to start one. None: no such event is sent.
    recognizer_state: bytes | None = None
    # Set by a caller that has run the VAD, and sends its output in `Audio.speech_probabilities`:
    # the probability from which the caller counts a window as speech.
    external_vad_threshold: float | None = None
    keywords: tuple[str, ...] = ()  # phrases that recognition should prefer
    partials: bool = False  # also send the words of the open utterance that are not stable yet
    # The name of the request's API key, set by the server. Keys take turns on an engine.
    key_name: str | None = field(default=None, repr=False, compare=False)

    @property
    def prompt_with_keywords(self) -> str | None:
        """For a model that takes only a text prompt."""
        return " ".join(filter(None, [", ".join(self.keywords), self.prompt])) or None
