"""The static types of `@app.batch`, by which `enqueue` takes one item where the handler takes many.

A ParamSpec cannot be changed at its end, so each number of key parameters has its overloads. With more than three,
the arguments of `enqueue` are checked only as it runs. A handler that returns `Each[R]` gives each member an `R`.
"""
# mypy: disable-error-code="overload-overlap"

from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeAlias, TypeVar, TypeVarTuple, overload

from duly.features.fusion.each import Each
from duly.features.fusion.task import BatchTask

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
Key = TypeVarTuple("Key")
T = TypeVar("T")  # an item
T_in = TypeVar("T_in", contravariant=True)
F = TypeVar("F")  # what the handler takes in place of the items
R = TypeVar("R")  # the job's result
Out = TypeVar("Out")  # what a call of the handler gives

Async: TypeAlias = Coroutine[Any, Any, R]
Keys0: TypeAlias = BatchTask[[T], R, Callable[[F], Out]]
Keys1: TypeAlias = BatchTask[[A, T], R, Callable[[A, F], Out]]
Keys2: TypeAlias = BatchTask[[A, B, T], R, Callable[[A, B, F], Out]]
Keys3: TypeAlias = BatchTask[[A, B, C, T], R, Callable[[A, B, C, F], Out]]


class Plain(Protocol):
    """The decorator for a batch task with neither `by` nor `fuse`."""

    @overload
    def __call__(self, f: Callable[[list[T]], Async[Each[R]]], /) -> Keys0[T, R, list[T], Async[Each[R]]]: ...
    @overload
    def __call__(self, f: Callable[[list[T]], Async[R]], /) -> Keys0[T, R, list[T], Async[R]]: ...
    @overload
    def __call__(self, f: Callable[[list[T]], Each[R]], /) -> Keys0[T, R, list[T], Each[R]]: ...
    @overload
    def __call__(self, f: Callable[[list[T]], R], /) -> Keys0[T, R, list[T], R]: ...
    @overload
    def __call__(self, f: Callable[[A, list[T]], Async[Each[R]]], /) -> Keys1[A, T, R, list[T], Async[Each[R]]]: ...
    @overload
    def __call__(self, f: Callable[[A, list[T]], Async[R]], /) -> Keys1[A, T, R, list[T], Async[R]]: ...
    @overload
    def __call__(self, f: Callable[[A, list[T]], Each[R]], /) -> Keys1[A, T, R, list[T], Each[R]]: ...
    @overload
    def __call__(self, f: Callable[[A, list[T]], R], /) -> Keys1[A, T, R, list[T], R]: ...
    @overload
    def __call__(
        self, f: Callable[[A, B, list[T]], Async[Each[R]]], /
    ) -> Keys2[A, B, T, R, list[T], Async[Each[R]]]: ...
    @overload
    def __call__(self, f: Callable[[A, B, list[T]], Async[R]], /) -> Keys2[A, B, T, R, list[T], Async[R]]: ...
    @overload
    def __call__(self, f: Callable[[A, B, list[T]], Each[R]], /) -> Keys2[A, B, T, R, list[T], Each[R]]: ...
    @overload
    def __call__(self, f: Callable[[A, B, list[T]], R], /) -> Keys2[A, B, T, R, list[T], R]: ...
    @overload
    def __call__(
        self, f: Callable[[A, B, C, list[T]], Async[Each[R]]], /
    ) -> Keys3[A, B, C, T, R, list[T], Async[Each[R]]]: ...
    @overload
    def __call__(self, f: Callable[[A, B, C, list[T]], Async[R]], /) -> Keys3[A, B, C, T, R, list[T], Async[R]]: ...
    @overload
    def __call__(self, f: Callable[[A, B, C, list[T]], Each[R]], /) -> Keys3[A, B, C, T, R, list[T], Each[R]]: ...
    @overload
    def __call__(self, f: Callable[[A, B, C, list[T]], R], /) -> Keys3[A, B, C, T, R, list[T], R]: ...
    @overload
    def __call__(self, f: Callable[[*Key, list[T]], Out], /) -> BatchTask[..., Any, Callable[..., Out]]: ...


