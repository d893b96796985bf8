"""Error codes on WebSockets. moshi-server sends none, so a client gets them only on request."""

import re

from gateway.errors import GatewayError

ERROR_CODES_HEADER = "X-Gateway-Error-Codes"  # of the upgrade request, with any value

_CLOSE_REASON = re.compile(r"\[(\w+)\] (.*)", re.DOTALL)


def format_close_reason(error: GatewayError) -> str:
    """Return "[code] message". The code comes first because a Close reason is truncated to 123 bytes."""
    return f"[{error.code}] {error.message}"


def parse_close_reason(reason: str) -> tuple[str, str | None]:
    """Return the message, and the code if `reason` has one."""
    match = _CLOSE_REASON.fullmatch(reason)
    return (match[2], match[1]) if match else (reason, None)
