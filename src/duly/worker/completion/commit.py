"""Commits the outcomes of a batch of runs, and then reports them. This runs on the worker's thread."""

from collections.abc import Callable
from typing import TypeAlias

from duly.client.core import Core
from duly.client.extend.plan import Cause
from duly.model.writes import Change, Refusal
from duly.runtime.procedures import Procedure, Request
from duly.worker.completion.outcomes import plan_outcome
from duly.worker.completion.reporter import JobReporter
from duly.worker.completion.stats import StatsBuffer, due_since
from duly.worker.run import Run

Refusals: TypeAlias = dict[int, Refusal]
"""The changes that the store refused, by their index in the batch."""

BatchCommit: TypeAlias = Callable[[list[Change]], Procedure[Refusals]]
"""Commits outcomes that come with messages for keepers. It may merge them into fewer changes."""


def commit_outcomes(core: Core, runs: list[Run], commit: BatchCommit, is_stopping: bool) -> Procedure[Refusals]:
    """Plan one change for each run, and send them all."""
    changes: list[Change] = []
    transfers = {}
    for run in runs:
        if run.permit and (transfer := run.permit.prepare_transfer(run)):
            transfers[len(changes)] = transfer
        plan = run.plan_outcome or plan_outcome
        run.cause, change = (
            plan_with_stream(core, run, plan, is_stopping) if run.stream else plan(core, run, is_stopping)
        )
        changes.append(change)
    # A job that its handler has completed may still be locked by that transaction, so it must not be merged.
    if not transfers and tuple in map(type, changes) and not any(run.completed for run in runs):
        return (yield from commit(changes))
    for index, transfer in transfers.items():
        changes[index] = transfer.add_to(changes[index])
    answer = yield Request(changes)
    refusals = dict(answer.refusals)
    for index, transfer in transfers.items():
        if refusal := transfer.conclude(answer, refusals.get(index)):
            refusals[index] = refusal
    return refusals


def plan_with_stream(
    core: Core, run: Run, plan: Callable[[Core, Run, bool], tuple[Cause, Change]], is_stopping: bool = False
) -> tuple[Cause, Change]:
    """Plan an outcome that also stores the run's last items, so that no reader sees the end before them."""
    if (stream := run.stream) is None:
        return plan(core, run, is_stopping)
    stream.mark(run.notes)
    cause, change = plan(core, run, is_stopping)
    return cause, stream.add_rest(change)


def report_outcomes(core: Core, runs: list[Run], reporter: JobReporter, stats: StatsBuffer) -> None:
    """Close runs whose outcomes are stored, add them to the metrics, and emit their log lines and events."""
    clock, wants_successes, times = core.client.clock, reporter.wants_successes, stats.times_for(len(runs))
    for run in runs:
        run.is_closed, run.stream = True, None  # the writer holds the run, and a cycle would wait for the collector
        job, cause, started = run.row, run.cause or "done", run.started
        if started:
            due = due_since(job, run.notes) if job.notes else job.due
            times[job.queue, job.task, cause].extend((started - due, (run.ended or clock()) - started, job.id))
            if wants_successes or cause != "done" or run.result_error:
                reporter.report(cause, job, run.notes, run.failure)
                if run.ended:
                    run.failure = None  # its traceback holds the run, and a cycle would wait for the garbage collector
        elif cause != "interrupt":
            reporter.count_and_report(cause, job, run.notes, run.failure)
