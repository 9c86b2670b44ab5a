"""Keeps the signals that no wait has taken yet, and decides which runs may take them.

The first run that waits on a key may take any signal that is kept for it. A later run may take only those that were
sent after it was enqueued, since an older one was meant for an earlier run. Signals and runs have ids that sort by
time, so the signals that a run may take are all those past one record key.
"""

from collections.abc import Callable, Iterable
from typing import Final

from msgspec import Raw, Struct, json

from duly.client.extend.keepers import Turn
from duly.client.jobs.control import find_job
from duly.features.workflow.history import Outcome
from duly.features.workflow.names import PARENT_NOTE
from duly.model.clock import SECOND
from duly.model.notes import decode_notes
from duly.model.reads import RecordsByKey, RecordsByPrefix
from duly.model.rows import Record
from duly.model.writes import Delete, Put
from duly.runtime.procedures import Procedure, Request, read

_RUNS_ARE_REMEMBERED: Final = 28 * 24 * 3600 * SECOND
_PAST_EVERY_ID: Final = "~"
_TAKEN: Final = 0  # in place of a signal's expiry


class _LatestRun(Struct, array_like=True):
    """The newest run that has waited on a key. It may take the signals whose ids are greater than `since`."""

    id: str
    since: str


class Mailbox:
    """The kept signals of one name and key, during one turn of their keeper. Call `load` first and `save` last."""

    def __init__(self, turn: Turn, page_size: int) -> None:
        self._turn = turn
        self._page_size = page_size
        self._prefix = f"{turn.key}:"
        self._latest_key = f"{turn.key} latest run"
        self._latest: _LatestRun | None = None
        self._latest_expires = 0
        self._signals: dict[str, Record] = {}
        self._unsaved: set[str] = set()
        self._seen: set[str] = set()  # the keys of the records of callers' ids
        self._last_stored = ""
        self._read_from = self._read_to = ""  # the stored signals between these keys are in `_signals`

    def load(self, callers_ids: Iterable[str]) -> Procedure[None]:
        """`callers_ids` are those that `is_repeat` will be asked about."""
        keys = [self._latest_key, *{self._seen_key(id) for id in callers_ids}]
        records, newest = (
            yield Request(reads=(RecordsByKey(keys), RecordsByPrefix(self._prefix, 1, reverse=True)))
        ).reads
        latest = [record for record in records if record.key == self._latest_key]
        self._seen = {record.key for record in records}
        self._latest = json.decode(latest[0].value, type=_LatestRun) if latest else None
        self._latest_expires = max((record.expires for record in latest + newest), default=0)
        self._last_stored = newest[0].key if newest else ""

    def is_repeat(self, callers_id: str, expires: int) -> bool:
        """Whether a signal with this id has come before. If not, the id is remembered until `expires`."""
        if (key := self._seen_key(callers_id)) in self._seen:
            return True
        self._seen.add(key)
        self._turn.add(Put(key, b"", expires=expires))
        return False

    def keep(self, id: str, value: bytes, expires: int) -> None:
        """Store a signal until `expires`. Its id comes from `sort_id`."""
        key = self._prefix + id
        self._signals[key] = Record(key, 0, expires, value=value)
        self._unsaved.add(key)
        self._latest_expires = max(self._latest_expires, expires)

    def take(self, run: str, at: int, is_stopped: Callable[[str], Procedure[bool]]) -> Procedure[Outcome | None]:
        """Remove the oldest signal that `run` may take at the instant `at`, and return the outcome of its wait.

        A stopped run takes none. Finding that out costs a read, so it is asked only if there is a signal.
        """
        start = self._prefix + sort_id((yield from self._since(run)))
        self.note_wait(run, at)
        if not self._read_from <= start <= self._read_to:
            self._read_from = self._read_to = start
        while True:
            key = min((key for key, each in self._signals.items() if key > start and each.expires > at), default="")
            if self._read_to >= min(key or self._last_stored, self._last_stored):
                break
            yield from self._read_page()
        if not key or (yield from is_stopped(run)):
            return None
        signal = self._signals[key]
        outcome = Outcome("done", at, result=Raw(signal.value), signal=(key.removeprefix(self._prefix), signal.expires))
        signal.expires = _TAKEN
        return outcome

    def note_wait(self, run: str, at: int) -> None:
        """Remember that `run` was waiting on this key at the instant `at`."""
        if self._latest is None or run > self._latest.id:  # its wait began before the key's record was made
            self._latest = _LatestRun(run, run)
        self._latest_expires = max(self._latest_expires, at + _RUNS_ARE_REMEMBERED)

    def save(self) -> None:
        turn = self._turn
        for key, signal in self._signals.items():
            if signal.expires == _TAKEN:
                turn.add(Delete(key))
            elif key in self._unsaved:
                turn.add(Put(key, signal.value, expires=signal.expires))
        if self._latest:
            turn.add(Put(self._latest_key, json.encode(self._latest), expires=self._latest_expires))

    def _since(self, run: str) -> Procedure[str]:
        """Return the id after which signals are meant for `run`."""
        if self._latest is None:
            self._latest = _LatestRun(run, "")
        elif run > self._latest.id:
            self._latest = _LatestRun(run, (yield from _oldest_ancestor(run, after=self._latest.id)))
        return min(run, self._latest.since)

    def _read_page(self) -> Procedure[None]:
        page: list[Record] = yield from read(RecordsByPrefix(self._prefix, self._page_size, self._read_to))
        for record in page:
            self._signals.setdefault(record.key, record)
        self._read_to = page[-1].key if len(page) == self._page_size else self._last_stored

    def _seen_key(self, callers_id: str) -> str:
        return f"{self._turn.key} seen {callers_id}"


def sort_id(id: str, for_any_run: bool = False) -> str:
    """Return the end of a signal's record key. With `for_any_run`, it sorts last, where every run can take it.

    The zero pads an id's time to the 14 digits that keys of format 1 begin with.
    """
    return f"{_PAST_EVERY_ID if for_any_run else 0}{id}"


def _oldest_ancestor(run: str, after: str) -> Procedure[str]:
    """Return the outermost of a run's parents that is newer than the run `after`, or else the run itself.

    A signal for a child workflow can be sent as soon as its parent is enqueued.
    """
    while (job := (yield from find_job(run))) and (
        parent := decode_notes(job.notes).features.get(PARENT_NOTE, "")
    ) > after:
        run = parent
    return run
