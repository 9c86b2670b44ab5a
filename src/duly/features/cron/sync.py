"""Keeps the stored schedules in step with the code that is running.

A *code version* is one set of declared schedules and tasks. It is alive while a worker renews it. A schedule exists
while any live version declares it, and has the rule of the newest such version. So old and new workers agree during a
deploy, and a rollback is just another deploy.

Only a successor clears a dead version away: code that has all its tasks or all its schedules, or that shares with it
half of the tasks that the two have. Another app in the same namespace leaves it alone.
"""

from collections.abc import Iterator
from typing import Final

from msgspec import Struct, json

from duly.client.core import Core
from duly.client.extend.events import log
from duly.client.jobs.queries import records
from duly.features.cron.declarations import Declarations
from duly.features.cron.keeper import WANTED_KEY, ScheduleKeeper
from duly.features.cron.stored import SCHEDULE_KEY, StoredSchedule, decode_schedule, with_rule, writes_to_save
from duly.model.clock import SECOND
from duly.model.reads import RecordsByKey, RecordsByPrefix
from duly.model.rows import Record
from duly.model.writes import Delete, Put, Write
from duly.runtime.procedures import Procedure, Request, read
from duly.worker.leases import LEASE_KEY

_VERSION_KEY: Final = "cron:release:"
ALIVE_KEY: Final = "cron:alive:"
_LIFE_WITHOUT_LEASES: Final = 10  # seconds


class CodeVersion(Struct, frozen=True):
    """The stored description of one code version."""

    since: int  # when it last came alive
    tasks: frozenset[str]
    schedules: frozenset[str]


class VersionSnapshot(Struct, frozen=True):
    """The stored code versions at one moment, by id. `alive` may leave out this worker's own."""

    versions: dict[str, CodeVersion]
    stamps: dict[str, int]
    alive: set[str]


class ScheduleSync:
    """A maintenance step that renews this worker's code version, and syncs schedules when the versions change.

    In its methods, `mine` is the id of this worker's version, or "" if its code declares no schedule.
    """

    def __init__(self, core: Core, declarations: Declarations, keeper: ScheduleKeeper) -> None:
        self._core = core
        self._declarations = declarations
        self._keeper = keeper
        self._life = round((core.lease or _LIFE_WITHOUT_LEASES) * SECOND)
        self._since = 0  # when this worker's version came alive
        self._now = 0  # the store's time at the last read
        self._trusts_from = 0  # until then, after an outage, every stored version counts as alive
        self._synced: VersionSnapshot | None = None

    def __call__(self) -> Procedure[None]:
        mine = self._declarations.code_version()
        snapshot = yield from self._read_versions(mine)
        if mine:
            yield from self._renew(mine, snapshot)
        while snapshot != self._synced and (mine or snapshot.versions):
            snapshot = yield from self._sync_schedules(mine, snapshot)

    def _read_versions(self, mine: str) -> Procedure[VersionSnapshot]:
        """Read the code versions, and work out which of them to treat as alive."""
        found = yield from records("cron:")
        yield from self._keeper.serve(mine, [record for record in found if record.key.startswith(WANTED_KEY)])
        stored = {r.key.removeprefix(_VERSION_KEY): r for r in found if r.key.startswith(_VERSION_KEY)}
        alive = {record.key.removeprefix(ALIVE_KEY) for record in found if record.key.startswith(ALIVE_KEY)}
        if mine or stored:
            answer = yield Request(reads=[RecordsByPrefix(LEASE_KEY, 2)])
            if self._now and answer.now - self._now > self._life:
                self._trusts_from = answer.now + self._life  # what kept this worker away may have kept others too
            self._now = answer.now
            if answer.now < self._trusts_from:
                alive = set(stored)
            elif len(answer.reads[0]) < 2:  # this is the only worker, so there is no need to wait for a lapse
                alive = set()
        versions = {id: json.decode(record.value, type=CodeVersion) for id, record in stored.items()}
        return VersionSnapshot(versions, {id: record.stamp for id, record in stored.items()}, alive)

    def _renew(self, mine: str, snapshot: VersionSnapshot) -> Procedure[None]:
        """Keep this worker's version alive, and store it if it is new.

        A worker that joins a live version, or is back from an outage, does not make its version the newest.
        """
        writes: list[Write] = [Put(ALIVE_KEY + mine, b"", expires=-self._life)]
        if mine in snapshot.versions and (self._since or mine in snapshot.alive):
            self._since = snapshot.versions[mine].since
        else:
            self._since = self._since or max([self._now, *(each.since + 1 for each in snapshot.versions.values())])
            code_version = CodeVersion(self._since, frozenset(self._core.tasks), frozenset(self._declarations.rules))
            writes.append(Put(_VERSION_KEY + mine, json.encode(code_version)))
            self._synced = None
        yield Request([tuple(writes)])

    def _sync_schedules(self, mine: str, snapshot: VersionSnapshot) -> Procedure[VersionSnapshot]:
        """Store this version's schedules, and remove those of the versions that it succeeds. Return the versions seen.

        Versions are read again after schedules, so that whoever wrote a schedule is among them.
        """
        ended = set(self._succeeded_versions(mine, snapshot))
        names = set(self._declarations.rules).union(*(snapshot.versions[id].schedules for id in ended))
        found: list[Record] = (yield from read(RecordsByKey([SCHEDULE_KEY + name for name in names]))) if names else []
        if (fresh := (yield from self._read_versions(mine))) != snapshot:
            return fresh
        by_key, changes = {record.key: record for record in found}, []
        for name in names:
            record = by_key.get(SCHEDULE_KEY + name)
            old = decode_schedule(record.value) if record else None
            if schedule := self._revised(name, old, mine, snapshot, ended):
                changes.append(writes_to_save(name, record, schedule))
        if changes and (yield Request(changes)).refusals:
            return snapshot
        if ended:
            yield Request([(Delete(_VERSION_KEY + id, snapshot.stamps[id]), Delete(ALIVE_KEY + id)) for id in ended])
        self._synced = snapshot
        return snapshot

    def _succeeded_versions(self, mine: str, snapshot: VersionSnapshot) -> Iterator[str]:
        """Yield the ids of the dead versions of which this worker's code is a successor."""
        tasks = set(self._core.tasks)
        for id, version in snapshot.versions.items():
            if id != mine and id not in snapshot.alive:
                shares_half = 2 * len(version.tasks & tasks) >= len(version.tasks | tasks)
                if version.tasks <= tasks or shares_half or version.schedules.issubset(self._declarations.rules):
                    yield id

    def _revised(
        self, name: str, old: StoredSchedule | None, mine: str, snapshot: VersionSnapshot, ended: set[str]
    ) -> StoredSchedule | None:
        """Return a schedule as it should be stored, or None if it is to stay as it is."""
        rivals = [
            (code_version.since, id)
            for id, code_version in snapshot.versions.items()
            if id != mine and id in snapshot.alive and name in code_version.schedules
        ]
        rule = self._declarations.rules.get(name)
        if rule is None:
            if rivals or old is None or old.dormant or not old.code_version:
                return None
            if old.code_version in snapshot.versions and old.code_version not in ended:
                return None  # another app has taken the name
            old.dormant = True
            return old
        if old and rivals and old.rule.task != rule.task:
            log.warning("workers disagree on the task of schedule %s; the code that started last prevails", name)
        is_stored = old and old.code_version == mine and not old.dormant
        if is_stored or any(rival > (self._since, mine) for rival in rivals):
            return None
        schedule = with_rule(old, rule, self._now)
        schedule.code_version, schedule.source = mine, self._declarations.sources.get(name, "")
        return schedule
