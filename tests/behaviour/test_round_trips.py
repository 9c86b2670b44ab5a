"""A value arrives with all that it says about itself, as an argument and as a result."""

import enum
import threading
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import InitVar, dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cached_property
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import attrs
import msgspec
import numpy
import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from markupsafe import Markup
from pydantic import BaseModel, ConfigDict, Field, SecretBytes, SecretStr
from pydantic.alias_generators import to_camel

import duly
from support.values import BARE, comparable, echo_task

T = TypeVar("T")
ID = UUID(int=7)
BERLIN = ZoneInfo("Europe/Berlin")
EVE = datetime(2030, 3, 30, 9, tzinfo=BERLIN)
Row = namedtuple("Row", "id day")
UserId = NewType("UserId", UUID)


class Size(enum.StrEnum):
    SMALL = "s"


class Colour(enum.Enum):
    RED = "red"


class Planet(enum.Enum):
    EARTH = (6371, 1.0)


class Cents(int):
    def __new__(cls, euros, currency):
        amount = super().__new__(cls, euros * 100)
        amount.currency = currency
        return amount


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None
    request: UUID = Field(default_factory=uuid4)


class AdminPatch(Patch):
    role: str = "admin"


class Account(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="allow", frozen=True)

    full_name: str
    password: SecretStr = Field(SecretStr("none-yet"), min_length=3)
    token: str = Field("", exclude=True)
    opened: datetime | None = None
    changes: list[Patch] = []
    anything: Any = None
    _discount: Decimal = Decimal(0)
    _note = None


class Awkward(BaseModel):
    model_config = ConfigDict(use_enum_values=True, extra="forbid")

    required_but_excluded: int = Field(exclude=True)
    one_way: int = Field(validation_alias="in", serialization_alias="out")
    rounded: Annotated[Decimal, pydantic.PlainSerializer(lambda amount: f"{amount:.2f}")]
    hashed: Annotated[str, pydantic.AfterValidator(lambda text: f"#{text}")]
    binary: bytes
    key: SecretBytes
    colour: Colour
    home: pydantic.HttpUrl
    wrong_default: int = None


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)

    pair: tuple[int, Decimal]
    host: IPv4Address
    at: time

    @pydantic.computed_field
    def double(self) -> int:
        return 2 * self.pair[0]

    @cached_property
    def receipt(self):
        return uuid4()


class Flattened(BaseModel):
    a: int
    b: int = 0

    @pydantic.model_serializer
    def as_text(self):
        return f"{self.a}-{self.b}"


class Envelope(BaseModel, Generic[T]):
    body: T


class Patches(pydantic.RootModel[list[Patch]]):
    pass


@dataclass
class Line:
    price: Decimal
    at: datetime | None = field(default=None, compare=False)
    extra: Any = None


@dataclass(frozen=True, slots=True)
class Shape:
    name: str


@dataclass(frozen=True, slots=True)
class Circle(Shape):
    radius: float = 1.0


@dataclass
class Invoice:
    lines: list[int]
    total: int = field(init=False)
    paid: bool = field(init=False, compare=False, repr=False)

    def __post_init__(self):
        self.lines.append(0)
        self.total = sum(self.lines)
        self.reference = uuid4()


@dataclass
class Login:
    password: InitVar[str]
    digest: str = field(init=False)

    def __post_init__(self, password):
        self.digest = password[::-1]


@dataclass
class Box(Generic[T]):
    content: T


@dataclass
class Tree:
    planted: datetime
    branches: "list[Tree]" = field(default_factory=list)


@pydantic.dataclasses.dataclass
class Validated:
    at: datetime
    key: SecretStr


@attrs.define
class Parcel:
    _weight: int = attrs.field(converter=lambda grams: grams + 1, validator=attrs.validators.ge(0))
    sent: datetime = attrs.field(default=EVE, eq=False, alias="on")
    label: str = attrs.field(init=False, default=attrs.Factory(lambda self: f"{self._weight} g", takes_self=True))


class Renamed(msgspec.Struct, rename="camel", tag=True, omit_defaults=True, frozen=True):
    sent_at: datetime
    tags: list[str] = []
    note: str | msgspec.UnsetType = msgspec.UNSET


class Packed(msgspec.Struct, array_like=True, tag=1, dict=True):
    count: int
    extra: Any = None

    def __post_init__(self):
        self.count += 1


class Mail(TypedDict):
    kind: Literal["mail"]
    to: str
    due: NotRequired[date]


class Text(TypedDict):
    kind: Literal["text"]
    to: int


class Slot(NamedTuple):
    start: datetime
    length: timedelta = timedelta(hours=1)


