"""Estimates how much of the agent's audio a client has played, if it plays each chunk as soon as it can."""

from collections.abc import Callable

from gateway.services.conversation.history import Item

_MAX_PACE_ERROR, _MIN_PACE_SECONDS = 0.3, 0.3


class PlaybackTracker:
    def __init__(self, get_time: Callable[[], float], get_input_seconds: Callable[[], float]) -> None:
        self._get_time, self._get_input_seconds = get_time, get_input_seconds
        self._items: list[Item] = []  # whose audio was queued without a gap
        self._start_time = self._start_input_seconds = self._end_time = 0.0

    @property
    def remaining_seconds(self) -> float:
        return max(self._end_time - self._get_time(), 0.0)

    def add_audio(self, item: Item, seconds: float) -> None:
        if not self.remaining_seconds:
            self._start_time = self._end_time = self._get_time()
            self._items, self._start_input_seconds = [], self._get_input_seconds()
        if item not in self._items:
            self._items.append(item)
        self._end_time += seconds

    def stop(self) -> None:
        """The client has discarded its queued audio."""
        self._items, self._end_time = [], 0.0

    def truncate_items(self) -> None:
        """Truncate the items at the estimated position.

        A completed item is truncated only if the microphone kept pace with the clock. Otherwise the client
        is a script, which does not play audio in real time.
        """
        elapsed = self._get_time() - self._start_time
        pace_error = abs(self._get_input_seconds() - self._start_input_seconds - elapsed)
        is_real_time = elapsed >= _MIN_PACE_SECONDS and pace_error <= _MAX_PACE_ERROR * elapsed
        remaining = self.remaining_seconds
        for item in reversed(self._items):
            if remaining > 0 and (is_real_time or item.status != "completed"):
                item.played_seconds = max(item.audio_seconds - remaining, 0.0)
            remaining -= item.audio_seconds
        self.stop()
