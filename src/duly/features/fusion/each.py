"""`duly.Each`, with which a batch handler gives every item an outcome of its own."""

from collections.abc import Iterable, Mapping, Set
from typing import Any, Generic, TypeVar, Union, get_args, get_origin

from duly.client.checks import kind_of
from duly.client.serialization.introspection.annotations import is_union
from duly.model.errors import InvalidValue

T_co = TypeVar("T_co", covariant=True)


class Each(Generic[T_co]):
    """A batch handler's answer for each of its items: a value or an exception, in the items' order.

    A value is that member's result. An exception counts as if that member's own job had raised it, so only that member
    is retried, snoozed or dead. Annotate the handler with `-> duly.Each[T]`, where `T` is one member's result.
    """

    __slots__ = ("values",)

    def __init__(self, values: Iterable[T_co | BaseException]) -> None:
        given: object = values
        if isinstance(given, str | bytes | Mapping | Set) or not isinstance(given, Iterable):
            raise InvalidValue(f"Each takes a list with a value for each item, in their order; got {kind_of(given)}.")
        self.values: list[T_co | BaseException] = list(values)

    def __repr__(self) -> str:
        return f"<duly.Each of {len(self.values)} values>"


def mentions_each(annotation: Any) -> bool:
    """Whether a handler's return annotation says that it may return an `Each`."""
    return any((get_origin(choice) or choice) is Each for choice in _choices(annotation))


def result_type(annotation: Any) -> Any:
    """Return the type of a member's result, given the handler's return annotation: `T` in place of `Each[T]`."""
    types = []
    for choice in _choices(annotation):
        if (get_origin(choice) or choice) is Each:
            types += [kind for kind in _choices((*get_args(choice), Any)[0]) if not is_error_class(kind)]
        else:
            types.append(choice)
    return Any if Any in types or not types else Union[tuple(types)]  # noqa: UP007


def is_error_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


def _choices(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if is_union(annotation) else (annotation,)