class Item(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)

    unit_price: Decimal
    weight: float = 0
    sent: datetime | None = None
    parts: "dict[str, list[Item]]" = {}


class Counted(BaseModel):
    count: int = Field(gt=0)


class Doubled(BaseModel):
    count: Annotated[int, pydantic.AfterValidator(lambda count: 2 * count)]


class Shouted(BaseModel):
    model_config = ConfigDict(str_to_upper=True)

    text: str


class Incremented(BaseModel):
    count: int

    def __init__(self, count):
        super().__init__(count=count + 1)


def item(**fields):
    """An `Item` in which every field is set."""
    return Item(**{"unit_price": 1, "weight": 1.0, "sent": None, "parts": {}} | fields)


def having(instance, **attributes):
    for name, value in attributes.items():
        setattr(instance, name, value)
    return instance


def cached(instance, name):
    getattr(instance, name)
    return instance


AWKWARD = {"required_but_excluded": 1, "in": 2, "rounded": "0.125", "hashed": "a", "binary": b"\xff", "key": b"\xfe"}
CASES = {
    "zone": (datetime, EVE),
    "repeated hour": (datetime, datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=BERLIN)),
    "skipped hour": (datetime, datetime(2030, 3, 31, 2, 30, tzinfo=BERLIN)),
    "naive fold": (datetime, datetime(2030, 10, 27, 2, 30, fold=1)),
    "offset in seconds": (datetime, datetime(1880, 1, 1, tzinfo=BERLIN)),
    "named offset": (datetime, datetime(2030, 1, 1, tzinfo=timezone(timedelta(hours=1), "CET"))),
    "time in a zone": (time, time(9, tzinfo=BERLIN)),
    "zoned keys": (dict[datetime, int], {EVE: 1}),
    "tuple keys": (dict[tuple[int, int], bool], {(1, 2): True}),
    "named tuple": (Slot, Slot(EVE)),
    "new type": (list[UserId | str], [ID, str(ID)]),
    "ordered dict": (OrderedDict[str, date], OrderedDict(a=EVE.date())),
    "bare containers": (BARE, [(1, {2}), frozenset({b"\xff"}), Counter("aab"), OrderedDict(a=()), Path("a")]),
    "bare collections": (BARE, [deque([(1,)], 3), defaultdict(list, a=[1])]),
    "deque": (deque[date], deque([EVE.date()])),
    "enum of tuples": (dict[Planet, Planet | None], {Planet.EARTH: Planet.EARTH}),
    "pydantic's datetime": (pydantic.AwareDatetime, EVE),
    "bare keys": (BARE, {1: 0, None: 0, 2.5: 0, (1, ID): 0, EVE.date(): 0, False: 0, "a": 0, Size.SMALL: 0}),
    "bare named tuple": (BARE, Row(1, EVE.date())),
    "subclasses": (BARE, [Markup("<b>"), Size.SMALL, Cents(2, "EUR")]),
    "numpy": (BARE, [numpy.float64(1.5), numpy.float32(0.1), numpy.int64(3), numpy.True_, numpy.str_("a")]),
    "markup for a str": (list[str], [Markup("<b>"), "<b>"]),
    "markup": (Markup, Markup("<b>")),
    "numpy's own type": (numpy.float32, numpy.float32(0.1)),
    "fields set": (Patch, Patch(email=None)),
    "model's subclass": (list[Patch], [AdminPatch(name="Ada"), Patch()]),
    "nested subclass": (Account, Account(full_name="Ada", changes=[AdminPatch(role="root"), Patch(name="A")])),
    "secret and excluded": (Account, Account(full_name="Ada", password="hunter2", token="t")),
    "extras": (Account, Account(full_name="Ada", anything=(ID, Decimal("1.10")), copy={EVE})),
    "private": (Account, having(Account(full_name="Ada", opened=EVE), _discount=Decimal("0.10"), _note=(1,))),
    "one-way model": (Awkward, Awkward(**AWKWARD, colour="red", home="https://example.com")),
    "cached": (Strict, cached(Strict(pair=(1, Decimal("1.0")), host=IPv4Address(1), at=time(9, fold=1)), "receipt")),
    "model serializer": (Flattened, Flattened(a=1)),
    "generic model": (Envelope[Line], Envelope[Line](body=Line(Decimal(1), EVE))),
    "root model": (Patches, Patches([Patch(name="Ada")])),
    "nested fields set": (Item, item(parts={"a": [item(), Item(unit_price=1, weight=2)], "b": []})),
    "nested zone": (Item, item(parts={"a": [item(sent=EVE)]})),
    "nested attribute": (Item, item(parts={"a": [having(item(), _seen=True)]})),
    "model's int for a float": (list[Item], [Item(unit_price=1), having(item(), weight=2)]),
    "model's infinite decimal": (Item, having(item(), unit_price=Decimal("Infinity"))),
    "broken constraint": (list[Counted], [Counted(count=1), having(Counted(count=1), count=0)]),
    "validator": (Box[Doubled], Box(Doubled(count=1))),
    "validating config": (Shouted, having(Shouted(text="a"), text="quiet")),
    "model's constructor": (Incremented, Incremented(1)),
    "lone secret": (SecretStr | None, SecretStr("hunter2")),
    "not compared": (Line, Line(Decimal("1.50"), EVE, extra={"a": (1,)})),
    "assigned attribute": (Line, having(Line(Decimal(1)), seen={ID})),
    "dataclass's subclass": (Shape, Circle("c", 2.0)),
    "post init": (Invoice, having(Invoice([1, 2]), total=99)),
    "init var": (Login, Login("hunter2")),
    "generic dataclass": (Box[Patch], Box(Patch(name="Ada"))),
    "recursive": (Tree, Tree(EVE, [Tree(EVE.astimezone(UTC), [Tree(EVE)])])),
    "pydantic dataclass": (Validated, Validated(EVE, "hunter2")),
    "attrs": (Parcel, having(Parcel(5), label="fragile")),
    "struct": (Renamed | Packed, Renamed(EVE)),
    "array-like struct": (list[Packed], [having(Packed(1, (2,)), seen=True)]),
    "typed dicts": (list[Mail | Text], [{"kind": "text", "to": 7}, {"kind": "mail", "to": "a", "due": EVE.date()}]),
    "records": (list[Line | Shape | Patch | int | None], [Patch(), Circle("c"), Line(Decimal(1)), 1, None]),
    "strings": (list[str | Path | date | datetime | Decimal], ["a", Path("a"), EVE, EVE.date(), Decimal(1), "1"]),
    "lists": (tuple[list[Shape] | list[Line], ...], ([Line(Decimal(1))], [Shape("s")])),
}


