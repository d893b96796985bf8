"""Request bodies that carry a file: multipart forms, streamed into the spool, or JSON with base64.

Starlette's form parser is not used: it writes to temporary files of its own, outside the spool quota, and
accepts a form that is truncated before its closing boundary.
"""

import base64
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass, field
from typing import IO, Annotated, Any

from fastapi import Depends, Request
from pydantic import AliasChoices, BaseModel, ValidationError, WithJsonSchema
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from gateway.config.worker import MIB
from gateway.errors import BadInput, PayloadTooLargeError
from gateway.protocols.common.http import BINARY_SCHEMA, iter_body_chunks, to_request_error
from gateway.services.uploads import Upload

_MAX_PARTS = 2048  # each entry of a list, such as `keywords[]`, is a part
_MAX_TEXT_BYTES = MIB  # all fields and part headers together

# True if the form had this file field. The file's bytes are in the `Upload`.
FormFile = Annotated[bool, WithJsonSchema(BINARY_SCHEMA)]


async def _provide_upload(request: Request) -> AsyncIterator[Upload]:
    with request.app.state.spool.create_upload() as upload:
        yield upload


# A route parameter. The upload is deleted after the response has been sent, even a streamed one.
UploadDependency = Annotated[Upload, Depends(_provide_upload, scope="request")]


def is_multipart_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/")


def decode_base64(text: str, param: str) -> bytes:
    """Line breaks are allowed, since the `base64` command writes them."""
    try:
        return base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
    except ValueError as error:
        raise BadInput(f"{param}: is not valid base64", param) from error


def store_base64(text: str, param: str, upload: Upload) -> IO[bytes]:
    upload.write(decode_base64(text, param))
    return upload.file


async def read_form[T: BaseModel](
    request: Request, schema: type[T], upload: Upload, file_fields: Collection[str], max_file_bytes: int
) -> T:
    """Write the one part named in `file_fields` to `upload`.

    A field named `x[]` is a list, and so is `x` if `schema` has `x[]` as its alias.
    """
    boundary = parse_options_header(request.headers["content-type"])[1].get(b"boundary")
    if not boundary:
        raise BadInput("the Content-Type header has no multipart boundary")
    list_fields = {
        name
        for name, info in schema.model_fields.items()
        if isinstance(info.validation_alias, AliasChoices) and f"{name}[]" in info.validation_alias.choices
    }
    reader = _FormReader(upload, file_fields, list_fields, max_file_bytes)
    try:
        parser = MultipartParser(boundary, reader.get_callbacks())
        async for chunk in iter_body_chunks(request, max_file_bytes + _MAX_TEXT_BYTES):
            parser.write(chunk)
    except FormParserError as error:
        raise BadInput("the body is not a valid multipart form") from error
    if not reader.is_complete:
        raise BadInput("the multipart form ends before its last boundary")
    try:
        return schema.model_validate(reader.fields, strict=False)
    except ValidationError as error:
        raise to_request_error(error) from error


@dataclass
class _FormPart:
    header: bytearray = field(default_factory=bytearray)  # the name and value of the current header
    name: str = ""
    has_filename: bool = False
    value: bytearray = field(default_factory=bytearray)


class _FormReader:
    def __init__(
        self, upload: Upload, file_fields: Collection[str], list_fields: Collection[str], max_file_bytes: int
    ) -> None:
        self.fields: dict[str, Any] = {}
        self.is_complete = False
        self._upload, self._file_fields, self._max_file_bytes = upload, file_fields, max_file_bytes
        self._list_fields = list_fields
        self._part = _FormPart()
        self._part_count = self._text_bytes = 0

    def get_callbacks(self) -> Any:
        return {
            "on_header_field": self._on_header_data,
            "on_header_value": self._on_header_data,
            "on_header_end": self._on_header_end,
            "on_part_data": self._on_part_data,
            "on_part_end": self._on_part_end,
            "on_end": lambda: setattr(self, "is_complete", True),
        }

    def _append_text(self, buffer: bytearray, data: bytes) -> None:
        self._text_bytes += len(data)
        if self._text_bytes > _MAX_TEXT_BYTES:
            raise PayloadTooLargeError(
                f"the form's text fields are over the limit of {_MAX_TEXT_BYTES} bytes"
            )
        buffer += data

    def _on_header_data(self, data: bytes, start: int, end: int) -> None:
        self._append_text(self._part.header, data[start:end])

    def _on_header_end(self) -> None:
        part, header_name = self._part, b"content-disposition"
        if part.header.lower().startswith(header_name):
            options = parse_options_header(bytes(part.header[len(header_name) :]))[1]
            part.name = options.get(b"name", b"").decode(errors="replace")
            part.has_filename = b"filename" in options
            if part.name in self._file_fields and self.fields.keys() & set(self._file_fields):
                raise BadInput(f"{part.name}: send one file in a request", part.name)
        part.header.clear()

    def _on_part_data(self, data: bytes, start: int, end: int) -> None:
        part = self._part
        if part.name in self._file_fields:
            if self._upload.size_bytes + end - start > self._max_file_bytes:
                raise PayloadTooLargeError(
                    f"{part.name}: is over the limit of {self._max_file_bytes} bytes", part.name
                )
            self._upload.write(data[start:end])
        elif part.has_filename and self._text_bytes + end - start > _MAX_TEXT_BYTES:
            name = next(iter(self._file_fields))
            raise BadInput(f"{name}: the audio must be in the field of this name", name)
        else:
            self._append_text(part.value, data[start:end])

    def _on_part_end(self) -> None:
        part, self._part = self._part, _FormPart()
        self._part_count += 1
        if self._part_count > _MAX_PARTS:
            name = part.name.removesuffix("[]")[:200]
            raise PayloadTooLargeError(f"{name}: the form has over {_MAX_PARTS} parts", name)
        text = part.value.decode("utf-8-sig", errors="replace")
        if part.name in self._file_fields:
            self.fields[part.name] = True
        elif text and (part.name.endswith("[]") or part.name in self._list_fields):
            self.fields.setdefault(part.name, []).append(text)
        elif text:  # browsers and Open WebUI send unset fields as empty ones
            self.fields[part.name] = text
