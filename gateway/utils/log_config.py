"""Logging to standard error and to daily files, configured identically in every process."""

import json
import logging
import re
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path

from gateway.errors import SetupError

LOG_LEVELS = {
    "off": logging.CRITICAL + 1,
    "error": logging.ERROR,
    "warn": logging.WARNING,
    "info": logging.INFO,
    "debug": logging.DEBUG,
    "trace": logging.DEBUG,
}


@dataclass(frozen=True)
class LogSettings:
    level: str = "info"
    is_silent: bool = False
    directory: str | None = None
    instance_name: str = "gateway"
    secrets: tuple[str, ...] = field(default=(), repr=False)
    is_json: bool = False


current_request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


class SecretRedactor:
    """Replaces each of `secrets`, and any value of `auth_id=`, in a text."""

    def __init__(self, secrets: Iterable[str]) -> None:
        longest_first = sorted(secrets, key=len, reverse=True)
        self._pattern = re.compile("|".join([r"(?<=auth_id=)[^\s&'\"]+", *map(re.escape, longest_first)]))

    def redact_secrets(self, text: str) -> str:
        return self._pattern.sub("[redacted]", text)


class _RedactingFormatter(logging.Formatter):
    """A record's `fields`, if it has any, become keys of a JSON line."""

    def __init__(self, settings: LogSettings) -> None:
        super().__init__()
        self._is_json = settings.is_json
        # API keys are never logged deliberately, but a client may put one in a logged value, such as a path.
        self._redact = SecretRedactor(settings.secrets).redact_secrets

    def format(self, record: logging.LogRecord) -> str:
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
        message, request = super().format(record), current_request_id.get()
        if not self._is_json:
            request_tag = f"[{request}] " if request else ""
            return self._redact(f"{timestamp} {record.levelname:7} {request_tag}{message}")
        line = {
            "time": timestamp,
            "level": record.levelname.lower(),
            "message": message,
            "request_id": request,
        }
        line |= getattr(record, "fields", {})
        redacted = {key: self._redact(value) for key, value in line.items() if isinstance(value, str)}
        return json.dumps({key: value for key, value in line.items() if value is not None} | redacted)


class _DailyFileHandler(logging.Handler):
    """Appends to PREFIX.YYYY-MM-DD. Files are never renamed, so several processes can share them."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix.absolute()
        self._file = self._open_file(self._get_filename(time.time()))
        self._is_failing = False
        super().__init__()

    def _get_filename(self, timestamp: float) -> str:
        return f"{self._prefix}.{time.strftime('%Y-%m-%d', time.gmtime(timestamp))}"

    @staticmethod
    def _open_file(filename: str) -> FileIO:
        return FileIO(filename, "a")  # unbuffered, so that a line that fails is not retried

    def emit(self, record: logging.LogRecord) -> None:
        try:
            data = f"{self.format(record)}\n".encode(errors="backslashreplace")
            if (filename := self._get_filename(record.created)) != self._file.name:
                previous_file, self._file = self._file, self._open_file(filename)
                previous_file.close()
            while data:
                data = data[self._file.write(data) :]
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                self._is_failing = True
                self._print_warning(error)
        except Exception:
            self.handleError(record)

    def _print_warning(self, error: OSError) -> None:
        """It goes to standard error even with `is_silent`, since no other log is left."""
        message = f"log_dir: cannot write to {self._prefix.parent}: {error.strerror}; its lines are dropped"
        record = logging.LogRecord(__name__, logging.WARNING, "", 0, message, None, None)
        with suppress(OSError):
            print(self.format(record), file=sys.stderr)

    def close(self) -> None:
        self._file.close()
        super().close()


def set_up_logging(settings: LogSettings) -> None:
    handlers: list[logging.Handler] = [
        logging.NullHandler() if settings.is_silent else logging.StreamHandler()
    ]
    if settings.directory is not None:
        try:
            Path(settings.directory).mkdir(parents=True, exist_ok=True)
            handlers.append(_DailyFileHandler(Path(settings.directory, f"log.{settings.instance_name}")))
        except OSError as error:
            raise SetupError(f"log_dir: cannot write to {settings.directory!r}: {error.strerror}") from error
    level = LOG_LEVELS[settings.level]
    # Below WARNING, libraries log query strings, headers and user text.
    logging.basicConfig(level=max(level, logging.WARNING), handlers=handlers, force=True)
    logging.getLogger("gateway").setLevel(level)
    set_log_secrets(settings)


def set_log_secrets(settings: LogSettings) -> None:
    for handler in logging.getLogger().handlers:
        handler.setFormatter(_RedactingFormatter(settings))
