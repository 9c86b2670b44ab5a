"""The requests and replies of remote workers. The HTTP API reads and writes these types directly."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Final, Literal, TypeAlias

from msgspec import UNSET, Meta, Raw, Struct

from duly.client.checks import LONGEST_NAME
from duly.model.rows import State

MOST_JOBS: Final = 1000
_A_YEAR: Final = 365 * 24 * 3600

Name: TypeAlias = Annotated[str, Meta(min_length=1, max_length=LONGEST_NAME, pattern=r"^[^\x00-\x1f\x7f]*$(?!\n)")]
Version: TypeAlias = Annotated[int, Meta(ge=1, le=2**31)]

if TYPE_CHECKING:
    AnyValue: TypeAlias = Any
else:
    AnyValue = Raw  # Python passes any value, and a request's JSON is left unparsed


class Strict(Struct, frozen=True, forbid_unknown_fields=True):
    """The base of request types, which refuse unknown fields."""


class RemoteWorker(Strict, frozen=True):
    """A worker process. `id` must be new each time that it starts. `tasks` has the newest version that it can run of
    each task, by name. `concurrency` is how many jobs it runs at once.
    """

    id: Name
    queues: Annotated[list[Name], Meta(min_length=1, max_length=100)]
    tasks: Annotated[dict[Name, Version], Meta(min_length=1, max_length=10_000)]
    concurrency: Annotated[int, Meta(ge=1, le=100_000)] = 1
    host: Annotated[str, Meta(max_length=LONGEST_NAME)] = ""
    pid: Annotated[int, Meta(ge=0, le=2**32)] = 0


class ClaimedJob(Struct, frozen=True):
    """One attempt at a job. `token` stands for it in every later call. `timeout` is in seconds, `state` is what an
    earlier run saved, `crashes` counts the runs that were lost with their workers, and `trace` has W3C headers.
    """

    id: str
    token: str
    task: str
    version: int
    arguments: Raw
    queue: str
    attempt: int
    last_attempt: bool
    crashes: int
    timeout: float | None
    state: Raw
    meta: Raw
    label: str | None
    tenant: str | None
    scheduled_for: datetime | None
    trace: dict[str, str] | None


class Held(Strict, frozen=True):
    """An attempt, by the id and the token that its claim gave."""

    id: Annotated[str, Meta(pattern=r"^[0-9a-f]{24}$(?!\n)")]
    token: Annotated[str, Meta(pattern=r"^[0-9a-f]{1,16}$(?!\n)")]


class Done(Held, frozen=True):
    """An attempt that has succeeded."""

    result: AnyValue = None


class RemoteError(Strict, frozen=True):
    """An error, as text. A long message or traceback is cut."""

    type: Name = "Error"
    message: str = ""
    traceback: str = ""


class Failed(Held, frozen=True):
    """An attempt that has failed. With `abort`, the job is dead whatever retries it has left."""

    error: RemoteError
    abort: bool = False


class Snoozed(Held, frozen=True):
    """A job that is to run again after `delay` seconds, with no attempt used."""

    delay: Annotated[float, Meta(ge=0, le=50 * _A_YEAR)] = 0


class Progressed(Held, frozen=True):
    """How far an attempt has come. `state` is saved for the job's next run. What is left out stays as it is."""

    fraction: Annotated[float, Meta(ge=0, le=1)] | None = None
    message: str = ""
    state: AnyValue = UNSET


class Emitted(Held, frozen=True):
    """Items for a job's stream. `offset` counts those that the attempt has sent before, which makes a resend safe."""

    offset: Annotated[int, Meta(ge=0, le=2**48)]
    items: list[AnyValue]


class Receipt(Struct, frozen=True):
    """`accepted` is false if the attempt no longer held its job, so that nothing was written. `state` is the job's
    afterwards, or null if it is gone.
    """

    id: str
    accepted: bool
    state: State | None


class Stop(Struct, frozen=True):
    """An attempt that should stop. Report its end once it has, unless it is lost."""

    id: str
    token: str
    reason: Literal["cancel", "timeout", "lost"]
