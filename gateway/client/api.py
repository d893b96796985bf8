"""`Client`: calls the HTTP routes and opens the WebSocket sessions."""

import json
import os
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import fields
from functools import cached_property
from typing import IO, Any, Self

import httpx
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus, WebSocketException

from gateway.client.errors import Busy, Lost, Rejected, Unreachable, WrongKey, build_http_error
from gateway.client.responses import Health, ModuleHealth, Room, Voice
from gateway.client.sockets import (
    CLOSE_TIMEOUT_SECONDS,
    Conversation,
    RoomListener,
    RoomSender,
    Speech,
    Transcription,
    WebSocketSession,
)
from gateway.streams import Task, parse_voice_mix
from gateway.text.language import is_auto_language, match_language
from gateway.wire.error_codes import ERROR_CODES_HEADER

type ParameterValue = str | float | bool | Sequence[str] | None


class Client:
    """`key` defaults to GATEWAY_API_KEY. One client supports any number of concurrent calls.

    For a WebSocket, `model` is a module name whose route is looked up in /health; None selects the first
    module for the task, or the first that has the `language` or `voice`. `path` skips the lookup.
    Other keywords, such as `language`, are query parameters.
    """

    def __init__(
        self, url: str = "http://127.0.0.1:8080", key: str | None = None, *, connect_timeout: float = 10
    ) -> None:
        self.url = _parse_base_url(url)
        key = (os.environ.get("GATEWAY_API_KEY", "") if key is None else key).strip()
        if not key.isprintable():
            raise WrongKey("the API key contains a line break or another control character")
        # HTTP libraries encode a header as Latin-1, and the server compares UTF-8.
        self._headers = {"kyutai-api-key": key.encode().decode("latin-1")} if key else {}
        self._connect_timeout = connect_timeout

    @cached_property
    def _http_client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            base_url=self.url,
            headers=httpx.Headers(self._headers, encoding="latin-1"),
            timeout=httpx.Timeout(None, connect=self._connect_timeout),  # long files have no time limit
            limits=httpx.Limits(max_connections=None),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if "_http_client" in vars(self):
            await self._http_client.aclose()

    @asynccontextmanager
    async def request(
        self, method: str, path: str, *, allow: int | None = None, **options: Any
    ) -> AsyncIterator[httpx.Response]:
        """Yield the response of any route, with its body unread. Raise for an error status except `allow`."""
        try:
            async with self._http_client.stream(method, path, **options) as response:
                if not response.is_success and response.status_code != allow:
                    raise build_http_error(response.status_code, await response.aread())
                yield response
        except (httpx.ConnectError, httpx.TimeoutException) as error:
            raise self._build_unreachable_error(error) from error
        except httpx.RequestError as error:
            raise Lost("the connection to the server was lost") from error

    async def _request_json(self, method: str, path: str, **options: Any) -> Any:
        async with self.request(method, path, **options) as response:
            await response.aread()
        try:
            return response.json()
        except ValueError as error:
            raise Unreachable(f"{self.url} did not send a gateway's response") from error

    async def health(self) -> Health:
        """Also succeeds while the server is loading. Needs no API key, except for `raw["voices"]`."""
        try:
            body = await self._request_json("GET", "/health", allow=503, timeout=self._connect_timeout)
            field_names = [field.name for field in fields(ModuleHealth) if field.name != "details"]
            modules = {
                name: ModuleHealth(**{key: module[key] for key in field_names}, details=module)
                for name, module in body["modules"].items()
            }
            return Health(body["status"], body["ready"], modules, body)
        except (Rejected, LookupError, TypeError, AttributeError) as error:
            raise Unreachable(f"{self.url} did not send a gateway's response") from error

    async def select_stt_model(
        self, language: str | None = None, languages: Sequence[str] = ()
    ) -> str | None:
        """Return the name of the first recognizer that has `language`, or else all of `languages`.

        None, which selects the first recognizer, means that no language is required or no module has it.
        """
        required = (
            [language] if language and not is_auto_language(language) else list(filter(None, languages))
        )
        if not required or any(map(is_auto_language, required)):
            return None
        for model in (await self._request_json("GET", "/v1/models"))["data"]:
            supported = model["languages"]
            if model["task"] == "stt" and (
                supported is None or all(match_language(value, supported) for value in required)
            ):
                return str(model["id"])
        return None

    async def voices(self, model: str | None = None) -> list[Voice]:
        """Return the voices of `model`, or of every module."""
        body = await self._request_json("GET", "/v1/voices", params={"model": model} if model else {})
        return [
            Voice(voice["id"], voice["model"], voice["ref_lang"], voice["source"], voice["default"])
            for voice in body["voices"]
        ]

    async def select_tts_model(self, voice: str | None = None, language: str | None = None) -> str | None:
        """Return the name of the first module that has `voice`, or else a voice of `language`.

        None, which selects the first module, means that neither is required or no module has it.
        """
        if not (voice or language):
            return None
        terms = parse_voice_mix(voice or "")
        names = {name.casefold() for name in (voice, terms and terms[0][0]) if name}
        try:
            voices = await self.voices()
        except Busy, Rejected, WrongKey:  # the module's own route reports its error, or needs no key
            return None
        matches = [entry for entry in voices if entry.id.casefold() in names] or [
            entry
            for entry in voices
            if language and entry.language and match_language(language, [entry.language])
        ]
        return matches[0].model if matches else None

    async def rooms(self, model: str | None = None) -> list[Room]:
        rooms = await self._request_json("GET", (await self.health()).find("codec", model).routes[-1])
        return [Room(room["id"], room["listeners"], room["producer"]) for room in rooms]

    async def transcribe(
        self,
        audio: bytes | IO[bytes],
        *,
        translate: bool = False,
        on_progress: Callable[[float], object] | None = None,
        on_warning: Callable[[dict[str, Any]], object] | None = None,
        **form: ParameterValue,
    ) -> Any:
        """Upload a file. `form` takes OpenAI's fields, such as `model`, `language` and `response_format`.

        Returns a dict for the JSON formats, by default with word timestamps, and a string for the others.
        `on_progress` gets the seconds of audio processed. `on_warning` gets each warning, such as a
        damaged range of the file, as a dict with `code` and `message`.
        """
        defaults: dict[str, ParameterValue] = {
            "response_format": "verbose_json",
            "timestamp_granularities": ["word"],
            "stream": True,
        }
        data = _encode_form(defaults) | _encode_form(form)
        path = "/v1/audio/translations" if translate else "/v1/audio/transcriptions"
        async with self.request("POST", path, data=data, files={"file": ("audio", audio)}) as response:
            async for event in _iter_sse_events(response):
                if event["type"] == "transcript.text.done":
                    if on_warning:
                        for warning in event.get("warnings", []):
                            on_warning(warning)
                    return event["result"]
                if on_progress and event["type"] == "transcript.text.delta":
                    on_progress(event["end"])
        raise Lost("the server ended the transcript early")

    async def post_audio(self, path: str, audio: bytes | IO[bytes]) -> list[dict[str, Any]]:
        """Upload to a batched module's moshi-server route. Return its `Word` and `EndWord` messages."""
        content = audio if isinstance(audio, bytes) else audio.read()
        return list(await self._request_json("POST", path, content=content))

    def transcription(
        self, model: str | None = None, *, path: str | None = None, **query: ParameterValue
    ) -> AbstractAsyncContextManager[Transcription]:
        return self._open_session(Transcription, "stt", 0, model, path, query)

    def speech(
        self, model: str | None = None, *, path: str | None = None, **query: ParameterValue
    ) -> AbstractAsyncContextManager[Speech]:
        """With a `format` other than PcmMessagePack, read `messages()` instead of iterating."""
        return self._open_session(Speech, "tts", -1, model, path, {"format": "PcmMessagePack"} | query)

    def conversation(
        self, model: str | None = None, *, path: str | None = None, **query: ParameterValue
    ) -> AbstractAsyncContextManager[Conversation]:
        return self._open_session(Conversation, "duplex", 0, model, path, query)

    def room_sender(
        self, room: str, *, model: str | None = None, path: str | None = None
    ) -> AbstractAsyncContextManager[RoomSender]:
        return self._open_session(RoomSender, "codec", 0, model, path, {"room_id": room})

    def room_listener(
        self, room: str | None = None, *, model: str | None = None, path: str | None = None
    ) -> AbstractAsyncContextManager[RoomListener]:
        """Without `room`, join the module's `default_room`."""
        return self._open_session(RoomListener, "codec", -1, model, path, {"room_id": room})

    @asynccontextmanager
    async def _open_session[T: WebSocketSession](
        self,
        session_type: type[T],
        task: Task,
        route_index: int,
        model: str | None,
        path: str | None,
        query: dict[str, ParameterValue],
    ) -> AsyncIterator[T]:
        if task == "stt" and not (model or path):
            language, languages = query.get("language"), query.get("languages") or []
            model = await self.select_stt_model(
                str(language or ""), languages if isinstance(languages, list | tuple) else [str(languages)]
            )
        elif task == "tts" and not (model or path):
            model = await self.select_tts_model(
                str(query.get("voice") or ""), str(query.get("language") or "")
            )
        path = path or (await self.health()).find(task, model).routes[route_index]
        params = {name: value for name, value in query.items() if value is not None}
        try:
            connection = await connect(
                str(httpx.URL(f"ws{self.url.removeprefix('http')}{path}", params=params)),
                additional_headers=self._headers | {ERROR_CODES_HEADER: "1"},
                compression=None,
                open_timeout=self._connect_timeout,
                ping_interval=None,  # under backpressure, a ping would time out behind the queued audio
                close_timeout=CLOSE_TIMEOUT_SECONDS,
                max_size=None,
                max_queue=session_type.max_queued_messages,
            )
        except InvalidStatus as error:
            raise build_http_error(error.response.status_code, error.response.body) from error
        except (OSError, WebSocketException) as error:
            raise self._build_unreachable_error(error) from error
        session = session_type(connection)
        try:
            yield session
        finally:
            await session.close()

    def _build_unreachable_error(self, error: BaseException) -> Unreachable:
        while cause := error.__cause__ or error.__context__:
            error = cause
        if isinstance(error, ConnectionError) and error.errno:
            return Unreachable(f"cannot reach {self.url}: {os.strerror(error.errno)}")
        return Unreachable(f"cannot reach {self.url}: {str(error) or 'timed out'}")


