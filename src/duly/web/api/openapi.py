"""This module generates the OpenAPI document from the same types that check requests and encode replies."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, Final

from msgspec import json
from starlette.responses import StreamingResponse

from duly.web.api.operations import Operation
from duly.web.api.problems import Problem

_PARAMETER: Final = re.compile(r"\{(\w+)(?::path)?\}")
_ANY_ERROR: Final = (
    "400: not JSON. 401, 403: not allowed, or read-only. 413: too large. 422: a bad field. "
    "503: the store is unavailable, so send it again. 507: the store is full."
)


def document(operations: Sequence[Operation]) -> dict[str, Any]:
    types = [
        Problem,
        *(type_ for each in operations for type_ in (each.body, each.reply) if type_ not in (None, StreamingResponse)),
    ]
    references, components = json.schema_components(types, ref_template="#/components/schemas/{name}")
    contents = {type_: {"application/json": {"schema": each}} for type_, each in zip(types, references, strict=True)}
    contents[StreamingResponse] = {"text/event-stream": {"schema": {"type": "string"}}}
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        path = _PARAMETER.sub(r"{\1}", operation.path)
        paths.setdefault(path, {})[operation.method.lower()] = _describe(operation, contents)
    return {
        "openapi": "3.1.0",
        "info": {"title": "duly", "version": version("duly"), "summary": "Enqueue jobs, and run them in any language."},
        "servers": [{"url": "."}],  # relative to this document, so any prefix works
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _describe(operation: Operation, contents: dict[Any, Any]) -> dict[str, Any]:
    responses = {
        str(status): {"description": text, "content": contents[operation.reply if status < 400 else Problem]}
        for status, text in {200: "Done.", **operation.statuses}.items()
    }
    responses.get("204", {}).pop("content", None)
    document = {
        "operationId": operation.handler.__name__,
        "summary": operation.handler.__doc__ or "",
        "tags": ["work" if operation.path.startswith("/work/") else "jobs"],
        "parameters": _parameters(operation),
        "responses": responses | {"default": {"description": _ANY_ERROR, "content": contents[Problem]}},
    }
    if operation.body:
        document["requestBody"] = {"required": True, "content": contents[operation.body]}
    return document


def _parameters(operation: Operation) -> list[dict[str, Any]]:
    names = _PARAMETER.findall(operation.path)
    parameters = [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in names]
    if operation.query:
        fields = json.schema_components([operation.query])[1][operation.query.__name__]["properties"]
        parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    return [*parameters, *({**header, "in": "header"} for header in operation.headers)]
