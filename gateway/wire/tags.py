"""The tagged protocol of the Lm and Mimi routes: byte 0 of a message is its type."""

import struct
from collections.abc import Sequence

from gateway.errors import GatewayError

HANDSHAKE = bytes(9)
AUDIO, TEXT, ERROR, PING, CODES = b"\x01", b"\x02", b"\x05", b"\x06", b"\x09"
PING_INTERVAL_SECONDS = 5


def pack_codes(codes: Sequence[int]) -> bytes:
    return CODES + struct.pack(f"<{len(codes)}I", *codes)


def pack_error(error: GatewayError) -> bytes:
    return ERROR + error.message.encode(errors="replace")
