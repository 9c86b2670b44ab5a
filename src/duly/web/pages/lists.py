"""This module has the pages that are simple lists.

Each reads one row more than it shows, to learn whether there is a next page.
"""

from typing import Final

from starlette.responses import Response

from duly.model.errors import InvalidOption
from duly.web.pages.alerts import SCHEDULE_LATE_AFTER
from duly.web.pages.context import PAGE_SIZE, PageContext

_WORKERS_PER_PAGE: Final = 20
_JOBS_PER_WORKER: Final = 10
_MOST_COUNTED: Final = 1000  # a tenant's waiting jobs are counted one by one


def workers(context: PageContext) -> Response:
    all_workers, start = sorted(context.app.workers(), key=lambda worker: worker.id), context.number("start")
    shown = all_workers[start : start + _WORKERS_PER_PAGE]
    rows = [(worker, context.app.inspect.running(worker.id, limit=_JOBS_PER_WORKER + 1)) for worker in shown]
    return context.render(
        "workers", workers=all_workers, rows=rows, start=start, step=_WORKERS_PER_PAGE, most=_JOBS_PER_WORKER
    )


def schedules(context: PageContext) -> Response:
    found = context.app.schedules.list(after=context.text("after"), limit=PAGE_SIZE + 1)
    last_jobs = {each.name: context.app.get(each.last_job) for each in found if each.last_job}
    return context.render("schedules", schedules=found, last_jobs=last_jobs, late=SCHEDULE_LATE_AFTER)


def limits(context: PageContext) -> Response:
    breakers = context.app.breakers.list(after=context.text("after"), limit=PAGE_SIZE + 1)
    return context.render("limits", limits=context.app.inspect.limits(), breakers=breakers)


def tenants(context: PageContext) -> Response:
    try:
        tiers = context.app.tenants.tiers()
    except InvalidOption:  # this app has no tenants
        return context.render("tenants", tiers={}, tenants=[])
    found = context.app.tenants.list(after=context.text("after"), limit=PAGE_SIZE + 1, count_to=_MOST_COUNTED)
    return context.render("tenants", tiers=tiers, tenants=found)
