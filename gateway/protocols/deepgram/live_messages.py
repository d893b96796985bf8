"""The JSON messages of a live session."""

from typing import Any, Literal

from pydantic import Field

from gateway.protocols.common.schemas import StrictModel
from gateway.protocols.deepgram.formatting import build_alternative, format_words
from gateway.protocols.deepgram.request import ListenRequest
from gateway.services.endpointing import ChannelEvent, ChannelResult, SpeechOnset, UtteranceEnd


class ControlMessage(StrictModel):
    type: Literal["KeepAlive", "Finalize", "CloseStream", "Configure"]
    channel: int | None = Field(None, ge=0)  # of Finalize; None: all
    # Of Configure.
    keyterms: list[str] | None = None
    features: dict[str, bool] | None = None


def build_error_message(variant: str, description: str) -> dict[str, Any]:
    return {"type": "Error", "variant": variant, "description": description}


def build_event_message(event: ChannelEvent, channel: list[int], request: ListenRequest) -> dict[str, Any]:
    """`channel` is the channel's index and the channel count."""
    match event:
        case SpeechOnset(time):
            return {"type": "SpeechStarted", "channel": channel, "timestamp": round(time, 3)}
        case UtteranceEnd(last_word_end):
            return {"type": "UtteranceEnd", "channel": channel, "last_word_end": round(last_word_end, 3)}
        case ChannelResult():
            options, start = request.options, round(event.start, 3)
            words = format_words(event.segments, options, request.language)
            return {
                "type": "Results",
                "channel_index": channel,
                "start": start,
                "duration": round(round(event.end, 3) - start, 3),
                "is_final": event.is_final,
                "speech_final": event.is_endpoint,
                "from_finalize": event.is_requested,
                "channel": {"alternatives": [build_alternative(words, options)]},
                "metadata": {
                    "request_id": request.id,
                    "model_info": request.model_info,
                    "model_uuid": request.model_id,
                    **options.get_extra_metadata(),
                },
            }
