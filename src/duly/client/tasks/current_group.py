"""The type of `duly.current().group`. `duly.Group` implements it, in a layer that this one cannot import."""

from collections.abc import AsyncIterable, Iterable
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from duly.client.checks import Duration
from duly.client.tasks.call import Call

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

GroupState: TypeAlias = Literal["open", "running", "cancelling", "done", "cancelled"]


class MemberHandle(Protocol[R_co]):
    """The `Handle` of a new member."""

    id: str
    created: bool
    vetoed: bool

    def result(self, timeout: Duration | None = None) -> R_co: ...

    async def aresult(self, timeout: Duration | None = None) -> R_co: ...

    def cancel(self) -> bool: ...

    async def acancel(self) -> bool: ...


class CurrentGroup(Protocol):
    """The `Group` of a running job."""

    @property
    def id(self) -> str: ...

    @property
    def state(self) -> GroupState: ...

    @property
    def total(self) -> int: ...

    @property
    def pending(self) -> int: ...

    @property
    def done(self) -> int: ...

    @property
    def dead(self) -> int: ...

    @property
    def cancelled(self) -> int: ...

    def add(self, call: Call[R]) -> MemberHandle[R]: ...

    async def aadd(self, call: Call[R]) -> MemberHandle[R]: ...

    def add_many(self, calls: Iterable[Call[Any]]) -> int: ...

    async def aadd_many(self, calls: Iterable[Call[Any]] | AsyncIterable[Call[Any]]) -> int: ...

    def cancel(self) -> bool: ...

    async def acancel(self) -> bool: ...
