"""This module turns a job that a request describes in JSON into a checked call.

JSON that is *dense* has so many items for its size that parsing it would take too much memory. Dense arguments are
stored unparsed.
"""

from datetime import datetime
from hashlib import sha256
from typing import Annotated, Any, Final, Literal, TypeAlias

from msgspec import UNSET, DecodeError, Meta, Raw, ValidationError, json
from msgspec.structs import replace

from duly.client.core import Core
from duly.client.enqueue.job_spec import call_from_spec
from duly.client.serialization.codec import DECODE_ERRORS
from duly.client.serialization.external_json import unparsed
from duly.client.serialization.json_size import count_commas, is_dense, most_items
from duly.client.serialization.json_text import Unparsed, parse, read_object, to_text
from duly.client.tasks.call import Call
from duly.features.fusion.members import OPTION as BATCH
from duly.features.limits.rules import OPTION as LIMIT
from duly.features.remote.types import AnyValue, Name, Strict, Version
from duly.model.errors import InvalidOption, InvalidValue
from duly.model.notes import NOTHING
from duly.model.rows import MAX_PRIORITY
from duly.web.api.problems import ApiError, invalid, path_in, too_large

Seconds: TypeAlias = Annotated[float, Meta(ge=0, description="Seconds.")]
Instant: TypeAlias = Annotated[datetime, Meta(tz=True, description="With a time zone, as in 2030-01-31T09:00:00Z.")]
Object: TypeAlias = Annotated[AnyValue, Meta(extra_json_schema={"type": ["object", "null"]})]

_MOST_ARGUMENTS: Final = 10_000


class NewJob(Strict, frozen=True):
    """A job to enqueue, with the options that `.using` takes. An option that is null or left out has the task's value.

    The arguments are checked if the server's app has the task, in that version. `version` is 1 if it is left out, and
    must be given if the app has the task at a later one.
    """

    task: Name
    arguments: Object = None
    version: Version | None = None
    queue: Name | None = None
    priority: Annotated[int, Meta(ge=-MAX_PRIORITY, le=MAX_PRIORITY)] | None = None
    timeout: Seconds | None = None
    retry: Annotated[int, Meta(ge=0, description="Retries after the first attempt.")] | None = None
    delay: Seconds | None = None
    at: Instant | None = None
    deadline: Instant | Seconds | None = None
    label: Name | None = None
    meta: Object = None
    tenant: Name | None = None
    key: str | None = None
    on_conflict: Literal["keep", "raise", "replace", "debounce"] | None = None
    until: Literal["finished", "started"] | Seconds | None = None
    max_wait: Seconds | None = None
    wait_for_room: Annotated[float, Meta(ge=0, le=60, description="Seconds.")] | None = None


OPTIONS: Final = NewJob.__struct_fields__[3:]


def call_of(core: Core, job: NewJob, path: str) -> Call[Any]:
    """Returns the call that `job` describes. `path` is the job's JSON path in the request, for error messages."""
    for field in ("arguments", "meta"):
        if bytes(memoryview(getattr(job, field) or NOTHING)[:1]) not in (b"{", b"n"):
            raise invalid("Expected `object | null`.", f"{path}.{field}")
    given = {option: value for option in OPTIONS if (value := getattr(job, option)) is not None}
    given["meta"] = parse_value(job.meta, f"{path}.meta")
    is_parsed = not is_dense(job.arguments or NOTHING)
    arguments = parse_value(job.arguments, f"{path}.arguments") if is_parsed else _unparsed_arguments(core, job)
    try:
        return call_from_spec(core, job.task, arguments, given | {"version": job.version}, {})
    except InvalidValue as error:
        raise invalid(str(error), f"{path}.arguments{_path_of_bad_argument(core, job) if is_parsed else ''}") from None
    except InvalidOption as error:
        raise invalid(str(error), path + _path_of_bad_option(job, given, str(error))) from None


def parse_value(text: Raw | None, path: str) -> Any:
    """Parses a value that the server needs as Python data. `path` is its JSON path, for error messages."""
    if text is None:
        return None
    if is_dense(text):
        raise _too_dense(f"`{path}`", text)
    try:
        return parse(text)
    except ValidationError:
        raise invalid("a number is too large. Write it as a string.", path) from None
    except (DecodeError, RecursionError):
        raise ApiError(400, "bad_request", f"`{path}` nests too deeply, or has a string that is not text.") from None


def request_fingerprint(jobs: list[NewJob]) -> bytes:
    """Returns bytes that are equal for two requests with the same jobs, however their objects' keys are ordered."""

    def canonical(text: Raw | None) -> Any:
        if text is not None and is_dense(text):
            return sha256(memoryview(text)).hexdigest()
        return text and json.decode(text)

    def encoded(job: NewJob) -> bytes:
        values = {"arguments": canonical(job.arguments), "meta": canonical(job.meta)}
        if job.retry is None:  # fingerprints are stored, and those of format 1 have no such field
            values["retry"] = UNSET
        return json.encode(replace(job, version=job.version or 1, **values), order="sorted")

    return b"[%b]" % b",".join(map(encoded, jobs))


def _unparsed_arguments(core: Core, job: NewJob) -> dict[str, Unparsed]:
    """Splits dense arguments by name without parsing them. A task that makes keys from its arguments refuses them."""
    definition = core.tasks.get(job.task)
    extra = definition.options.extra if definition else {}
    has_keyed_limit = any(limit.by or limit.cost for limit in extra.get(LIMIT, ()))
    if ("unique" in extra and job.key is None) or BATCH in extra or has_keyed_limit:
        raise _too_dense(f"{job.task} has keys or costs made from its arguments, but `arguments`", job.arguments)
    if count_commas(job.arguments, 1) >= _MOST_ARGUMENTS:
        raise too_large(f"a job can have at most {_MOST_ARGUMENTS:,} arguments. Put them in one object.")
    return {name: unparsed(text) for name, text in read_object(job.arguments).items()}


def _too_dense(subject: str, text: Raw) -> ApiError:
    return too_large(
        f"{subject} has over {most_items(len(text)):,} items, which is more than the server reads in JSON of that "
        "size. Send fewer, or store the data elsewhere and pass its address."
    )


def _path_of_bad_argument(core: Core, job: NewJob) -> str:
    definition = core.tasks.get(job.task)
    try:
        if definition and definition.version == (job.version or 1):
            definition.signature.load(to_text(parse(job.arguments or NOTHING) or {}))
    except DECODE_ERRORS as error:
        return path_in(error)
    return ""


def _path_of_bad_option(job: NewJob, given: dict[str, Any], message: str) -> str:
    """Finds the option that an error is about. A check's message names its own option before any other."""
    for token in message.removeprefix(f"cannot enqueue {job.task}:").replace(",", " ").split():
        if token in given or token in ("task's", "version"):
            return "." + token.removesuffix("'s")
    return ""
