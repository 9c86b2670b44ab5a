"""Tracks whether the store has been answering, and so whether a lapsed lease means that its worker is lost."""

from typing import Final

from duly.client.extend.events import log
from duly.model.clock import SECOND, SMALLEST_SET_BACK
from duly.model.errors import StoreError

_TIME_TO_RECONNECT: Final = 5.0
_FAILURES_IN_AN_OUTAGE: Final = 2


class StoreHealth:
    """One worker's record of its exchanges with the store.

    In a long outage every lease lapses. So after one, this worker recovers no jobs until the others have had time to
    renew.
    """

    def __init__(self, lease: float | None, address: str) -> None:
        self._lease = lease
        self._address = address
        self._failures = 0
        self._answered_at = 0
        self._recover_from = 0

    @property
    def has_answered(self) -> bool:
        return self._answered_at != 0

    @property
    def may_recover(self) -> bool:
        """Whether the store has been answering for so long that a live worker would have a lease."""
        return self._lease is not None and self.has_answered and self._answered_at >= self._recover_from

    def note_failure(self, error: StoreError) -> None:
        """Count a failed exchange.

        A single failure is only a stale connection. If that delayed recovery, a proxy that often cuts connections would
        prevent it.
        """
        self._failures += 1
        if self._failures == _FAILURES_IN_AN_OUTAGE:
            log.warning("waiting for %s: %s", self._address, error)

    def note_answer(self, now: int) -> None:
        """Note that the store has answered, at `now` by its own clock."""
        if now < self._answered_at - SMALLEST_SET_BACK:  # the clock has been set back
            self._recover_from = min(self._recover_from, now + round(_TIME_TO_RECONNECT * SECOND))
        if self._failures >= _FAILURES_IN_AN_OUTAGE:
            log.warning("%s is back", self._address)
            self._recover_from = now + round(_TIME_TO_RECONNECT * SECOND)
        elif self._lease and now - self._answered_at > self._lease * SECOND / 2:  # this worker is new, or was paused
            pause = _TIME_TO_RECONNECT if self._failures else min(self._lease, _TIME_TO_RECONNECT)
            self._recover_from = max(self._recover_from, now + round(pause * SECOND))
        self._answered_at, self._failures = now, 0
