"""Whether the store has been answering, and so whether a lapsed lease means a lost worker."""

from typing import Final

from duly.client.extend.events import log
from duly.model.clock import SECOND, SMALLEST_SET_BACK
from duly.model.errors import StoreError

_TIME_TO_RECONNECT: Final = 5.0
_FAILURES_IN_AN_OUTAGE: Final = 2


class StoreHealth:
    """Every lease lapses in a long outage. After one, workers that are alive get time to renew before any is judged."""

    def __init__(self, lease: float | None, address: str) -> None:
        self._lease = lease
        self._address = address
        self._failures = 0
        self._last = 0
        self._fair_from = 0

    @property
    def was_made(self) -> bool:
        return self._last != 0

    @property
    def may_judge(self) -> bool:
        return self._lease is not None and self.was_made and self._last >= self._fair_from

    def failed(self, error: StoreError) -> None:
        """One failure is only a stale connection. If that put off recovery, a proxy that cuts often would stop it."""
        self._failures += 1
        if self._failures == _FAILURES_IN_AN_OUTAGE:
            log.warning("waiting for %s: %s", self._address, error)

    def answered(self, now: int) -> None:
        if now < self._last - SMALLEST_SET_BACK:
            self._fair_from = min(self._fair_from, now + round(_TIME_TO_RECONNECT * SECOND))
        if self._failures >= _FAILURES_IN_AN_OUTAGE:
            log.warning("%s is back", self._address)
            self._fair_from = now + round(_TIME_TO_RECONNECT * SECOND)
        elif self._lease and now - self._last > self._lease * SECOND / 2:  # this worker is new, or all was frozen
            pause = _TIME_TO_RECONNECT if self._failures else min(self._lease, _TIME_TO_RECONNECT)
            self._fair_from = max(self._fair_from, now + round(pause * SECOND))
        self._last, self._failures = now, 0
