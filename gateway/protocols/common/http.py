"""Shared by all HTTP routes: error responses, bounded request bodies, and cancellation on disconnect."""

import codecs
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Mapping
from contextlib import aclosing
from typing import Any, Never

from fastapi.sse import format_sse_event
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from gateway.errors import BadInput, GatewayError, PayloadTooLargeError
from gateway.protocols.base import ErrorFormat
from gateway.utils.asyncio_utils import run_until_first_complete

log = logging.getLogger(__name__)

BINARY_SCHEMA = {"type": "string", "format": "binary"}


def build_error_body(error: GatewayError) -> dict[str, Any]:
    error_type = "invalid_request_error" if error.status < 500 else "server_error"
    return {"message": error.message, "type": error_type, "code": error.code, "param": error.param}


def _build_error_response(error: GatewayError) -> JSONResponse:
    """OpenAI's clients read `error`; clients of FastAPI servers read `detail`."""
    headers = {"Retry-After": str(error.retry_after_seconds)} if error.retry_after_seconds else {}
    if error.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return JSONResponse({"error": build_error_body(error), "detail": error.message}, error.status, headers)


DEFAULT_ERROR_FORMAT = ErrorFormat(
    _build_error_response,
    schema_name="Error",
    schema={
        "type": "object",
        "required": ["error", "detail"],
        "properties": {
            "error": {
                "type": "object",
                "required": ["message", "type", "code", "param"],
                "properties": {
                    "message": {"type": "string"},
                    "type": {"type": "string"},
                    "code": {"type": "string"},
                    "param": {"type": ["string", "null"], "description": "The invalid request field"},
                },
            },
            "detail": {"type": "string"},
        },
    },
)


async def iter_body_chunks(request: Request, max_bytes: int) -> AsyncIterator[bytes]:
    too_large_error = PayloadTooLargeError(f"the request body is over the limit of {max_bytes} bytes")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large_error
    received_bytes = 0
    async for chunk in request.stream():
        received_bytes += len(chunk)
        if received_bytes > max_bytes:
            raise too_large_error
        yield chunk


async def read_json[T: BaseModel](request: Request, schema: type[T], max_bytes: int) -> T:
    """Ignore the Content-Type, because `curl -d` sends a wrong one."""
    body = b"".join([chunk async for chunk in iter_body_chunks(request, max_bytes)])
    try:
        return schema.model_validate_json(body.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        raise to_request_error(error) from error


def to_request_error(error: ValidationError) -> BadInput:
    details = error.errors()[0]
    param = ".".join(map(str, details["loc"]))[:200] or None
    message = details["msg"].removeprefix("Value error, ")
    return BadInput(f"{param}: {message}" if param else message, param)


def build_openapi_body(schema: type[BaseModel] | None, form: type[BaseModel] | None = None) -> dict[str, Any]:
    """Return `openapi_extra` for a route that reads its own body: JSON of `schema`, or else a raw file."""
    content: dict[str, Any] = {"multipart/form-data": {"schema": _build_inline_schema(form)}} if form else {}
    if schema:
        content["application/json"] = {"schema": _build_inline_schema(schema)}
    else:
        content["application/octet-stream"] = {"schema": BINARY_SCHEMA}
    return {"requestBody": {"required": True, "content": content}}


def _build_inline_schema(model: type[BaseModel]) -> Any:
    """Return the JSON schema without `$ref`, which would not resolve inside the OpenAPI document."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

    def inline_references(node: Any) -> Any:
        match node:
            case {"$ref": str(target), **rest}:
                return inline_references(definitions[target.rpartition("/")[2]] | rest)
            case dict():
                return {key: inline_references(value) for key, value in node.items()}
            case list():
                return [inline_references(item) for item in node]
        return node

    return inline_references(schema)


def _format_json_event(event: dict[str, Any]) -> bytes:
    return format_sse_event(data_str=to_json(event).decode())


async def encode_sse(events: AsyncGenerator[dict[str, Any]]) -> AsyncGenerator[bytes]:
    """An error after the first event is sent as a final event and re-raised, which aborts the response."""
    has_started = False
    async with aclosing(events):
        try:
            async for event in events:
                has_started = True
                yield _format_json_event(event)
        except GatewayError as error:
            if has_started:
                yield _format_json_event({"type": "error", "error": build_error_body(error)})
            raise


async def _wait_for_disconnect(receive: Receive) -> Never:
    while (await receive())["type"] != "http.disconnect":
        pass
    raise ClientDisconnect


async def cancel_on_disconnect[T](request: Request, coroutine: Coroutine[Any, Any, T]) -> T:
    """Cancel `coroutine` if the client disconnects. The request body must already have been read."""
    return await run_until_first_complete(coroutine, _wait_for_disconnect(request.receive))


class DeferredStreamingResponse(Response):
    """A chunked response whose status line waits for the first chunk, so an early error sets the status.

    A later error aborts the connection, so that a truncated body never looks complete.
    """

    def __init__(
        self, chunks: AsyncGenerator[bytes], media_type: str, headers: Mapping[str, str] | None = None
    ) -> None:
        self._chunks = chunks
        self._has_started = False
        self.status_code, self.media_type, self.background = 200, media_type, None
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._chunks):
            try:
                await run_until_first_complete(self._send_chunks(send), _wait_for_disconnect(receive))
            except ClientDisconnect:
                if not self._has_started:  # after the status line, an error handler can no longer respond
                    raise

    async def _send_chunks(self, send: Send) -> None:
        first_chunk = await anext(self._chunks, b"")
        self._has_started = True
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": first_chunk, "more_body": True})
        try:
            async for chunk in self._chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        except GatewayError as error:
            log.warning("a streaming response was aborted: %s", error.message)
        else:
            await send({"type": "http.response.body"})
