"""The items of a conversation, and the chat messages that they give."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from gateway.errors import BadInput
from gateway.utils.ids import generate_id

MAX_ITEM_CHARACTERS = 1 << 18
_MAX_ITEM_COUNT, _MAX_TOTAL_CHARACTERS = 2000, 1 << 20  # beyond which the oldest items are forgotten
# The start of the context moves by this fraction of its size at once, so that the language model's server
# can reuse its cache of the prompt between moves.
_CONTEXT_STEP_FRACTION = 0.25
_TIME_TOLERANCE_SECONDS = 0.02
_PENDING_OUTPUT = '{"status": "pending"}'  # chat servers reject a call without an output

type ItemKind = Literal["system", "user", "assistant", "function_call", "function_call_output"]
type ChatMessage = dict[str, Any]


class ItemIdError(BadInput):
    """Frameworks recover from it by OpenAI's `code`."""

    def __init__(self, message: str, param: str, code: str) -> None:
        super().__init__(message, param)
        self.code = code


@dataclass(eq=False)
class Item:
    kind: ItemKind
    text: str = ""  # the text, transcript, arguments or output
    id: str = field(default_factory=lambda: generate_id("item"))
    status: Literal["in_progress", "completed", "incomplete"] = "completed"
    is_audio: bool = False
    is_transcribing: bool = False
    call_id: str = ""
    name: str = ""  # of the function
    audio_seconds: float = 0.0
    word_ends: list[tuple[float, int]] = field(default_factory=list)  # in the audio, and in `text`
    played_seconds: float | None = None  # None: all of the audio

    @property
    def content(self) -> str:
        """`text`, up to the last word that was played."""
        played_seconds = min(
            self.audio_seconds, math.inf if self.played_seconds is None else self.played_seconds
        )
        if not self.word_ends or (self.status == "completed" and played_seconds == self.audio_seconds):
            return self.text
        return self.text[
            : max(
                (end for time, end in self.word_ends if time <= played_seconds + _TIME_TOLERANCE_SECONDS),
                default=0,
            )
        ]


class History:
    def __init__(self) -> None:
        self.items: list[Item] = []

    def get_item(self, item_id: str, operation: str = "retrieve") -> Item:
        for item in self.items:
            if item.id == item_id:
                return item
        message = f"item_id: the conversation has no item {item_id[:100]!r}"
        raise ItemIdError(message, "item_id", f"item_{operation}_invalid_item_id")

    def get_previous_id(self, item: Item) -> str | None:
        index = self.items.index(item) if item in self.items else 0
        return self.items[index - 1].id if index else None

    def add_item(self, item: Item, previous_id: str | None = None) -> None:
        """`previous_id` is None to append, and "root" to prepend."""
        if any(other.id == item.id for other in self.items):
            message = f"item.id: the conversation already has an item {item.id!r}"
            raise ItemIdError(message, "item.id", "item_create_duplicate_item_id")
        has_call = any(
            other.kind == "function_call" and other.call_id == item.call_id for other in self.items
        )
        if item.kind == "function_call" and has_call:
            raise BadInput(f"item.call_id: another function call has the id {item.call_id!r}", "item.call_id")
        if item.kind == "function_call_output" and not has_call:
            raise BadInput(f"item.call_id: no function call has the id {item.call_id!r}", "item.call_id")
        if previous_id in (None, "root"):
            index = 0 if previous_id else len(self.items)
        else:
            index = self.items.index(self.get_item(str(previous_id), "create")) + 1
        self.items.insert(index, item)
        character_count = sum(len(other.text) for other in self.items)
        while len(self.items) > _MAX_ITEM_COUNT or character_count > _MAX_TOTAL_CHARACTERS:
            oldest = min((other for other in self.items if other is not item), key=_is_system)
            self.items.remove(oldest)
            character_count -= len(oldest.text)


def _is_system(item: Item) -> bool:
    return item.kind == "system"


def select_context(items: Sequence[Item], max_characters: int) -> list[Item]:
    """Return the system items, and the latest exchanges that fit. The last exchange is always included."""
    sizes = [0 if _is_system(item) else len(item.content) for item in items]
    step = _CONTEXT_STEP_FRACTION * max_characters
    min_offset = step * math.ceil((sum(sizes) - max_characters) / step)
    start = offset = 0
    for index, (item, size) in enumerate(zip(items, sizes, strict=True)):
        if min_offset > 0 and item.kind == "user" and size:
            start = index
            if offset >= min_offset:
                break
        offset += size
    return [*filter(_is_system, items[:start]), *items[start:]]


def build_messages(instructions: str, items: Sequence[Item]) -> list[ChatMessage]:
    """Adjacent messages of one role are joined, since many chat templates require the roles to alternate."""
    messages: list[ChatMessage] = []
    for message in _iter_messages(instructions, items):
        previous = messages[-1] if messages else {}
        if previous.get("role") == message["role"] != "tool":
            separator = "\n\n" if message["role"] == "system" else " "
            previous |= message | {"content": f"{previous['content']}{separator}{message['content']}".strip()}
        else:
            messages.append(message)
    return messages


def _iter_messages(instructions: str, items: Sequence[Item]) -> Iterator[ChatMessage]:
    """Each output directly follows its call, wherever the client inserted it."""
    if instructions:
        yield {"role": "system", "content": instructions}
    outputs = {item.call_id: item.text for item in items if item.kind == "function_call_output"}
    calls: list[Item] = []
    for item in [*items, Item("user")]:
        if item.kind == "function_call":
            calls.append(item)
            continue
        if calls:
            yield {"role": "assistant", "content": "", "tool_calls": list(map(_build_tool_call, calls))}
            for call in calls:
                content = outputs.get(call.call_id, _PENDING_OUTPUT)
                yield {"role": "tool", "tool_call_id": call.call_id, "content": content}
            calls = []
        if item.kind != "function_call_output" and (content := item.content.strip()):
            yield {"role": item.kind, "content": content}


def _build_tool_call(item: Item) -> dict[str, Any]:
    arguments = item.text
    try:
        json.loads(arguments)
    except ValueError, RecursionError:  # chat servers would reject every later request of the conversation
        arguments = "{}"
    return {"id": item.call_id, "type": "function", "function": {"name": item.name, "arguments": arguments}}
