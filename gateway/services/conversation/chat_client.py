"""Streams completions from the chat server that the config names."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

import httpx

from gateway.config.modules.agent import LlmConfig
from gateway.config.modules.remote import is_http_url
from gateway.errors import SetupError
from gateway.services.conversation.chat_stream import ChatCompletion, LlmError, describe_error_body
from gateway.services.conversation.history import ChatMessage

log = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS = 5.0
_END_TIMEOUT_SECONDS = 0.5  # for the usage and the end of the body, after the last token
_MAX_ERROR_BYTES = 1 << 16
_MAX_ERROR_CHARACTERS = 300


@dataclass(frozen=True)
class ChatRequest:
    messages: list[ChatMessage]
    tool_fields: dict[str, Any] = field(default_factory=dict)  # `tools` and its options, as chat fields
    max_tokens: int | None = None


class ChatClient:
    def __init__(self, module_name: str, config: LlmConfig) -> None:
        if not is_http_url(config.url):
            raise SetupError(f"modules.{module_name}.llm.url: must be an http or https URL")
        self._module_name, self._config = module_name, config
        url = httpx.URL(config.url.rstrip("/").removesuffix("/chat/completions"))
        self._url = f"{url}{'/v1' if url.path == '/' else ''}/chat/completions"
        self._client = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {config.api_key}"} if config.api_key else {},
            timeout=httpx.Timeout(None, connect=_CONNECT_TIMEOUT_SECONDS),
            # uvicorn and llama.cpp close an idle connection after 5 s.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=4),
            trust_env=False,  # no proxy or .netrc: only the config selects the destination
        )

    async def iter_text(self, request: ChatRequest, completion: ChatCompletion) -> AsyncGenerator[str]:
        """Yield the reply's text, and fill `completion`. Raise `LlmError`. Closing it aborts the request."""
        try:
            async with aclosing(self._iter_body(request)) as body:
                async for text in self._iter_deltas(body, completion):
                    yield text
        except LlmError as error:
            if key := self._config.api_key:
                error.message = error.message.replace(key, "[redacted]")
            error.message = error.message[:_MAX_ERROR_CHARACTERS]
            log.warning(
                "%s: %s", self._module_name, error.message.partition(":")[0]
            )  # the rest may quote users
            raise

    async def _iter_deltas(
        self, body: AsyncIterator[bytes], completion: ChatCompletion
    ) -> AsyncIterator[str]:
        loop, timeout = asyncio.get_running_loop(), self._config.timeout_s
        deadline = loop.time() + timeout
        while True:
            try:
                async with asyncio.timeout_at(deadline):
                    data = await anext(body, None)
            except TimeoutError, httpx.HTTPError:
                if completion.is_finished:
                    return
                if loop.time() < deadline - 0.01:
                    raise LlmError("the language model's reply was cut off") from None
                raise LlmError(f"the language model sent no token for {timeout:g} s", "llm_timeout") from None
            if data is None:
                if text := completion.add_bytes(b"\n"):
                    yield text
                if not completion.is_finished:
                    raise LlmError("the language model's reply was cut off")
                return
            previous_count = completion.character_count
            if text := completion.add_bytes(data):
                yield text
            if completion.is_finished:
                deadline = min(deadline, loop.time() + _END_TIMEOUT_SECONDS)
            elif completion.character_count > previous_count:  # a keep-alive is not progress
                deadline = loop.time() + timeout

    async def _iter_body(self, request: ChatRequest) -> AsyncGenerator[bytes]:
        config = self._config
        fields = {"stream_options": {"include_usage": True}} | config.parameters | request.tool_fields
        fields |= {
            "model": config.model,
            "messages": request.messages,
            "stream": True,
            config.max_tokens_field: min(request.max_tokens or config.max_tokens, config.max_tokens),
        }
        try:
            response = await self._client.send(
                self._client.build_request("POST", self._url, json=fields), stream=True
            )
        except httpx.HTTPError as error:
            raise LlmError(
                f"the language model is unreachable ({type(error).__name__})", "llm_unavailable"
            ) from error
        async with aclosing(response):
            if response.status_code != httpx.codes.OK:
                raise LlmError(await _describe_failure(response))
            if "text/event-stream" not in response.headers.get("content-type", ""):
                raise LlmError("the language model's response is not an event stream; check llm.url")
            async for data in response.aiter_bytes():
                yield data


async def _describe_failure(response: httpx.Response) -> str:
    message = f"the language model answered with status {response.status_code}"
    if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
        return f"{message}; check llm.api_key"  # the body may quote a part of the key
    body = b""
    async for data in response.aiter_bytes():
        if len(body := body + data) > _MAX_ERROR_BYTES:
            break
    return f"{message}: {detail}" if (detail := describe_error_body(body)) else message
