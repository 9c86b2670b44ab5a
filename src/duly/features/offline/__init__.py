"""Offline sync: while the store is unavailable, new jobs wait in a local file, and are pushed in order afterwards.

That file is called the spool. Read `enqueuer.py` first, which chooses between the store and the spool, and then
`pusher.py`, which empties the spool.
"""

from typing import TYPE_CHECKING

from duly.client import checks
from duly.client.core import Core
from duly.client.extend.stages import Stage
from duly.features.offline.planned_job import SpooledJob
from duly.features.offline.receipts import RECEIPT, add_receipt
from duly.features.offline.settings import Offline, OfflineFull
from duly.model.errors import InvalidOption

if TYPE_CHECKING:
    from duly.features.offline.enqueuer import OfflineEnqueuer

__all__ = ["Offline", "OfflineFull", "Outbox", "SpooledJob"]


class Outbox:
    """The jobs that wait in the local file, as `app.offline`. For an app without `offline=`, it is always empty."""

    def __init__(self, core: Core, offline: Offline | None) -> None:
        self._enqueuer: OfflineEnqueuer | None = None
        # Even without `offline=`, since Django's outbox delivers with receipts too.
        core.hooks.on_enqueue(add_receipt, [RECEIPT], stage=Stage.PREPARE)
        if offline is None:
            return
        if not isinstance(offline, Offline):
            raise InvalidOption(f'offline must be a duly.Offline("outbox.db"), or None; got {checks.kind_of(offline)}.')
        from duly.features.offline import enqueuer  # SQLite is slow to import, and most apps have no use for it here

        self._enqueuer = enqueuer.OfflineEnqueuer(core, offline)

    def push(self) -> int:
        """Push every job that waits, and return how many this call pushed. Raises `StoreUnavailable` in an outage."""
        return self._enqueuer.push() if self._enqueuer else 0

    def count(self) -> int:
        """Return how many jobs wait in the file, whichever process put them there."""
        spool = self._enqueuer and self._enqueuer.spool()
        return spool.count() if spool else 0

    def jobs(self) -> list[SpooledJob]:
        """Return the jobs that wait in the file, in the order in which they will be pushed."""
        spool = self._enqueuer and self._enqueuer.spool()
        jobs, after = list[SpooledJob](), 0
        while spool and (page := spool.page(after)):
            jobs += [entry.planned_job.view(entry.cancelled) for entry in page]
            after = page[-1].number
        return jobs

    def close(self) -> None:
        if self._enqueuer:
            self._enqueuer.close()
