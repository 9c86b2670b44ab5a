"""What an annotation accepts, keeps and refuses."""

import enum
from collections import Counter, OrderedDict, abc, defaultdict, deque
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Annotated, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pydantic
import pytest
from django.utils.functional import lazystr

import duly
from support.values import BARE, comparable, echo_task

pytestmark = pytest.mark.stores("sqlite")


class Kind(enum.StrEnum):
    CARD = "card"
    CASH = "cash"


@dataclass(frozen=True)
class Card:
    kind: Literal[Kind.CARD] = Kind.CARD


@dataclass
class Cash:
    kind: Literal[Kind.CASH] = Kind.CASH


class Event(pydantic.BaseModel):
    id: int


class Envelope(pydantic.BaseModel):
    body: pydantic.BaseModel


class Single(NamedTuple):
    x: int


class NotATime(datetime):
    """It equals nothing, like `pandas.NaT`."""

    def __ne__(self, other):
        return True


class Nanoseconds(timedelta):
    """It equals no `timedelta`, like a `pandas.Timedelta` that has nanoseconds."""

    def __eq__(self, other):
        return False


INTACT = [
    (pydantic.BaseModel, Event(id=1)),
    (Envelope, Envelope(body=Event(id=1))),
    (Literal[Kind.CARD], Kind.CARD),
    *((Literal[Kind.CARD, Kind.CASH, "card", None], value) for value in (Kind.CASH, Kind.CARD, "card", None)),
    (Card | Cash, Cash()),
    (abc.Mapping[str, int], defaultdict(int, a=1)),
    (dict, Counter("a")),
    (dict[str, int] | None, OrderedDict(b=1, a=2)),
    (list[dict[UUID, int]], [{UUID(int=1): 1}, Counter([UUID(int=1)])]),
    (abc.Sequence[int], (1, 2)),
    (abc.Sequence[int], deque([1], 3)),
    *((kind, Single(1)) for kind in (BARE, tuple[int], tuple[int, ...], abc.Sequence[int])),
    (abc.Set[int], frozenset({1})),
    (abc.Iterable[Card], {Card()}),
    (Annotated[Decimal, pydantic.Field(ge=0.01)], Decimal("0.01")),
    *((abc.Iterable[int], value) for value in ([1], (1,), {1})),
    ("Sequence[Card]", [Card()]),  # as if `Sequence` were imported under `if TYPE_CHECKING`
    *((kind, ZoneInfo("Europe/Berlin")) for kind in (BARE, ZoneInfo)),
    (IPv4Address | IPv6Address, ip_address("::1")),
    (BARE, {ip_address("10.0.0.1"): ip_network("10.0.0.0/8")}),
    *((Annotated[int | None, pydantic.Field(gt=0)], value) for value in (1, None)),
]


@pytest.mark.parametrize(("annotation", "value"), INTACT)
def test_an_instance_of_the_annotation_arrives_as_it_was_sent(app, jobs, annotation, value):
    def echo(x):
        return x

    echo.__annotations__ = {} if annotation is BARE else {"x": annotation, "return": annotation}
    handle = app.task(echo, name="echo").enqueue(value)
    jobs.drain()
    assert comparable(handle.result(0)) == comparable(value)


@pytest.mark.parametrize("annotation", [BARE, str, str | None])
def test_a_lazy_string_arrives_as_a_string(app, jobs, annotation):
    handle = echo_task(app, annotation).enqueue(lazystr("hello"))
    jobs.drain()
    assert comparable(handle.result(0)) == comparable("hello")


def test_an_enum_member_is_the_tag_of_json_from_outside(app, jobs):
    echo = echo_task(app, Card | Cash)
    handle = app.send("echo", {"x": {"kind": "cash"}})
    jobs.drain()
    assert echo.handle(handle.id).result(0) == Cash()


def test_a_unique_key_ignores_the_type_of_a_container(app):
    @app.task(unique=True)
    def count(ids: abc.Collection[int] = [1], levels: abc.Mapping[str, int] | None = None): ...

    assert count.enqueue().id == count.enqueue((1,)).id == count.enqueue({1}).id
    assert count.enqueue([2], {"a": 1}).id == count.enqueue((2,), Counter("a")).id != count.enqueue().id


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (Literal[Kind.CARD], Kind.CASH, "Invalid enum value"),
        (numpy.ndarray, numpy.arange(2), "ndarray cannot be stored as JSON"),
        (BARE, numpy.timedelta64(1, "ns"), "timedelta64 cannot be stored as JSON"),
        (float, Decimal("0.1"), "is a Decimal, but its annotation is float"),
        (date, datetime(2030, 1, 2), "is a datetime, but its annotation is date"),
        (BARE, NotATime(1, 1, 1), "is NaT"),
        (BARE, Nanoseconds(1), "finer than a microsecond"),
        (Nanoseconds, Nanoseconds(1), "can arrive only as a timedelta"),
        (IPv4Address, "secret", "Invalid IPv4Address.$"),
        (pydantic.PositiveInt, -1, "Expected `int` > 0"),
        (list[pydantic.PositiveInt], [1, 0], r"`x\[1\]` does not fit"),
        (Annotated[str | None, pydantic.Field(max_length=1)], "ab", "of length <= 1"),
        ("Unknown[int]", [Card()], "import every name in it"),
    ],
)
def test_a_refusal_gives_the_real_reason(annotation, value, message):
    with pytest.raises(duly.InvalidValue, match=message):
        echo_task(duly.App(), annotation).bind(value)


def test_an_annotation_that_cannot_be_used_names_its_task():
    class Imitation:
        model_validate_json = None

    with pytest.raises(duly.InvalidOption, match="echo: `x` cannot be stored by its annotation"):
        echo_task(duly.App(), Imitation).bind(1)
