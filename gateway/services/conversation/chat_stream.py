"""Parses the server-sent events of a streamed chat completion."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import AliasPath, BaseModel, Field, ValidationError

from gateway.errors import GatewayError
from gateway.services.conversation.history import MAX_ITEM_CHARACTERS

_MAX_LINE_BYTES = 1 << 20
_MAX_TOOL_CALLS = 64
_THINK_START, _THINK_END = "<think>", "</think>"


class LlmError(GatewayError):
    status = 502

    def __init__(self, message: str, code: str = "llm_failed") -> None:
        super().__init__(message)
        self.code = code


@dataclass
class ToolCall:
    id: str = ""
    name: str = ""
    arguments: str = ""


class Usage(BaseModel):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int | None = Field(0, validation_alias=AliasPath("prompt_tokens_details", "cached_tokens"))


class _FunctionDelta(BaseModel):
    name: str | None = None
    arguments: str | None = None


class _ToolCallDelta(BaseModel):
    index: int | None = None
    id: str | None = None
    function: _FunctionDelta | None = None


class _Delta(BaseModel):
    content: str | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_ToolCallDelta] | None = None


class _Choice(BaseModel):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Chunk(BaseModel):
    choices: list[_Choice] | None = None
    usage: Usage | None = None
    error: Any = None
    message: Any = None


def describe_error_body(body: bytes) -> str:
    """Return the message of a JSON error body, or "" if it has none."""
    with suppress(ValidationError):
        chunk = _Chunk.model_validate_json(body)
        message = (
            chunk.error.get("message") if isinstance(chunk.error, dict) else chunk.error or chunk.message
        )
        if isinstance(message, str):
            return " ".join(message.split())
    return ""


class ChatCompletion:
    def __init__(self) -> None:
        self.tool_calls: list[ToolCall] = []
        self.usage: Usage | None = None
        self.finish_reason: str | None = None
        self.character_count = 0  # of text, reasoning and tool calls
        self._calls_by_index: dict[int | None, ToolCall] = {}
        self._incomplete_line = bytearray()
        self._prefix: str | None = ""  # the text so far, until the reply proper has begun

    @property
    def is_finished(self) -> bool:
        return self.finish_reason is not None

    def add_bytes(self, data: bytes) -> str:
        """Return the new text. `data` may end at any byte. Raise `LlmError`."""
        self._incomplete_line += data
        if len(self._incomplete_line) > _MAX_LINE_BYTES:
            raise LlmError(f"the language model sent an event of over {_MAX_LINE_BYTES} bytes")
        if b"\n" not in data:
            return ""
        *lines, self._incomplete_line = self._incomplete_line.split(b"\n")
        payloads = (bytes(line[len(b"data:") :].strip()) for line in lines if line.startswith(b"data:"))
        text = self._remove_reasoning("".join(map(self._add_payload, filter(None, payloads))))
        if self.character_count > MAX_ITEM_CHARACTERS or len(self.tool_calls) > _MAX_TOOL_CALLS:
            raise LlmError("the language model's reply is too long")
        return text

    def _add_payload(self, payload: bytes) -> str:
        if payload == b"[DONE]":
            self.finish_reason = self.finish_reason or "stop"
            return ""
        try:
            chunk = _Chunk.model_validate_json(payload)
        except ValidationError:
            raise LlmError("the language model sent an event that is not a chat completion chunk") from None
        if chunk.error:
            raise LlmError(f"the language model failed: {describe_error_body(payload)}")
        self.usage = chunk.usage or self.usage
        choice = chunk.choices[0] if chunk.choices else _Choice()
        self.finish_reason = choice.finish_reason or self.finish_reason
        delta = choice.delta or _Delta()
        for call_delta in delta.tool_calls or []:
            self._add_tool_call_delta(call_delta)
        text = delta.content or delta.refusal or ""
        self.character_count += len(text) + len(delta.reasoning or delta.reasoning_content or "")
        return text

    def _add_tool_call_delta(self, delta: _ToolCallDelta) -> None:
        """Some servers give every call the same index, or none, so a new id also starts a call."""
        call = self._calls_by_index.get(delta.index)
        if call is None or (delta.id and call.id and delta.id != call.id):
            self.tool_calls.append(call := ToolCall())
            self._calls_by_index[delta.index] = call
        function = delta.function or _FunctionDelta()
        call.id, call.name = delta.id or call.id, function.name or call.name
        call.arguments += function.arguments or ""
        self.character_count += 1 + len(function.arguments or "")

    def _remove_reasoning(self, text: str) -> str:
        """Drop leading whitespace, and the block that a reasoning model emits if its server does not."""
        if self._prefix is None:
            return text
        text = (self._prefix + text).lstrip()
        if text.startswith(_THINK_START):
            _, end_tag, text_after = text.partition(_THINK_END)
            self._prefix = "" if end_tag else _THINK_START + text[len(_THINK_START) :][-len(_THINK_END) :]
            return self._remove_reasoning(text_after) if end_tag else ""
        if _THINK_START.startswith(text) and not self.is_finished:
            self._prefix = text
            return ""
        self._prefix = None
        return text
