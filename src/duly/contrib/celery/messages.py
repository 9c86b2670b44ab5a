"""This module defines how a Celery message is stored as a job.

The job has the task's name, and its label is the Celery task's id. Its body is `{"args": ..., "kwargs": ...}`, with
a `canvas` if other tasks follow. Headers and properties are in its notes.
"""

from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any, Final, Literal, TypeAlias, TypedDict

from kombu import compression, serialization
from kombu.utils import json as kombu_json
from msgspec import Raw, json

from duly.client.error_text import storable
from duly.model.clock import SECOND, to_datetime
from duly.model.ids import created_at
from duly.model.rows import Row

NOTE: Final = "celery"
"""The name of a job's `Note`, and of the option that carries it to the enqueue hook."""

Payload: TypeAlias = tuple[Any, dict[str, Any], dict[str, Any]]
"""A message's positional arguments, its keyword arguments, and the parts of its canvas."""

_JSON: Final = "application/json"
_START: Final = b'{"args":'
_NO_CANVAS: Final = {"callbacks": None, "errbacks": None, "chain": None, "chord": None}
_NO_CANVAS_TEXT: Final = Raw(kombu_json.dumps(_NO_CANVAS).encode())
_split: Final = json.Decoder(tuple[Raw, Raw, Raw]).decode


class Note(TypedDict, total=False):
    """What a Celery job keeps in its notes."""

    envelope: str  # the message's headers and properties, in Celery's JSON, less those that have their usual values
    is_exposed: bool  # it could have been revoked before it was sent, so the worker must look
    revoked: Literal["unless started", "terminate"]
    is_redelivered: bool
    is_reported: bool  # Celery has seen how this run ended; it is set only while the outcome is planned
    lasts: float  # the seconds after a schedule's firing at which it expires
    weekdays: list[int]  # the days on which its schedule may fire, from Sunday as 0


def write_body(message: dict[str, Any]) -> bytes:
    """Return the job's body for a serialized message.

    Arguments that people cannot read, or that `argsrepr` hides, are kept encoded. Their reprs stand in their place.
    """
    headers, data = message["headers"], message["body"]
    is_hidden = "argsrepr" in message["properties"] or "kwargsrepr" in message["properties"]
    if message["content_type"] == _JSON and not (is_hidden or headers.get("compression")):
        with suppress(ValueError, RecursionError):  # Python's JSON allows more, such as NaN
            args, kwargs, canvas = _split(data)
            parts = {"args": args, "kwargs": kwargs}
            return json.encode(parts if canvas == _NO_CANVAS_TEXT else parts | {"canvas": canvas})
    encoded = b64encode(data.encode(errors="surrogatepass") if isinstance(data, str) else data).decode()
    form = message["content_type"], message["content_encoding"], headers.get("compression")
    shown = {name: storable(str(headers[f"{name}repr"])) for name in ("args", "kwargs")}
    return json.encode(shown | {"encoded": (*form, encoded)})


def read_body(body: bytes, accept: Any) -> Payload | None:
    """Return the payload in a job's body, or None if the body has arguments by name, as duly's own producers write.

    `accept` has the content types that may be decoded.
    """
    parts: dict[str, Any] = kombu_json.loads(body) if body.startswith(_START) else {}
    if "kwargs" not in parts:
        return None
    if "encoded" in parts:
        content_type, encoding, compressor, encoded = parts["encoded"]
        data = compression.decompress(b64decode(encoded), compressor) if compressor else b64decode(encoded)
        args, kwargs, canvas = serialization.loads(data, content_type, encoding, accept=accept)
        return args, kwargs, canvas or {}
    if accept is not None and _JSON not in accept:
        serialization.loads("null", _JSON, "utf-8", accept=accept)  # this raises Celery's own refusal
    return parts["args"], parts["kwargs"], parts.get("canvas") or _NO_CANVAS


def write_envelope(id: str, task: str, headers: dict[str, Any], properties: dict[str, Any]) -> str:
    usual_headers, usual_properties = _usual_headers(id, task), _usual_properties(id)
    return kombu_json.dumps([_unusual(headers, usual_headers), _unusual(properties, usual_properties)])  # type: ignore[no-any-return]


def read_request(job: Row, note: Note, payload: Payload, hostname: str, has_crashed: bool = False) -> dict[str, Any]:
    """Return the dict from which Celery makes a task's `request`."""
    id = job.label or job.id
    headers, properties = kombu_json.loads(note.get("envelope", "[{}, {}]"))
    properties = _usual_properties(id) | properties
    if "lasts" in note:
        headers.setdefault("expires", to_datetime(created_at(job.id) + round(note["lasts"] * SECOND)).isoformat())
    return {
        **_usual_headers(id, job.task),
        **headers,
        "properties": properties,
        "reply_to": properties["reply_to"],
        "correlation_id": properties["correlation_id"],
        "hostname": hostname,
        "delivery_info": {
            "exchange": "",
            "routing_key": job.queue,
            "priority": properties["priority"],
            "redelivered": has_crashed or "is_redelivered" in note,
        },
        "is_eager": False,
        "args": payload[0],
        "kwargs": payload[1],
        **payload[2],
    }


def _unusual(given: dict[str, Any], usual: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name not in usual or usual[name] != value}


def _usual_headers(id: str, task: str) -> dict[str, Any]:
    """Return the headers that are not stored. This is part of the stored format."""
    return {
        "lang": "py",
        "task": task,
        "id": id,
        "shadow": None,
        "eta": None,
        "expires": None,
        "group": None,
        "group_index": None,
        "retries": 0,
        "timelimit": [None, None],
        "root_id": id,
        "parent_id": None,
        "argsrepr": "",
        "kwargsrepr": "",
        "replaced_task_nesting": 0,
        "stamped_headers": None,
        "stamps": {},
    }


def _usual_properties(id: str) -> dict[str, Any]:
    return {"correlation_id": id, "reply_to": "", "delivery_mode": 2, "priority": 0}
