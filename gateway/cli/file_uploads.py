"""Uploads files for transcription concurrently, with a progress bar for each."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from rich.progress import Progress

from gateway.cli.client_options import STDIO_PATH
from gateway.cli.console_output import create_progress_bar, strip_control_characters
from gateway.client import Busy, Client, ClientError, Lost, Rejected


@dataclass
class UploadResult:
    path: Path
    transcript: Any = None  # as `Client.transcribe` returns it
    error: str | None = None
    warnings: list[dict[str, Any]] = field(default_factory=list)


class AdaptiveLimiter:
    """Limits concurrent requests. Each `Busy` lowers the limit by one, and its request is retried."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._semaphore = asyncio.Semaphore(limit)

    async def run_request[T](self, request: Callable[[], Awaitable[T]]) -> T:
        """Raise `Busy` only for a request that ran alone."""
        while True:
            await self._semaphore.acquire()
            is_alone, keeps_permit = self._limit == 1, False
            try:
                return await request()
            except Busy:
                if is_alone:
                    raise
                if keeps_permit := self._limit > 1:
                    self._limit -= 1
            finally:
                if not keeps_permit:
                    self._semaphore.release()


async def upload_files(
    client: Client,
    paths: list[Path],
    form: dict[str, Any],
    job_count: int,
    on_result: Callable[[UploadResult], None],
) -> None:
    """Call `on_result` as each file completes or fails. Raise an error that is not specific to a file."""
    job_count = min(job_count, len(paths))
    remaining_paths, limiter = iter(paths), AdaptiveLimiter(job_count)

    async def upload_remaining_files(progress: Progress) -> None:
        for path in remaining_paths:
            result = UploadResult(path)
            try:
                with _open_seekable(path) as file:
                    await limiter.run_request(partial(_upload_file, client, file, form, progress, result))
            except OSError as error:
                result.error = error.strerror or str(error)
            except (Rejected, Lost) as error:
                if isinstance(error, Lost) and error.code is None:  # the connection failed, not the request
                    raise
                result.error = str(error)
            with _hide_progress(progress):
                on_result(result)

    with create_progress_bar() as progress:
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(job_count):
                    tasks.create_task(upload_remaining_files(progress))
        except* (ClientError, OSError) as errors:
            raise errors.exceptions[0] from None


async def _upload_file(
    client: Client, file: BinaryIO, form: dict[str, Any], progress: Progress, result: UploadResult
) -> None:
    duration_seconds = None if progress.disable else _probe_duration(file)
    name = strip_control_characters(result.path.name)
    upload_task_id = progress.add_task(f"Uploading {name}", total=file.seek(0, os.SEEK_END))
    transcription_task_id = progress.add_task(f"Transcribing {name}", total=duration_seconds)

    def show_progress(processed_seconds: float) -> None:
        progress.update(upload_task_id, visible=False)
        progress.update(transcription_task_id, completed=processed_seconds)

    try:
        result.transcript = await client.transcribe(
            progress.wrap_file(file, task_id=upload_task_id),
            on_progress=show_progress,
            on_warning=result.warnings.append,
            **form,
        )
    finally:
        progress.refresh()
        progress.remove_task(upload_task_id)
        progress.remove_task(transcription_task_id)


@contextmanager
def _hide_progress(progress: Progress) -> Iterator[None]:
    """Erase the bars, so that their next refresh does not overwrite other output."""
    task_ids = [task.id for task in progress.tasks if task.visible]
    for task_id in task_ids:
        progress.update(task_id, visible=False)
    progress.refresh()
    yield
    for task_id in task_ids:
        progress.update(task_id, visible=True)


@contextmanager
def _open_seekable(path: Path) -> Iterator[BinaryIO]:
    """A named pipe, such as the shell's `<(...)`, is copied to a temporary file."""
    with open(0 if path == STDIO_PATH else path, "rb") as file:  # noqa: PTH123
        if file.seekable():
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            yield copy


def _probe_duration(file: BinaryIO) -> float | None:
    import av

    file.seek(0)
    try:
        with av.open(file, "r", container_options={"protocol_whitelist": "none"}) as container:
            return container.duration / av.time_base if container.duration else None
    except av.FFmpegError, OSError:
        return None  # the server reports the decoding error