def _encode_form(form: dict[str, ParameterValue]) -> dict[str, str | list[str]]:
    """Encode as OpenAI's clients do: `true` and `false`, and one `name[]` field for each entry of a list."""
    data: dict[str, str | list[str]] = {}
    for name, value in form.items():
        if isinstance(value, bool):
            data[name] = "true" if value else "false"
        elif isinstance(value, Collection) and not isinstance(value, str):
            data[f"{name.removesuffix('[]')}[]"] = [str(entry) for entry in value]
        elif value is not None:
            data[name] = str(value)
    return data


async def _iter_sse_events(response: httpx.Response) -> AsyncIterator[dict[str, Any]]:
    """`aiter_lines` is unsuitable: it also splits at Unicode line separators inside JSON strings."""
    pending = bytearray()
    async for chunk in response.aiter_bytes():
        pending += chunk
        if b"\n" not in chunk:
            continue
        *lines, pending = pending.split(b"\n")
        for event in (json.loads(line[5:]) for line in lines if line.startswith(b"data: {")):
            if error := event.get("error"):
                error_type = Lost if error["type"] == "server_error" else Rejected
                raise error_type(error["message"], code=error.get("code"))
            yield event


def _parse_base_url(text: str) -> str:
    """Also accept a URL without a scheme, a WebSocket URL, an OpenAI base URL and the console's URL."""
    text = text.strip()
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
        scheme = {"http": "http", "https": "https", "ws": "http", "wss": "https"}[url.scheme]
        if not url.host or (url.port or 0) > 65535:
            raise ValueError
    except (httpx.InvalidURL, KeyError, ValueError) as error:
        raise Unreachable("the URL must have the form http://HOST:PORT") from error
    path = url.path.rstrip("/").removesuffix("/v1").removesuffix("/console")
    return f"{scheme}://{url.netloc.decode()}{path}"
