"""Deletes finished jobs early when the store is short of memory, so that it need not refuse new ones.

Workers evict at each heartbeat while the store is above its high-water mark. Any process also evicts when the store
refuses one of its writes as full, and then tries the write again.
"""

import heapq
from functools import partial
from time import monotonic
from typing import Final

from duly.client.core import Core
from duly.client.extend.events import log
from duly.client.jobs.control import plan_cancel
from duly.client.jobs.queries import places
from duly.features import merging
from duly.features.streams import chunks, cleanup
from duly.features.unique import keys
from duly.features.workflow.names import STALLED_LINE, WAITING_LINE
from duly.model.clock import NEVER, SECOND
from duly.model.ids import created_at
from duly.model.notes import Notes, decode_notes
from duly.model.reads import JobsInLane
from duly.model.rows import Row, State
from duly.model.writes import Change, Remove
from duly.runtime.procedures import Procedure, Request, read

_STATES: Final[tuple[State, ...]] = ("done", "cancelled")  # a dead job waits for a person
_HIGH_WATER: Final = 0.9
_NEARLY_FULL: Final = 0.97
_MIN_AGE: Final = 60 * SECOND
_MIN_AGE_WHEN_FULL: Final = SECOND  # long enough for a caller who waits for the result to read it
_MIN_AGE_AS_A_LAST_RESORT: Final = 10 * SECOND  # the longest that one slow job makes the store refuse new ones
_MOST_RUNNING: Final = 10_000  # in one worker
_LONGEST_PASS: Final = 1.0
_FIRST_BATCH: Final = 8  # batches double from here, so that few jobs go if they are large
_LARGEST_BATCH: Final = 1000
_PAGE: Final = 200
_WARN_EVERY: Final = 600.0


def install(core: Core) -> None:
    core.client.callbacks.make_room = partial(_make_room, Evictor(core), Evictor(core, is_last_resort=True))
    core.hooks.on_worker.append(lambda: Evictor(core).keep_room)


def _make_room(usual: "Evictor", last_resort: "Evictor") -> Procedure[bool]:
    """Evict after a `StoreFull`. Return whether the write is worth another try."""
    may_help = yield from usual.evict(_NEARLY_FULL, _MIN_AGE_WHEN_FULL)
    if usual.fell_short_for_running_jobs:
        return (yield from last_resort.evict(_NEARLY_FULL, _MIN_AGE_AS_A_LAST_RESORT)) or may_help
    return may_help


