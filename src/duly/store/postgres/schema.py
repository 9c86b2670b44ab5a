"""This module creates and migrates a namespace's schema in PostgreSQL."""

import re
from functools import cached_property
from pathlib import Path
from typing import Final

from duly.model.errors import StoreError, StoreUnavailable
from duly.store.postgres.wire import SILENCE_TIMEOUT, Wire
from duly.store.scripts import load_script, load_statements, pending_migrations

_FOLDER: Final = Path(__file__).parent
_OLDEST_SERVER: Final = 14
_LONGEST_MIGRATION: Final = 3600.0
_ANYWHERE: Final = "_anywhere("
_ROUTINE_FOR_ANYWHERE: Final = re.compile(r"^create or replace function \S+_anywhere\(.*?^end \$\$;\n", re.M | re.S)


class Schema:
    """A namespace's schema: its name, its statements, and its migrations.

    A routine whose name ends in `_anywhere` sets its own planner settings, so it runs in any session. Each also gets a
    *tuned* copy without the suffix or the settings, for sessions in which `tune_session` has made them once.
    """

    def __init__(self, namespace: str) -> None:
        # The prefix keeps a namespace from being a reserved word, or one of the application's own schemas.
        self.name = "duly" if namespace == "duly" else f"duly_{namespace}"

    @cached_property
    def statements(self) -> dict[str, str]:
        return load_statements(_FOLDER / "statements.sql", self.name)

    def own_statements(self, tuned: bool) -> dict[str, str]:
        """Return the statements for duly's own connections, with the comment that `end_stranded_sessions` looks for."""
        marked = {name: f"/* {self.name} */ {text}" for name, text in self.statements.items()}
        return {name: text.replace(_ANYWHERE, "(") for name, text in marked.items()} if tuned else marked

    def inspect(self, wire: Wire) -> tuple[bool, str]:
        """Return whether a pooler is in front of the server, and the default isolation level. Raises if it is unfit."""
        [(pid, isolation, read_only, encoding, version)] = wire.run(self.statements["session"])
        if version // 10000 < _OLDEST_SERVER:
            raise StoreError(f"{wire.where} is PostgreSQL {version // 10000}. duly needs {_OLDEST_SERVER} or later.")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreError(
                f"{wire.where} is encoded in {encoding}, which cannot hold every name. Use a database in UTF8."
            )
        if read_only:
            raise StoreUnavailable(f"{wire.where} is read-only. duly needs the primary server.")
        return pid != wire.backend_pid, isolation

    def migrate(self, wire: Wire) -> None:
        """Apply the pending migrations and install the routines, in one transaction.

        Routines are installed only with a migration, so any change to a routine needs a new one.
        """
        if not self._pending(wire):
            return
        wire.run(self.statements["begin"])
        wire.run(self.statements["lift_timeouts"])
        wire.run(self.statements["lock_migrations"])
        if pending := self._pending(wire):
            is_new = pending[0][0] == 1
            for step in self._steps(pending):
                # Rebuilding a table that has rows may be silent for a long time.
                wire.run_script(step, SILENCE_TIMEOUT if is_new else _LONGEST_MIGRATION)
        wire.run("commit")

    def script(self, stored: int, where: str, last: list[str]) -> str:
        """Return the SQL that `migrate` would run on format `stored`, followed by `last`, as one transaction."""
        parts = [self.statements[name] for name in ("begin", "lift_timeouts", "lock_migrations")]
        if pending := pending_migrations(_FOLDER / "migrations", stored, where):
            parts += self._steps(pending)
        return "\n".join(f"{part.strip().removesuffix(';')};\n" for part in [*parts, *last, "commit"])

    def stored_format(self, wire: Wire) -> int:
        [(has_migrations,)] = wire.run(self.statements["installed"])
        return int(wire.run(self.statements["format"])[0][0]) if has_migrations else 0

    def _steps(self, pending: list[tuple[int, Path]]) -> list[str]:
        """Return the SQL that applies these migrations and installs the routines."""
        statements = self.statements
        if pending[0][0] == 1:
            before, after = [statements["create_schema"], statements["create_migrations"]], []
        else:
            before, after = [statements["halt_exchanges"], statements["drop_routines"]], [statements["restore_grants"]]
        migrations = []
        for number, path in pending:
            migrations += [load_script(path, self.name), statements["record_migration"].replace("$1", str(number))]
        return [*before, *migrations, *map(self._routine, sorted(_FOLDER.glob("routines/*.sql"))), *after]

    def _routine(self, path: Path) -> str:
        """Return the SQL of a file of routines, with its fragments filled in and its tuned copies added."""
        text = load_script(path, self.name)
        for name, fragment in load_statements(_FOLDER / "fragments.sql", self.name).items():
            text = text.replace(f"${name}", fragment)
        return "\n".join([text, *map(self._tuned, _ROUTINE_FOR_ANYWHERE.findall(text))])

    def _tuned(self, routine: str) -> str:
        settings = self.statements["tune_session"].splitlines()
        lines = routine.replace(_ANYWHERE, "(", 1).splitlines(keepends=True)
        return "".join(line for line in lines if f"{line.rstrip()};" not in settings)

    def _pending(self, wire: Wire) -> list[tuple[int, Path]]:
        stored = self.stored_format(wire)
        return pending_migrations(_FOLDER / "migrations", stored, f"the schema {self.name} of {wire.where}")
