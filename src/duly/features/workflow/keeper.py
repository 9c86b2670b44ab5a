"""The keeper of one run of a workflow. A turn reads the run's messages, and does the work of the run's phase.

The usual turn is short: one message brings a step's result, the coroutine is in the cache, and it makes the next step.
That needs no read, so it can be an inline turn, which commits together with the step's outcome.
"""

import os
from collections.abc import Callable
from typing import Final

from msgspec import Struct, json

from duly.client.core import Core
from duly.client.extend.keepers import Turn, Watch, busy_key
from duly.client.tasks.definition import Definition
from duly.features.workflow import compensation, deadlocks, pruning, restarts, retries
from duly.features.workflow.cache import LONGEST_ROTATION, ExecutionCache
from duly.features.workflow.execution import Execution
from duly.features.workflow.followed_jobs import follow
from duly.features.workflow.history import Outcome
from duly.features.workflow.names import DEADLOCK_MESSAGE, OUTCOME_MESSAGE, RETRIED_MESSAGE, STOP_MESSAGE, is_waiting
from duly.features.workflow.run_state import PendingNotice, Phase, RunState, encode_state
from duly.features.workflow.running_phase import run_code
from duly.features.workflow.turn import WorkflowTurn
from duly.model.clock import SECOND
from duly.model.notes import decode_notes
from duly.model.reads import JobsById, Read, RecordsByKey
from duly.model.rows import FINISHED, Row
from duly.model.writes import ABSENT, Check
from duly.runtime.procedures import Procedure, Request, read

_MAY_HAVE_LAPSED: Final = 4 * SECOND  # a message this old may be one that another worker is still busy with


class _Work(Struct, gc=False):
    """What a turn must attend to, apart from the outcomes that came in its messages."""

    unread: list[str] = []  # the keys of outcomes that did not come in their messages
    stops: list[PendingNotice] = []  # one for each time that the run's job was ended from outside
    has_retried_jobs: bool = False
    checks_deadlock: bool = False


def run_turn(core: Core, definition: Definition, executions: ExecutionCache, turn: Turn) -> Procedure[None]:
    """Take one turn. Clearing the messages of an inline turn declines it, so that a normal turn follows."""
    if turn.inline and len(turn.messages) > 1:
        turn.messages.clear()
        return
    workflow = WorkflowTurn(core, definition, turn)
    run, work = workflow.run, _read_messages(workflow)
    is_late = turn.messages and turn.messages[0].due < turn.now - _MAY_HAVE_LAPSED
    if is_late and run.phase == "running" and not (work.stops or turn.refused) and (yield from _is_busy(turn)):
        turn.is_postponed = True
        return

    execution = executions.take(workflow.id)
    if execution and (work.stops or not _is_reusable(execution, run, turn)):
        execution.close()
        execution = None
    is_current = execution is not None and execution.turn_id == run.turn_id

    # With a current coroutine the job need not be read: if anything ends it, a message will say so.
    following = {}
    if not is_current or run.stalled or work.unread or work.has_retried_jobs or work.checks_deadlock:
        if turn.inline:  # it cannot read
            if execution:
                executions.put(workflow.id, execution, core.client.clock())
            turn.messages.clear()
            return
        following = yield from _read_job_and_outcomes(workflow, work, with_body=execution is None)
    if turn.inline:  # it does not see the inbox, where a stop may be waiting
        turn.writes.append(Check(workflow.history.stop_key, ABSENT))
    run.turn_id, run.latest = os.urandom(6).hex(), max(run.latest, turn.now)
    was_running = run.phase == "running"

    if following or work.has_retried_jobs or work.checks_deadlock:
        yield from _do_side_work(workflow, work, following)
        if run.announced is not None:
            run.announced = list({*run.announced, *workflow.announced()})
        if execution and is_current:  # it has not been given this turn's outcomes, so it must read them
            execution.turn_id, execution.unconfirmed_message, execution.known_unfinished = run.turn_id, b"", None
    elif not was_running:
        yield from _run_phase(workflow)
    elif execution := (yield from run_code(workflow, execution, is_current)):
        execution.turn_id = run.turn_id
        execution.unconfirmed_message = turn.messages[0].body if turn.inline else b""
        if (awaited := execution.sole_awaited_job) and _needs_no_reads(run, execution):
            turn.watch = Watch(awaited, lasts=LONGEST_ROTATION)  # so that the next turn can be inline

    run = workflow.run  # a restart replaces it
    if execution and run.phase == "running":
        executions.put(workflow.id, execution, core.client.clock())
    workflow.store_shared_jobs()
    if not (was_running and run.phase == "running"):
        _finish_writes(workflow)
    is_gone = run.phase == "over" and workflow.job is None and not run.holds_retried
    turn.state = b"" if is_gone else encode_state(run)


