"""Orders the work that has no imminent deadline, so that API keys take turns, and the streams of each key."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

_MAX_BALANCE_SECONDS = 30.0  # so that an old surplus or deficit does not decide for long


class Requester(NamedTuple):
    key_name: str | None = None
    stream_id: int | None = None


class FairShare:
    """A balance is the compute time received, minus an equal share of that spent while competing for it."""

    def __init__(self) -> None:
        self._key_balances: dict[Hashable, float] = {}
        self._stream_balances: dict[Hashable, float] = {}

    def add_stream(self, stream_id: int) -> None:
        self._stream_balances[stream_id] = 0.0

    def remove_stream(self, stream_id: int) -> None:
        del self._stream_balances[stream_id]

    def record_compute(
        self, requester: Requester, seconds: float, competitors: Collection[Requester]
    ) -> None:
        """`competitors` have a job that is waiting or running."""
        key_names = {requester.key_name, *(other.key_name for other in competitors)}
        for name in key_names:
            self._key_balances.setdefault(name, 0.0)
        _charge_account(self._key_balances, requester.key_name, key_names, seconds)
        stream_ids = {
            other.stream_id for other in (requester, *competitors) if other.key_name == requester.key_name
        }
        _charge_account(self._stream_balances, requester.stream_id, stream_ids, seconds)

    def rank_requesters(
        self, requesters: Iterable[Requester], running: Collection[Requester]
    ) -> dict[Requester, tuple[float, ...]]:
        """The lowest rank is next. A `running` job counts first, because it is charged only when it ends."""
        key_counts, stream_counts = Counter(other.key_name for other in running), Counter(running)
        return {
            requester: (
                key_counts[requester.key_name],
                self._key_balances.get(requester.key_name, 0.0),
                stream_counts[requester],
                self._stream_balances.get(requester.stream_id, 0.0),
            )
            for requester in requesters
        }


def _charge_account(
    balances: dict[Hashable, float], payer: Hashable, accounts: Collection[Hashable], seconds: float
) -> None:
    """An account that is missing from `balances` has been closed."""
    for account in accounts:
        if account in balances:
            balance = balances[account] + seconds * ((account == payer) - 1 / len(accounts))
            balances[account] = min(max(balance, -_MAX_BALANCE_SECONDS), _MAX_BALANCE_SECONDS)
