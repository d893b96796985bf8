"""Credit-based flow control for each stream of a connection."""

import asyncio
from collections import deque

from gateway.ipc.messages import Credit
from gateway.ipc.transport import IpcConnection
from gateway.streams import FRAME_SAMPLES, Audio, Codes, FrameProcessed, Phrase, SpeakerEmbedding, Text
from gateway.utils.asyncio_utils import wait_for_event

# The bytes of one stream that may be unread at the other end: 11 s of audio in, 44 s out. The output
# window is larger because some clients send a whole file before they read any event.
INPUT_WINDOW_BYTES = 1 << 20
OUTPUT_WINDOW_BYTES = 4 << 20
_MIN_CREDIT_BYTES = INPUT_WINDOW_BYTES // 4


def _estimate_size(message: object) -> int:
    """Return the approximate bytes of `message`, or of the audio that it will be decoded to."""
    if type(message) is FrameProcessed:  # each frame has these two, and class patterns are slow
        return 64
    if isinstance(message, Audio):
        return 64 + message.pcm.nbytes
    match message:
        case SpeakerEmbedding(array):
            return 64 + array.nbytes
        case Codes():
            return 4 * FRAME_SAMPLES
        case Text(text):
            return 64 + len(text)
        case Phrase(groups):
            return 64 + 256 * len(groups)
    return 64


class StreamEndpoint[In, Out]:
    """One end of one stream. Receiving a message from `inbox` returns its credit to the sender."""

    def __init__(self, connection: IpcConnection, stream_id: int, window_bytes: int) -> None:
        self.id = stream_id
        self.inbox: deque[In] = deque()
        self.is_ended = False
        self._connection = connection
        self._credit = window_bytes
        self._pending_credit = 0
        self._message_event = asyncio.Event()
        self._credit_event = asyncio.Event()

    @property
    def is_writable(self) -> bool:
        return self._credit > 0

    def send_nowait(self, message: Out) -> None:
        """Send even without credit. The caller bounds memory by checking `is_writable`."""
        if not self.is_ended:
            self._credit -= _estimate_size(message)
            self._connection.send_nowait(self.id, message)

    async def send(self, message: Out) -> None:
        while not (self.is_writable or self.is_ended):
            self._credit_event.clear()
            await self._credit_event.wait()
        self.send_nowait(message)

    def recv_nowait(self) -> In:
        message = self.inbox.popleft()
        self._record_received(message)
        return message

    def _record_received(self, message: In) -> None:
        self._pending_credit += _estimate_size(message)
        if self._pending_credit >= _MIN_CREDIT_BYTES and not self.is_ended:
            self._connection.send_nowait(self.id, Credit(self._pending_credit))
            self._pending_credit = 0

    async def wait_for_message(self, timeout_seconds: float | None = None) -> bool:
        """Return False if the stream has ended, or `timeout_seconds` have passed, with `inbox` empty."""
        if not (self.inbox or self.is_ended):
            self._message_event.clear()
            await wait_for_event(self._message_event, timeout_seconds)
        return bool(self.inbox)

    def on_message(self, message: In | Credit) -> None:
        if isinstance(message, Credit):
            self._credit += message.byte_count
            self._credit_event.set()
        else:
            self.inbox.append(message)
            self._message_event.set()

    def mark_ended(self) -> None:
        self.is_ended = True
        self._message_event.set()
        self._credit_event.set()
