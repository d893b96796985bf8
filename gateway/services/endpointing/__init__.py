"""Transcribes a continuous live stream as interim and final results, with the endpoints of its speech."""

from gateway.services.endpointing.channel import ChannelTranscription
from gateway.services.endpointing.events import ChannelEvent, ChannelResult, SpeechOnset, UtteranceEnd
from gateway.services.endpointing.gate import EndpointingOptions

__all__ = [
    "ChannelEvent",
    "ChannelResult",
    "ChannelTranscription",
    "EndpointingOptions",
    "SpeechOnset",
    "UtteranceEnd",
]
