"""Tells a worker thread that its result is no longer needed."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future


class Cancellation:
    """Thread-safe. Calling it returns whether it has been set."""

    def __init__(self) -> None:
        self._future: Future[None] = Future()

    def __call__(self) -> bool:
        return self._future.cancelled()

    def set(self) -> None:
        self._future.cancel()

    def add_callback(self, callback: Callable[[], object]) -> None:
        """`callback` runs on the thread that sets the cancellation, or at once if it is set already."""
        self._future.add_done_callback(lambda _: callback())

    @staticmethod
    def combine_all(cancellations: Sequence[Cancellation]) -> Cancellation:
        """Return one that is set once all of `cancellations` are."""
        combined = Cancellation()
        for cancellation in cancellations:
            cancellation.add_callback(
                lambda: combined.set() if all(item() for item in cancellations) else None
            )
        return combined
