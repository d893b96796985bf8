"""WebSocket frame headers (RFC 6455, section 5.2), for the paths on which `websockets` is too slow."""

from websockets.frames import Frame, Opcode

# The first byte of an unfragmented frame without extensions.
BINARY_FRAME_START, PONG_FRAME_START = 0x80 | Opcode.BINARY, 0x80 | Opcode.PONG
MASK_FLAG = 0x80  # in the second byte
MASK_BYTES = 4
MAX_SHORT_LENGTH = 125  # of a payload whose length is in the second byte, as that of a control frame must be
_SHORT_BINARY_HEADERS = [bytes([BINARY_FRAME_START, length]) for length in range(MAX_SHORT_LENGTH + 1)]


def parse_payload_length(data: bytes, offset: int) -> tuple[int, int] | None:
    """For the frame at `offset`, return the end of its length field and the length, or None if incomplete."""
    end = offset + 2
    if end > len(data):
        return None
    length = data[offset + 1] & 0x7F
    if length <= MAX_SHORT_LENGTH:
        return end, length
    end += 2 if length == MAX_SHORT_LENGTH + 1 else 8
    return (end, int.from_bytes(data[offset + 2 : end])) if end <= len(data) else None


def serialize_binary_frame(message: bytes) -> bytes:
    """Return an unmasked frame, as a server sends it."""
    if len(message) <= MAX_SHORT_LENGTH:
        return _SHORT_BINARY_HEADERS[len(message)] + message
    return Frame(Opcode.BINARY, message).serialize(mask=False)