class Evictor:
    """Removes done and cancelled jobs, in the order in which they would be pruned, unless something needs them.

    A job that is newer than a running one may be its child, whose result it has yet to read. Only an evictor that
    `is_last_resort` removes those.
    """

    def __init__(self, core: Core, is_last_resort: bool = False) -> None:
        self._core = core
        self._is_last_resort = is_last_resort
        self.fell_short_for_running_jobs = False  # in the last pass
        self._after: tuple[int, str] | None = None  # where the last pass stopped, so that no spared job is read again
        self._warn_at = 0.0

    def keep_room(self) -> Procedure[None]:
        """A worker's maintenance step, which keeps the store under the high-water mark."""
        store = self._core.client.store
        if (store.memory_used or 0) > _HIGH_WATER and not store.is_also_a_cache:
            yield from self.evict(_HIGH_WATER, _MIN_AGE)

    def evict(self, target: float, min_age: int) -> Procedure[bool]:
        """Remove jobs that finished over `min_age` ago, until the store's memory use is down to `target`.

        Return False if there is no job to remove, and none will be soon.
        """
        store, until, size = self._core.client.store, monotonic() + _LONGEST_PASS, _FIRST_BATCH
        in_workflows = bool(
            (yield from places("held", WAITING_LINE, 1)) or (yield from places("held", STALLED_LINE, 1))
        )
        spared_from = NEVER if self._is_last_resort else (yield from _oldest_running())
        self.fell_short_for_running_jobs = spared_from != NEVER
        jobs, may_help = _FinishedJobs(), self._after is not None
        yield from jobs.begin(self._after)
        while rows := (yield from jobs.take(size)):
            self._after, size = rows[-1].cursor, min(2 * size, _LARGEST_BATCH)
            candidates = [(row, decode_notes(row.notes)) for row in rows if created_at(row.id) < spared_from]
            unneeded = [(row, notes) for row, notes in candidates if not _is_needed(notes, jobs.now, in_workflows)]
            may_help = may_help or bool(unneeded)
            if old := [(row, notes) for row, notes in unneeded if abs(jobs.now - notes.finished) > min_age]:
                yield from self._remove(old)
                self._warn()
                # A server that does not say how full it is loses a batch of each size.
                is_enough = size == _LARGEST_BATCH if store.memory_used is None else store.memory_used <= target
                if is_enough:
                    self.fell_short_for_running_jobs = False
                    return True
            if monotonic() > until:
                return may_help
        self._after = None
        return may_help

    def _remove(self, jobs: list[tuple[Row, Notes]]) -> Procedure[None]:
        """Remove jobs, and have the store measure its memory, which it does when it prunes."""
        streamed = {index: row.id for index, (row, notes) in enumerate(jobs) if chunks.FEATURE in notes.features}
        refusals = (yield Request([self._removal(row, notes) for row, notes in jobs], prune=1)).refusals
        if streamed:  # most of what these jobs took, which must not wait for a worker
            yield from cleanup.delete_now(id for index, id in streamed.items() if index not in refusals)
            yield Request(prune=1)

    def _removal(self, row: Row, notes: Notes) -> Change:
        """Return the change that removes a job. Features' hooks add a batch's members or a workflow's history."""
        return (notes.features and plan_cancel(self._core, row, notes, remove=True)) or Remove(row)

    def _warn(self) -> None:
        if monotonic() >= self._warn_at:
            self._warn_at = monotonic() + _WARN_EVERY
            log.warning(
                "%s is short of memory, so finished jobs are deleted before their `keep` is over. To keep them, raise "
                "maxmemory.",
                self._core.client,
            )


def _oldest_running() -> Procedure[int]:
    """Return an instant before which no running job began, or NEVER. Not every start is stored, so this uses `due`."""
    reads = [JobsInLane("running", worker, _MOST_RUNNING, notes=False) for worker in (yield from places("running"))]
    lanes: list[list[Row]] = (yield Request(reads=reads)).reads if reads else []
    return min((job.due for lane in lanes for job in lane), default=NEVER)


def _is_needed(notes: Notes, now: int, in_workflows: bool) -> bool:
    """Whether a key may still lead a caller to this job, or a workflow's step may be about to read its result."""
    is_shared = keys.FEATURE in notes.features or merging.merged_ids(notes)
    if is_shared and in_workflows:
        return True
    durations = [*notes.features.get(keys.MEMBER_KEYS, {}).values()]
    if keys.FEATURE in notes.features:
        durations.append(keys.duration_of(keys.note_of(notes)) or 0)
    return any(duration and now < notes.finished + duration * SECOND for duration in durations)


class _FinishedJobs:
    """The jobs of all done and cancelled lanes, merged by the time at which they are pruned.

    Jobs that have no such time are left out: they are kept for ever, or until the job that took over their work goes.
    """

    def __init__(self) -> None:
        self.now = 0
        self._heap: list[tuple[tuple[int, str], Row, bool]] = []  # the flag marks the last job read from a lane

    def begin(self, after: tuple[int, str] | None) -> Procedure[None]:
        """Read the first job of each lane past the cursor `after`."""
        for state in _STATES:
            queues = yield from places(state)
            answer = yield Request(reads=[JobsInLane(state, queue, 1, after) for queue in queues])
            self.now = answer.now
            for page in answer.reads:
                self._add(page)

    def take(self, most: int) -> Procedure[list[Row]]:
        """Return the next jobs, reading on in each lane that runs out."""
        rows: list[Row] = []
        while self._heap and len(rows) < most:
            cursor, row, is_last = heapq.heappop(self._heap)
            rows.append(row)
            if is_last:
                self._add((yield from read(JobsInLane(row.state, row.place, min(most, _PAGE), cursor))))
        return rows

    def _add(self, page: list[Row]) -> None:
        for row in page:
            if row.due != NEVER:
                heapq.heappush(self._heap, (row.cursor, row, row is page[-1]))
