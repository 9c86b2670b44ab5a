"""This module has the list of workflows' runs, and the page of one run."""

from typing import Final

from msgspec import DecodeError, Raw, json
from starlette.exceptions import HTTPException
from starlette.responses import Response

from duly.client import checks
from duly.client.jobs.control import clean_id
from duly.client.serialization.codec import masked_json
from duly.features.inspection.run_details import run_details, run_summary
from duly.features.inspection.workflow_runs import (
    STANDINGS,
    count_runs,
    has_begun,
    list_runs,
    standing_of,
    workflow_names,
)
from duly.features.inspection.workflow_waits import why_no_open_step
from duly.web.pages.context import PAGE_SIZE, PageContext
from duly.web.pages.timeline import Timeline
from duly.web.urls import redirect

_STEPS_PER_PAGE: Final = 100
_MOST_WORKFLOWS: Final = 20


def workflows(context: PageContext) -> Response:
    core, name = context.app.core, context.text("workflow")
    standing = checks.choice("state", context.text("state"), STANDINGS) if context.text("state") else None
    [names] = context.read(workflow_names(core))
    [counted] = context.read(count_runs(names & {name} if name else names))
    [(jobs, after)] = context.read(list_runs(counted, standing, PAGE_SIZE, context.text("after")))
    ranked = sorted(counted, key=lambda each: [-each.count(standing) for standing in STANDINGS])
    return context.render(
        "workflows",
        name=name,
        standing=standing,
        standings={each: sum(workflow.count(each) for workflow in counted) for each in STANDINGS},
        workflows=ranked if context.text("all") else ranked[:_MOST_WORKFLOWS],
        workflow_count=len(ranked),
        runs=context.read(*(run_summary(job, core.client.clock()) for job in jobs)),
        after=after,
        standing_of=standing_of,
        has_begun=has_begun,
    )


def run(context: PageContext) -> Response:
    """Shows a run with a page of its steps: those past step `after`, or else the page that has step `step`."""
    id, chosen = clean_id(context.request.path_params["id"]), context.number("step")
    start = context.number("after") or max(chosen - 1, 0) // _STEPS_PER_PAGE * _STEPS_PER_PAGE
    [details] = context.read(run_details(context.app.core, id, start, _STEPS_PER_PAGE, chosen))
    if details is None:
        if context.app.get(id):
            return redirect(context.request, f"jobs/{id}")
        raise HTTPException(404, "No run has this id. It was removed, has outlived `keep`, or was never stored.")
    if details.next_step < chosen <= min(start + _STEPS_PER_PAGE, details.state.steps):  # large results came first
        return redirect(context.request, f"workflows/{id}", after=chosen - 1, step=chosen)
    return context.render(
        "run",
        run=details,
        job=details.job,
        standing=standing_of(details.job),
        has_begun=has_begun(details.job),
        timeline=Timeline(details.steps, context.now) if details.steps else None,
        start=start,
        chosen=chosen,
        page_size=_STEPS_PER_PAGE,
        readable=_readable,
        why_no_open_step=why_no_open_step,
    )


def _readable(stored: bytes | Raw, most: int) -> tuple[str, int]:
    """Returns the first `most` bytes of a stored value as JSON with its secrets masked, and how many more it has."""
    masked = memoryview(masked_json(stored))
    try:
        text = json.format(masked, indent=2) if len(masked) <= most else bytes(masked[:most])
    except (DecodeError, RecursionError):  # a damaged value is shown as it is
        text = bytes(masked)
    return text.decode(errors="replace"), max(0, len(masked) - most)
