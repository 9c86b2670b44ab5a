"""The keeper of one run of a workflow."""

import os
from collections.abc import Callable
from time import monotonic
from typing import Final

from msgspec import json

from duly.client.core import Core
from duly.client.extend.keepers import Turn, Watch, busy_key
from duly.client.tasks.definition import Definition
from duly.features.workflow import compensation, deadlocks, pruning, retries
from duly.features.workflow.cache import ExecutionCache
from duly.features.workflow.execution import Execution
from duly.features.workflow.followed_jobs import follow
from duly.features.workflow.history import History
from duly.features.workflow.names import (
    DEADLOCK_MESSAGE,
    KEEPER_PREFIX,
    OUTCOME_MESSAGE,
    RETRIED_MESSAGE,
    STOP_MESSAGE,
    is_waiting,
)
from duly.features.workflow.run_state import PendingNotice, Phase, RunState, decode_state
from duly.features.workflow.running_phase import run_code
from duly.features.workflow.turn import WorkflowTurn
from duly.model.clock import SECOND
from duly.model.notes import decode_notes
from duly.model.reads import JobsById, Read, RecordsByKey
from duly.model.rows import FINISHED, Row
from duly.model.writes import ABSENT, Check, Delete, Put
from duly.runtime.procedures import Procedure, Request, read

_MAY_HAVE_LAPSED: Final = 4 * SECOND  # a message this old may be one that another worker is still busy with


def run_turn(core: Core, definition: Definition, executions: ExecutionCache, turn: Turn) -> Procedure[None]:
    if turn.inline and len(turn.messages) > 1:
        return turn.messages.clear()
    id, began = turn.key.removeprefix(KEEPER_PREFIX), monotonic()
    history, bodies = History(id), [message.body for message in turn.messages]
    unread = history.add_from_messages([body for body in bodies if body.startswith(OUTCOME_MESSAGE)])
    stops = [
        json.decode(body.removeprefix(STOP_MESSAGE), type=PendingNotice)
        for body in bodies
        if body.startswith(STOP_MESSAGE)
    ]
    retried = [body for body in bodies if body.startswith(RETRIED_MESSAGE)]
    run = decode_state(turn.state) if turn.state else RunState(turn.now)
    checks = not turn.inline and (0 < run.check_at <= turn.now or DEADLOCK_MESSAGE in bodies)
    is_late = bool(turn.messages) and turn.messages[0].due < turn.now - _MAY_HAVE_LAPSED
    if is_late and run.phase == "running" and not (stops or turn.refused):
        busy = yield from read(RecordsByKey([busy_key(turn.key)]))
        if busy and busy[0].value == turn.state:
            turn.is_postponed = True
            return None
    execution = executions.take(id)
    if execution and (stops or not _is_reusable(execution, run, bodies)):
        execution.close()
        execution = None
    is_current = execution is not None and execution.turn_id == run.turn_id
    job: Row | None = None
    following = {}
    # Otherwise the job is still in hand, or a message will say that it is not.
    if unread or retried or checks or run.stalled or not is_current:
        if turn.inline:
            if execution:
                executions.put(id, execution, core.client.clock())
            turn.messages.clear()
            return None
        reads: list[Read] = [JobsById([id], bodies=execution is None and run.phase == "running")]
        found = (yield Request(reads=[*reads, RecordsByKey(unread)] if unread else reads)).reads
        job = found[0][0] if found[0] and not _is_replaced(found[0][0]) else None
        outcomes = history.add_from_records(found[1]) if unread else {}
        following = {key: outcome for key, outcome in outcomes.items() if outcome.state == "follows"}
        _sync_with_job(run, job, stops, is_new=not turn.state)
    run.turn_id, run.latest = os.urandom(6).hex(), max(run.latest, turn.now)
    was_running = run.phase == "running"
    workflow = WorkflowTurn(core, turn, run, job, history, began)
    if turn.inline:  # a stop may be waiting in the inbox
        turn.add(Check(history.stop_key, ABSENT))
    if stops and job and job.state in FINISHED and run.trace:
        workflow.trace_end(workflow.notes(), job.state)

    if following or retried or checks:  # each has a turn to itself, because a turn's reads do not see its writes
        if following:
            turn.messages = [message for message in turn.messages if not message.body.startswith(RETRIED_MESSAGE)]
            yield from follow(workflow, following)
        else:
            yield from retries.handle_retried(workflow) if retried else deadlocks.check(workflow)
        workflow.schedule_turn()
        if execution and is_current:  # it has not heard this turn's news, so it must read the outcomes again
            execution.turn_id, execution.unconfirmed_message, execution.known_unfinished = run.turn_id, b"", None
    elif run.holds_retried and run.phase in ("over", "stuck") and (job is None or job.state in FINISHED):
        yield from retries.resume_or_clear_line(workflow)
    elif run.phase != "running":
        yield from _PHASES[run.phase](workflow)
    else:
        if not turn.state:
            workflow.report_start()
        if execution := (yield from run_code(workflow, definition, execution, is_current)):
            execution.turn_id, execution.unconfirmed_message = run.turn_id, bodies[0] if turn.inline else b""
            if run.steps == len(execution.flow.steps) and (awaited := execution.sole_awaited_job):
                turn.watch = Watch(awaited)
    if execution and run.phase == "running":
        executions.put(id, execution, core.client.clock())
    turn.writes += workflow.shared_jobs.writes()
    if not (was_running and run.phase == "running"):
        _finish_writes(workflow)
    is_gone = run.phase == "over" and workflow.job is None and not run.holds_retried
    turn.state = b"" if is_gone else json.encode(run)
    return None


def _is_reusable(execution: Execution, run: RunState, bodies: list[bytes]) -> bool:
    is_misled = (
        execution.unconfirmed_message
        and execution.turn_id != run.turn_id
        and execution.unconfirmed_message not in bodies
    )
    return execution.generation == run.generation and run.phase == "running" and not is_misled


def _is_replaced(job: Row) -> bool:
    """Such a job is as good as gone: it cannot be retried, and it is pruned with its heir, without a word."""
    return job.state == "done" and bool(decode_notes(job.notes).merged_into)


def _sync_with_job(run: RunState, job: Row | None, stops: list[PendingNotice], is_new: bool) -> None:
    """Something else may have ended it, and it may even have been retried since."""
    run.pending_notices += [notice for notice in stops if notice.addresses]
    if is_new and not is_waiting(job):
        run.phase = "over"
    elif stops or (run.phase == "running" and not is_waiting(job)):
        run.failure, run.stalled, run.resumes = None, False, False
        if run.phase in ("running", "cancelling", "settling"):
            run.phase, run.cursor = "cancelling", run.steps


def _finish_writes(workflow: WorkflowTurn) -> None:
    run, turn = workflow.run, workflow.turn
    if run.phase in ("over", "stuck"):
        turn.writes += [
            write for notice in run.pending_notices for to in notice.addresses for write in to.deliver(notice.outcome)
        ]
        run.pending_notices = []
    # Jobs that end together may write to one record, which a change may name only once. The last word stands.
    last = {write.key: write for write in turn.writes if isinstance(write, Put | Delete)}
    turn.writes = [write for write in turn.writes if not isinstance(write, Put | Delete) or last[write.key] is write]


_PHASES: Final[dict[Phase, Callable[[WorkflowTurn], Procedure[None]]]] = {
    "cancelling": compensation.cancel_steps,
    "settling": compensation.await_steps,
    "undoing": compensation.undo_steps,
    "stuck": compensation.retry_undo,
    "over": pruning.retry_or_prune,
    "rewinding": retries.rewind,
}
