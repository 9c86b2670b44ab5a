"""This feature migrates a store, and reports what is wrong with it. The checks are in `doctor.py`."""

from collections.abc import Sequence

from duly.client import checks
from duly.client.core import Core
from duly.model.reads import RecordsByKey
from duly.model.writes import Delete
from duly.runtime.procedures import read, write
from duly.store.caretaker import Finding

_UNUSED_KEY = "checkup:"


class Checkup:
    """The store's health checks and migrations, available as `app.checkup`."""

    def __init__(self, core: Core) -> None:
        self._core = core

    def health(self) -> None:
        """Ask the store one cheap question. Raises a `StoreError` unless it answers within a few seconds."""
        self._core.client.run(read(RecordsByKey([_UNUSED_KEY])))

    def stuck_workers(self) -> dict[str, str]:
        """Return the cause, by worker id, for each worker that holds a lease but has made no progress for 10 s."""
        from duly.worker.maintenance.stuck_workers import stuck_workers

        return self._core.client.run(stuck_workers())

    def format(self) -> int:
        """Return the number of the store's format, or 0 if nothing has created it yet. This creates nothing."""
        return self._core.client.store.admin().stored_format()

    def migrate(self) -> tuple[int, int]:
        """Create the store or bring it up to date, and return its format before and after.

        Any first use of an app does the same. Call this to do it at a time, or with a role, of your own choosing.
        """
        before = self.format()
        self._core.client.run(write(Delete(_UNUSED_KEY)))  # a store with no schema is made by its first write
        return before, self.format()

    def migration_sql(self, since: int | None = None, *, grant: Sequence[str] | None = None) -> str:
        """Return the SQL that `migrate` would run, as one script with its own BEGIN and COMMIT.

        It starts from the format `since` (0: an empty store), or by default from the store's current format. On
        PostgreSQL it ends by letting the roles in `grant` use the schema but not change it: by default, the role in the
        app's URL. Raises `InvalidOption` on Redis.
        """
        stored = self.format() if since is None else checks.integer("since", since, 0)
        roles = [grant] if isinstance(grant, str) else grant
        roles = None if roles is None else [checks.name("a role", role) for role in roles]
        return self._core.client.store.admin().migration_sql(stored, roles)

    def doctor(self) -> list[Finding]:
        """Check the store's settings, the clocks, and whether anything keeps jobs from running."""
        from duly.features.checkup.doctor import examine

        return examine(self._core)
