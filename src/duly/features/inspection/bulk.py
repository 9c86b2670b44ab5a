"""This module retries, cancels or removes every job that matches some filters, up to a thousand in each commit."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Final, NamedTuple

from duly.client.core import Core
from duly.client.jobs import control
from duly.client.jobs.coalescing import commit_coalesced
from duly.client.jobs.filters import Filters
from duly.client.jobs.search import JobSearch
from duly.features.workflow.addresses import addresses_in
from duly.features.workflow.names import STEP_NOTE
from duly.model.errors import InvalidOption
from duly.model.notes import Notes, decode_notes
from duly.model.rows import STATES, Row, State
from duly.model.writes import Change
from duly.runtime.procedures import Procedure, Request

_JOBS_PER_COMMIT: Final = 1000


class Action(NamedTuple):
    """One kind of bulk action. `plan` returns the change for one job, or None if there is nothing to do.

    `states` are visited in the order in which a job passes through them, so a job that moves on is not missed.
    """

    name: str
    participle: str
    event: str
    states: tuple[State, ...]
    plan: Callable[[Core, Row, Notes], Change | None]
    default_state: State | None = None

    def effective_filters(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the filters that are not None, with `default_state` if they name no state."""
        filters = {**given, "state": self.default_state if given.get("state") is None else given["state"]}
        return {name: value for name, value in filters.items() if value is not None}

    def states_within(self, filters: Filters) -> list[State]:
        if filters.state and filters.state not in self.states:
            choices = ", ".join(self.states)
            raise InvalidOption(f"{filters.state} jobs cannot be {self.participle}. Choose one of: {choices}.")
        return [state for state in self.states if filters.state in (None, state)]


RETRY: Final = Action(
    "retry_all", "retried", "job.revived", ("scheduled", "dead", "cancelled"), control.plan_revive, default_state="dead"
)
CANCEL: Final = Action("cancel_all", "cancelled", "job.cancelled", STATES[:4], control.plan_cancel)
REMOVE: Final = Action("remove_all", "removed", "job.removed", STATES, partial(control.plan_cancel, remove=True))
BY_VERB: Final = {"retry": RETRY, "cancel": CANCEL, "remove": REMOVE}


def count(action: Action, filters: Filters) -> Procedure[int | None]:
    search = JobSearch(filters, action.states_within(filters))
    yield from search.begin()
    return search.total


def act_on_all(
    core: Core, action: Action, filters: Filters, progress: Callable[[int], object] | None
) -> Procedure[int]:
    """Applies the action to every matching job, and returns how many it changed.

    No job is acted on twice, and a stream of new jobs cannot keep the action going for ever.
    """
    states = action.states_within(filters)
    search = JobSearch(filters, states)
    yield from search.begin()
    seen: set[str] = set()
    first_new_id = core.client.ids.next()[0]
    total = 0
    while search.cursor and len(seen) < 2 * search.at_most:
        rows = [row for row in (yield from search.take(_JOBS_PER_COMMIT)) if row.id not in seen]
        seen.update(row.id for row in rows)
        rows = [row for row in rows if row.id < first_new_id or not _is_undo(row)]
        while rows:
            done, conflicts = yield from _commit(core, action, rows)
            total += done
            if progress and done:
                progress(done)
            rows = yield from search.still_fitting(conflicts, states)
    return total


def _is_undo(row: Row) -> bool:
    """Returns whether a job undoes a workflow's step.

    Such a job has its workflow's label. Without this check, a cancel by label would cancel the undos that it causes.
    """
    return any(address.is_undo for address in addresses_in(decode_notes(row.notes), STEP_NOTE))


def _commit(core: Core, action: Action, rows: list[Row]) -> Procedure[tuple[int, list[str]]]:
    """Returns how many changes applied, and the ids of the jobs that someone else had written to meanwhile."""
    planned = [(row, change) for row in rows if (change := action.plan(core, row, decode_notes(row.notes)))]
    refusals = yield from commit_coalesced([change for _, change in planned])
    if wake := [notification for row, _ in planned for notification in control.stop_notifications(row)]:
        yield Request(wake=wake)
    changed = [row for index, (row, _) in enumerate(planned) if index not in refusals and row.state != "running"]
    if action is not RETRY:
        core.ports.count_cancelled(changed)
    if core.events.observed:
        for row in changed:
            core.events.emit(action.event, id=row.id, task=row.task, queue=row.queue)
    return len(planned) - len(refusals), [planned[index][0].id for index in refusals]
