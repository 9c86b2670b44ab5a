"""This module remembers a store outage for a few seconds, so that web requests do not each wait for the store."""

from time import monotonic
from typing import Final

from duly.model.errors import StoreUnavailable

_REMEMBERED: Final = 5.0


class Outage:
    """The last outage that the outbox met. While it is recent, new jobs are left for the workers to send."""

    def __init__(self) -> None:
        self._until = 0.0
        self._message = ""

    def record(self, error: StoreUnavailable) -> None:
        self._until, self._message = monotonic() + _REMEMBERED, str(error)

    def raise_if_recent(self) -> None:
        if monotonic() < self._until:
            raise StoreUnavailable(self._message)
