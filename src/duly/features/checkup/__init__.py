"""Migrates a store, and says what is wrong with it."""

from collections.abc import Sequence

from duly.client import checks
from duly.client.core import Core
from duly.model.reads import RecordsByKey
from duly.model.writes import Delete
from duly.runtime.procedures import read, write
from duly.store.caretaker import Finding

_UNUSED_KEY = "checkup:"


class Checkup:
    """What `app.checkup` is."""

    def __init__(self, core: Core) -> None:
        self._core = core

    def health(self) -> None:
        """Ask the store one cheap question. Raises a `StoreError` unless it answers within a few seconds."""
        self._core.client.run(read(RecordsByKey([_UNUSED_KEY])))

    def stuck_workers(self) -> dict[str, str]:
        """The workers that hold a lease but have stood still for 10 s: the cause for each, by the worker's id."""
        from duly.worker.maintenance.stuck_workers import stuck_workers

        return self._core.client.run(stuck_workers())

    def format(self) -> int:
        """The number of the format that the store is in, or 0 if nothing has made it yet. This creates nothing."""
        return self._core.client.store.admin().stored_format()

    def migrate(self) -> tuple[int, int]:
        """Make the store, or bring it up to date, and give its format before and after.

        Any first use of an app does the same. Call this to do it at a time, or with a role, of your own choosing.
        """
        before = self.format()
        self._core.client.run(write(Delete(_UNUSED_KEY)))  # a store with no schema is made by its first write
        return before, self.format()

    def migration_sql(self, since: int | None = None, *, grant: Sequence[str] | None = None) -> str:
        """What `migrate` would do, as one script with its own BEGIN and COMMIT. Raises `InvalidOption` on Redis.

        It starts from the format `since` (0: nothing). Without that, the store is asked. On PostgreSQL it ends by
        letting the roles in `grant` use the schema but not change it: by default, the role in the app's URL.
        """
        stored = self.format() if since is None else checks.integer("since", since, 0)
        roles = [grant] if isinstance(grant, str) else grant
        roles = None if roles is None else [checks.name("a role", role) for role in roles]
        return self._core.client.store.admin().migration_sql(stored, roles)

    def doctor(self) -> list[Finding]:
        """Check the store's settings, the clocks, and whether anything keeps jobs from running."""
        from duly.features.checkup.doctor import examine

        return examine(self._core)
