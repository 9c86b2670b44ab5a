"""This module has the pages about jobs: the list, one job, the search box and the dead groups."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any, Final

from msgspec.structs import replace
from starlette.responses import Response

from duly.client.jobs.job import Job
from duly.client.jobs.queries import by_state
from duly.client.search.filters import instant_of
from duly.client.search.text_matcher import Excerpt, TextMatcher
from duly.features.groups.info import group_ids_starting
from duly.features.inspection.types import Page
from duly.features.streams import tail
from duly.model.clock import to_datetime, to_instant
from duly.model.errors import InvalidOption
from duly.model.ids import is_id
from duly.model.reads import JobsById
from duly.model.rows import STATES
from duly.runtime.procedures import read
from duly.web.pages.context import PAGE_SIZE, PageContext, filters_in
from duly.web.pages.workflows import step_in_place_of
from duly.web.urls import redirect

_CONTINUED_SEARCH_SECONDS: Final = 0.5
_AUDIT_SECONDS: Final = 0.06
_GROUP_ID: Final = re.compile("[0-9a-f]{13,24}")  # the pages show its first 13 characters


def jobs(context: PageContext) -> Response:
    """Shows a page of jobs.

    A search that runs out of time shows what it has found. live.js then asks for the rest, and passes the number of
    rows that it already shows as `has`.
    """
    app, typed = context.app, filters_in(context.request.query_params)
    if typed.get("search", "").isspace():
        del typed["search"]
    already_shown = min(context.number("has"), PAGE_SIZE - 1)
    timeout = _CONTINUED_SEARCH_SECONDS if context.text("has") else None
    filters, problem = typed, None
    try:
        filters = typed | _exact_times(typed, context.now)
        page = app.inspect.page(PAGE_SIZE - already_shown, context.text("after") or None, patience=timeout, **filters)
    except InvalidOption as error:  # shown beside the form, which keeps what was typed
        page, problem = Page([], None, 0), str(error)
    found, is_first = already_shown + len(page.jobs), not context.text("after") or bool(context.text("first"))
    if is_first and found == page.total:
        page = replace(page, next=None)
    is_counted = not problem and filters.keys() <= {"state", "queue", "task"}
    snapshot, _ = context.read_with_snapshot()
    counts = by_state(snapshot.counts, filters.get("queue"), filters.get("task")) if is_counted else None
    return context.render(
        "jobs",
        400 if problem else 200,
        page=page,
        problem=problem,
        typed=typed,
        filters=filters,
        excerpts=_excerpts(context, page.jobs, filters.get("search")),
        states=STATES,
        counts=counts,
        is_first=is_first,
        found=found,
        is_searching=page.next is not None and found < PAGE_SIZE,
        queues=snapshot.queue_names,
        tasks=sorted({*app.core.tasks, *(job.task for job in page.jobs)}),
    )


def _exact_times(filters: dict[str, Any], now: datetime) -> dict[str, str]:
    """Returns the range of time as instants, so that "2h" means the same on the next page, and to an action."""
    times = {}
    for name in filters.keys() & {"since", "until"}:
        text = filters[name].strip()
        with suppress(ValueError):
            text += "" if datetime.fromisoformat(text).tzinfo else " UTC"  # the zone of the times on every page
        moment = to_datetime(instant_of(name, text, to_instant(now.replace(microsecond=0))))
        times[name] = f"{moment.replace(tzinfo=None)} UTC"
    return times


def _excerpts(context: PageContext, found: list[Job], text: str | None) -> dict[str, Excerpt | None]:
    """Returns where the text is in each job, by the job's id."""
    if not (text and found):
        return {}
    matcher, [rows] = TextMatcher(text), context.read(read(JobsById([job.id for job in found], bodies=True)))
    return {row.id: matcher.excerpt(row.notes, row.body or b"") for row in rows}


def job(context: PageContext) -> Response:
    details = context.app.inspect.job(context.request.path_params["id"])
    if details is None:
        return step_in_place_of(context, "job")
    items, first = details.stream, context.number("item")
    if items and 0 < first < items[0].number:
        items = context.read(tail.items_from(details.job.id, first))[0] or items
    return context.render("job", details=details, job=details.job, items=items, items_per_page=tail.ITEMS)


def find(context: PageContext) -> Response:
    """Redirects to the job or group with that id, or to the task or queue of that name, or else to a search for it.

    For a job that is gone, it redirects to its entries in the audit log, if there are any.
    """
    app, text = context.app, context.text("q").strip()
    if not text:
        return redirect(context.request, "jobs")
    if found := app.get(text):
        return redirect(context.request, f"jobs/{found.id}")
    if _GROUP_ID.fullmatch(id := text.lower()) and len(groups := context.read(group_ids_starting(id, 2))[0]) == 1:
        return redirect(context.request, f"groups/{groups[0]}")
    if is_id(id) and app.audit.entries(1, job=id, patience=_AUDIT_SECONDS).entries:
        return redirect(context.request, "audit", job=id)
    with suppress(InvalidOption):  # some text can be no name
        if any(app.counts(task=text).values()):
            return redirect(context.request, "jobs", task=text)
        if any(app.counts(queue=text).values()):
            return redirect(context.request, "queue", name=text)
    return redirect(context.request, "jobs", search=text)


def dead(context: PageContext) -> Response:
    return context.render("dead", groups=context.app.inspect.dead_groups())
