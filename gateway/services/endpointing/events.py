"""What the transcription of a channel reports. Times are seconds from the start of the channel's audio."""

from dataclasses import dataclass

from gateway.streams import TranscriptSegment


@dataclass(frozen=True, slots=True)
class ChannelResult:
    """The text since the last final result. Final results are adjacent, and never revised."""

    start: float
    end: float
    segments: list[TranscriptSegment]
    is_final: bool
    is_endpoint: bool = False  # the speaker has paused
    is_requested: bool = False  # it answers `ChannelTranscription.finalize`


@dataclass(frozen=True, slots=True)
class SpeechOnset:
    time: float


@dataclass(frozen=True, slots=True)
class UtteranceEnd:
    last_word_end: float


type ChannelEvent = ChannelResult | SpeechOnset | UtteranceEnd
