"""The pauses and overrides that change gates at run time: their records, and each process's copy of them.

Keepers and starting jobs consult only the copy, so a gate with neither costs no read. Whoever changes a record
broadcasts a notification, on which workers read it. They also read them all at each heartbeat, in case one was lost.
"""

from typing import Final

from duly.client.core import Core
from duly.client.extend.hooks import MaintenanceStep
from duly.client.jobs import queries
from duly.features.gates.gate import gate_key, gate_name
from duly.model.clock import NEVER, SECOND, SMALLEST_SET_BACK, after
from duly.model.reads import RecordsByKey, RecordsByPrefix
from duly.model.rows import Record
from duly.model.writes import ABSENT, ANY, Put
from duly.runtime.procedures import Procedure, Request
from duly.store.contract import BROADCAST

PREFIX: Final = "gate control "
PAUSE: Final = f"{PREFIX}pause "
"""With `whole(name)`, an operator's pause. With a gate's key, a job's. The record expires when the pause ends."""
OVERRIDE: Final = f"{PREFIX}size "
"""With `whole(name)`: the number of permits that an operator has given those gates."""
NOTIFICATION: Final = BROADCAST + "gate"
"""Followed by the key of the gate whose controls have changed, or by nothing if many have."""

_FIRST_PAGE: Final = 100


def whole(name: str) -> str:
    """Return the key that stands for every gate with this name. It sorts before their own."""
    return gate_key(name, "*")


def pause_write(key: str, seconds: float | None, expect: int = ANY) -> Put:
    """Return the write that starts a pause. The value is its length, which shows if the clock is later set back."""
    if seconds is None:
        return Put(PAUSE + key, b"%d" % NEVER, expect)
    return Put(PAUSE + key, b"%d" % round(seconds * SECOND), expect, after(seconds))


def is_in_force(pause: Record, now: int) -> bool:
    """Whether a stored pause holds. One does not if the clock has been set back to before it began."""
    return pause.expires - now <= int(pause.value) + SMALLEST_SET_BACK


def control_keys(key: str) -> list[str]:
    """Return the keys of the records that may apply to one gate."""
    every = whole(gate_name(key))
    return [PAUSE + key, PAUSE + every, OVERRIDE + every]


class Controls:
    """One process's copy of the pauses and overrides. Any thread may read it."""

    def __init__(self, core: Core) -> None:
        self.is_loaded = False
        """False from a worker's start until it has read the records."""
        self.may_pause = True
        """False if no gate is paused, which is all that most starts need to know."""
        self._core = core
        # By a record's key, an override's size or the end of a pause. Times are by this process's clock.
        self._stored: dict[str, int] = {}
        self._unstored: dict[str, int] = {}  # by a gate's key, the end of a pause that is on its way to the store
        self._read_meanwhile: list[dict[str, Record | None]] = []  # for each `load` that is under way
        core.hooks.on_worker.append(self._on_worker)
        core.hooks.on_broadcast[NOTIFICATION] = lambda key: self.reread(key) if key else self.load()

    def pause_left(self, key: str) -> int:
        """Return for how many more microseconds a gate is paused: 0 if it is not, and NEVER if until it is resumed."""
        if not self.may_pause:
            return 0
        stored, every = self._stored, whole(gate_name(key))
        end = max(stored.get(PAUSE + key, 0), stored.get(PAUSE + every, 0), self._unstored.get(key, 0))
        return NEVER if end == NEVER else max(end - self._core.client.clock(), 0)

    def override(self, name: str) -> int:
        """Return the number of permits that an operator has given the gates with this name, or 0."""
        return self._stored.get(OVERRIDE + whole(name), 0) if self._stored else 0

    def load(self) -> Procedure[None]:
        """Read every record."""
        newer: dict[str, Record | None] = {}
        self._read_meanwhile.append(newer)
        try:
            answer = yield Request(reads=[RecordsByPrefix(PREFIX, _FIRST_PAGE)])
            offset, records = self._core.client.clock() - answer.now, answer.reads[0]
            if len(records) == _FIRST_PAGE:
                records += yield from queries.records(PREFIX, records[-1].key.removeprefix(PREFIX))
        finally:
            self._read_meanwhile = [each for each in self._read_meanwhile if each is not newer]
        self.is_loaded = True
        self._stored = _updated({}, {record.key: record for record in records} | newer, answer.now, offset)
        self.may_pause = bool(self._unstored) or any(key.startswith(PAUSE) for key in list(self._stored))

    def reread(self, key: str) -> Procedure[None]:
        """Read the records that apply to one gate."""
        answer = yield Request(reads=[RecordsByKey(control_keys(key))])
        found = dict.fromkeys(control_keys(key)) | {record.key: record for record in answer.reads[0]}
        for newer in self._read_meanwhile:
            newer |= found
        _updated(self._stored, found, answer.now, self._core.client.clock() - answer.now)
        self.may_pause |= any(record and key.startswith(PAUSE) for key, record in found.items())

    def pause(self, key: str, seconds: float) -> Procedure[None]:
        """Pause one gate in this process at once, and return the procedure that pauses it in the store."""
        end = self._core.client.clock() + round(seconds * SECOND)
        self._unstored[key] = max(self._unstored.get(key, 0), end)
        self.may_pause = True
        return self._store_pause(key, seconds, end)

    def _store_pause(self, key: str, seconds: float, end: int) -> Procedure[None]:
        """Store a pause, unless the gate has one that ends later."""
        try:
            expect = ABSENT
            while True:
                answer = yield Request([pause_write(key, seconds, expect)], wake=[f"{NOTIFICATION} {key}"])
                if not answer.refusals:
                    break
                other, left = answer.refusals[0].record, end - self._core.client.clock()
                if other and other.expires - answer.now >= left and is_in_force(other, answer.now):
                    break
                expect = other.stamp if other else ABSENT
            yield from self.reread(key)
        finally:
            if self._unstored.get(key) == end:
                self._unstored.pop(key, None)

    def _on_worker(self) -> MaintenanceStep:
        self.is_loaded, self.may_pause = False, True
        return self.load


def _updated(stored: dict[str, int], found: dict[str, Record | None], now: int, offset: int) -> dict[str, int]:
    """Bring `stored` up to date. `now` is the store's time, and `offset` is how far this process's clock is ahead."""
    for key, record in found.items():
        if record and key.startswith(OVERRIDE):
            stored[key] = int(record.value)
        elif record and is_in_force(record, now):
            stored[key] = NEVER if record.expires == NEVER else record.expires + offset
        else:
            stored.pop(key, None)
    return stored
