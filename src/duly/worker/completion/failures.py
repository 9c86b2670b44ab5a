"""What an error means for a job."""

import sys
import traceback
from contextvars import copy_context
from types import FrameType, TracebackType

from duly.client.core import Core
from duly.client.error_text import describe, is_printable, locate, past_own_frames, storable
from duly.client.retry import Abort, Snooze, leaves_of, pause_after
from duly.client.serialization.codec import explain
from duly.model.errors import InvalidValue
from duly.model.notes import Error, Reason
from duly.model.rows import Row
from duly.worker.run import AttemptFailure, Run


class WorkerLost(Exception):
    """Stands for the crash that killed a job, in the log and in an error tracker. It is never raised."""


def unwrapped(error: BaseException) -> BaseException:
    """A task group wraps what its tasks raise. If that is only `Snooze` and `Abort`, they count, and `Abort` first."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    leaves = leaves_of(error)
    if all(isinstance(leaf, Snooze | Abort) for leaf in leaves):
        return max(leaves, key=lambda leaf: isinstance(leaf, Abort))
    return error


def from_error(run: Run, error: BaseException) -> AttemptFailure:
    if is_abort(error):
        return _from_exception("ABORTED", error, None)
    return _from_exception("FAILED", error, _retry_delay(run, error))


def is_abort(error: BaseException) -> bool:
    return any(isinstance(leaf, Abort) for leaf in leaves_of(error))


def from_bad_arguments(run: Run, error: Exception) -> AttemptFailure:
    """For stored arguments that cannot be read. The decoder's message may quote them, so the log gets its stack."""
    summary = f"its stored arguments do not fit {run.definition.name}"
    stored = InvalidValue(f"{summary}: {explain(error)}")
    stored.__cause__ = error
    logged = InvalidValue(summary).with_traceback(error.__traceback__)
    return AttemptFailure("SCHEMA_MISMATCH", describe(stored), locate(stored), None, logged)


def from_lost_worker(error: Error) -> AttemptFailure:
    return AttemptFailure("WORKER_LOST", error, "a lost worker", None, WorkerLost(error.message))


def report_to_tracker(core: Core, job: Row, failure: AttemptFailure) -> None:
    """Tell the error tracker, if there is one, of a failure. That takes milliseconds, on the calling thread."""
    if (reporter := core.ports.error_reporter()) and failure.exception is not None:
        failure.context.run(reporter.report, job, failure.exception, failure.retry_in is None)


def timeout_error(run: Run) -> TimeoutError:
    return TimeoutError(f"the attempt ran longer than its timeout of {run.timeout:g} s")


def from_timeout(run: Run, interruption: BaseException | None) -> AttemptFailure:
    """The traceback shows where the handler was: when it was interrupted, or now if it runs on."""
    error = timeout_error(run)
    frame = sys._current_frames().get(run.runner) if isinstance(run.runner, int) else None
    error.__traceback__ = interruption.__traceback__ if interruption else _traceback_to(frame)
    lines = traceback.format_tb(error.__traceback__)
    trace = storable("".join(["Traceback (most recent call last):\n", *lines, f"TimeoutError: {error}\n"]))
    context = run.context.copy() if run.context else copy_context()  # the watchdog's thread may be the one asking
    return AttemptFailure(
        "TIMEOUT", Error("TimeoutError", str(error), trace), "a timeout", _retry_delay(run, error), error, context
    )


def _traceback_to(frame: FrameType | None) -> TracebackType | None:
    trace = None
    while frame:
        trace, frame = TracebackType(trace, frame, frame.f_lasti, frame.f_lineno or 0), frame.f_back
    return trace


def _from_exception(reason: Reason, error: BaseException, retry_in: float | None) -> AttemptFailure:
    """Reading an error runs its author's code, which may raise anything. Such an error is kept from the log."""
    try:
        text = describe(error)
        is_garbled = not is_printable(error)
        error.__traceback__ = past_own_frames(error.__traceback__)
    except BaseException:
        return AttemptFailure(reason, Error(type(error).__name__, "(it cannot be shown)"), locate(error), retry_in)
    return AttemptFailure(reason, text, locate(error), retry_in, error, is_garbled=is_garbled)


def from_remote_error(run: Run, error: Error, abort: bool) -> AttemptFailure:
    """For a remote worker's error. It has no Python class, so `Retry(on=...)` cannot judge it: the worker does."""
    pause = None if abort else _retry_delay(run, RuntimeError(str(error)), of_any_class=True)
    return AttemptFailure("ABORTED" if abort else "FAILED", error, "a remote worker's error", pause)


def _retry_delay(run: Run, error: BaseException, of_any_class: bool = False) -> float | None:
    retry, attempt = run.definition.retry, run.attempt - run.notes.attempts_before_retry
    if not (attempt <= retry.times if of_any_class else retry.allows(attempt, error)):
        return None
    return pause_after(retry, attempt, error, run.task)
