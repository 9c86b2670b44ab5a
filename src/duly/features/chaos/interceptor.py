"""Stands between one process and its store, and breaks the connection as chosen jobs are written."""

from collections.abc import Callable
from time import monotonic

from duly.features.chaos.scenarios import Fault
from duly.model.errors import StoreUnavailable
from duly.model.writes import Insert, Move, Remove, writes_of
from duly.store.contract import Exchange, Reply


class Interceptor:
    """A `Store.interceptor`. It raises what a real connection would, so all that follows is duly's real recovery."""

    def __init__(self) -> None:
        self._outages: dict[str, float] = {}
        self._lost_replies: set[str] = set()
        self._down_until = 0.0

    def arm(self, id: str, faults: list[Fault]) -> None:
        """Apply these faults to the next exchange that writes this job."""
        for fault in faults:
            if fault["scenario"] == "Outage":
                self._outages[id] = max(self._outages.get(id, 0), fault["duration"])
            elif fault["scenario"] == "LostReply":
                self._lost_replies.add(id)

    def __call__(self, exchange: Exchange, send: Callable[[Exchange], Reply]) -> Reply:
        ids = _jobs_in(exchange) if self._outages or self._lost_replies else set()
        if seconds := max((self._outages.pop(id, 0) for id in ids), default=0):
            self._down_until = max(self._down_until, monotonic() + seconds)
        if monotonic() < self._down_until:
            raise StoreUnavailable("chaos has cut this process off from the store.")
        reply = send(exchange)
        if lost := ids & self._lost_replies:
            self._lost_replies -= lost
            raise StoreUnavailable("chaos has dropped the store's reply.")
        return reply


def _jobs_in(exchange: Exchange) -> set[str]:
    writes = [write for change in exchange.changes for write in writes_of(change)]
    inserted = {write.id for write in writes if isinstance(write, Insert)}
    return inserted | {write.job.id for write in writes if isinstance(write, Move | Remove)}
