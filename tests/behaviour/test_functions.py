"""Functions as people write them: annotations that cannot be resolved, unions, decorators and methods."""

import functools
import inspect
import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from textwrap import dedent
from types import ModuleType
from typing import Literal, TypedDict

import pydantic
import pytest

import duly

pytestmark = pytest.mark.stores("sqlite")
DAY = date(2030, 1, 2)


@dataclass
class Line:
    day: date


def run(jobs, handle):
    jobs.drain()
    return handle.result(0)


# Annotations

TYPE_CHECKED = """
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Annotated, NotRequired, Optional, TypedDict

if TYPE_CHECKING:
    import decimal
    from collections.abc import Sequence
    from decimal import Decimal

@app.task
def pay(amount: Decimal, parts: Sequence[int], due: dict[date, decimal.Decimal | None], order: Order) -> Decimal:
    seen.append((amount, parts, due, order))
    return amount

@app.batch(size=2, window=5)
def total(amounts: list[Decimal]) -> Optional[Annotated[Decimal, Decimal(1)]]:
    return sum(amounts)

@app.workflow
async def double(flow: Flow, amount: Decimal) -> Decimal:
    return 2 * amount

@app.lifespan
def pool() -> Sequence[Decimal]:
    yield

class Terms(TypedDict):
    rate: Decimal
    until: NotRequired[date]

@dataclass
class Order:
    price: Decimal
    day: date
    terms: Terms

    def __post_init__(self):
        assert self.price > 0
"""


@pytest.fixture(params=["strings", "deferred"])
def module(request, app, monkeypatch):
    if request.param == "deferred" and sys.version_info < (3, 14):
        pytest.skip("annotations are deferred from Python 3.14 on")
    monkeypatch.setitem(sys.modules, "checked", module := ModuleType("checked"))
    vars(module).update(app=app, seen=[])
    exec("from __future__ import annotations\n" * (request.param == "strings") + dedent(TYPE_CHECKED), vars(module))
    return module


def test_only_the_part_of_an_annotation_that_cannot_be_resolved_counts_as_absent(app, jobs, module):
    price = Decimal("19.90")
    sent = price, (1, 2), {DAY: price}, module.Order(price, DAY, {"rate": price})
    assert run(jobs, module.pay.enqueue(*sent)) == price
    order = {"price": 1, "day": "2030-01-02", "terms": {"rate": "2"}}
    run(jobs, app.send("checked.pay", {"amount": "1", "parts": [], "due": {"2030-01-02": "3"}, "order": order}))
    assert module.seen == [sent, ("1", [], {DAY: "3"}, module.Order(1, DAY, {"rate": "2"}))]


def test_batches_and_workflows_take_such_annotations_too(jobs, module):
    member, _ = module.total.enqueue(Decimal("0.10")), module.total.enqueue(Decimal("0.20"))
    assert (run(jobs, member), run(jobs, module.double.enqueue(Decimal("0.10")))) == (Decimal("0.30"), Decimal("0.20"))


def test_a_local_name_or_prose_counts_as_absent(app, jobs):
    Pair = tuple[int, int]

    @app.task
    def echo(pair: "Pair", user: "the user's id") -> "tuple[Pair, int]":  # noqa: F722
        return pair, user

    assert run(jobs, echo.enqueue((1, 2), 3)) == ((1, 2), 3)


# Unions


class Short(TypedDict):
    to: str


class Dated(TypedDict):
    to: str
    day: date


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]


def test_plain_json_is_read_by_the_member_of_a_union_that_takes_all_of_it(app, jobs):
    @app.task(name="take")
    def take(items: list[Short | Dated | Line | Cat | Dog]) -> str:
        return repr(items)

    sent = [{"to": "a", "day": "2030-01-02"}, {"to": "a"}, {"day": "2030-01-02"}, {"kind": "dog"}]
    wanted = [{"to": "a", "day": DAY}, {"to": "a"}, Line(DAY), Dog(kind="dog")]
    assert run(jobs, app.send("take", {"items": sent})) == repr(wanted)
    with pytest.raises(duly.InvalidValue, match="does not fit its annotation"):
        app.send("take", {"items": [{"kind": "bird"}]})


# Decorators


def decorated(change=lambda *args, **kwargs: (args, kwargs)):
    """The wrapper notes how it was called, and calls the function with what `change` makes of that."""

    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            wrapper.calls.append((args, kwargs))
            args, kwargs = change(*args, **kwargs)
            return function(*args, **kwargs)

        wrapper.calls = []
        return wrapper

    return decorate


class Connection:
    def __repr__(self):
        return "connection"


def charge(account: str, line: Line | None = None, /, cents: int = 5, *rest: date, note: str = "") -> str:
    return repr(locals())


def query(connection: Connection, line: Line, limit: int = 1) -> str:
    return repr(locals())


def untyped(connection, user, limit=1):
    return repr(locals())


def in_session(line: Line, session: Connection) -> str:
    return repr(locals())


def call(*args, **kwargs):
    return args, kwargs


def inject(*args, **kwargs):
    return (Connection(), *args), kwargs


DECORATORS = {
    "passes on": (
        call,
        charge,
        [call("a"), call("a", Line(DAY), cents=5), call("a", None, 5), call("a", None, 1, DAY, DAY, note="n")],
    ),
    "injects": (inject, query, [call(Line(DAY)), call(Line(DAY), 2), call(line=Line(DAY)), call(Line(DAY), limit=2)]),
    "injects, untyped": (inject, untyped, [call("ada"), call("ada", (2,)), call(user="ada"), call("ada", limit=2)]),
    "injects a keyword": (lambda *args: (args, {"session": Connection()}), in_session, [call(Line(DAY))]),
    "drops": (
        lambda tenant, *args, trace=None: ((Connection(), *args), {}),
        query,
        [call("acme", Line(DAY)), call("acme", Line(DAY), 2, trace=DAY)],
    ),
    "drops more than there are": (lambda *args: (args[-2:], {}), in_session, [call(1, 2, Line(DAY), "s")]),
    "converts": (lambda day, limit=1: ((None, Line(day), limit), {}), query, [call(DAY), call(day=DAY)]),
}