def _read_messages(workflow: WorkflowTurn) -> _Work:
    """Add the outcomes in the turn's messages to the history, and return what else there is to do."""
    turn, work = workflow.turn, _Work()
    for message in turn.messages:
        body = message.body
        if body.startswith(OUTCOME_MESSAGE):
            if key := workflow.history.add_from_message(body):
                work.unread.append(key)
        elif body.startswith(STOP_MESSAGE):
            work.stops.append(json.decode(body.removeprefix(STOP_MESSAGE), type=PendingNotice))
        elif body.startswith(RETRIED_MESSAGE):
            work.has_retried_jobs = True
        elif body == DEADLOCK_MESSAGE:
            work.checks_deadlock = True
    work.checks_deadlock = not turn.inline and (work.checks_deadlock or 0 < workflow.run.check_at <= turn.now)
    return work


def _is_busy(turn: Turn) -> Procedure[bool]:
    """Whether another worker is still running slow code for this same turn, although its claim has lapsed."""
    busy = yield from read(RecordsByKey([busy_key(turn.key)]))
    return bool(busy) and busy[0].value == turn.state


def _is_reusable(execution: Execution, run: RunState, turn: Turn) -> bool:
    """Whether a cached coroutine can go on, so that the run need not be replayed."""
    if execution.generation != run.generation or run.phase != "running":
        return False
    if execution.turn_id == run.turn_id or not execution.unconfirmed_message:
        return True
    # An inline turn gave it an outcome, and may not have committed. That outcome is true if it has now really come.
    return any(message.body == execution.unconfirmed_message for message in turn.messages)


def _needs_no_reads(run: RunState, execution: Execution) -> bool:
    """Whether the code is at the end of its history, with no cleanup under way."""
    scheduler = execution.scheduler
    if not scheduler.has_forked:
        return run.steps == len(scheduler.steps)
    scanned = max(execution.scanned, scheduler.steps_before_fork) + len(execution.just_begun)
    return scanned >= run.steps and not execution.unclaimed and run.dropped_cleaned == len(scheduler.dropped)


def _read_job_and_outcomes(workflow: WorkflowTurn, work: _Work, with_body: bool) -> Procedure[dict[str, Outcome]]:
    """Read the run's job and the unread outcomes. Return, by key, those outcomes that say to follow another job."""
    run = workflow.run
    reads: list[Read] = [JobsById([workflow.id], bodies=with_body and run.phase == "running")]
    if work.unread:
        reads.append(RecordsByKey(list(dict.fromkeys(work.unread))))
    jobs, *records = (yield Request(reads=reads)).reads
    job = workflow.job = jobs[0] if jobs and not _is_replaced(jobs[0]) else None
    _sync_with_job(run, job, work.stops, is_new=not workflow.turn.state)
    if work.stops and job and job.state in FINISHED and run.trace:
        workflow.trace_end(workflow.notes(), job.state)
    outcomes = workflow.history.add_from_records(records[0]) if records else {}
    return {key: outcome for key, outcome in outcomes.items() if outcome.state == "follows"}


def _is_replaced(job: Row) -> bool:
    """Whether another job has replaced this one.

    It then counts as gone: it is never retried, and is pruned silently.
    """
    return job.state == "done" and bool(decode_notes(job.notes).merged_into)


def _sync_with_job(run: RunState, job: Row | None, stops: list[PendingNotice], is_new: bool) -> None:
    """Bring the phase in line with the job, which may have been ended from outside, and even retried since."""
    run.pending_notices += [notice for notice in stops if notice.addresses]
    if is_new and not is_waiting(job):
        run.phase = "over"
    elif stops or (run.phase == "running" and not is_waiting(job)):
        run.failure, run.stalled, run.resumes = None, False, False
        if run.phase in ("running", "cancelling", "settling"):
            run.phase, run.cursor = "cancelling", run.steps


def _do_side_work(workflow: WorkflowTurn, work: _Work, following: dict[str, Outcome]) -> Procedure[None]:
    """Do one piece of work that belongs to no phase. It takes a whole turn, as a turn's reads do not see its writes."""
    turn = workflow.turn
    if following:
        turn.messages = [message for message in turn.messages if not message.body.startswith(RETRIED_MESSAGE)]
        yield from follow(workflow, following)
    elif work.has_retried_jobs:
        yield from retries.handle_retried(workflow)
    else:
        yield from deadlocks.check(workflow)
    workflow.turn.schedule()


def _run_phase(workflow: WorkflowTurn) -> Procedure[None]:
    """Do a turn's work in any phase but "running"."""
    run, job = workflow.run, workflow.job
    if run.holds_retried and run.phase in ("over", "stuck") and (job is None or job.state in FINISHED):
        return retries.resume_or_clear_line(workflow)
    return _PHASES[run.phase](workflow)


def _finish_writes(workflow: WorkflowTurn) -> None:
    """Tell the parents of a run that has ended, and leave only the last write to each record."""
    run, turn = workflow.run, workflow.turn
    if run.phase in ("over", "stuck"):
        for notice in run.pending_notices:
            for address in notice.addresses:
                turn.writes += address.deliver(notice.outcome)
        run.pending_notices = []
    workflow.keep_last_writes()


_PHASES: Final[dict[Phase, Callable[[WorkflowTurn], Procedure[None]]]] = {
    "cancelling": compensation.cancel_steps,
    "settling": compensation.await_steps,
    "undoing": compensation.undo_steps,
    "stuck": compensation.retry_undo,
    "over": pruning.retry_or_prune,
    "rewinding": retries.rewind,
    "restarting": restarts.clear_history,
}
