"""The keeper of one run of a workflow."""

import os
from collections.abc import Callable
from time import monotonic
from typing import Final

from msgspec import json

from duly.client.core import Core
from duly.client.definition import Definition
from duly.client.graves import pruned_at
from duly.client.keepers import Turn, Watch, busy_key
from duly.features.unique.sharing import user_of
from duly.features.workflow import deadlocks, results, retrying, unwinding
from duly.features.workflow.cache import Executions
from duly.features.workflow.execution import Execution
from duly.features.workflow.following import follow
from duly.features.workflow.history import (
    FIND_DEADLOCK,
    KEEPER,
    NEWS,
    RETRIED,
    STOP,
    History,
    Owed,
    Phase,
    RunState,
    decode_state,
    is_waiting,
)
from duly.features.workflow.running import run_code
from duly.features.workflow.sitting import Sitting
from duly.model.clock import NEVER, SECOND
from duly.model.notes import decode_notes
from duly.model.reads import JobsById, Read, RecordsByKey, RecordsByPrefix
from duly.model.rows import FINISHED, Row
from duly.model.writes import ABSENT, Check, Delete, Put, Remove
from duly.store.procedures import Procedure, Request, read

_DELETED_PER_TURN: Final = 1000
_MAY_HAVE_LAPSED: Final = 4 * SECOND  # a message this old may be one that another worker is still busy with


def keep(core: Core, definition: Definition, executions: Executions, turn: Turn) -> Procedure[None]:
    if turn.early and len(turn.messages) > 1:
        return turn.messages.clear()
    id, began = turn.key.removeprefix(KEEPER), monotonic()
    history, bodies = History(id), [message.body for message in turn.messages]
    unread = history.hear([body for body in bodies if body.startswith(NEWS)])
    stops = [json.decode(body.removeprefix(STOP), type=Owed) for body in bodies if body.startswith(STOP)]
    retried = [body for body in bodies if body.startswith(RETRIED)]
    run = decode_state(turn.state) if turn.state else RunState(turn.now)
    checks = not turn.early and (0 < run.check_at <= turn.now or FIND_DEADLOCK in bodies)
    is_late = bool(turn.messages) and turn.messages[0].due < turn.now - _MAY_HAVE_LAPSED
    if is_late and run.phase == "running" and not (stops or turn.refused):
        busy = yield from read(RecordsByKey([busy_key(turn.key)]))
        if busy and busy[0].value == turn.state:
            turn.is_postponed = True
            return None
    execution = executions.take(id)
    if execution and (stops or not _is_of_use(execution, run, bodies)):
        execution.close()
        execution = None
    is_current = execution is not None and execution.token == run.token
    job: Row | None = None
    following = {}
    # Otherwise the job is still in hand, or a message will say that it is not.
    if unread or retried or checks or run.stalled or not is_current:
        if turn.early:
            if execution:
                executions.keep(id, execution, core.link.clock())
            turn.messages.clear()
            return None
        reads: list[Read] = [JobsById([id], bodies=execution is None and run.phase == "running")]
        found = (yield Request(reads=[*reads, RecordsByKey(unread)] if unread else reads)).reads
        job = found[0][0] if found[0] and not _is_replaced(found[0][0]) else None
        outcomes = history.learn(found[1]) if unread else {}
        following = {key: outcome for key, outcome in outcomes.items() if outcome.state == "follows"}
        _heed_job(run, job, stops, is_new=not turn.state)
    run.token, run.latest = os.urandom(6).hex(), max(run.latest, turn.now)
    was_running = run.phase == "running"
    sitting = Sitting(core, turn, run, job, history, began)
    if turn.early:  # a stop may be waiting in the inbox
        turn.add(Check(history.stop_key, ABSENT))
    if stops and job and job.state in FINISHED and run.trace:
        sitting.trace_end(sitting.notes(), job.state)

    if following or retried or checks:  # each has a turn to itself, because a turn's reads do not see its writes
        if following:
            turn.messages = [message for message in turn.messages if not message.body.startswith(RETRIED)]
            yield from follow(sitting, following)
        else:
            yield from retrying.heed_retried(sitting) if retried else deadlocks.check(sitting)
        sitting.call_again()
        if execution and is_current:  # it has not heard this turn's news, so it must read the outcomes again
            execution.token, execution.presumed, execution.in_vain = run.token, b"", None
    elif run.holds_retried and run.phase in ("over", "stuck") and (job is None or job.state in FINISHED):
        yield from retrying.resume_or_clear_line(sitting)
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
    turn.writes += sitting.shares.writes()
    if not (was_running and run.phase == "running"):
        _wind_up(sitting)
    is_gone = run.phase == "over" and sitting.job is None and not run.holds_retried
    turn.state = b"" if is_gone else json.encode(run)
    return None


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
        run.failure, run.stalled, run.resumes = None, False, False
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


def _after_the_end(sitting: Sitting) -> Procedure[None]:
    """Run again if the job has been retried. Otherwise keep the history for as long as the job."""
    job, turn = sitting.job, sitting.turn
    if job is None:
        yield from _delete_history(sitting)
    elif sitting.holds_job:
        sitting.enter("rewinding")
    elif job.state in FINISHED and job.due <= turn.now:
        turn.add(Remove(job))
        sitting.call_again()
    elif job.state in FINISHED and pruned_at(job) != NEVER:
        sitting.remind_at(job.due)


def _delete_history(sitting: Sitting) -> Procedure[None]:
    """Delete a page of the history, and let go of the shares, child workflows and results that it kept."""
    turn = sitting.turn
    records = yield from read(RecordsByPrefix(sitting.history.prefix, _DELETED_PER_TURN))
    steps, outcomes = sitting.history.parse(records)
    shared = [(index, step.job) for index, step in steps if step.shared]
    yield from sitting.shares.load(job for _, job in shared)
    for index, id in shared:
        sitting.shares.forget(id, user_of(sitting.id, index))
    if cancelled := list({outcome.job for outcome in outcomes if outcome.state == "cancelled" and outcome.job}):
        for job in (yield from read(JobsById(cancelled))):
            retrying.let_go(sitting, job)
    yield from results.let_go(turn, sitting.id, records)
    turn.writes += [Delete(record.key) for record in records]
    if len(records) == _DELETED_PER_TURN:
        sitting.call_again()


_PHASES: Final[dict[Phase, Callable[[Sitting], Procedure[None]]]] = {
    "cancelling": unwinding.cancel_steps,
    "settling": unwinding.await_steps,
    "undoing": unwinding.undo_steps,
    "stuck": unwinding.retry_undo,
    "over": _after_the_end,
    "rewinding": retrying.rewind,
}
