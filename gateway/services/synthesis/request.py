"""What a protocol passes to `SynthesisService`."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.errors import BadInput
from gateway.streams import StreamOptions, Text


class TextTooLongError(BadInput):
    """The text exceeds `limits.speech_characters`."""


@dataclass(frozen=True, slots=True)
class VoiceLookup:
    """How `StreamOptions.voice` is interpreted, in addition to the names in the voice registry."""

    forward_stock_names: bool = False  # see `VoiceRegistry.resolve_voice`
    allow_file: bool = False  # a name that is not registered may be a file in the module's `voice_dir`
    speaker_files: Sequence[str] = ()  # a file in `voice_dir` for each speaker. They replace the voice


@dataclass(frozen=True, slots=True)
class SynthesisRequest:
    """`options.live` sets its priority, and `options.voice` is the name as requested."""

    turns: Sequence[Text]  # several only in a dialogue; none if the text arrives incrementally
    options: StreamOptions
    text_param: str = "text"  # the protocol's name for the text, for errors
    normalize: bool | None = None  # None: the config decides
    is_moshi_route: bool = False  # on which a frame model gets the text as it is, by default
    # Whether `max_pending` and `first_audio_s` apply, and /health counts the request under `server`.
    is_tracked: bool = True
    has_deltas: bool = False  # an incremental text may be split inside a word
    voice_lookup: VoiceLookup = VoiceLookup()

    @property
    def text(self) -> str:
        return " ".join(turn.text for turn in self.turns)