class WithFuse(Protocol[T_in, F]):
    """The decorator for a batch task with `fuse`."""

    @overload
    def __call__(self, f: Callable[[F], Async[Each[R]]], /) -> Keys0[T_in, R, F, Async[Each[R]]]: ...
    @overload
    def __call__(self, f: Callable[[F], Async[R]], /) -> Keys0[T_in, R, F, Async[R]]: ...
    @overload
    def __call__(self, f: Callable[[F], Each[R]], /) -> Keys0[T_in, R, F, Each[R]]: ...
    @overload
    def __call__(self, f: Callable[[F], R], /) -> Keys0[T_in, R, F, R]: ...
    @overload
    def __call__(self, f: Callable[[A, F], Async[Each[R]]], /) -> Keys1[A, T_in, R, F, Async[Each[R]]]: ...
    @overload
    def __call__(self, f: Callable[[A, F], Async[R]], /) -> Keys1[A, T_in, R, F, Async[R]]: ...
    @overload
    def __call__(self, f: Callable[[A, F], Each[R]], /) -> Keys1[A, T_in, R, F, Each[R]]: ...
    @overload
    def __call__(self, f: Callable[[A, F], R], /) -> Keys1[A, T_in, R, F, R]: ...
    @overload
    def __call__(self, f: Callable[[A, B, F], Async[Each[R]]], /) -> Keys2[A, B, T_in, R, F, Async[Each[R]]]: ...
    @overload
    def __call__(self, f: Callable[[A, B, F], Async[R]], /) -> Keys2[A, B, T_in, R, F, Async[R]]: ...
    @overload
    def __call__(self, f: Callable[[A, B, F], Each[R]], /) -> Keys2[A, B, T_in, R, F, Each[R]]: ...
    @overload
    def __call__(self, f: Callable[[A, B, F], R], /) -> Keys2[A, B, T_in, R, F, R]: ...
    @overload
    def __call__(self, f: Callable[[A, B, C, F], Async[Each[R]]], /) -> Keys3[A, B, C, T_in, R, F, Async[Each[R]]]: ...
    @overload
    def __call__(self, f: Callable[[A, B, C, F], Async[R]], /) -> Keys3[A, B, C, T_in, R, F, Async[R]]: ...
    @overload
    def __call__(self, f: Callable[[A, B, C, F], Each[R]], /) -> Keys3[A, B, C, T_in, R, F, Each[R]]: ...
    @overload
    def __call__(self, f: Callable[[A, B, C, F], R], /) -> Keys3[A, B, C, T_in, R, F, R]: ...
    @overload
    def __call__(self, f: Callable[[*Key, F], Out], /) -> BatchTask[..., Any, Callable[..., Out]]: ...


class WithBy(Protocol):
    """The decorator for a batch task with `by`."""

    @overload
    def __call__(
        self, f: Callable[[*Key, list[T]], Async[Each[R]]], /
    ) -> BatchTask[[T], R, Callable[[*Key, list[T]], Async[Each[R]]]]: ...
    @overload
    def __call__(
        self, f: Callable[[*Key, list[T]], Async[R]], /
    ) -> BatchTask[[T], R, Callable[[*Key, list[T]], Async[R]]]: ...
    @overload
    def __call__(
        self, f: Callable[[*Key, list[T]], Each[R]], /
    ) -> BatchTask[[T], R, Callable[[*Key, list[T]], Each[R]]]: ...
    @overload
    def __call__(self, f: Callable[[*Key, list[T]], R], /) -> BatchTask[[T], R, Callable[[*Key, list[T]], R]]: ...


class WithBoth(Protocol[T_in, F]):
    """The decorator for a batch task with `by` and `fuse`."""

    @overload
    def __call__(
        self, f: Callable[[*Key, F], Async[Each[R]]], /
    ) -> BatchTask[[T_in], R, Callable[[*Key, F], Async[Each[R]]]]: ...
    @overload
    def __call__(self, f: Callable[[*Key, F], Async[R]], /) -> BatchTask[[T_in], R, Callable[[*Key, F], Async[R]]]: ...
    @overload
    def __call__(self, f: Callable[[*Key, F], Each[R]], /) -> BatchTask[[T_in], R, Callable[[*Key, F], Each[R]]]: ...
    @overload
    def __call__(self, f: Callable[[*Key, F], R], /) -> BatchTask[[T_in], R, Callable[[*Key, F], R]]: ...
