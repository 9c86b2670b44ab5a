"""This package is the dashboard. Each page is a function that reads the store, and a template of the same name.

This file has the routes. Read `context.py` next, and then any page. `actions.py` has all that changes the store.
"""

from collections.abc import Callable
from functools import partial
from typing import Final

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from duly.app import App
from duly.web.pages import actions, audit, bulk, groups, jobs, lists, overview, tasks, workflows
from duly.web.pages.context import PageContext
from duly.web.renderer import ASSETS, asset
from duly.web.urls import read_form

_PAGES: Final[dict[str, Callable[[PageContext], Response]]] = {
    "/": overview.overview,
    "/queue": overview.queue,
    "/jobs": jobs.jobs,
    "/jobs/{id}": jobs.job,
    "/find": jobs.find,
    "/dead": jobs.dead,
    "/tasks": tasks.tasks,
    "/task": tasks.task,
    "/workflows": workflows.workflows,
    "/workflows/{id}": workflows.run,
    "/groups": groups.groups,
    "/groups/{id}": groups.group,
    "/workers": lists.workers,
    "/schedules": lists.schedules,
    "/limits": lists.limits,
    "/tenants": lists.tenants,
    "/audit": audit.audit,
    "/bulk/{id}": bulk.progress,
}


def routes(app: App, *, read_only: bool) -> list[BaseRoute]:
    def show(page: Callable[[PageContext], Response], request: Request) -> Response:
        return page(PageContext(app, request, read_only))

    async def change(request: Request) -> Response:
        if read_only:
            raise HTTPException(403, "This dashboard is read-only, so nothing was changed.")
        return await run_in_threadpool(actions.perform, PageContext(app, request, read_only), await read_form(request))

    return [
        *(Route(path, partial(show, page)) for path, page in _PAGES.items()),
        *(Route(f"/static/{name}", partial(asset, name)) for name in ASSETS),
        Route("/do/{action}", change, methods=["POST"]),
    ]
