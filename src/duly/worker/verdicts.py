"""What an error means for a job."""

import sys
import traceback

from duly.client.errors import describe, locate, storable
from duly.client.retry import Abort, Snooze, pause_after
from duly.model.notes import Error, Reason
from duly.worker.run import Run, Verdict


def final(reason: Reason, error: BaseException) -> Verdict:
    return Verdict(reason, _describe(error), locate(error))


def unwrapped(error: BaseException) -> BaseException:
    """A task group wraps what its tasks raise. If that is only `Snooze` and `Abort`, they count, and `Abort` first."""
    if isinstance(error, BaseExceptionGroup):
        parts = [unwrapped(part) for part in error.exceptions]
        if all(isinstance(part, Snooze | Abort) for part in parts):
            return max(parts, key=lambda part: isinstance(part, Abort))
    return error


def of_error(run: Run, error: BaseException) -> Verdict:
    if isinstance(error, Abort):
        return final("ABORTED", error)
    return Verdict("FAILED", _describe(error), locate(error), _pause(run, error))


def timeout_error(run: Run) -> TimeoutError:
    return TimeoutError(f"the attempt ran longer than its timeout of {run.timeout:g} s")


def of_timeout(run: Run, interruption: BaseException | None) -> Verdict:
    """The traceback shows where the handler was: when it was interrupted, or now if it runs on."""
    error = timeout_error(run)
    frame = sys._current_frames().get(run.runner) if isinstance(run.runner, int) else None
    if interruption:
        lines = traceback.format_tb(interruption.__traceback__)
    else:
        lines = traceback.format_stack(frame) if frame else []
    trace = storable("".join(["Traceback (most recent call last):\n", *lines, f"TimeoutError: {error}\n"]))
    return Verdict("TIMEOUT", Error("TimeoutError", str(error), trace), "a timeout", _pause(run, error))


def _describe(error: BaseException) -> Error:
    """Reading an error runs its author's code, which may raise anything."""
    try:
        return describe(error)
    except BaseException:
        return Error(type(error).__name__, "(it cannot be shown)")


def of_report(run: Run, error: Error, abort: bool) -> Verdict:
    """For a remote worker's error. It has no Python class, so `Retry(on=...)` cannot judge it: the worker does."""
    pause = None if abort else _pause(run, RuntimeError(str(error)), of_any_class=True)
    return Verdict("ABORTED" if abort else "FAILED", error, "a remote worker's error", pause)


def _pause(run: Run, error: BaseException, of_any_class: bool = False) -> float | None:
    retry, attempt = run.definition.retry, run.attempt - run.notes.forgiven
    if not (attempt <= retry.times if of_any_class else retry.allows(attempt, error)):
        return None
    return pause_after(retry, attempt, error, run.task)
