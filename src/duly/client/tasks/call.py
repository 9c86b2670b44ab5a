"""A call is a job that is not stored yet."""

from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from duly.client.options import Options
from duly.client.tasks.definition import Definition

R_co = TypeVar("R_co", covariant=True)


class Call(Struct, Generic[R_co], frozen=True, gc=False):
    """A task with its arguments and options, as `task.bind(...)` returns it.

    The arguments are already checked and encoded, so later changes to them have no effect.
    """

    task: str
    options: Options
    body: bytes
    definition: Definition | None
    core: object  # the core of the app that made it
    transaction: object = None
    may_spool: bool = True  # if not, an offline app raises in an outage like any other

    def __repr__(self) -> str:
        return f"<duly.Call of {self.task}>"


def with_option(call: Call[R_co], option: str, value: object) -> Call[R_co]:
    """Return the call with one more of the options that features own. The value is not checked."""
    return replace(call, options=replace(call.options, extra=call.options.extra | {option: value}))
