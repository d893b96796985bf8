"""Positions a track's frames by their timestamps, ignoring jitter, outliers and resets."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import av

_MIN_GAP_SECONDS = 0.1
_MIN_LOSS_SECONDS = 0.005  # replaces _MIN_GAP_SECONDS after an error; above timestamp rounding
_MIN_RESET_SECONDS = 1.0
_CONFIRMATION_SECONDS = 1.0  # of frames that must agree before a timestamp jump counts
_MAX_CONFIRMATION_FRAMES = 64
_MAX_PENDING_FRAMES = 255 + _MAX_CONFIRMATION_FRAMES  # an Ogg page without timestamps comes first


@dataclass(slots=True)
class TimedFrame:
    frame: av.AudioFrame
    seconds: float
    timestamp: float | None  # None: the frame directly follows the previous one
    follows_error: bool
    lost_seconds: float = 0.0  # before this frame, estimated for a format without timestamps
    precedes_timestamp: bool = False  # any gap before the next timestamp lies before this frame


class TrackClock:
    """Calls `on_frame` with each frame and the seconds of the gap before it."""

    def __init__(self, on_frame: Callable[[TimedFrame, float], None], max_gap_seconds: float) -> None:
        self.expected_timestamp = 0.0
        self._on_frame = on_frame
        self._max_gap_seconds = max_gap_seconds  # a longer jump is a reset
        self._pending = deque[TimedFrame]()

    def add_frame(self, frame: TimedFrame) -> None:
        self._pending.append(frame)
        self.release_frames(flush=False)

    def release_frames(self, flush: bool) -> None:
        while self._pending:
            head, gap = self._pending[0], 0.0
            min_gap_seconds = _MIN_LOSS_SECONDS if head.follows_error else _MIN_GAP_SECONDS
            drift = 0 if head.timestamp is None else head.timestamp - self.expected_timestamp
            if head.precedes_timestamp or not -_MIN_RESET_SECONDS < drift < min_gap_seconds:
                drifts, is_complete = self._measure_drifts()
                is_gap = bool(drifts) and min(drifts) >= min_gap_seconds
                is_reset = bool(drifts) and max(drifts) <= -_MIN_RESET_SECONDS
                if (is_gap or is_reset or not drifts) and not (is_complete or flush):
                    return
                if is_reset or (is_gap and min(drifts) > self._max_gap_seconds):
                    self.expected_timestamp += drifts[0]
                elif is_gap:
                    gap = min(drifts)
            self.expected_timestamp += gap + head.seconds
            self._on_frame(self._pending.popleft(), gap + head.lost_seconds)

    def _measure_drifts(self) -> tuple[list[float], bool]:
        """Return each pending timestamp's lead over the sample count, and whether there are enough."""
        drifts, seconds, timed_seconds = [], 0.0, 0.0
        for frame in self._pending:
            if frame.timestamp is not None:
                drifts.append(frame.timestamp - self.expected_timestamp - seconds)
                timed_seconds += frame.seconds
            seconds += frame.seconds
        is_confirmed = timed_seconds >= _CONFIRMATION_SECONDS or len(drifts) >= _MAX_CONFIRMATION_FRAMES
        return drifts, is_confirmed or len(self._pending) >= _MAX_PENDING_FRAMES
