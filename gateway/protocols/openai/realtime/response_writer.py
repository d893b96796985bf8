"""The server's events about responses."""

import asyncio
import base64
from typing import Any

from gateway.audio.encoder import AudioEncoder
from gateway.protocols.common.http import build_error_body
from gateway.protocols.openai.realtime.items import send_item_events, serialize_item
from gateway.protocols.openai.realtime.session import RealtimeSession
from gateway.protocols.openai.realtime.settings import AudioFormat
from gateway.services.conversation.events import (
    OutputAudio,
    OutputItemDone,
    OutputItemStarted,
    OutputText,
    Response,
    ResponseDone,
    ResponseEvent,
    ResponseStarted,
)
from gateway.services.conversation.history import History, Item


class ResponseWriter:
    """Serves one response. Text and audio belong to its last item."""

    def __init__(
        self,
        session: RealtimeSession,
        response: Response,
        audio_format: AudioFormat,
        history: History | None = None,
    ) -> None:
        self._session, self._response, self._format = session, response, audio_format
        self._history = history if response.is_in_conversation else None
        self._encoder: AudioEncoder | None = None

    async def send_event(self, event: ResponseEvent) -> None:
        match event:
            case ResponseStarted():
                await self._session.send_event("response.created", response=self._serialize_response())
            case OutputItemStarted(_, item):
                await self._send_output_event("output_item.added", item=serialize_item(item))
                await self._send_history_event(item, "added")
                if item.kind == "assistant":
                    await self._send_part_event("content_part.added", part=_build_part(item))
            case OutputText(_, text):
                await self._send_text_event("delta", delta=text)
            case OutputAudio(_, pcm):
                if not (encoder := self._encoder):
                    encoder = self._encoder = AudioEncoder(self._format.name, self._format.sample_rate)
                    encoder.start()
                await self.send_audio(
                    await asyncio.to_thread(encoder.encode, pcm)
                    if encoder.needs_thread
                    else encoder.encode(pcm)
                )
            case OutputItemDone(_, item):
                await self._finish_item(item)
            case ResponseDone():
                await self._session.send_event("response.done", response=self._serialize_response())

    async def send_audio(self, data: bytes) -> None:
        """`data` is already encoded."""
        if data:
            await self._send_part_event("output_audio.delta", delta=base64.b64encode(data).decode())

    async def _finish_item(self, item: Item) -> None:
        if item.kind == "function_call":
            await self._send_text_event("done", name=item.name, arguments=item.text)
        else:
            if item.is_audio:
                if self._encoder and self._response.status not in ("cancelled", "failed"):
                    await self.send_audio(self._encoder.finish())
                await self._send_part_event("output_audio.done")
            await self._send_text_event("done", **{"transcript" if item.is_audio else "text": item.content})
            await self._send_part_event("content_part.done", part=_build_part(item))
        await self._send_history_event(item, "done")
        await self._send_output_event("output_item.done", item=serialize_item(item))

    async def _send_history_event(self, item: Item, suffix: str) -> None:
        if self._history and item in self._history.items:
            await send_item_events(self._session, item, self._history.get_previous_id(item), suffix)

    async def _send_text_event(self, suffix: str, **fields: Any) -> None:
        item = self._response.items[-1]
        if item.kind == "function_call":
            await self._send_output_event(
                f"function_call_arguments.{suffix}", item_id=item.id, call_id=item.call_id, **fields
            )
        else:
            await self._send_part_event(
                f"{'output_audio_transcript' if item.is_audio else 'output_text'}.{suffix}", **fields
            )

    async def _send_part_event(self, name: str, /, **fields: Any) -> None:
        await self._send_output_event(name, item_id=self._response.items[-1].id, content_index=0, **fields)

    async def _send_output_event(self, name: str, /, **fields: Any) -> None:
        response = self._response
        await self._session.send_event(
            f"response.{name}", response_id=response.id, output_index=len(response.items) - 1, **fields
        )

    def _serialize_response(self) -> dict[str, Any]:
        response = self._response
        details: dict[str, Any] | None = None
        if response.error:
            details = {"type": "failed", "error": build_error_body(response.error)}
        elif response.reason:
            details = {"type": response.status, "reason": response.reason}
        fields = {
            "id": response.id,
            "object": "realtime.response",
            "status": response.status,
            "status_details": details,
            "output": list(map(serialize_item, response.items)),
            "output_modalities": ["audio" if response.has_audio else "text"],
            "conversation_id": self._session.id.replace("sess", "conv")
            if response.is_in_conversation
            else None,
            "metadata": response.metadata,
        }
        if usage := response.usage:
            fields["usage"] = {
                "total_tokens": usage.prompt_tokens + usage.completion_tokens,
                "input_tokens": usage.prompt_tokens,
                "output_tokens": usage.completion_tokens,
                "input_token_details": {
                    "text_tokens": usage.prompt_tokens,
                    "audio_tokens": 0,
                    "cached_tokens": usage.cached_tokens,
                },
                "output_token_details": {"text_tokens": usage.completion_tokens, "audio_tokens": 0},
            }
        if response.stage_seconds:
            fields["latency_ms"] = {
                stage: round(1000 * value) for stage, value in response.stage_seconds.items()
            }
        return fields


def _build_part(item: Item) -> dict[str, str]:
    return (
        {"type": "audio", "transcript": item.content}
        if item.is_audio
        else {"type": "text", "text": item.content}
    )
