"""Turns a handler's `Each` into its items' outcomes, as they are stored. This runs on the handler's thread.

Only here do the exceptions exist, so this is where each member's retry policy is applied.
"""

from typing import TYPE_CHECKING, Any, Final, cast

from msgspec import Raw
from msgspec.structs import replace

from duly.client.error_text import storable, why_unstorable
from duly.client.extend.events import log
from duly.client.retry import Abort, Snooze
from duly.client.tasks.current import current_job
from duly.features.fusion.each import Each, is_error_class
from duly.features.fusion.failures import note_of
from duly.features.fusion.settlement import BatchOutcome, ItemOutcome, pack
from duly.features.fusion.spec import BatchSpec
from duly.features.merging import merged_ids
from duly.model.errors import InvalidValue
from duly.model.notes import Error, Notes, StoredRetry
from duly.worker.completion import failures
from duly.worker.run_state import AttemptFailure, RunState

if TYPE_CHECKING:
    from duly.worker.run import Run

_ERROR_TEXT: Final = 8 * 2**20  # for all of a batch's failures together, since they are stored in one commit


def store_each(spec: BatchSpec, each: Each[Any], limit: int) -> bytes:
    """Return what the running fused job stores as its result. The items' results may take `limit` bytes in all."""
    run = cast("Run | None", current_job.get(None))
    if run is None or run.definition is not spec.definition:
        raise InvalidValue("an Each can be stored only where duly.current() is its batch. Use the handler's thread.")
    count, values = len(merged_ids(run.notes)), each.values
    if mistake := _mismatch(spec, len(values), count):
        # The work may be done, so it must not be repeated, and no value can be trusted to be a member's own.
        log.error("job %s of %s: %s", run.id, run.task, mistake)
        values = [Abort(mistake)] * count
    return pack(_Recorder(spec, run, limit).record(values))


def _mismatch(spec: BatchSpec, given: int, count: int) -> str:
    """Say why `given` values cannot be matched with `count` members, if they cannot."""
    if not spec.keeps_order:
        return "the handler returned an Each, but takes its items as a set, which has no order. Take a list."
    if given != count:
        return (
            f"the handler returned an Each of {given:,} values for {count:,} items. Give one value for each item, even "
            "for one that is skipped, and then retry the members."
        )
    return ""


class _Recorder:
    """Works out the outcome of each item of one run."""

    def __init__(self, spec: BatchSpec, run: "Run", limit: int) -> None:
        self._run = run
        self._codec = spec.handler_signature.result
        self._limit = self._room = limit
        self._failures: dict[int, AttemptFailure] = {}
        self._now = run.client.clock()
        self._pauses: dict[int, float] = {}
        note = note_of(run.notes)
        self._retries: dict[int, tuple[int, StoredRetry | None]] = {
            index: (used, own) for index, used, own in (note.get("retries", ()) if note else ())
        }

    def record(self, values: list[Any]) -> BatchOutcome:
        items = [self._outcome(index, value) for index, value in enumerate(values)]
        errors: dict[Error, int] = {}
        for index, failure in self._failures.items():
            error = _shortened(failure.error, _ERROR_TEXT // len(self._failures))
            items[index].error = errors.setdefault(error, len(errors))
        self._report(items)
        return BatchOutcome(self._run.row.place, items, list(errors))

    def _outcome(self, index: int, value: Any) -> ItemOutcome:
        if isinstance(value, BaseException) or is_error_class(value):
            return self._error_outcome(index, value)
        try:
            stored = self._codec.dump(value, self._limit)
            if len(stored) > self._room:
                raise InvalidValue(
                    f"the results of its batch take over {self._limit:,} bytes together. Return less, lower the "
                    "batch's size, or raise App(max_size=...)."
                )
        except InvalidValue as fault:
            return ItemOutcome(result_error=storable(f"cannot store the result of {self._run.task}: {fault}", 500))
        except Exception as fault:
            return ItemOutcome(result_error=why_unstorable(fault))
        self._room -= len(stored)
        return ItemOutcome(Raw(stored))

    def _error_outcome(self, index: int, given: Any) -> ItemOutcome:
        """Judge an item's exception by the rules for a job that has raised it."""
        run = self._run
        try:
            whole = given() if isinstance(given, type) else given  # `raise` takes a class too
            if isinstance(error := failures.unwrapped(whole), Snooze):
                self._pause_limits(whole)
                return ItemOutcome(delay=error.seconds_from(self._now))
        except Exception as fault:
            error = fault
        used, own = self._retries.get(index, (0, None))
        member = RunState(run.row, Notes(retry=own), run.definition, used + 1)
        failure = self._failures[index] = failures.from_error(member, error)
        return ItemOutcome(reason=failure.reason, delay=failure.retry_in)

    def _pause_limits(self, error: BaseException) -> None:
        """Pause the limit that a `Snooze` names, unless an earlier item has paused it for as long."""
        run, feedback = self._run, self._run.owner.core.ports.limit_feedback
        for limit, seconds in failures.limit_pauses(error, self._now):
            if feedback and seconds > self._pauses.get(id(limit), -1):
                feedback.pause(run, limit, seconds)
                self._pauses[id(limit)] = seconds

    def _report(self, items: list[ItemOutcome]) -> None:
        """Log the failures in one line, and tell the error tracker once of each kind."""
        run = self._run
        if unstored := sum(1 for item in items if item.result_error):
            text = "job %s of %s cannot store the results of %d items; reading those results says why"
            log.error(text, run.id, run.task, unstored)
        if self._failures:
            first = next(iter(self._failures.values()))
            about = run.id, run.task, len(self._failures), len(items), first.where
            shown = None if first.is_garbled else first.exception
            log.warning("job %s of %s: %d of its %d items failed, the first with %s", *about, exc_info=shown)
        for failure in {(each.where, each.retry_in is None): each for each in self._failures.values()}.values():
            failures.report_to_tracker(run.owner.core, run.row, failure)


def _shortened(error: Error, longest: int) -> Error:
    if len(error.message) + len(error.traceback) <= longest:
        return error
    message, traceback = (storable(text, longest // 2) for text in (error.message, error.traceback))
    return replace(error, message=message, traceback=traceback)
