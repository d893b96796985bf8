"""Uploads over HTTP: a raw request body, and the header that reports damaged audio in it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO

from starlette.requests import Request

from gateway.audio.media.timeline import Timeline
from gateway.protocols.common.http import iter_body_chunks
from gateway.services.uploads import UploadSpool

_MAX_HEADER_WARNINGS = 10


@asynccontextmanager
async def spool_request_body(request: Request, spool: UploadSpool) -> AsyncIterator[IO[bytes]]:
    with spool.create_upload() as upload:
        async for chunk in iter_body_chunks(request, spool.limits.upload_bytes):
            upload.write(chunk)
        yield upload.file


def build_warning_headers(timeline: Timeline) -> dict[str, str]:
    """Report damage for any response format. The header lists a bounded number of ranges."""
    messages = [damage.message for damage in timeline.damage]
    if (omitted_count := len(messages) - _MAX_HEADER_WARNINGS) > 0:
        messages[_MAX_HEADER_WARNINGS:] = [f"and {omitted_count} more ranges"]
    return {"X-Gateway-Warning": "; ".join(messages)} if messages else {}
