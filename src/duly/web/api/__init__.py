"""This package is the HTTP API: JSON in and out, over the methods of `App` and `app.remote`.

Read `jobs.py` first. It and `work.py` declare the operations, and `resource.py` serves them.
"""

from functools import cache

from msgspec import Raw, json
from starlette.routing import BaseRoute, Route

from duly.app import App
from duly.client import checks
from duly.web.api import jobs, work
from duly.web.api.operations import Operation, RequestContext
from duly.web.api.resource import Resource

_BODY_HEADROOM = 2**20
_OPERATIONS = [*jobs.operations, *work.operations]


@cache
def _document() -> Raw:
    from duly.web.api.openapi import document

    return Raw(json.encode(document(_OPERATIONS)))


async def _get_document(context: RequestContext) -> Raw:
    return _document()


def routes(app: App, *, read_only: bool, max_body: int | None = None) -> list[BaseRoute]:
    """Returns the API's routes. They authenticate nobody: `duly.web.create` mounts them behind `RequestChecks`.

    `max_body` is in bytes, and defaults to 1 MiB more than the app's `max_size`.
    """
    limit = app.core.max_size + _BODY_HEADROOM if max_body is None else checks.integer("max_body", max_body, 1)
    by_path: dict[str, list[Operation]] = {}
    for operation in [*_OPERATIONS, Operation("GET", "/openapi.json", _get_document)]:
        by_path.setdefault(operation.path, []).append(operation)
    by_path["/{anything:path}"] = []
    return [Route(path, Resource(app, operations, read_only, limit)) for path, operations in by_path.items()]
