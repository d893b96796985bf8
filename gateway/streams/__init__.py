"""The contracts between services and engines. They belong to no protocol.

A stream is opened with `StreamOptions`, takes inputs in order and yields events in order. It ends exactly
once: normally after `EndOfInput`, with an error, or because its owner closed it.

| task   | inputs                             | events                                          |
|--------|------------------------------------|-------------------------------------------------|
| stt    | Audio, Marker, Reset, EndOfInput   | Transcript, SpeechStarted, SpeechEnded,         |
|        | and Peek                           | FrameProcessed, Marker, RecognizerState,        |
|        |                                    | PeekResult                                      |
| tts    | Text, SpeakerEmbedding, EndOfInput | Audio, WordTimestamp                            |
|        | or Phrase, Pause, Flush for Text   |                                                 |
| duplex | Audio, EndOfInput                  | Audio, Text                                     |
| codec  | Codes, Text, EndOfInput            | Audio, and each Text echoed in order            |

An engine with `Capabilities.phrase_input` gets the output of the text front end instead of `Text`.
Times are seconds from the start of the stream's audio.
"""

from gateway.streams.codec import Codes
from gateway.streams.common import (
    FRAME_SAMPLES,
    FRAME_SECONDS,
    SAMPLE_RATE,
    Audio,
    EndOfInput,
    Pcm,
    Task,
    Text,
)
from gateway.streams.options import Capabilities, Runtime, SamplingParams, StreamOptions, WeightsSource
from gateway.streams.rpc import AddVoice, EmbedClip, EmbedVoiceFiles, RemoveVoice, RpcRequest
from gateway.streams.stt import (
    FrameProcessed,
    Marker,
    Peek,
    PeekResult,
    RecognizerState,
    Reset,
    SpeechEnded,
    SpeechStarted,
    StableWordCursor,
    SttEvent,
    Transcript,
    TranscriptSegment,
    Word,
    WordSequencer,
    get_mean_confidence,
)
from gateway.streams.tts import (
    Flush,
    MainSpeakerText,
    Pause,
    Phrase,
    PronouncedWord,
    SpeakerEmbedding,
    VoiceClip,
    WordGroup,
    WordTimestamp,
)
from gateway.streams.voice_mix import parse_voice_mix

type Input = (
    Audio | Text | Phrase | Pause | Flush | Codes | SpeakerEmbedding | Marker | Peek | Reset | EndOfInput
)
type Event = Audio | Text | WordTimestamp | SttEvent

__all__ = [
    "FRAME_SAMPLES",
    "FRAME_SECONDS",
    "SAMPLE_RATE",
    "AddVoice",
    "Audio",
    "Capabilities",
    "Codes",
    "EmbedClip",
    "EmbedVoiceFiles",
    "EndOfInput",
    "Event",
    "Flush",
    "FrameProcessed",
    "Input",
    "MainSpeakerText",
    "Marker",
    "Pause",
    "Pcm",
    "Peek",
    "PeekResult",
    "Phrase",
    "PronouncedWord",
    "RecognizerState",
    "RemoveVoice",
    "Reset",
    "RpcRequest",
    "Runtime",
    "SamplingParams",
    "SpeakerEmbedding",
    "SpeechEnded",
    "SpeechStarted",
    "StableWordCursor",
    "StreamOptions",
    "SttEvent",
    "Task",
    "Text",
    "Transcript",
    "TranscriptSegment",
    "VoiceClip",
    "WeightsSource",
    "Word",
    "WordGroup",
    "WordSequencer",
    "WordTimestamp",
    "get_mean_confidence",
    "parse_voice_mix",
]
