"""Arguments that format 1 stored keep their meaning, and so do the unique keys and step fingerprints made of them."""

import enum
import functools
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest

import duly
from duly.client.serialization.fingerprint import canonical_arguments, digest
from duly.features.unique.options import key_of
from support.values import BARE, echo_task

ID = UUID(int=7)
EVE = datetime(2030, 3, 30, 9, tzinfo=ZoneInfo("Europe/Berlin"))


class Level(enum.IntEnum):
    HIGH = 2


class Patch(pydantic.BaseModel, extra="allow"):
    full_name: str | None = pydantic.Field(None, alias="fullName")
    price: Decimal = Decimal("1.50")
    at: datetime | None = None


@dataclass
class Line:
    price: float
    at: datetime
    extra: dict[str, Any] = field(default_factory=dict)


@attrs.define
class Parcel:
    weight: int


class Order(msgspec.Struct, rename="camel", tag=True):
    order_id: UUID


class Point(NamedTuple):
    x: int
    day: date


class Entry(TypedDict):
    day: date


VALUES = {
    "int": (int, 1),
    "plain data": (BARE, {"b": [1.0, None, True], "a": "é"}),
    "lookalike": (BARE, ["duly:hints", {"type": "tuple"}, [1]]),
    "converted": (tuple[float, list[int], int, set[int]], (1, (2,), Level.HIGH, [3])),
    "scalars": (
        tuple[UUID, Decimal, bytes, Path, Level, timedelta, time],
        (ID, Decimal("1.50"), b"\xff", Path("a"), Level.HIGH, timedelta(1), time(9)),
    ),
    "zone": (datetime | None, EVE),
    "keys": (dict[int, frozenset[date]], {1: frozenset({EVE.date()})}),
    "model": (list[Patch], [Patch(fullName="Ada", at=EVE, more=1), Patch()]),
    "records": (
        tuple[Line, Parcel, Order, Point, Entry],
        (Line(1, EVE), Parcel(2), Order(ID), Point(1, EVE.date()), {"day": EVE.date()}),
    ),
    "decorated": (float, 2),
}

# For each: its body, its unique key and its fingerprint as a step.
FORMAT_1 = {
    "int": ('{"x":1}', "62cb4baf5c1d423a3a522235d3e7d9cf", "4a9d04e4cff1d6f78ec6c4f6618b0dd5"),
    "plain data": (
        '{"x":{"b":[1.0,null,true],"a":"é"}}',
        "1ab36aa0c1bd26bfcf3d06c0918d6e91",
        "01d62942b726a5c5cca12ffc7d703d1b",
    ),
    "lookalike": (
        '{"x":["duly:hints",{"type":"tuple"},[1]]}',
        "4cfcda16ae2102f2f3ade9c4a3160832",
        "90e60263b3bb02e2632230f0a6a9c13b",
    ),
    "converted": ('{"x":[1,[2],2,[3]]}', "94fdb2c94a28e044862432dcb267f4c4", "9626078026f88d29f06e486950a11b42"),
    "scalars": (
        '{"x":["00000000-0000-0000-0000-000000000007","1.50","/w==","a",2,"P1D","09:00:00"]}',
        "838c46499e2e83720f39467eabf6077b",
        "1364f257adcb23eaa5c7a7f829d2ec92",
    ),
    "zone": (
        '{"x":"2030-03-30T09:00:00+01:00"}',
        "a0c66849e043bfd48f0a0b93d3eb11fd",
        "3f25479d4fd79eb7c61a135925b21d70",
    ),
    "keys": ('{"x":{"1":["2030-03-30"]}}', "b693cdbeaf4eb48280f5b92f067dbb3b", "c9adcfa80bc9d7adcaac41bff79bdf85"),
    "model": (
        '{"x":[{"fullName":"Ada","price":"1.50","at":"2030-03-30T09:00:00+01:00","more":1},{"fullName":null,"price'
        '":"1.50","at":null}]}',
        "aef0500b5dac45012bd2f6d3c8ca99cf",
        "67beae036385301ad821722a98ed2c4f",
    ),
    "records": (
        '{"x":[{"price":1,"at":"2030-03-30T09:00:00+01:00","extra":{}},{"weight":2},{"type":"Order","orderId":"000'
        '00000-0000-0000-0000-000000000007"},[1,"2030-03-30"],{"day":"2030-03-30"}]}',
        "e48cc02bfdf37906b71a23531ec4e719",
        "26fb5adb14ae7334b9697090f15b60f2",
    ),
    "decorated": ('{"x":2}', "2612ff7c9a4f123b191e555a4ccc7cc8", "cda2de7a08d28fa8a7805486e1d962ea"),
}


def call_of(case):
    app, (annotation, value) = duly.App(), VALUES[case]
    task = echo_task(app, annotation, unique=True)
    if case == "decorated":
        task = app.task(functools.lru_cache(task.__wrapped__), name="cached", unique=True)
    return task.bind(value)


def fingerprint(signature, body):
    return digest(canonical_arguments(signature.load(body), signature.parameters))


@pytest.mark.parametrize("case", VALUES)
def test_a_call_has_the_meaning_the_key_and_the_fingerprint_that_it_had(case):
    (body, key, mark), call = FORMAT_1[case], call_of(case)
    signature = call.definition.signature
    assert signature.load(body.encode()) == signature.load(call.body)
    assert (key_of(call), fingerprint(signature, call.body), fingerprint(signature, body.encode())) == (key, mark, mark)
