"""Remembers an outage for a moment, so that each request does not wait for the store anew."""

from time import monotonic
from typing import Final

from duly.model.errors import StoreUnavailable

_REMEMBERED: Final = 5.0


class Outage:
    """The last time that the outbox found the store down. Meanwhile its jobs are left to the workers."""

    def __init__(self) -> None:
        self._until = 0.0
        self._message = ""

    def record(self, error: StoreUnavailable) -> None:
        self._until, self._message = monotonic() + _REMEMBERED, str(error)

    def raise_if_recent(self) -> None:
        if monotonic() < self._until:
            raise StoreUnavailable(self._message)
