"""This module retries, cancels or removes every job that matches some filters, up to a thousand in each commit."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Final, NamedTuple

from duly.client.core import Core
from duly.client.jobs import control
from duly.client.jobs.audit import audited
from duly.client.jobs.coalescing import commit_coalesced
from duly.client.search.filters import Filters
from duly.client.search.job_search import JobSearch
from duly.features.inspection.dead import prune_empty_groups
from duly.features.inspection.selection import Seen, Selection
from duly.features.workflow.addresses import addresses_in
from duly.features.workflow.names import STEP_NOTE
from duly.model.errors import InvalidOption
from duly.model.notes import Notes, decode_notes
from duly.model.rows import STATES, Row, State
from duly.model.writes import Change
from duly.runtime.procedures import Procedure, Request

_JOBS_PER_COMMIT: Final = 1000
_COUNT_SECONDS: Final = 1.0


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


class Preview(NamedTuple):
    """The jobs that an action would take. `total` is None if it takes long to tell, and `seen` if they are many.

    `found` is how many were looked at, so there are at least that many.
    """

    total: int | None
    found: int
    seen: dict[str, Seen] | None
    examples: list[Row]


class Changed(NamedTuple):
    """How many jobs an action changed. Of these, `running` were only told to stop."""

    jobs: int = 0
    running: int = 0


def preview(
    core: Core, action: Action, given: Mapping[str, Any], most_ids: int = 0, examples: int = 0
) -> Procedure[Preview]:
    """Counts the jobs that an action would take, finds some examples, and lists their ids if they are few."""
    deadline = time.monotonic() + _COUNT_SECONDS
    filters = Filters.of(action.effective_filters(given), core.client.clock)
    search = JobSearch(filters, action.states_within(filters))
    yield from search.begin()
    is_counted = search.total is not None and search.total > most_ids
    found: set[str] = set()
    seen: dict[str, Seen] = {}
    first: list[Row] = []
    while search.cursor and not (is_counted and len(first) == examples):
        rows = yield from search.take(examples if is_counted else _JOBS_PER_COMMIT)
        first += [row for row in rows if row.id not in found][: examples - len(first)]
        found.update(row.id for row in rows)
        if len(found) <= most_ids:
            seen |= {row.id: Seen.of(row) for row in rows}
        if time.monotonic() > deadline:
            break
    if search.cursor:
        return Preview(search.total, len(found), None, first)
    return Preview(len(found), len(found), seen if len(found) <= most_ids else None, first)


def act_on_all(
    core: Core,
    action: Action,
    given: Mapping[str, Any],
    progress: Callable[[int], object] | None,
    selection: Selection | None = None,
) -> Procedure[Changed]:
    """Applies the action to every matching job, or to those of them in `selection`."""
    given = action.effective_filters(given)
    procedure = _act(core, action, Filters.of(given, core.client.clock), progress, selection)
    # The text of a search is likely to be a job's data, which the audit log never holds.
    recorded = {name: "(not recorded)" if name == "search" else str(value) for name, value in given.items()}
    done = yield from audited(core, procedure, f"jobs.{action.name}", **recorded)
    yield from prune_empty_groups()
    return done


def _act(
    core: Core,
    action: Action,
    filters: Filters,
    progress: Callable[[int], object] | None,
    selection: Selection | None,
) -> Procedure[Changed]:
    """Applies the action to each job at most once. A stream of new jobs cannot keep it going for ever."""
    states = action.states_within(filters)
    search = JobSearch(filters, states)
    total = running = 0

    def selected(rows: list[Row]) -> list[Row]:
        now = core.client.clock()
        return [row for row in rows if selection.may_include(row, filters, now)] if selection else rows

    def commit_all(rows: list[Row]) -> Procedure[None]:
        nonlocal total, running
        while rows:
            done, conflicts = yield from _commit(core, action, rows)
            total, running = total + done.jobs, running + done.running
            if progress and done.jobs:
                progress(done.jobs)
            rows = selected((yield from search.still_fitting(conflicts, states)))

    if selection and selection.seen:
        yield from commit_all(selected((yield from search.still_fitting(list(selection.seen), states))))
        return Changed(total, running)
    yield from search.begin()
    visited: set[str] = set()
    first_new_id = core.client.ids.next()[0]
    most = selection.count if selection else None
    while search.cursor and len(visited) < 2 * search.at_most and total != most:
        rows = [row for row in (yield from search.take(_JOBS_PER_COMMIT)) if row.id not in visited]
        visited.update(row.id for row in rows)
        rows = selected([row for row in rows if row.id < first_new_id or not _is_undo(row)])
        yield from commit_all(rows if most is None else rows[: most - total])
    return Changed(total, running)


def _is_undo(row: Row) -> bool:
    """Returns whether a job undoes a workflow's step.

    Such a job has its workflow's label. Without this check, a cancel by label would cancel the undos that it causes.
    """
    return any(address.is_undo for address in addresses_in(decode_notes(row.notes), STEP_NOTE))


def _commit(core: Core, action: Action, rows: list[Row]) -> Procedure[tuple[Changed, list[str]]]:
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
    applied = len(planned) - len(refusals)
    return Changed(applied, applied - len(changed)), [planned[index][0].id for index in refusals]
