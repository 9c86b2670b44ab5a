"""The keeper of one run of a workflow."""

import os
from collections import defaultdict
from collections.abc import Callable
from time import monotonic
from typing import Final

from msgspec import json

from duly.client.core import Core
from duly.client.definition import Definition
from duly.client.graves import pruned_at
from duly.client.keepers import Turn, Watch
from duly.client.steering import rewritten
from duly.features.workflow import unwinding
from duly.features.workflow.cache import Executions
from duly.features.workflow.execution import Execution
from duly.features.workflow.history import (
    KEEPER,
    NEWS,
    STOP,
    History,
    Outcome,
    Owed,
    Phase,
    RunState,
    is_waiting,
    outcome_of,
)
from duly.features.workflow.running import run_code
from duly.features.workflow.sitting import STEP, Sitting
from duly.model.clock import NEVER
from duly.model.notes import decode_notes
from duly.model.reads import JobsById, Read, RecordsByKey, RecordsByPrefix
from duly.model.rows import FINISHED, Row
from duly.model.writes import ABSENT, Check, Delete, Put, Remove
from duly.store.procedures import Procedure, Request, read

_DELETED_PER_TURN: Final = 1000
_decode_state: Final = json.Decoder(RunState).decode


def keep(core: Core, definition: Definition, executions: Executions, turn: Turn) -> Procedure[None]:
    if turn.early and len(turn.messages) > 1:
        return turn.messages.clear()
    id, began = turn.key.removeprefix(KEEPER), monotonic()
    history, bodies = History(id), [message.body for message in turn.messages]
    unread = history.hear([body for body in bodies if body.startswith(NEWS)])
    stops = [json.decode(body.removeprefix(STOP), type=Owed) for body in bodies if body.startswith(STOP)]
    run = _decode_state(turn.state) if turn.state else RunState(turn.now)
    execution = executions.take(id)
    if execution and (stops or not _is_of_use(execution, run, bodies)):
        execution.close()
        execution = None
    is_current = execution is not None and execution.token == run.token
    job: Row | None = None
    following = {}
    # Otherwise the job is still in hand, or a message will say that it is not.
    if unread or run.stalled or not is_current:
        if turn.early:
            if execution:
                executions.keep(id, execution, core.link.clock())
            turn.messages.clear()
            return
        reads: list[Read] = [JobsById([id], bodies=execution is None and run.phase == "running")]
        found = (yield Request(reads=[*reads, RecordsByKey(unread)] if unread else reads)).reads
        job = found[0][0] if found[0] and not _is_replaced(found[0][0]) else None
        outcomes = history.learn(found[1]) if unread else {}
        following = {key: outcome.job for key, outcome in outcomes.items() if outcome.state == "follows"}
        _heed_job(run, job, stops, is_new=not turn.state)
    run.token, run.latest = os.urandom(6).hex(), max(run.latest, turn.now)
    sitting = Sitting(core, turn, run, job, history, began)
    if turn.early:  # a stop may be waiting in the inbox
        turn.add(Check(history.stop_key, ABSENT))
    if stops and job and job.state in FINISHED and run.trace:
        sitting.trace_end(sitting.notes(), job.state)

    if following:
        yield from _follow(sitting, following)
        sitting.call_again()
    elif run.phase != "running":
        yield from _PHASES[run.phase](sitting)
    else:
        if not turn.state:
            sitting.announce_start()
        if execution := (yield from run_code(sitting, definition, execution, is_current)):
            execution.token, execution.presumed = run.token, bodies[0] if turn.early else b""
            if run.steps == len(execution.flow.steps) and (awaited := execution.lone_job):
                turn.watch = Watch(awaited)
    if execution and run.phase == "running":
        executions.keep(id, execution, core.link.clock())
    if run.phase != "running":
        _wind_up(sitting)
    turn.state = b"" if run.phase == "over" and sitting.job is None else json.encode(run)


def _is_of_use(execution: Execution, run: RunState, bodies: list[bytes]) -> bool:
    is_misled = execution.presumed and execution.token != run.token and execution.presumed not in bodies
    return execution.life == run.life and run.phase == "running" and not is_misled


def _is_replaced(job: Row) -> bool:
    """Such a job is as good as gone: it cannot be retried, and it is pruned with its heir, without a word."""
    return job.state == "done" and bool(decode_notes(job.notes).merged_into)


def _heed_job(run: RunState, job: Row | None, stops: list[Owed], is_new: bool) -> None:
    """Something else may have ended it, and it may even have been retried since."""
    run.owed += [owed for owed in stops if owed.addresses]
    if is_new and not is_waiting(job):
        run.phase = "over"
    elif stops or (run.phase == "running" and not is_waiting(job)):
        run.failure, run.stalled = None, False
        if run.phase in ("running", "cancelling", "settling"):
            run.phase, run.cursor = "cancelling", run.steps


def _wind_up(sitting: Sitting) -> None:
    run, turn = sitting.run, sitting.turn
    if run.phase in ("over", "stuck"):
        turn.writes += [write for owed in run.owed for to in owed.addresses for write in to.deliver(owed.outcome)]
        run.owed = []
    # Jobs that end together may write to one record, which a change may name only once. The last word stands.
    last = {write.key: write for write in turn.writes if isinstance(write, Put | Delete)}
    turn.writes = [write for write in turn.writes if not isinstance(write, Put | Delete) or last[write.key] is write]


def _follow(sitting: Sitting, following: dict[str, str]) -> Procedure[None]:
    """Steps whose work other jobs do, because of a unique key or a batch. Those jobs are asked to report as well."""
    turn, keys_by_job = sitting.turn, defaultdict(list)
    for key, id in following.items():
        keys_by_job[id].append(key)
    jobs: dict[str, Row] = {job.id: job for job in (yield from read(JobsById(list(keys_by_job))))}
    for id, keys in keys_by_job.items():
        addresses = [sitting.address(key) for key in keys]
        if (job := jobs.get(id)) and job.state not in FINISHED:
            notes = decode_notes(job.notes)
            notes.features[STEP] = [*notes.features.get(STEP, ()), *addresses]
            turn.add(rewritten(job, notes))
            continue
        outcome = (
            outcome_of(id, job.state, decode_notes(job.notes), turn.now) if job else Outcome("removed", turn.now, id)
        )
        turn.writes += [write for address in addresses for write in address.deliver(outcome)]


def _after_the_end(sitting: Sitting) -> Procedure[None]:
    """Run again if the job has been retried. Otherwise keep the history for as long as the job."""
    job, turn = sitting.job, sitting.turn
    if job is None:
        records = yield from read(RecordsByPrefix(sitting.history.prefix, _DELETED_PER_TURN))
        turn.writes += [Delete(record.key) for record in records]
        if len(records) == _DELETED_PER_TURN:
            sitting.call_again()
    elif sitting.holds_job:
        sitting.enter("rewinding")
    elif job.state in FINISHED and job.due <= turn.now:
        turn.add(Remove(job))
        sitting.call_again()
    elif job.state in FINISHED and pruned_at(job) != NEVER:
        sitting.remind_at(job.due)


_PHASES: Final[dict[Phase, Callable[[Sitting], Procedure[None]]]] = {
    "cancelling": unwinding.cancel_steps,
    "settling": unwinding.await_steps,
    "undoing": unwinding.undo_steps,
    "stuck": unwinding.retry_undo,
    "over": _after_the_end,
    "rewinding": unwinding.rewind,
}
