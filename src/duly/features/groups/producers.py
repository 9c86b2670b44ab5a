"""A producer renews a lease for as long as it is inside a group's block, so that the doctor can tell if it has died."""

import threading
from contextlib import suppress
from typing import Final

from duly.client.core import Core
from duly.client.jobs.queries import records
from duly.features.groups.stored import OPEN, PRODUCER
from duly.model.clock import SECOND, after
from duly.model.errors import StoreError
from duly.model.ids import created_at
from duly.model.reads import RecordsByKey
from duly.model.writes import Put
from duly.runtime.procedures import Procedure, Request
from duly.runtime.threads import ForkAware, Wakeup, start_thread

_WITHOUT_LEASE: Final = 10.0
_RENEWALS_PER_LEASE: Final = 4


def _lease_of(core: Core) -> float:
    return core.lease or _WITHOUT_LEASE


class ProducerLeases(ForkAware):
    """Renews the leases of the groups that this process has open. Thread-safe.

    One thread serves them all, and ends with the last. Most blocks end before its first renewal, and write nothing.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        self.watch_forks()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._wakeup = Wakeup()
        self._groups: set[str] = set()
        self._is_running = False

    def hold(self, group: str) -> None:
        if self._core.client.test_clock:
            return
        with self._lock:
            self._groups.add(group)
            if not self._is_running:
                start_thread("groups", self._run)
                self._is_running = True

    def release(self, group: str) -> None:
        """Stop renewing a lease, which then expires."""
        with self._lock:
            self._groups.discard(group)
            if not self._groups:
                self._wakeup.set()

    def _run(self) -> None:
        lease = _lease_of(self._core)
        while True:
            is_due = not self._wakeup.wait(lease / _RENEWALS_PER_LEASE)
            with self._lock:
                renewals = [Put(PRODUCER + group, b"", expires=after(lease)) for group in self._groups]
                if not renewals:
                    self._is_running = False
                    return
            if is_due:
                with suppress(StoreError):  # the block itself meets the error, if it lasts
                    self._core.client.batcher.call(Request(renewals))


def abandoned_groups(core: Core) -> Procedure[list[str]]:
    """Return the ids of the open groups whose producers have given no sign of life for a whole lease, oldest first."""
    ids = [record.key.removeprefix(OPEN) for record in (yield from records(OPEN))]
    if not ids:
        return []
    answer = yield Request(reads=[RecordsByKey([prefix + id for id in ids for prefix in (OPEN, PRODUCER)])])
    found, made_before = {record.key for record in answer.reads[0]}, answer.now - _lease_of(core) * SECOND
    return [id for id in ids if OPEN + id in found and PRODUCER + id not in found and created_at(id) < made_before]
