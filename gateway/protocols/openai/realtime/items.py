"""Conversation items on the wire."""

from typing import Annotated, Any, Literal

from pydantic import Field

from gateway.errors import BadInput
from gateway.protocols.common.forms import decode_base64
from gateway.protocols.common.schemas import StrictModel
from gateway.protocols.openai.realtime.session import RealtimeSession
from gateway.services.conversation.history import MAX_ITEM_CHARACTERS, Item
from gateway.streams import Pcm
from gateway.utils.ids import generate_id

Identifier = Annotated[str, Field(max_length=256)]


class _ContentPart(StrictModel):
    type: Literal["input_text", "output_text", "text", "input_audio", "output_audio", "audio"]
    text: str | None = None
    audio: str | None = None
    transcript: str | None = None


class ItemFields(StrictModel):
    type: Literal["message", "function_call", "function_call_output", "item_reference"] = "message"
    id: Identifier | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: list[_ContentPart] | None = None
    call_id: Identifier | None = None
    name: Identifier | None = None
    arguments: str | None = None
    output: str | None = None

    def to_item(self, param: str) -> Item:
        """`param` is the path of these fields, for errors. An audio part gives its transcript."""
        item_id = self.id or generate_id("item")
        match self:
            case ItemFields(type="message", role=str(role), content=list(parts)):
                text = "\n".join(filter(None, (part.text or part.transcript for part in parts)))
                item = Item("system" if role == "developer" else role, text, item_id)
            case ItemFields(type="function_call", name=str(name), arguments=str(arguments)):
                item = Item(
                    "function_call",
                    arguments,
                    item_id,
                    call_id=self.call_id or generate_id("call"),
                    name=name,
                )
            case ItemFields(type="function_call_output", call_id=str(call_id), output=str(output)) if call_id:
                item = Item("function_call_output", output, item_id, call_id=call_id)
            case _:
                raise BadInput(
                    f"{param}: a message needs role and content, a function_call needs name and arguments, "
                    "and a function_call_output needs call_id and output",
                    param,
                )
        if len(item.text) > MAX_ITEM_CHARACTERS:
            raise BadInput(f"{param}: is over the limit of {MAX_ITEM_CHARACTERS} characters", param)
        return item

    @property
    def has_untranscribed_audio(self) -> bool:
        return any(part.audio and not part.transcript for part in self.content or [])

    def decode_audio(self, session: RealtimeSession) -> Pcm:
        """Return the audio that has no transcript, in the session's input format."""
        if self.role != "user":
            raise BadInput(
                "item.content: only a user's message may have audio without a transcript", "item.content"
            )
        parts = [part.audio for part in self.content or [] if part.audio and not part.transcript]
        return session.create_decoder().decode(
            b"".join(decode_base64(part, "item.content.audio") for part in parts)
        )


def serialize_item(item: Item) -> dict[str, Any]:
    fields = {"id": item.id, "object": "realtime.item", "type": item.kind, "status": item.status}
    if item.kind == "function_call":
        return fields | {"call_id": item.call_id, "name": item.name, "arguments": item.text}
    if item.kind == "function_call_output":
        return fields | {"call_id": item.call_id, "output": item.text}
    direction = "output" if item.kind == "assistant" else "input"
    if item.is_audio:
        part = {"type": f"{direction}_audio", "transcript": None if item.is_transcribing else item.content}
    else:
        part = {"type": f"{direction}_text", "text": item.content}
    has_content = item.text or item.status != "in_progress"
    return fields | {"type": "message", "role": item.kind, "content": [part] if has_content else []}


async def send_item_events(
    session: RealtimeSession, item: Item, previous_item_id: str | None, *suffixes: str
) -> None:
    for suffix in suffixes:
        await session.send_event(
            f"conversation.item.{suffix}", previous_item_id=previous_item_id, item=serialize_item(item)
        )