@pytest.fixture(scope="module")
def round_trip():
    """Return a function that passes a value to a handler and returns its result, which makes two round trips."""
    app, tasks = duly.App(), {}
    with app.testing(raises=True) as jobs:

        def round_trip(annotation, value):
            if annotation not in tasks:
                tasks[annotation] = echo_task(app, annotation, f"echo{len(tasks)}")
            handle = tasks[annotation].enqueue(value)
            jobs.drain()
            return handle.result(0)

        yield round_trip


@pytest.mark.parametrize("case", CASES)
def test_a_value_arrives_as_it_was_sent(round_trip, case):
    annotation, value = CASES[case]
    before = comparable(value)
    assert comparable(round_trip(annotation, value)) == before == comparable(value)


def test_every_store_keeps_every_case(app, jobs):
    handles = {case: echo_task(app, kind, case).enqueue(value) for case, (kind, value) in CASES.items()}
    jobs.drain()
    for case, handle in handles.items():
        assert comparable(handle.result(0)) == comparable(CASES[case][1]), case


def test_an_annotation_turns_a_subclass_into_the_plain_type(round_trip):
    sent = numpy.mean([1.0, 2.0]), numpy.int64(3), numpy.True_, Size.SMALL, Cents(2, "EUR")
    assert comparable(round_trip(tuple[float, int, bool, str, int], sent)) == comparable((1.5, 3, True, "s", 200))


def test_a_subclass_that_the_worker_does_not_have_arrives_as_the_value_that_it_equals(round_trip):
    class Local(str):
        pass

    assert comparable(round_trip(BARE, Local("a"))) == comparable("a")


def test_the_zone_of_dateutil_arrives_as_that_of_the_standard_library(round_trip):
    tz = pytest.importorskip("dateutil.tz")
    assert comparable(round_trip(datetime, EVE.replace(tzinfo=tz.gettz("Europe/Berlin")))) == comparable(EVE)
    here = datetime(2030, 1, 1, tzinfo=tz.tzlocal())
    assert round_trip(datetime, here) == here


def test_what_cannot_be_stored_is_left_out_only_if_the_worker_makes_its_own(round_trip):
    class Client(BaseModel):
        _lock = pydantic.PrivateAttr(default_factory=threading.Lock)
        _session = None

        @cached_property
        def pool(self):
            return object()

    client = cached(Client(), "pool")
    assert round_trip(Client, client)._lock not in (None, client._lock)
    with pytest.raises(duly.InvalidValue, match=r"`x\._session` must be plain data"):
        round_trip(Client, having(client, _session=object()))


