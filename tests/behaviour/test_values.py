"""Arguments and results arrive equal and of the same type, or are refused when they are sent."""

import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest

import duly
from support.jobs import counts
from support.rows import damage

ID = UUID(int=7)
BARE = object()
BERLIN = datetime(2030, 7, 2, tzinfo=ZoneInfo("Europe/Berlin"))


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 2


@dataclass
class Line:
    price: float
    sizes: list[int] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass
class GiftLine(Line):
    note: str = ""


@dataclass
class Picky:
    count: int

    def __post_init__(self):
        if self.count:
            raise KeyError("secret")


class Order(msgspec.Struct):
    id: UUID
    lines: list[Line]


class Customer(pydantic.BaseModel):
    id: UUID
    full_name: str = pydantic.Field("", alias="fullName")
    scores: dict[str, int] = {}


class MultiValueDict(dict):
    def items(self):
        return [(key, values[-1]) for key, values in super().items()]


class Summer(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=3 < moment.month < 11)


class Point(NamedTuple):
    x: int
    day: date


class Entry(TypedDict):
    day: date


def echo_task(app, annotation, seen=None, name="echo"):
    def echo(x):
        if seen is not None:
            seen.append(x)
        return x

    if annotation is not BARE:
        echo.__annotations__ = {"x": annotation, "return": annotation}
    return app.task(echo, name=name)


def nested(depth, innermost=()):
    value = [innermost] if innermost else []
    for _ in range(depth - 1):
        value = [value]
    return value


INTACT = [
    *((BARE, value) for value in (None, True, 2**80, 0.1, "", "a\0b \U0001f600", [1, {"a": [None, "[" * 300]}])),
    (datetime, datetime(2030, 1, 2, 3, 4, 5, 6)),
    (datetime, datetime(2030, 1, 2, tzinfo=UTC)),
    (datetime, BERLIN),
    (date, date(2030, 1, 2)),
    (time, time(3, 4)),
    (timedelta, timedelta(days=-1, microseconds=3)),
    (UUID, ID),
    (Decimal, Decimal("0.10000000000000000000000000001")),
    (bytes, bytes(range(256))),
    (Path, Path("a/b c")),
    (Colour, Colour.RED),
    (Level, Level.HIGH),
    (set[UUID], {ID}),
    (frozenset[Colour], frozenset({Colour.RED})),
    (tuple[int, str], (1, "a")),
    (dict[int, Decimal], {1: Decimal(2)}),
    (UUID | None, None),
    (Point, Point(1, date(2030, 1, 2))),
    (Entry, {"day": date(2030, 1, 2)}),
    (Order, Order(ID, [Line(1.5, [1], {"a": [1]})])),
    (Customer, Customer(id=ID, fullName="Ada")),
    (list[Customer] | None, [Customer(id=ID)]),
    (BARE, nested(99)),
    (BARE, nested(98, innermost=(ID,))),
]


def test_arguments_and_results_arrive_equal_and_of_the_same_type(app, jobs):
    seen = []
    handles = [echo_task(app, kind, seen, f"echo{n}").enqueue(value) for n, (kind, value) in enumerate(INTACT)]
    jobs.drain()
    wanted = [(type(value), value) for _, value in INTACT]
    assert [(type(value), value) for value in seen] == wanted
    assert [(type(handle.result()), handle.result()) for handle in handles] == wanted


@pytest.mark.parametrize(
    ("annotation", "given", "arrives"),
    [
        (float, 1, 1.0),
        (list[int], (1, 2), [1, 2]),
        (set[int], [1], {1}),
        (int, Level.HIGH, 2),
        (Line, Line(1, (2,), {"a": 1}), Line(1.0, [2], {"a": 1})),
        (list[Line] | None, [Line(1)], [Line(1.0)]),
        (tuple[list[int], Any], ((1,), 2), ([1], 2)),
    ],
)
def test_an_annotation_may_convert_a_value_that_loses_nothing(annotation, given, arrives):
    app = duly.App()
    with app.testing() as jobs:
        handle = echo_task(app, annotation).enqueue(given)
        jobs.drain()
        assert repr(handle.result()) == repr(arrives)


