"""The rows of the matrix: a feature, or an input, as a task and the calls that are made of it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from harness import empty
from pydantic import BaseModel
from workloads.shapes import ORDER, coroutine, flaky, order, text
from workloads.tenants import TENANTS

import duly


def task(handler=empty, **options):
    return lambda app: app.task(handler, name="job", **options)


@dataclass
class Case:
    """One row of the matrix."""

    declare: Callable = field(default_factory=task)
    arguments: Callable = lambda number: {"number": number}
    using: Callable = lambda number: {}
    app: dict = field(default_factory=dict)
    size: int = 1000
    """The usual number of jobs in the backlog."""
    runs: int = 1
    """The jobs that a worker runs for each that is enqueued."""
    against: tuple = ("plain", 1)
    """The case that it is compared with, and how many of those jobs one of these is worth."""
    far: bool = False
    """Whether it is also timed on a store that is 2 ms away."""


class PydanticLine(BaseModel):
    product: str
    quantity: int


class PydanticOrder(BaseModel):
    placed: datetime
    lines: list[PydanticLine]


def pydantic_order(order: PydanticOrder) -> int:
    return len(order.lines)


def sometimes_slow(number: int) -> None:
    if number % 100 == 0:
        time.sleep(0.01)


def sometimes_fatal(number: int) -> None:
    if number % 5 == 0:
        raise ValueError(f"no order {number}")


def keyed(key: int, number: int) -> None:
    pass


def gather(key: int, number: list[int]) -> None:
    pass


def gather_each(key: int, number: list[int]) -> duly.Each[int]:
    return duly.Each(number)


def emitting(number: int) -> None:
    for item in range(10):
        duly.current().emit(item)


def with_a_key(number):
    return {"key": number % 100, "number": number}


def with_a_body(size):
    body = "x" * size
    return lambda number: {"number": number, "body": body}


def workflow(app):
    step = app.task(empty)

    @app.workflow(name="job")
    async def three_steps(flow: duly.Flow, number: int) -> None:
        for _ in range(3):
            await flow.run(step.bind(number))

    return three_steps


def branching(app):
    step = app.task(empty)

    @app.workflow(name="job")
    async def three_branches(flow: duly.Flow, number: int) -> None:
        async def branch() -> None:
            await flow.run(step.bind(number))

        await flow.all(branch() for _ in range(3))

    return three_branches


def grouping(app):
    member = app.task(empty)

    @app.task(name="job")
    def open_group(number: int) -> None:
        with app.group(then=member.bind(number)) as group:
            group.add_many(map(member.bind, range(20)))

    return open_group


def watched(app):
    @app.middleware
    def around(job):
        yield

    app.on("job.*")(lambda event: None)
    return task()(app)


_MODEL = PydanticOrder(placed=datetime.now(UTC), lines=[PydanticLine(**vars(line)) for line in ORDER.lines])
_DEPTH = duly.Backpressure(critical_depth=10**8, critical_errors=0.5)

CASES = {
    "plain": Case(far=True),
    "async-handler": Case(task(coroutine)),
    "10-kb": Case(task(text), with_a_body(10_000), size=300, far=True),
    "1-mb": Case(task(text), with_a_body(1_000_000), size=6, against=("10-kb", 100)),
    "dataclasses": Case(task(order), lambda number: {"order": ORDER}),
    "pydantic": Case(task(pydantic_order), lambda number: {"order": _MODEL}, size=500),
    "200-queues": Case(using=lambda number: {"queue": f"queue {number % 200}"}, far=True),
    "50-priorities": Case(using=lambda number: {"priority": number % 50}),
    "fifth-retried": Case(task(flaky, retry=duly.Retry(base=0)), far=True),
    "fifth-dead": Case(task(sometimes_fatal, retry=0)),
    "slow-and-fast": Case(task(sometimes_slow), far=True),
    "delay": Case(using=lambda number: {"delay": 0.001}),
    "timeout": Case(task(timeout=60)),
    "label-and-meta": Case(using=lambda number: {"label": f"order {number}", "meta": {"request": number}}),
    "deadline": Case(using=lambda number: {"deadline": 3600}),
    "unique": Case(task(unique=True), far=True),
    "debounce": Case(using=lambda number: {"key": str(number), "on_conflict": "debounce", "delay": 0.001}, size=500),
    "concurrency-limit": Case(task(limit=duly.Limit(concurrency=100)), size=500, far=True),
    "rate-limit": Case(task(limit=duly.Limit(rate=duly.Rate(1_000_000))), size=500),
    "weighted-rate": Case(task(keyed, limit=duly.Limit(rate=duly.Rate(10**8), cost="key")), with_a_key, size=500),
    "ordered": Case(task(keyed, limit=duly.Limit(ordered=True, by="key")), with_a_key, size=300, far=True),
    "breaker": Case(task(breaker=duly.Breaker("service"))),
    "tenants": Case(using=lambda n: {"tenant": f"tenant {n % 100}"}, app={"tenants": TENANTS}, size=500, far=True),
    "backpressure": Case(app={"backpressure": {"default": _DEPTH}}),
    "fusion": Case(lambda app: app.batch(name="job", size=50, window=0.001)(gather), with_a_key, far=True),
    "fusion-each": Case(lambda app: app.batch(name="job", size=50, window=0.001)(gather_each), with_a_key),
    "workflow": Case(workflow, size=100, runs=4, far=True),
    "branches": Case(branching, size=100, runs=4),
    "groups-of-20": Case(grouping, size=50, runs=22, far=True),
    "stream-of-10": Case(task(emitting), size=500, far=True),
    "audit": Case(app={"audit": True}, far=True),
    "middleware": Case(watched),
}
