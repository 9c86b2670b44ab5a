"""One turn of a workflow's keeper: what every phase works with."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Final

from duly.client.core import Core
from duly.client.enqueue.pipeline import build_job, plan_job
from duly.client.error_text import describe
from duly.client.extend.keepers import Turn
from duly.client.extend.plan import EnqueuePlan
from duly.client.jobs.control import find_job
from duly.client.tasks.call import Call
from duly.features.gates import gate_name, gates_held, is_long_running, read_route
from duly.features.unique import keys as unique
from duly.features.unique.enqueueing import resolve_conflict
from duly.features.unique.shared_jobs import SharedJobs, start_sharing, user_of
from duly.features.workflow import fanout
from duly.features.workflow.addresses import Address
from duly.features.workflow.history import History, Outcome, StepRecord, step_index
from duly.features.workflow.names import KEEPER_PREFIX, PARENT_NOTE, RUN_NOTE, STEP_NOTE, UNDOABLE_NOTE, is_waiting
from duly.features.workflow.run_state import Phase, RunState
from duly.model.clock import NOW, SECOND, When, resolve
from duly.model.errors import InvalidOption
from duly.model.notes import Error, Failure, Notes, Reason, decode_notes
from duly.model.rows import Row, State
from duly.model.writes import Move, Post, Refusal, Write, writes_of
from duly.runtime.procedures import Procedure

_PARENTS_PERMITS_NOTE: Final = "parents' permits"
_MOST_KEYED_STEPS: Final = 1024
_FIRST_DEADLOCK_CHECK: Final = SECOND


class WorkflowTurn:
    """A turn that only goes on with a live coroutine does not read the `job`, unless it calls `confirm_job`."""

    def __init__(self, core: Core, turn: Turn, run: RunState, job: Row | None, history: History, began: float) -> None:
        self.core = core
        self.turn = turn
        self.id = turn.key.removeprefix(KEEPER_PREFIX)
        self.run = run
        self.job = job
        self.history = history
        self.began = began
        self.shared_jobs = SharedJobs()
        self._keys_taken: set[str] = set()
        self._steps_with_keys = 0

    @property
    def holds_job(self) -> bool:
        return is_waiting(self.job)

    def confirm_job(self) -> Procedure[bool]:
        self.job = self.job or (yield from find_job(self.id))
        return self.holds_job

    def address(self, key: str) -> Address:
        return Address(self.turn.kind, self.id, key)

    def schedule_turn(self, due: When = NOW) -> None:
        self.turn.add(Post(self.turn.kind, self.turn.key, b"", due))

    def remind_at(self, instant: int) -> None:
        if self.run.reminder != instant:
            self.run.reminder = instant
            self.schedule_turn(instant)

    def enter(self, phase: Phase, cursor: int = 0) -> None:
        """A turn does one phase's work, because its reads do not see its own writes."""
        self.run.phase, self.run.cursor = phase, cursor
        self.schedule_turn()

    def enqueue(
        self, call: Call[Any], key: str, permits: list[str], step: StepRecord | None = None, runs: Sequence[str] = ()
    ) -> Procedure[str | None]:
        """Make a job that reports to the record `key`, and give its id. None if it must wait for a later turn.

        The id is that of another job if that holds the call's key. Unless the job is an undo, `step` is filled in.
        `runs` are those whose cancel must stop the job at once.
        """
        turn, address, job = self.turn, self.address(key), build_job(self.core, call)
        user = user_of(self.id, step_index(key)) if step else ""
        if job.tenant and (charge := self.core.ports.charge_tenant) and (until := (yield from charge(turn, job))):
            self.remind_at(until)
            return None
        id, is_shared = job.id, False
        try:
            planned = plan_job(self.core, call, job)
            has_key = unique.FEATURE in planned.notes.features
            keys = {_key_of(write): index for index, write in enumerate(planned.writes, 1) if type(write) is not Post}
            if keys and not planned.vetoed and not self._take_keys(set(keys)):
                return None
            if (instead := (yield from self._after_refusal(planned, keys, user)) if turn.refused else planned) is None:
                return None
            if isinstance(instead, str):
                id, is_shared = instead, has_key
                self.follow(address, id)
            elif instead.vetoed:
                turn.writes += address.deliver(Outcome("cancelled", turn.now, id))
            else:
                id, is_shared = instead.job.id, has_key
                self._store(instead, address, permits, step, runs)
                if has_key and user:
                    turn.add(start_sharing(id, user))
        except Exception as error:
            is_shared = False
            turn.writes += address.deliver(Outcome("dead", turn.now, id, reason="FAILED", error=describe(error)))
        if step:
            step.job, step.shared = id, is_shared
        return id

    def follow(self, address: Address, job: str, revive: bool = False) -> None:
        """Let an existing job do a step's work. With `revive`, it is retried if it has failed."""
        self.turn.writes += address.deliver(Outcome("follows", self.turn.now, job, revive=revive))
        self.check_for_deadlock_soon()

    def check_for_deadlock_soon(self) -> None:
        """Call this for a step that may have to wait for a permit or for another run."""
        run, soon = self.run, self.turn.now + _FIRST_DEADLOCK_CHECK
        if run.exclusive and not 0 < run.check_at <= soon:
            run.check_at, run.check_gap = soon, _FIRST_DEADLOCK_CHECK
            self.schedule_turn(soon)

    def _store(
        self, planned: EnqueuePlan, address: Address, permits: list[str], step: StepRecord | None, runs: Sequence[str]
    ) -> None:
        job, notes, definition = planned.job, planned.notes, planned.call.definition
        if permits:
            _check_permits(planned, permits)
        if self.run.exclusive and (notes.features or (definition and is_long_running(definition))):
            self.check_for_deadlock_soon()
        if step and unique.FEATURE in notes.features:
            unique.note_of(notes)["shared"] = True
        notes.features[STEP_NOTE], notes.features[PARENT_NOTE], notes.trace = [address], self.id, self.run.trace
        if step and step.undo:
            notes.features[UNDOABLE_NOTE] = True
        if runs:
            notes.features[fanout.FANOUT_NOTE] = list(runs)
        self.turn.add(planned.change())
        if self.core.events.observed:
            self.turn.emit("job.enqueued", id=job.id, task=job.task, queue=job.queue)

    def _after_refusal(
        self, planned: EnqueuePlan, keys: dict[str, int], user: str
    ) -> Procedure[EnqueuePlan | str | None]:
        """The plan to commit, the id of a job to follow, or None to wait, now that a guard has failed in this turn."""
        for write, refusal in reversed(self.turn.refused):
            if fallback := planned.fallbacks.get(keys.get(_key_of(write), 0)):
                is_for_key = _key_of(write).startswith((unique.KEY_RECORD, unique.QUEUED_RECORD))
                return (
                    yield from self._resolve_key_conflict(planned.call, refusal, user)
                    if is_for_key
                    else fallback(refusal)
                )
        return planned

    def _resolve_key_conflict(
        self, call: Call[Any], refusal: Refusal, user: str
    ) -> Procedure[EnqueuePlan | str | None]:
        """The share is read first, so that its guard fails if the holder is given up while this looks at it."""
        last = refusal.record.value.decode() if refusal.record else ""
        yield from self.shared_jobs.load([last])
        if (shared := self.shared_jobs.get(last)) and shared.closer and user:  # or its undo could undo this step's work
            shared.waiting = list(dict.fromkeys([*shared.waiting, (self.turn.kind, self.turn.key)]))
            return None
        if not isinstance(owner := (yield from resolve_conflict(call, refusal)), str):
            return plan_job(self.core, owner, build_job(self.core, owner))
        if owner == self.id:
            raise InvalidOption(f"{call.task} has the key of its workflow, which would wait for itself.")
        if user:
            yield from self.shared_jobs.load([owner])
            self.shared_jobs.join(owner, user)
        return owner

    def is_first_write_to(self, job: Row) -> bool:
        """One change may name a job only once, and several steps may have the same job."""
        is_first = job.id not in self._keys_taken
        self._keys_taken.add(job.id)
        return is_first

    def _take_keys(self, keys: set[str]) -> bool:
        """One change may name a record once. A key that is taken spoils a whole turn, so turns then start small."""
        run = self.run
        if not self._steps_with_keys:
            run.keyed_step_limit = 1 if self.turn.refused else run.keyed_step_limit * 2 % _MOST_KEYED_STEPS
        elif self._steps_with_keys == run.keyed_step_limit or not self._keys_taken.isdisjoint(keys):
            return False
        self._steps_with_keys += 1
        self._keys_taken |= keys
        return True

    def report_start(self) -> None:
        if self.core.events.observed and (job := self.job):
            self.turn.emit("job.started", id=job.id, task=job.task, queue=job.queue, attempt=self.notes().attempts + 1)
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
            failure = {"reason": notes.reason, "error": notes.failures[-1].error}
            self.turn.emit("job.dead", id=job.id, task=job.task, queue=job.queue, attempts=notes.attempts, **failure)
        else:
            change = self.core.move(job, notes, "done", "done")
            self.turn.emit("job.done", id=job.id, task=job.task, queue=job.queue, attempts=notes.attempts)
        self.turn.add(change)
        move = writes_of(change)[0]
        assert isinstance(move, Move)
        self.trace_end(notes, move.state)
        if self.run.holds_retried:
            self.schedule_turn()
        if move.due <= 0:  # the history goes when the job does
            self.remind_at(resolve(move.due, self.turn.now))

    def fail(self, reason: Reason, error: Error) -> None:
        notes = self.notes()
        notes.reason = reason
        notes.record(Failure(notes.attempts + 1, reason, error, "", notes.started, self.turn.now))
        self.end(notes)

    def notes(self) -> Notes:
        assert self.job is not None
        return decode_notes(self.job.notes)


def permits_in(notes: Notes) -> list[str]:
    """The keys of the limits at which a workflow and its parents have permits."""
    return [*gates_held(notes), *notes.features.get(_PARENTS_PERMITS_NOTE, ())]


def is_exclusive(notes: Notes) -> bool:
    """Whether a run has a key or a permit, for which other jobs may wait."""
    return unique.FEATURE in notes.features or bool(gates_held(notes))


def _check_permits(step: EnqueuePlan, permits: list[str]) -> None:
    for gate in read_route(step.notes)[0]:
        if permits.count(gate.key) >= max(gate.size, 1):
            raise InvalidOption(
                f"{step.call.task} cannot be a step here: it would wait for ever for the {gate_name(gate.key)}, where "
                "its workflow or a parent holds a permit. Give that limit to the workflow or to its steps, not both."
            )
    if step.call.definition and is_long_running(step.call.definition):
        step.notes.features[_PARENTS_PERMITS_NOTE] = permits


def _key_of(write: Write) -> str:
    return getattr(write, "key", "")
