"""Runs plugins' `before_perform` and `after_perform` as middleware, so in the job's slot, context and timeout."""

from collections.abc import Awaitable, Callable, Generator
from contextvars import Context, copy_context
from time import perf_counter
from typing import TYPE_CHECKING, Any, NoReturn, cast

from msgspec.structs import replace

from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.client.extend.middleware import Steps
from duly.client.jobs.control import rewrite_notes
from duly.client.retry import Abort, Snooze
from duly.client.tasks.current import CurrentJob
from duly.features.plugins.plugin import Outcome, PluginHooks
from duly.model.errors import LeaseLost
from duly.model.notes import Error, Failure, Notes

if TYPE_CHECKING:
    from duly.worker.run import Run


class Vetoed(Abort):
    """The error that outer middleware sees of a veto. The job ends as cancelled even if this is caught."""


def perform(plugin: PluginHooks, job: CurrentJob) -> Steps:
    """Middleware that runs one plugin's two hooks around the handler."""
    if plugin.before_perform and (yield from result_of(job, plugin.before_perform(job))) is False:
        yield from veto(job, plugin.title("before_perform"))
    began = perf_counter()
    try:
        result = yield
    except GeneratorExit:
        raise
    except BaseException as error:
        yield from _after_perform(plugin, job, None, error, began)
        raise
    yield from _after_perform(plugin, job, result, None, began)


def _after_perform(
    plugin: PluginHooks, job: CurrentJob, result: object, error: BaseException | None, began: float
) -> Steps:
    if plugin.after_perform is None:
        return
    status: Any
    if isinstance(error, Vetoed):
        status = "vetoed"
    elif job.cancelled:
        status = "stopped"
    else:
        status = "done" if error is None else "snoozed" if isinstance(error, Snooze) else "failed"
    try:
        yield from result_of(job, plugin.after_perform(job, Outcome(status, result, error, perf_counter() - began)))
    except GeneratorExit:
        raise
    except BaseException as fault:  # whatever it is, it must not make a job that has run run again
        log_failure(plugin.title("after_perform"), job.id, fault)


def log_failure(hook: str, id: str, error: BaseException) -> None:
    log.error("%s raised %s for job %s, which goes on as if it had not", hook, locate(error), id)


def result_of(job: CurrentJob, returned: object) -> Steps:
    """Return a hook's result, awaited if need be. Context variables that it set on the loop are copied back."""
    if returned is None or not isinstance(returned, Awaitable):
        return returned
    run = run_of(job)
    if run.definition.is_async:
        return (yield returned)
    if job.cancelled:  # the worker would cancel whatever this job gave it to await
        return run.owner.core.events.background_loop.run(returned)
    result, context = yield _with_context(returned)
    for variable, value in context.items():
        variable.set(value)
    return result


async def _with_context(awaitable: Awaitable[object]) -> tuple[object, Context]:
    return await awaitable, copy_context()


def veto(job: CurrentJob, hook: str) -> Generator[Any, Any, NoReturn]:
    """Mark the job as `app.cancel` would, and leave the reason in its history."""
    run, message = run_of(job), f"{hook} vetoed this job"

    def vetoed(notes: Notes) -> Notes:
        notes = replace(notes, cancel=notes.cancel or "keep", failures=list(notes.failures))
        notes.record(Failure(run.attempt, "ABORTED", Error("Vetoed", message), run.row.place, run.started, run.started))
        return notes

    yield from amend(job, vetoed)
    run.owner.reporter.emit_for_job("job.vetoed", run.row, hook=hook)
    raise Vetoed(message)


def amend(job: CurrentJob, edit: Callable[[Notes], Notes], body: bytes | None = None) -> Steps:
    """Store new notes for a running job, and a new body if one is given, waiting out an outage."""
    run = run_of(job)
    session = run.owner.session
    writing = run.owner.rewrite(run, lambda: replace(rewrite_notes(run.row, edit(run.notes)), body=body))
    if not ((yield session.acall(writing)) if run.definition.is_async else session.call(writing)):
        raise LeaseLost(f"this attempt no longer holds job {job.id}.")


def run_of(job: CurrentJob) -> "Run":
    """Return the worker's own view of the current job."""
    return cast("Run", job)
