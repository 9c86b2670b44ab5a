"""This package is the HTTP API: JSON in and out, over the methods of `App` and `app.remote`.

Read `jobs.py` first. It, `streams.py` and `work.py` declare the operations, and `resource.py` serves them.
"""

from functools import cache

from msgspec import Raw, json
from starlette.routing import BaseRoute, Route

from duly.app import App
from duly.web.api import jobs, openapi, streams, work
from duly.web.api.operations import Operation, RequestContext
from duly.web.api.resource import Resource

_BODY_HEADROOM = 2**20  # the bytes that a request may have beyond the largest job
_OPERATIONS = [*jobs.operations, *streams.operations, *work.operations]


@cache
def _document() -> Raw:
    return Raw(json.encode(openapi.document(_OPERATIONS)))


async def _get_document(context: RequestContext) -> Raw:
    return _document()


def routes(app: App, *, read_only: bool) -> list[BaseRoute]:
    """Returns the API's routes. They authenticate nobody: `duly.web.create` mounts them behind `RequestChecks`."""
    max_body = app.core.max_size + _BODY_HEADROOM
    by_path: dict[str, list[Operation]] = {}
    for operation in [*_OPERATIONS, Operation("GET", "/openapi.json", _get_document)]:
        by_path.setdefault(operation.path, []).append(operation)
    by_path["/{anything:path}"] = []
    return [Route(path, Resource(app, operations, read_only, max_body)) for path, operations in by_path.items()]
