"""This module maps every error of the API to an HTTP status and a JSON body."""

import re
from collections.abc import Mapping
from math import ceil
from typing import Final

from msgspec import Struct, ValidationError

from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.client.serialization.errors import explain
from duly.features.backpressure import QueueFull
from duly.features.offline import OfflineFull
from duly.features.remote import KeyReused
from duly.features.tenants import RateLimited
from duly.features.unique import DuplicateJob
from duly.model.errors import InvalidOption, InvalidValue, JobNotFound, StoreError, StoreFull

_LOCATION: Final = re.compile(r" - at (?:`key` in )?`\$([^`]*)`$")
_FIELD: Final = re.compile(r"Object (?:missing required|contains unknown) field `(.*)`", re.DOTALL)
_STATUS_OF_ERRORS: Final[list[tuple[type[Exception], int, str]]] = [
    (InvalidOption, 422, "invalid"),
    (InvalidValue, 422, "invalid"),
    (KeyReused, 422, "key_reused"),
    (JobNotFound, 404, "not_found"),
    (DuplicateJob, 409, "duplicate"),
    (RateLimited, 429, "rate_limited"),
    (QueueFull, 429, "queue_full"),
    (StoreFull, 507, "store_full"),
    (OfflineFull, 507, "store_full"),
    (StoreError, 503, "service_unavailable"),
]


class Cause(Struct, omit_defaults=True):
    """What went wrong. `code` is for programs, and `message` is for people.

    `path` leads to the bad field, as in `$.jobs[2].priority`, or names the bad query parameter or header. `id` is the
    job that has a unique key.
    """

    code: str
    message: str
    path: str | None = None
    id: str | None = None


class Problem(Struct):
    """The body of every error."""

    error: Cause


class ApiError(Exception):
    """An error to send to the client: a status, a `Problem` and headers."""

    def __init__(
        self, status: int, code: str, message: str, path: str | None = None, headers: Mapping[str, str] = {}
    ) -> None:
        self.status = status
        self.problem = Problem(Cause(code, message, path))
        self.headers = headers


def invalid(message: str, path: str) -> ApiError:
    return ApiError(422, "invalid", message, path)


def too_large(message: str) -> ApiError:
    return ApiError(413, "too_large", message)


def path_in(error: Exception) -> str:
    """Returns the JSON path in a msgspec error, relative to the value that was decoded, as in `.jobs[2].priority`."""
    text, location = str(error), _LOCATION.search(str(error))
    field = _FIELD.fullmatch(_LOCATION.sub("", text))
    return (location[1] if location else "") + (f".{field[1]}" if field else "")


def validation_failed(error: ValidationError, root: str = "$") -> ApiError:
    return invalid(f"{_LOCATION.sub('', explain(error))}.", (root + path_in(error)).lstrip("."))


def to_api_error(error: Exception) -> ApiError:
    """Converts any exception. An unexpected one is logged, and the client learns only its type."""
    if isinstance(error, ApiError):
        return error
    for kind, status, code in _STATUS_OF_ERRORS:
        if isinstance(error, kind):
            pause = max(1, ceil(error.retry_after)) if isinstance(error, RateLimited) else 1
            headers = {"retry-after": str(pause)} if status in (429, 503) else {}
            api_error = ApiError(status, code, str(error), headers=headers)
            api_error.problem.error.id = error.id if isinstance(error, DuplicateJob) else None
            return api_error
    log.error("a call of the HTTP API raised %s", locate(error))
    return ApiError(500, "internal_server_error", f"the server raised {type(error).__name__}. Its log says where.")
