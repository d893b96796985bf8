"""Reads text or audio from standard input incrementally."""

import asyncio
import codecs
import io
import math
import os
import re
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

from gateway.audio.media.timeline import Timeline
from gateway.errors import BadInput
from gateway.streams import SAMPLE_RATE, Pcm

_READ_BYTES = 1 << 16
_MAX_QUEUED_ITEMS = 8
# A trailing tag or word that the next read may continue.
_INCOMPLETE_SUFFIX = re.compile(r"(<break\b[^>]{0,40}|(?<!\S)\S*)\Z")


async def iterate_in_thread[T](items: Iterator[T]) -> AsyncIterator[T]:
    """Run a blocking iterator in a daemon thread. An executor thread would block Ctrl-C until more input."""
    loop, free_capacity = asyncio.get_running_loop(), threading.Semaphore(_MAX_QUEUED_ITEMS)
    queue: asyncio.Queue[tuple[T] | Exception | None] = asyncio.Queue()

    def enqueue_items() -> None:
        final_entry = None
        try:
            for item in items:
                free_capacity.acquire()
                loop.call_soon_threadsafe(queue.put_nowait, (item,))
        except Exception as error:
            final_entry = error
        with suppress(RuntimeError):  # the event loop is closed
            loop.call_soon_threadsafe(queue.put_nowait, final_entry)

    threading.Thread(target=enqueue_items, daemon=True).start()
    while (entry := await queue.get()) is not None:
        if isinstance(entry, Exception):
            raise entry
        free_capacity.release()
        yield entry[0]


def iter_text(descriptor: int = 0, name: str = "standard input") -> Iterator[str]:
    """Yield chunks of text that end at word boundaries."""
    decoder, pending_text = codecs.getincrementaldecoder("utf-8-sig")(), ""
    try:
        while data := os.read(descriptor, _READ_BYTES):
            text = pending_text + decoder.decode(data)
            suffix = _INCOMPLETE_SUFFIX.search(text)
            split_index = suffix.start() if suffix and len(suffix[0]) < _READ_BYTES else len(text)
            pending_text = text[split_index:]
            if split_index:
                yield text[:split_index]
        yield pending_text + decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        raise BadInput(f"{name} is not UTF-8 text") from error


class _UnseekableFile(io.FileIO):
    """Unbuffered, so that `read` returns the available bytes. A redirected file is also read sequentially."""

    def seekable(self) -> bool:
        return False


def iter_audio(raw_sample_rate: int | None = None, timeline: Timeline | None = None) -> Iterator[Pcm]:
    """Decode a format that needs no seeking or, with `raw_sample_rate`, headerless 16-bit mono PCM."""
    from gateway.audio.files import decode_file

    try:
        with _UnseekableFile(0, closefd=False) as file:
            yield from decode_file(file, SAMPLE_RATE, math.inf, timeline, raw_sample_rate)
    except BadInput as error:
        hint = "pipe WAV, Ogg, MP3, FLAC or WebM, or pass the file's path"
        raise BadInput(f"standard input cannot be decoded as a stream: {error.message}; {hint}") from error
