"""A job as a request describes it, and the call that it makes."""

from datetime import datetime
from typing import Annotated, Any, Final, Literal, TypeAlias

from msgspec import Meta

from duly.client.call import Call
from duly.client.codec import DECODE_ERRORS
from duly.client.core import Core
from duly.client.described import call_described
from duly.client.values.text import to_text
from duly.features.remote.shapes import Name, Strict, Version
from duly.model.errors import InvalidOption, InvalidValue
from duly.model.rows import MAX_PRIORITY
from duly.web.api.problems import invalid, path_in

Seconds: TypeAlias = Annotated[float, Meta(ge=0, description="Seconds.")]
Instant: TypeAlias = Annotated[datetime, Meta(tz=True, description="With a time zone, as in 2030-01-31T09:00:00Z.")]


class NewJob(Strict, frozen=True):
    """A job to enqueue, with the options that `.using` takes. One that is null or left out is as the task has it.
    The arguments are checked if the server's app has the task, in that version. `version` is 1 if it is left out,
    and must be given if the app has the task at a later one.
    """

    task: Name
    arguments: dict[str, Any] | None = None
    version: Version | None = None
    queue: Name | None = None
    priority: Annotated[int, Meta(ge=-MAX_PRIORITY, le=MAX_PRIORITY)] | None = None
    timeout: Seconds | None = None
    delay: Seconds | None = None
    at: Instant | None = None
    deadline: Instant | Seconds | None = None
    label: Name | None = None
    meta: dict[str, Any] | None = None
    tenant: Name | None = None
    key: str | None = None
    on_conflict: Literal["keep", "raise", "replace", "debounce"] | None = None
    until: Literal["finished", "started"] | Seconds | None = None
    max_wait: Seconds | None = None
    wait_for_room: Annotated[float, Meta(ge=0, le=60, description="Seconds.")] | None = None


OPTIONS: Final = NewJob.__struct_fields__[3:]


def call_of(core: Core, job: NewJob, path: str) -> Call[Any]:
    """`path` is where the job stands in the request."""
    given = {option: value for option in OPTIONS if (value := getattr(job, option)) is not None}
    try:
        return call_described(core, job.task, job.arguments, given | {"version": job.version}, {})
    except InvalidValue as error:
        raise invalid(str(error), f"{path}.arguments{_bad_argument(core, job)}") from None
    except InvalidOption as error:
        raise invalid(str(error), path + _bad_option(job, given, str(error))) from None


def _bad_argument(core: Core, job: NewJob) -> str:
    definition = core.tasks.get(job.task)
    try:
        if definition and definition.version == (job.version or 1):
            definition.signature.load(to_text(job.arguments or {}))
    except DECODE_ERRORS as error:
        return path_in(error)
    return ""


def _bad_option(job: NewJob, given: dict[str, Any], message: str) -> str:
    """A check's message names its option before any other."""
    for word in message.removeprefix(f"cannot enqueue {job.task}:").replace(",", " ").split():
        if word in given or word in ("task's", "version"):
            return "." + word.removesuffix("'s")
    return ""
