"""This module checks the PostgreSQL server's settings, and what else runs on it."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Final

from duly.store.admin import StoreAdmin
from duly.store.caretaker import Finding
from duly.store.postgres.address import Address
from duly.store.postgres.failures import FULL_QUEUE_FIX
from duly.store.postgres.schema import Schema
from duly.store.postgres.wire import SILENCE_TIMEOUT, Wire
from duly.store.scripts import load_statements

_OLD_SNAPSHOT: Final = 600
_FILLING_UP: Final = 0.5


class PostgresAdmin(StoreAdmin):
    """The format and health checks of a PostgreSQL store."""

    def __init__(self, address: Address, schema: Schema) -> None:
        self._address = address
        self._schema = schema
        self._statements = load_statements(Path(__file__).with_suffix(".sql"), schema.name)

    def stored_format(self) -> int:
        with closing(Wire(self._address)) as wire:
            return self._schema.stored_format(wire)

    def migration_sql(self, stored: int, roles: Sequence[str] | None) -> str:
        if roles is None:
            roles = [user] if (user := self._address.parameters.get("user")) else []
        grants = [self._statements["grants"].replace("$role", '"' + role.replace('"', '""') + '"') for role in roles]
        return self._schema.script(stored, self._address.description, grants)

    def examine(self) -> list[Finding]:
        with closing(Wire(self._address)) as wire:
            pooled, _ = self._schema.inspect(wire)
            settings = dict(wire.run(self._statements["settings"]))
            [(connections, standbys, queue_usage)] = wire.run(self._statements["activity"])
            snapshots = wire.run(self._statements["oldest_snapshot"])
        findings = [*_durability(settings, standbys), _vacuum(settings, snapshots), *_timeouts(settings)]
        if queue_usage >= _FILLING_UP:
            text = f"The notification queue is {queue_usage:.0%} full. From 90%, idle workers notice new jobs late."
            findings.append(Finding("warning", "notifications", text, FULL_QUEUE_FIX))
        max_connections = int(settings["max_connections"])
        text = f"{connections} of the server's {max_connections} connections are in use."
        if connections > 0.85 * max_connections:
            findings.append(Finding("warning", "connections", text, "Raise max_connections, or add PgBouncer."))
        else:
            findings.append(Finding("ok", "connections", text))
        if pooled:
            text = "A pooler stands before the server. In transaction mode, a job may wait 0.2 s for an idle worker."
            findings.append(Finding("ok", "pooler", text))
        return findings


def _durability(settings: dict[str, str], standbys: int) -> Iterator[Finding]:
    if settings["fsync"] == "off":
        text = "fsync is off, so a power cut can corrupt the database."
        yield Finding("problem", "durability", text, _turn_on("fsync"))
    if settings["synchronous_commit"] == "off":
        text = "synchronous_commit is off, so a crash of the server loses the last jobs."
        fix = "Set synchronous_commit = on wherever it was turned off: for the server, database or role, or in the URL."
        yield Finding("warning", "durability", text, fix)
    if settings["full_page_writes"] == "off":
        text = "full_page_writes is off, so a power cut can corrupt the database, unless its disk never tears a page."
        yield Finding("warning", "durability", text, _turn_on("full_page_writes"))
    if "off" not in (settings["fsync"], settings["synchronous_commit"], settings["full_page_writes"]):
        yield Finding("ok", "durability", "Each commit is synced to the disk.")
    if standbys and (not settings["synchronous_standby_names"] or settings["synchronous_commit"] in ("off", "local")):
        text = "Commits do not wait for a standby, so a failover loses the last jobs."
        yield Finding("warning", "failover", text, "Set synchronous_standby_names, and synchronous_commit = on.")


def _vacuum(settings: dict[str, str], snapshots: list[tuple[int, int]]) -> Finding:
    for name in ("autovacuum", "track_counts"):
        if settings[name] == "off":
            text = f"{name} is off, so dead rows pile up and claims slow down."
            return Finding("problem", "vacuum", text, _turn_on(name))
    for pid, seconds in snapshots:
        if seconds > _OLD_SNAPSHOT:
            text = f"A transaction has been open for {seconds // 60:,} minutes, and keeps vacuum from doing its work."
            fix = f"End it with SELECT pg_terminate_backend({pid}), and set idle_in_transaction_session_timeout."
            return Finding("warning", "vacuum", text, fix)
    return Finding("ok", "vacuum", "Autovacuum is on, and no transaction that this role can see holds it back.")


def _timeouts(settings: dict[str, str]) -> Iterator[Finding]:
    for name in ("statement_timeout", "transaction_timeout"):
        if 0 < (milliseconds := int(settings.get(name, 0))) < SILENCE_TIMEOUT * 1000:
            text = f"{name} is {milliseconds:,} ms, which a large enqueue or claim can exceed."
            yield Finding("warning", "timeouts", text, f"Run ALTER ROLE name SET {name} = '30s' for duly's role.")


def _turn_on(setting: str) -> str:
    return f"Run ALTER SYSTEM SET {setting} = on; then SELECT pg_reload_conf();"
