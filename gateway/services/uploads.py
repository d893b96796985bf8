"""Temporary storage for uploaded files, under one quota."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from gateway.config.worker import MIB, LimitsConfig
from gateway.errors import OverloadedError


class Upload:
    """An unlinked temporary file, so that it is deleted even if the process is killed."""

    def __init__(self, spool: UploadSpool, file: IO[bytes]) -> None:
        self.file = file
        self.size_bytes = 0
        self._spool = spool

    def write(self, data: bytes) -> None:
        if self._spool.used_bytes + len(data) > self._spool.limits.spool_bytes:
            raise OverloadedError("too many uploads are in progress")
        self._spool.used_bytes += len(data)
        self.size_bytes += len(data)
        try:
            self.file.write(data)
            self.file.flush()
        except OSError as error:
            raise OverloadedError(f"the upload cannot be stored: {error.strerror}") from error

    def read_range(self, offset: int, size: int) -> bytes:
        """Return at most `size` bytes. A later `write` still appends."""
        self.file.seek(offset)
        data = self.file.read(size)
        self.file.seek(0, os.SEEK_END)
        return data


class UploadSpool:
    def __init__(self, limits: LimitsConfig) -> None:
        self.limits = limits
        self.used_bytes = 0

    @contextmanager
    def create_upload(self) -> Iterator[Upload]:
        # Buffered, because a buffered file retries a short write until it completes or raises.
        upload = Upload(self, tempfile.SpooledTemporaryFile(MIB))  # noqa: SIM115
        try:
            yield upload
        finally:
            self.used_bytes -= upload.size_bytes
            with suppress(OSError):  # close() repeats the flush whose failure write() has reported
                upload.file.close()
