"""`WorkflowTurn`, the object that every phase of a workflow's keeper works with."""

from functools import partial
from time import monotonic
from typing import Final

from duly.client.core import Core
from duly.client.extend.keepers import Turn
from duly.client.jobs.control import find_job
from duly.client.tasks.definition import Definition
from duly.features.unique.shared_jobs import SharedJobs
from duly.features.workflow.addresses import Address
from duly.features.workflow.history import History, Outcome, step_index
from duly.features.workflow.names import KEEPER_PREFIX, OUTCOME_MESSAGE, RUN_NOTE, is_waiting
from duly.features.workflow.run_state import Phase, RunState, decode_state
from duly.model.clock import SECOND, resolve
from duly.model.notes import Error, Failure, Notes, Reason, decode_notes
from duly.model.rows import Row, State
from duly.model.writes import Delete, Move, Put, writes_of
from duly.runtime.procedures import Procedure

# Hundreds of keepers may share a worker's thread, and each must commit before its claim lapses. So a turn that has
# lasted this many seconds does the least that it can, and leaves the rest to the next.
TIME_BUDGET = 0.25
_FIRST_PAGE: Final = 8  # the history is read in pages that grow, since most turns need little of it
_LAST_PAGE: Final = 1024
_MOST_KEYED_STEPS: Final = 1024
_FIRST_DEADLOCK_CHECK: Final = SECOND


class OutOfTime(Exception):
    """The turn has used its time, so the replay goes on in the next."""