def made_invalid():
    value = Picky(0)
    value.count = 1
    return value


def loop():
    value = []
    value.append(value)
    return value


REFUSED = [
    (
        BARE,
        Line(1.0),
        "`x` is a Line but has no annotation, so it would arrive as a dict. Annotate it, as in `x: Line`.",
    ),
    (BARE, Colour.RED, "would arrive as a string"),
    (BARE, {1: 1, "1": 2}, "two keys that JSON writes alike"),
    (BARE, {"secret": [Line(1.0)]}, "Annotate `x` in full, with Line for that part."),
    (BARE, MultiValueDict(secret=[1, 2]), "holds more than a dict would"),
    (set, {Colour.RED}, "would arrive as a string"),
    (Line, Line(1.0, extra={"secret": Line(1.0)}), "`x.extra[...]` is a Line but has no annotation"),
    (Line, {"price": 1.0}, "`x` is a dict, but its annotation would make it a Line."),
    (datetime, datetime(2030, 1, 2, tzinfo=Summer()), "has no IANA key. Use zoneinfo.ZoneInfo(key)"),
    (Annotated[list[datetime], msgspec.Meta(max_length=1)], [BERLIN, BERLIN], "length <= 1"),
    (Line | Customer, "secret", "does not fit its annotation"),
    (Entry, {"day": date(2030, 1, 2), "secret": 1}, "has a key that its annotation does not allow"),
    (str, ID, "would make it a string"),
    (float, 2**60 + 1, "would make it a float"),
    (int, "secret", "Expected `int`, got `str`"),
    (int, True, "Expected `int`, got `bool`"),
    (Colour, "secret", "does not fit its annotation"),
    (Literal["a"], "secret", "does not fit its annotation"),
    (Annotated[int, msgspec.Meta(ge=1)], 0, ">= 1"),
    (Customer, {"id": ID, "scores": {"secret": "secret"}}, "Invalid Customer: field `scores.*`"),
    (Picky, made_invalid(), "raised KeyError"),
    (Iterator[int], [1], "such as list"),
    *((kind, value, "NaN or infinite") for kind in (BARE, float, float | None) for value in (math.nan, -math.inf)),
    (list[float], [1.0, math.inf], "NaN or infinite"),
    (Line, Line(math.nan), "NaN or infinite"),
    (BARE, "secret\ud800", "lone surrogate"),
    (BARE, object(), "an object cannot be stored as JSON"),
    (BARE, nested(100), "more than 100 levels deep"),
    (BARE, nested(100_000), "more than 100 levels deep"),
    (BARE, loop(), "contains itself"),
]


@pytest.mark.parametrize("case", range(len(REFUSED)))
def test_a_value_that_would_arrive_changed_is_refused_without_being_shown(case):
    annotation, value, message = REFUSED[case]
    with pytest.raises(duly.InvalidValue, match=r"^cannot enqueue echo: ") as caught:
        echo_task(duly.App(), annotation).bind(value)
    assert message in str(caught.value)
    assert "secret" not in str(caught.value)


def test_payloads_within_the_limit_arrive_intact_and_larger_ones_are_refused(app, jobs):
    echo = echo_task(app, str)
    payloads = ["é" * 5_000, "0123456789" * 100_000]
    handles = [echo.enqueue(payload) for payload in payloads]
    with pytest.raises(duly.InvalidValue, match=r"over the limit of 16,777,216.*App\(max_size=\.\.\.\)"):
        echo.enqueue("x" * 50_000_000)
    assert jobs.drain() == 2
    assert [handle.result() for handle in handles] == payloads


