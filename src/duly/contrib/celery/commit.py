"""Gathers what Celery sends and stores once a task has returned, so that it all commits with the job's outcome.

That is why a crash can neither lose the next step of a canvas nor send it twice.
"""

from contextvars import ContextVar
from typing import Final, Self, TypeVar, cast

from duly.client.core import Core
from duly.client.enqueue.pipeline import build_job
from duly.client.extend.plan import Cause
from duly.client.options import Options
from duly.client.tasks.call import Call
from duly.client.tasks.current import current_job
from duly.model.reads import RecordsByKey
from duly.model.rows import MAX_PRIORITY
from duly.model.writes import Change, Delete, Insert, Post, Put, Write, writes_of
from duly.runtime.procedures import Procedure, read, write
from duly.worker.completion.outcomes import plan_outcome
from duly.worker.run import Run

T = TypeVar("T")

# A change cannot be split over two exchanges, so a larger group is stored in parts, ahead of the outcome.
_MOST_WRITES: Final = 2000
_MOST_BYTES: Final = 8 * 2**20

job_commit: Final[ContextVar["Commit"]] = ContextVar("duly.celery.commit")
"""The commit of the job whose context this is."""


class Commit:
    """The writes that wait for the outcome of the running job. They are dropped unless the `with` block completes."""

    def __init__(self) -> None:
        self.run = cast("Run", current_job.get())
        self.core = self.run.owner.core
        self.is_open = True
        """Whether writes wait. Those that a task's own code makes are stored at once."""
        self.is_complete = False
        self.records: dict[str, Put | Delete] = {}
        self.writes: list[Write] = []
        self.with_next_job: list[Write] = []
        """Writes that must commit with the next job that the task sends, or else with its outcome."""
        self._bytes = 0

    def __enter__(self) -> Self:
        job_commit.set(self)
        self.run.plan_outcome = self.plan
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self.is_complete, self.is_open = kind is None, False

    def add(self, change: Change) -> None:
        for each in writes_of(change):
            if isinstance(each, Put | Delete):
                self.records[each.key] = each
            else:
                self.writes.append(each)
                self._bytes += len(each.body) if isinstance(each, Insert | Post) else 0
        if len(self.writes) > _MOST_WRITES or self._bytes > _MOST_BYTES:
            self.store_now()

    def store_now(self) -> None:
        """Store the writes that have gathered, without waiting for the outcome."""
        if writes := self._all_writes():
            self.run.owner.session.call(write(writes))
        self.records, self.writes, self.with_next_job, self._bytes = {}, [], [], 0

    def take_retry(self, call: Call[object], retries: int) -> bool:
        """Keep a call that is this job's own retry, and return whether it is one."""
        return False

    def plan(self, core: Core, run: Run, is_stopping: bool) -> tuple[Cause, Change]:
        """Plan the job's outcome, with the writes if it has succeeded."""
        cause, change = plan_outcome(core, run, is_stopping)
        return cause, self._with_writes(change) if cause == "done" else change

    def _with_writes(self, change: Change) -> Change:
        return (*writes_of(change), *writes) if (writes := self._all_writes()) else change

    def _all_writes(self) -> tuple[Write, ...]:
        return (*self.records.values(), *self.with_next_job, *self.writes)


def current_commit(core: Core) -> Commit | None:
    """Return the commit of the job that is running here, if it is a job of this app."""
    commit = job_commit.get(None)
    return commit if commit and commit.core is core and not commit.run.ended else None


def open_commit(core: Core) -> Commit | None:
    commit = current_commit(core)
    return commit if commit and commit.is_open else None


def store(core: Core, change: Change) -> None:
    """Make a change that has no guards: with the running job's outcome if its task has returned, and otherwise now."""
    if commit := open_commit(core):
        commit.add(change)
    else:
        core.client.run(write(change))


def urgent_job(core: Core, task: str, queue: str, body: bytes) -> Insert:
    """Return the write that puts one of this package's own jobs at the head of a queue."""
    return build_job(core, Call(task, Options(queue, MAX_PRIORITY), body, None, core))


def perform(core: Core, procedure: Procedure[T]) -> T:
    """Run a procedure. Once a task has returned, an outage must not fail it, so the worker waits that out."""
    commit = open_commit(core)
    return commit.run.owner.session.call(procedure) if commit else core.client.run(procedure)


def load(core: Core, keys: list[str]) -> dict[str, bytes]:
    """Return the values of the records that exist, as they will be once the running job's writes have committed."""
    values = {record.key: record.value for record in perform(core, read(RecordsByKey(keys)))}
    if commit := open_commit(core):
        for key in commit.records.keys() & keys:
            if isinstance(waiting := commit.records[key], Put):
                values[key] = waiting.value
            else:
                values.pop(key, None)
    return values
