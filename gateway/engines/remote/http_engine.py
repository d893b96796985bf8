"""The base of the remote engines: HTTP requests with retries, error mapping and prompt cancellation.

Requests run on a dedicated event loop, because a blocking read in a worker thread cannot be cancelled.
"""

import asyncio
import itertools
import json
import queue
import ssl
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from typing import Any

import httpx

from gateway.config.modules.remote import RemoteConfig, is_http_url
from gateway.engines.base import RemoteEngine
from gateway.errors import (
    BadInput,
    GatewayError,
    NotFoundError,
    OverloadedError,
    SetupError,
    UnavailableError,
)
from gateway.text.language import get_language_code

_CANCEL_POLL_SECONDS = 0.1
_CONNECT_TIMEOUT_SECONDS = 5.0
_HEALTH_CHECK_INTERVAL_SECONDS = 1.0
_MAX_FAILED_HEALTH_CHECKS = 3  # consecutive, after which the backend is considered down
_MAX_JSON_RESPONSE_BYTES = 16 << 20
_MAX_REASON_CHARACTERS = 300
_BAD_GATEWAY, _GATEWAY_TIMEOUT = 502, 504


def make_backend_error(description: str, status: int = _BAD_GATEWAY) -> GatewayError:
    # Not a subclass: errors are pickled, and the API process must not import this module.
    error = GatewayError(f"the backend {description}")
    error.status, error.code = status, "backend_timeout" if status == _GATEWAY_TIMEOUT else "backend_error"
    return error