def test_the_limit_is_exact_and_can_be_set():
    echo = echo_task(duly.App(max_size=100), str)
    echo.bind("x" * 92)
    with pytest.raises(duly.InvalidValue, match="101 bytes, over the limit of 100"):
        echo.bind("x" * 93)


def test_a_result_that_cannot_be_stored_leaves_the_job_done(url, namespace):
    results = [object(), Line(1.0), math.nan, nested(101), "x" * 2000]
    with duly.App(url, namespace=namespace, max_size=1000) as app, app.testing(url) as jobs:

        @app.task
        def produce(index):
            return results[index]

        @app.task
        def forgets_to_return() -> int: ...

        handles = [forgets_to_return.enqueue(), *(produce.enqueue(index) for index in range(len(results)))]
        assert jobs.advance(3600) == len(handles)
        for handle in handles:
            assert app.get(handle.id).state == "done"
            with pytest.raises(duly.InvalidValue, match=r"has no result: cannot store the result of"):
                handle.result()


@pytest.mark.parametrize(
    "broken",
    [
        *({"body": body} for body in (b"", b"\xff\0", b'{"x": 1', b"[1]", b'{"x": "a"}', b'{"x":' + b"[" * 100_000)),
        *({"notes": notes} for notes in (b"\xff\0", b'{"attempts": "many"}')),
    ],
    ids=range(8),
)
def test_a_damaged_job_goes_dead_and_blocks_nothing(app, jobs, broken):
    echo = echo_task(app, int)
    bad, good = echo.enqueue(1), echo.enqueue(2)
    damage(app, bad.id, **broken)
    assert len(list(app.jobs())) == 2
    jobs.drain()
    assert (counts(app), good.result()) == ({"done": 1, "dead": 1}, 2)
    with pytest.raises(duly.JobFailed, match="SCHEMA_MISMATCH"):
        bad.result()
    assert app.remove(bad.id)


def test_a_result_that_no_longer_fits_its_annotation_says_so(app, jobs):
    handle = echo_task(app, str).enqueue("secret")
    jobs.drain()
    with pytest.raises(duly.InvalidValue, match=r"does not fit its task's annotation: Expected `int`, got `str`\.$"):
        echo_task(app, int, name="new").handle(handle.id).result()


class Postal(pydantic.BaseModel):
    postcode: int


class Resident(pydantic.BaseModel):
    address: Postal


@pytest.mark.stores("sqlite")
def test_a_mismatch_names_the_nested_field_of_a_model(app, jobs):
    @app.task(name="greet", version=2)
    def greet(user: Resident): ...

    greet.migrate(from_version=1)(dict)
    handle = app.send("greet", {"user": {"address": {"postcode": "x"}}}, version=1)
    jobs.drain()
    assert "postcode" in app.get(handle.id).error.message


@attrs.define(eq=False)
class Parcel:
    contents: object


@pytest.mark.stores("sqlite")
def test_an_attrs_class_is_compared_by_its_fields_and_not_by_its_own_equality(app, jobs):
    @app.task
    def unpack(parcel: Parcel) -> list[int]:
        return parcel.contents

    handle = unpack.enqueue(Parcel([1, 2]))
    jobs.drain()
    assert handle.result(0) == [1, 2]
    with pytest.raises(duly.InvalidValue, match=r"`parcel\.contents` is a Line"):
        unpack.enqueue(Parcel(Line(1.0)))


@pytest.mark.stores("sqlite")
def test_models_arrive_beside_other_arguments_and_as_defaults(app, jobs):
    home, away, arrived = Postal(postcode=1), Postal(postcode=2), []

    @app.task
    def post(sender: Postal, weight: int, to: Postal = home, **others: Postal):
        arrived.append((sender, weight, to, others))

    post.enqueue(away, 5)
    post.enqueue(home, 6, away, via=home)
    jobs.drain()
    assert arrived == [(away, 5, home, {}), (home, 6, away, {"via": home})]