zones = st.sampled_from([None, UTC, BERLIN, ZoneInfo("Australia/Lord_Howe"), timezone(timedelta(seconds=-3601))])
moments = st.datetimes(datetime(1800, 1, 1), datetime(2400, 1, 1), timezones=zones)
decimals = st.decimals(allow_nan=False)
texts = st.text(max_size=5) | st.sampled_from(["duly:hints", '[ "duly:hints",', "type", "parts"])
scalars = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False, allow_infinity=False), texts),
    *(st.binary(max_size=4), st.uuids(), decimals, st.dates(), st.times(timezones=zones), moments, st.timedeltas()),
    texts.map(Markup),
)
keys = st.integers() | st.uuids() | st.tuples(st.integers(), st.dates()) | st.just("a")
unannotated = st.recursive(
    scalars,
    lambda inner: st.one_of(
        *(st.lists(inner, max_size=3), st.lists(inner, max_size=3).map(tuple)),
        *(st.sets(keys, max_size=3), st.frozensets(scalars, max_size=3)),
        *(st.dictionaries(texts, inner, max_size=3), st.dictionaries(keys, inner, max_size=3)),
    ),
    max_leaves=8,
)


def models(cls, required, **optional):
    return st.fixed_dictionaries(required, optional=optional).map(lambda fields: cls(**fields))


patches = models(Patch, {}, name=st.none() | texts, email=st.none() | texts) | models(AdminPatch, {}, role=texts)
accounts = st.builds(
    having,
    models(
        Account,
        {"full_name": texts},
        password=st.text(min_size=3, max_size=5),
        token=texts,
        opened=st.none() | moments,
        changes=st.lists(patches, max_size=2),
        anything=unannotated,
        unknown=unannotated,
    ),
    _discount=decimals,
    _note=unannotated,
)
records = st.one_of(
    accounts,
    st.builds(Line, decimals, st.none() | moments, unannotated),
    st.builds(having, st.builds(Invoice, st.lists(st.integers(), max_size=2)), total=st.integers(), note=unannotated),
    st.builds(Parcel, st.integers(0), on=moments),
    st.builds(Renamed, moments, st.lists(texts, max_size=1)),
    st.builds(Packed, st.integers(), unannotated),
)
seeded = settings(
    max_examples=150, derandomize=True, database=None, deadline=None, suppress_health_check=[*HealthCheck]
)


@seeded
@given(unannotated)
def test_any_unannotated_value_arrives_as_it_was_sent(round_trip, value):
    assert comparable(round_trip(BARE, value)) == comparable(value)


@seeded
@given(records)
def test_any_record_arrives_as_it_was_sent(round_trip, value):
    assert comparable(round_trip(Account | Line | Invoice | Parcel | Renamed | Packed, value)) == comparable(value)


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


LEAVES = {
    int: st.integers(),
    str: texts,
    float: st.floats(allow_nan=False, allow_infinity=False),
    bytes: st.binary(max_size=2),
    UUID: st.uuids(),
    Decimal: decimals,
    date: st.dates(),
    datetime: moments,
    timedelta: st.timedeltas(),
    Colour: st.just(Colour.RED),
    Access: st.sampled_from([Access.READ, Access.READ | Access.WRITE]),
    Literal["a", 1]: st.sampled_from(["a", 1]),
    int | str: st.integers() | texts,
    Any: unannotated,
}


def wrapped(inner):
    """Return each way to put an annotation in a container or a record, with a strategy for its values."""
    annotation, values = inner
    model = pydantic.create_model(
        "Model", __config__=ConfigDict(arbitrary_types_allowed=True), x=annotation, n=(int, 0)
    )
    plain = make_dataclass("Plain", [("x", annotation)])
    struct = msgspec.defstruct("Struct", [("x", annotation)], rename="upper")
    return [
        (annotation | None, st.none() | values),
        (list[annotation], st.lists(values, max_size=2)),
        (tuple[annotation, int], st.tuples(values, st.integers())),
        (dict[int, annotation], st.dictionaries(st.integers(), values, max_size=2)),
        (model, values.map(lambda x: model.model_construct(x=x))),
        (model, values.map(lambda x: model.model_construct(x=x, n=1))),
        (plain, values.map(plain)),
        (struct, values.map(struct)),
    ]


@pytest.mark.slow
@seeded
@given(st.data())
def test_any_nesting_of_containers_and_records_arrives_as_it_was_sent(round_trip, data):
    chosen = data.draw(st.sampled_from([*LEAVES.items()]))
    for choice in data.draw(st.lists(st.integers(0, 7), min_size=1, max_size=3)):
        chosen = wrapped(chosen)[choice]
    annotation, value = chosen[0], data.draw(chosen[1])
    assert comparable(round_trip(annotation, value)) == comparable(value)
