"""Turns an error into an `AttemptFailure`: the text to store, and the delay until the retry."""

import sys
import traceback
from contextvars import copy_context
from types import FrameType, TracebackType
from typing import Final

from msgspec.structs import replace

from duly.client.core import Core
from duly.client.error_text import describe, is_printable, locate, past_own_frames, storable
from duly.client.job_retry import policy_of, times_of
from duly.client.retry import Abort, LimitLike, Snooze, leaves_of, pause_after
from duly.client.serialization.errors import explain
from duly.model.errors import InvalidValue
from duly.model.notes import Error, Reason
from duly.model.rows import Row
from duly.worker.run_state import AttemptFailure, RunState

_INTERRUPTERS: Final = ("_before_instruction", "_raise_pending")


class WorkerLost(Exception):
    """Represents the crash that killed a job, in the log and in an error tracker. It is never raised."""


def unwrapped(error: BaseException) -> BaseException:
    """Return the `Abort`, or else the `Snooze`, from an exception group that holds nothing else; or `error` itself."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    leaves = leaves_of(error)
    if all(isinstance(leaf, Snooze | Abort) for leaf in leaves):
        return max(leaves, key=lambda leaf: isinstance(leaf, Abort))
    return error


def limit_pauses(error: BaseException, now: int) -> list[tuple[LimitLike | str, float]]:
    """Return each limit that a `Snooze` names, with the seconds to pause it. An exception group may hold several."""
    snoozes = [leaf for leaf in leaves_of(error) if isinstance(leaf, Snooze)]
    return [(each.limit, each.seconds_from(now)) for each in snoozes if each.limit is not None]


def from_error(run: RunState, error: BaseException) -> AttemptFailure:
    """Return the failure for an exception that a handler raised."""
    if is_abort(error):
        failure = _from_exception("ABORTED", error, None)
    else:
        failure = _from_exception("FAILED", error, _retry_delay(run, error))
    return replace(failure, exception=None, is_reported=True) if run.definition.reports_errors else failure


def is_abort(error: BaseException) -> bool:
    return any(isinstance(leaf, Abort) for leaf in leaves_of(error))


def reject_arguments(run: RunState, error: Exception, now: int) -> AttemptFailure:
    """Fail a run for good because its stored arguments cannot be decoded, and return the failure.

    The decoder's message may quote the arguments, so it is stored with the job, and the log gets only the stack.
    """
    summary = f"its stored arguments do not fit {run.definition.name}"
    stored = InvalidValue(f"{summary}: {explain(error)}")
    stored.__cause__ = error
    logged = InvalidValue(summary).with_traceback(error.__traceback__)
    run.failure, run.ended = AttemptFailure("SCHEMA_MISMATCH", describe(stored), locate(stored), None, logged), now
    return run.failure


def from_lost_worker(error: Error) -> AttemptFailure:
    return AttemptFailure("WORKER_LOST", error, "a lost worker", None, WorkerLost(error.message))


def report_to_tracker(core: Core, job: Row, failure: AttemptFailure) -> None:
    """Tell the error tracker, if there is one, of a failure. That takes milliseconds, on the calling thread."""
    if (tracker := core.ports.error_reporter()) and failure.exception is not None:
        failure.context.run(tracker.report, job, failure.exception, failure.retry_in is None)


def timeout_error(run: RunState) -> TimeoutError:
    return TimeoutError(f"the attempt ran longer than its timeout of {run.timeout:g} s")


def from_timeout(run: RunState, interruption: BaseException | None) -> AttemptFailure:
    """Return the failure for a timeout.

    Its traceback shows where the handler was interrupted, or where it is now if it is still running.
    """
    error = timeout_error(run)
    frame = sys._current_frames().get(run.runner) if isinstance(run.runner, int) else None
    error.__traceback__ = _traceback_of(interruption) if interruption else _traceback_to(frame)
    lines = traceback.format_tb(error.__traceback__)
    trace = storable("".join(["Traceback (most recent call last):\n", *lines, f"TimeoutError: {error}\n"]))
    context = run.context.copy() if run.context else copy_context()  # the watchdog's thread may be the one asking
    stored = Error("TimeoutError", str(error), trace)
    return AttemptFailure("TIMEOUT", stored, "a timeout", _retry_delay(run, error), error, context)


def _traceback_of(interruption: BaseException) -> TracebackType | None:
    """Return an interruption's traceback, cut to end in the interrupted code and not in the callback that raised it."""
    step = interruption.__traceback__
    while step and step.tb_next:
        if step.tb_next.tb_next is None and step.tb_next.tb_frame.f_code.co_name in _INTERRUPTERS:
            step.tb_next = None
        step = step.tb_next
    return interruption.__traceback__


def _traceback_to(frame: FrameType | None) -> TracebackType | None:
    trace = None
    while frame:
        trace, frame = TracebackType(trace, frame, frame.f_lasti, frame.f_lineno or 0), frame.f_back
    return trace


def _from_exception(reason: Reason, error: BaseException, retry_in: float | None) -> AttemptFailure:
    """Describe an exception. That runs its `__str__`, which may raise; the exception is then kept from the log."""
    try:
        text = describe(error)
        is_garbled = not is_printable(error)
        error.__traceback__ = past_own_frames(error.__traceback__)
    except BaseException:
        return AttemptFailure(reason, Error(type(error).__name__, "(it cannot be shown)"), locate(error), retry_in)
    return AttemptFailure(reason, text, locate(error), retry_in, error, is_garbled=is_garbled)


def from_remote_error(run: RunState, error: Error, abort: bool) -> AttemptFailure:
    """Return the failure that an HTTP worker reports. Its error has no Python class, so `Retry(on=...)` is ignored."""
    delay = None if abort else _retry_delay(run, RuntimeError(str(error)), of_any_class=True)
    return AttemptFailure("ABORTED" if abort else "FAILED", error, "a remote worker's error", delay)


def is_last_attempt(run: RunState) -> bool:
    """Return whether the job has no retry left after this attempt."""
    return run.attempt - run.notes.attempts_before_retry > times_of(run.definition.retry, run.notes.retry)


def is_retried(run: RunState, error: BaseException) -> bool:
    """Return whether the job's policy allows a retry after this attempt has raised `error`."""
    retry = policy_of(run.definition.retry, run.notes.retry, error)
    return retry.allows(run.attempt - run.notes.attempts_before_retry, error)


def _retry_delay(run: RunState, error: BaseException, of_any_class: bool = False) -> float | None:
    """Return the seconds until the retry, or None if there is to be none."""
    may_retry = not is_last_attempt(run) if of_any_class else is_retried(run, error)
    if not may_retry:
        return None
    retry = policy_of(run.definition.retry, run.notes.retry, error)
    return pause_after(retry, run.attempt - run.notes.attempts_before_retry, error, run.task)