@pytest.mark.parametrize("kind", DECORATORS)
def test_a_decorator_is_called_as_the_caller_called_it(app, jobs, kind):
    change, function, calls = DECORATORS[kind]
    task = app.task(wrapper := decorated(change)(function))
    for args, kwargs in calls:
        assert run(jobs, task.enqueue(*args, **kwargs)) == task(*args, **kwargs)
        assert wrapper.calls[-2:] == [(args, kwargs)] * 2


def test_a_wrapper_that_names_its_parameters_is_checked_by_those(app, jobs):
    @functools.wraps(query)
    def connected(line, limit=7):
        return query(Connection(), line, limit)

    task = app.task(connected)
    assert run(jobs, task.enqueue(Line(DAY))) == task(Line(DAY))
    with pytest.raises(duly.InvalidValue, match=r"missing `line`\. It takes \(line, limit\)"):
        task.enqueue()


def test_a_decorator_that_declares_its_signature_is_checked_in_full(app, jobs):
    wrapper = decorated()(charge)
    wrapper.__signature__ = inspect.signature(charge)
    task = app.task(wrapper)
    run(jobs, task.enqueue("a", None, 1))
    assert wrapper.calls == [call("a", None, 1)]
    with pytest.raises(duly.InvalidValue, match="`cents` does not fit"):
        task.enqueue("a", None, "1")


def test_a_job_sent_by_name_passes_keywords_where_it_can(app, jobs):
    @functools.wraps(untyped)
    def only_positional(*args):
        return list(args)

    app.task(wrapper := decorated()(charge), name="charge")
    app.task(only_positional, name="positional")
    run(jobs, app.send("charge", {"account": "a", "cents": 1}))
    assert wrapper.calls == [call("a", cents=1)]
    assert run(jobs, app.send("positional", {"user": 2, "connection": 1})) == [1, 2]
    with pytest.raises(duly.InvalidValue, match="`cents` does not fit"):
        app.send("charge", {"account": "a", "cents": "1"})


def test_keys_limits_and_middleware_see_a_decorated_function_by_name(app, jobs):
    @app.middleware
    def double(job):
        job.arguments["limit"] *= 2 if job.arguments["user"] == "bob" else 1
        yield

    wrapper = decorated(inject)(untyped)
    task = app.task(wrapper, unique=True, limit=duly.Limit(rate=duly.Rate(1, per=60), by="user"))
    assert task.enqueue("ada").id == task.enqueue(user="ada").id != task.enqueue("bob").id
    assert jobs.drain() == 2
    assert sorted(wrapper.calls) == [call("ada"), call("bob", limit=2)]


def test_a_stored_call_follows_its_names_when_the_parameters_change(app, jobs, url, namespace):
    with duly.App(url, namespace=namespace) as old, old.testing(url, now=jobs.now):
        id = old.task(decorated()(lambda a, b: None), name="pair").enqueue(1, 2).id
    task = app.task(decorated()(lambda a, new=0, b=0: [a, new, b]), name="pair")
    assert run(jobs, task.handle(id)) == [1, 0, 2]


def test_a_decorated_workflow_is_called_as_it_was_enqueued(app, jobs):
    calls = []

    def traced(function):
        @functools.wraps(function)
        async def wrapper(*args, **kwargs):
            calls.append((args[1:], kwargs))
            return await function(*args, **kwargs)

        return wrapper

    @app.workflow
    @traced
    async def add(flow: duly.Flow, a: int, b: int, c: int = 0) -> int:
        return a + b + c

    assert (run(jobs, add.enqueue(1, b=2)), calls) == (3, [call(1, b=2)])


# Methods


def test_a_method_that_needs_its_instance_or_class_is_refused_where_it_is_declared(app):
    async def flow(self, flow): ...

    def method(self, to): ...

    def class_method(cls, to): ...

    for each in (flow, method, class_method):
        each.__qualname__ = "Mailer.send"
    for declare, function in [
        *((app.task, each) for each in (method, class_method, classmethod(class_method), decorated()(method))),
        (app.batch(size=2, window=1), method),
        (app.workflow, flow),
    ]:
        with pytest.raises(duly.InvalidOption, match=r"Mailer\.send is a method.*app\.task\(Mailer\(\)\.send\)"):
            declare(function)


def test_a_method_is_refused_whatever_its_first_parameter_is_called(app):
    class Mailer:
        @app.task
        def send(this, to="nobody"): ...

    with pytest.raises(duly.InvalidOption, match="is a method"):
        Mailer().send.enqueue("ada")


def test_static_and_bound_methods_are_tasks(app, jobs):
    class Mailer:
        sender = "shop"

        @staticmethod
        @app.task
        def outer(to: str) -> str:
            return to

        @app.task
        @staticmethod
        async def inner(to: str) -> str:
            return to

        @classmethod
        def of_class(cls, to: str) -> str:
            return f"{cls.sender} to {to}"

        @decorated()
        def send(self, to: str) -> str:
            return f"{self.sender} to {to}"

    tasks = Mailer().outer, Mailer().inner, Mailer.inner, app.task(Mailer.of_class), app.task(Mailer().send)
    assert [run(jobs, task.enqueue("ada")) for task in tasks] == ["ada"] * 3 + ["shop to ada"] * 2