def drop_none_values(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


class NonRetryableError(Exception):
    """The `__cause__` of an error that comes from the module's `url` or `api_key`, not from the request."""


@cache
def _get_event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


@cache
def _get_ssl_context() -> ssl.SSLContext:
    return ssl.create_default_context()


def iterate_in_background[T](
    produce: Callable[[Callable[[T], None]], Coroutine[Any, Any, None]],
) -> Generator[T | None]:
    """Run `produce` on the event loop and yield what it emits, or None after each idle poll interval.

    Closing the generator cancels `produce`.
    """
    items: queue.SimpleQueue[list[T]] = queue.SimpleQueue()  # an empty list marks the end
    future = asyncio.run_coroutine_threadsafe(produce(lambda item: items.put([item])), _get_event_loop())
    future.add_done_callback(lambda _: items.put([]))
    try:
        while True:
            try:
                batch = items.get(timeout=_CANCEL_POLL_SECONDS)
            except queue.Empty:
                yield None
                continue
            if not batch:
                return future.result()
            yield batch[0]
    finally:
        future.cancel()


class HttpEngine(RemoteEngine):
    def __init__(self, config: RemoteConfig) -> None:
        if not is_http_url(config.url):
            raise SetupError("url: must be http://HOST:PORT or https://HOST, with an optional path")
        self._config = config
        self._open_response_count = 0
        self._languages = tuple(map(get_language_code, config.languages)) if config.languages else None
        self._client = httpx.AsyncClient(
            base_url=config.url.rstrip("/").removesuffix("/v1"),
            headers={"Authorization": f"Bearer {config.api_key}"} if config.api_key else {},
            timeout=httpx.Timeout(config.timeout_s, connect=min(config.timeout_s, _CONNECT_TIMEOUT_SECONDS)),
            # uvicorn, which most backends run on, closes an idle connection after 5 s.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=4),
            verify=_get_ssl_context(),
            trust_env=False,  # no proxy or .netrc: only the config selects the destination
        )
        self.worker_count = config.slot_count
        self.step_timeout = 2 * (config.retries + 1) * (config.timeout_s + _CONNECT_TIMEOUT_SECONDS)

    @contextmanager
    def _classify_startup_errors(self) -> Iterator[None]:
        """Raise `SetupError` for a permanent error, and `UnavailableError` for a transient one."""
        try:
            yield
        except (BadInput, NotFoundError) as error:
            raise SetupError(f"a test request failed: {error.message}") from error
        except GatewayError as error:
            if isinstance(error.__cause__, NonRetryableError):
                raise SetupError(error.message) from error
            raise UnavailableError(error.message) from error

    async def wait_until_unreachable(self) -> str:
        url, failure_count = self._client.base_url, 0
        port = url.port or (443 if url.scheme == "https" else 80)
        while failure_count < _MAX_FAILED_HEALTH_CHECKS:
            await asyncio.sleep(_HEALTH_CHECK_INTERVAL_SECONDS)
            try:
                async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
                    _, writer = await asyncio.open_connection(url.host, port)
                writer.close()
                failure_count = 0
            except OSError:
                # A draining backend refuses connections, but completes its open responses.
                failure_count = 0 if self._open_response_count else failure_count + 1
        return "the backend cannot be reached"

    async def _run_with_retries[T](
        self, run_attempt: Callable[[], Awaitable[T]], has_output: Callable[[], bool] = bool
    ) -> T:
        """Retry transient errors with backoff, unless `has_output()`: a retry would repeat that output."""
        for retry_count in itertools.count():
            try:
                return await run_attempt()
            except GatewayError as error:
                is_permanent = isinstance(error.__cause__, NonRetryableError)
                is_transient = error.status in (_BAD_GATEWAY, 503) and not is_permanent
                if not is_transient or has_output() or retry_count == self._config.retries:
                    raise
            await asyncio.sleep(min(0.1 * 3**retry_count, 2))
        raise AssertionError

    @asynccontextmanager
    async def _open_response(self, method: str, path: str, **request: Any) -> AsyncIterator[httpx.Response]:
        """Yield a successful response with its body unread. Errors contain neither the URL nor the key."""
        try:
            async with self._client.stream(method, path, **request) as response:
                if not response.is_success:
                    self._raise_for_status(
                        response.status_code, path, await anext(response.aiter_bytes(1 << 14), b"")
                    )
                self._open_response_count += 1
                try:
                    yield response
                finally:
                    self._open_response_count -= 1
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            detail = ": its certificate is not trusted" if is_untrusted else ""
            raise UnavailableError(f"the backend cannot be reached{detail}") from error
        except httpx.TimeoutException as error:
            raise make_backend_error(
                f"sent nothing for {self._config.timeout_s:g} s", _GATEWAY_TIMEOUT
            ) from error
        except httpx.RequestError as error:
            raise make_backend_error("sent a truncated response") from error

    def _raise_for_status(self, status: int, path: str, body: bytes) -> None:
        if status in (429, 503):
            raise OverloadedError(f"the backend is busy or loading (status {status})")
        if status >= 500:
            raise make_backend_error(f"failed with status {status}")
        if status in (401, 403):
            raise make_backend_error(
                f"refused this gateway's api_key (status {status})"
            ) from NonRetryableError()
        if status < 400:
            raise make_backend_error(
                f"redirects {path} (status {status}); url must be its final address"
            ) from NonRetryableError()
        reason = _parse_error_message(body)
        if self._config.api_key:
            reason = reason.replace(self._config.api_key, "[redacted]")
        reason = reason[:_MAX_REASON_CHARACTERS]
        if status in (404, 405):
            raise NotFoundError(f"the backend answered {path} with status {status}: {reason}")
        raise BadInput(f"the backend refused the request: {reason}")

    def _request_json(
        self, method: str, path: str, is_cancelled: Callable[[], bool] = bool, **request: Any
    ) -> Any:
        """Return the parsed response, or None if its body is empty or `is_cancelled()` becomes true."""

        async def run_attempt() -> Any:
            body = bytearray()
            async with self._open_response(method, path, **request) as response:
                async for data in response.aiter_bytes():
                    body += data
                    if len(body) > _MAX_JSON_RESPONSE_BYTES:
                        raise make_backend_error(f"sent more than {_MAX_JSON_RESPONSE_BYTES} bytes of JSON")
            try:
                return json.loads(body or "null")
            except ValueError as error:
                raise make_backend_error(f"answered {path} with something other than JSON") from error

        future = asyncio.run_coroutine_threadsafe(self._run_with_retries(run_attempt), _get_event_loop())
        while not is_cancelled():
            try:
                return future.result(_CANCEL_POLL_SECONDS)
            except TimeoutError:
                continue
        future.cancel()
        return None


def _parse_error_message(body: bytes) -> str:
    """`body` is in OpenAI's error format, FastAPI's, or plain text."""
    try:
        parsed = json.loads(body)
    except ValueError:
        parsed = None
    match parsed:
        case {"error": {"message": reason}} | {"message": reason} | {"error": reason} | {"detail": reason}:
            return str(reason)
    return " ".join(body.decode(errors="replace").split())