class WorkflowTurn:
    """One turn of a run's keeper: the run's state, what has been read, and the operations that all phases share.

    Functions take it as `workflow`. A turn that only resumes a cached coroutine has not read `job`, which is then None
    until `confirm_job` is called.
    """

    def __init__(self, core: Core, definition: Definition, turn: Turn) -> None:
        self.core = core
        self.definition = definition
        self.turn = turn
        self.id = turn.key.removeprefix(KEEPER_PREFIX)
        self.run = decode_state(turn.state) if turn.state else RunState(turn.now)
        self.previous_turn_id = self.run.turn_id
        self.steps_at_start = self.run.steps
        self.announced_before: list[int] | None = None  # `RunState.announced`, as a turn that runs the code found it
        self.job: Row | None = None
        self.history = History(self.id)
        self._shared_jobs: SharedJobs | None = None
        self._began = monotonic()
        self._page = _FIRST_PAGE
        self._written: set[str] = set()  # the keys of records, and the ids of jobs, that this turn has reserved
        self._steps_with_keys = 0

    @property
    def shared_jobs(self) -> SharedJobs:
        """The records of jobs with keys that this turn has read. Most turns need none."""
        self._shared_jobs = self._shared_jobs or SharedJobs()
        return self._shared_jobs

    def store_shared_jobs(self) -> None:
        if self._shared_jobs:
            self.turn.writes += self._shared_jobs.writes()

    @property
    def holds_job(self) -> bool:
        """Whether the run's job is held for this keeper, and so has not been ended from outside."""
        return is_waiting(self.job)

    def confirm_job(self) -> Procedure[bool]:
        """Read the run's job if this turn has not, and return `holds_job`."""
        self.job = self.job or (yield from find_job(self.id))
        return self.holds_job

    def defers_reads(self) -> bool:
        """Whether this is an inline turn, which cannot read. If so, a normal turn is scheduled."""
        if self.turn.inline:
            self.turn.schedule()
        return self.turn.inline is not None

    def is_out_of_time(self) -> bool:
        """Each turn in a row that runs out gets twice as long, so a replay ends even if it is never cached."""
        return bool(monotonic() > self._began + TIME_BUDGET * 2**self.run.pauses)

    def next_page_size(self) -> int:
        """Return how many steps a replay should read next. Raises `OutOfTime`."""
        size, self._page = self._page, min(self._page * 4, _LAST_PAGE)
        if size > _FIRST_PAGE and self.is_out_of_time():
            raise OutOfTime
        return size

    def announced(self) -> list[int]:
        """Return the indices of the steps whose outcomes this turn's messages announce."""
        bodies = (message.body for message in self.turn.messages if message.body.startswith(OUTCOME_MESSAGE))
        return [step_index(body.split(b" ", 2)[1].decode()) for body in bodies]

    def keep_last_writes(self) -> None:
        """Leave only the last write to each record, as a change must. Jobs that end together may write to the same."""
        turn = self.turn
        last = {write.key: write for write in turn.writes if isinstance(write, Put | Delete)}
        turn.writes = [each for each in turn.writes if not isinstance(each, Put | Delete) or last[each.key] is each]

    def address(self, key: str) -> Address:
        """Return the address of this run's outcome record `key`."""
        return Address(self.turn.kind, self.id, key)

    def remind_at(self, instant: int) -> None:
        """Schedule a turn for an instant, unless that has been done already."""
        if self.run.reminder != instant:
            self.run.reminder = instant
            self.turn.schedule(instant)

    def enter(self, phase: Phase, cursor: int = 0) -> None:
        """Go on with this phase in the next turn. This turn cannot, because its reads do not see its own writes."""
        self.run.phase, self.run.cursor = phase, cursor
        self.turn.schedule()

    def follow(self, address: Address, job: str, revive: bool = False) -> None:
        """Let an existing job do a step's work. With `revive`, it is retried if it has failed."""
        self.turn.writes += address.deliver(Outcome("follows", self.turn.now, job, revive=revive))
        self.check_for_deadlock_soon()

    def check_for_deadlock_soon(self) -> None:
        """Schedule a check for deadlocks, because a step may have to wait for a permit or for another run."""
        run, soon = self.run, self.turn.now + _FIRST_DEADLOCK_CHECK
        if run.exclusive and not 0 < run.check_at <= soon:
            run.check_at, run.check_gap = soon, _FIRST_DEADLOCK_CHECK
            self.turn.schedule(soon)

    def is_first_write_to(self, job: Row) -> bool:
        """Reserve a job for one write. A change may name a job only once, and several steps may have the same job."""
        is_first = job.id not in self._written
        self._written.add(job.id)
        return is_first

    def reserve_keys(self, keys: set[str]) -> bool:
        """Reserve the records that a step's job writes. False if the step must wait for the next turn.

        A change may name a record only once. And one key that is taken makes the whole turn fail, so after a conflict a
        turn makes one step with a key, the next two, and so on.
        """
        run = self.run
        if not self._steps_with_keys:
            run.keyed_step_limit = 1 if self.turn.refused else run.keyed_step_limit * 2 % _MOST_KEYED_STEPS
        elif self._steps_with_keys == run.keyed_step_limit or not self._written.isdisjoint(keys):
            return False
        self._steps_with_keys += 1
        self._written |= keys
        return True

    def report_start(self) -> None:
        """Emit the event, and begin the trace, for a run that starts or is retried."""
        if self.core.events.observed and (job := self.job):
            self.turn.emit_for_job("job.started", job, attempt=self.notes().attempts + 1)
        if (tracer := self.core.ports.tracer) and self.job and (begun := tracer.begin_workflow(self.job, self.notes())):
            self.run.trace = begun[0] or None
            self.turn.afterwards.append(begun[1])

    def trace_end(self, notes: Notes, state: State) -> None:
        if (tracer := self.core.ports.tracer) and self.job and self.run.trace:
            self.turn.afterwards.append(partial(tracer.end_workflow, self.job, notes, state, self.run.trace))

    def end(self, notes: Notes) -> None:
        """End the workflow's job: as dead if the notes have a reason, or else as done."""
        job = self.job
        assert job is not None
        notes.attempts += 1
        notes.features[RUN_NOTE] = notes.begun = False
        if notes.reason:
            change = self.core.move(job, notes, "dead", "dead")
            self.turn.emit_death(job, notes)
        else:
            change = self.core.move(job, notes, "done", "done")
            self.turn.emit_for_job("job.done", job, attempts=notes.attempts)
        self.turn.add(change)
        move = writes_of(change)[0]
        assert isinstance(move, Move)
        self.trace_end(notes, move.state)
        if self.run.holds_retried:
            self.turn.schedule()
        if move.due <= 0:  # the job will be pruned, and its history must go with it
            self.remind_at(resolve(move.due, self.turn.now))

    def fail(self, reason: Reason, error: Error) -> None:
        """End the workflow's job as dead, with this failure."""
        notes = self.notes()
        notes.reason = reason
        notes.record(Failure(notes.attempts + 1, reason, error, "", notes.started, self.turn.now))
        self.end(notes)

    def notes(self) -> Notes:
        """Return a fresh copy of the notes of the run's job."""
        assert self.job is not None
        return decode_notes(self.job.notes)
