"""Right and wrong uses of the public interface. Each line that ends in `# wrong` must be an error, and no other."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, assert_type

from fastapi import FastAPI, Request
from flask import Flask

import duly
import duly.web
from duly import chaos
from duly.contrib.flask import Duly

app = duly.App("redis://localhost", namespace="shop", lease=None, keep=timedelta(hours=1), offline=duly.Offline("o.db"))
duly.App(namespaces="shop")  # wrong
duly.App(lease="10s")  # wrong


@dataclass
class Order:
    id: int


@app.task
def add(a: int, b: int) -> int:
    return a + b


@app.task(queue="mail", priority=5, retry=duly.Retry(5, on=OSError), timeout=timedelta(seconds=30), name="mail.send")
async def send(to: str, *, subject: str = "") -> bool:
    return bool(to + subject)


@app.task(limit=duly.Limit(rate=duly.Rate(100, per=60)), breaker=duly.Breaker("pay"), urgency=duly.Urgency("step"))
def charge(order: Order) -> None: ...


app.task(queu="mail")  # wrong
app.task(order="random")  # wrong
app.task(retry="often")  # wrong
app.task(limit=5)  # wrong
duly.Urgency("cubic")  # wrong
duly.Limit(concurency=1)  # wrong


def host_of(url: str) -> str:
    return url.split("/")[2]


llm = duly.Limit(concurrency=4, cost="tokens", by=host_of)
duly.Limit(concurrency=4, cost=lambda: "much")  # wrong
app.limits.override(llm, concurrency=2)
app.limits.pause(5)  # wrong


def under_a_limit() -> None:
    duly.current().spent(llm, 5)
    duly.current().spent(duly.Rate(5), 5)  # wrong
    raise duly.Snooze(datetime.now().astimezone(), limit=llm)


def enqueueing(connection: sqlite3.Connection) -> None:
    assert_type(add(1, 2), int)
    assert_type(add.enqueue(1, b=2), duly.Handle[int])
    assert_type(add.enqueue(1, 2).result(timeout=5), int)
    assert_type(send.enqueue("ada", subject="Hi").result(), bool)
    assert_type(add.using(delay=60, key="k", on_conflict="replace").within(connection).enqueue(1, 2), duly.Handle[int])
    assert_type(app.enqueue_many(add.bind(i, i) for i in range(9)), list[duly.Handle[int]])
    assert_type(add.handle("id").result(), int)
    app.send("mail.send", {"to": "ada"}, version=1, queue="mail", at=datetime.now(UTC))
    add("1", 2)  # wrong
    add.enqueue("1", 2)  # wrong
    add.enqueue(1)  # wrong
    add.enqueue(1, 2, delay=60)  # wrong
    send.enqueue("ada", "Hi")  # wrong
    charge.enqueue({"id": 1})  # wrong
    add.bind(1, None)  # wrong
    add.using(dely=60)  # wrong
    add.using(at="tomorrow")  # wrong
    add.using(on_conflict="merge")  # wrong
    add.using(delay=1).within(connection).enqueue(1, "2")  # wrong
    add.enqueue(1, 2).result().upper()  # wrong
    add.enqueue(1, 2) + 1  # wrong
    app.enqueue_many([add.enqueue(1, 2)])  # wrong
    app.send("mail.send", {}, priorty=1)  # wrong


async def enqueueing_asynchronously() -> None:
    assert_type(await send("ada"), bool)
    assert_type(await (await add.aenqueue(1, 2)).aresult(), int)
    assert_type(await app.aenqueue_many([send.bind("ada")]), list[duly.Handle[bool]])
    async with app.worker(queues=["mail"]) as worker:
        assert_type(worker.id, str)
    await add.enqueue(1, 2)  # wrong
    await add.aenqueue(1, "2")  # wrong
    add.aenqueue(1, 2)  # wrong
    send("ada")  # wrong


def inside_a_handler() -> None:
    job = duly.current()
    assert_type(job.attempt, int)
    job.progress(0.4, "page 4")
    job.progress("half")  # wrong
    raise duly.Snooze("soon")  # wrong


async def streaming() -> None:
    duly.current().emit({"text": "a"})
    await duly.current().aemit("b")
    stream = add.enqueue(1, 2).stream(after=3, timeout=5)
    for _ in stream:
        assert_type(stream.restarted, bool)
    async for _ in app.handle("id").astream(stream.cursor):
        assert_type(stream.number, int)
    next(app.handle("id").astream())  # wrong
    app.handle("id").stream(after=1.5)  # wrong


def reading() -> None:
    assert_type(app.counts()["ready"], int)
    assert_type(app.get("id"), duly.Job | None)
    assert_type(next(app.jobs(state="dead")).created_at, datetime)
    app.jobs(state="failed")  # wrong
    print(app.get("id").state)  # wrong
    app.retry(add.enqueue(1, 2))  # wrong


app.cron("0 2 * * *", add.bind(1, 2), tz="Europe/Berlin", missed="latest", overlap=False)
app.schedules.add("weekly", "0 9 * * 1", add.bind(1, 2))
app.cron("0 2 * * *", add)  # wrong
app.cron("0 2 * * *", add.bind(1, 2), missed="never")  # wrong


@add.migrate(from_version=1)
def add_b(arguments: dict[str, Any]) -> dict[str, Any]:
    return {"b": 0} | arguments


@app.on("job.*")
def observe(event: duly.Event) -> None:
    assert_type(event.time, datetime)


class Quiet(duly.Plugin):
    def before_enqueue(self, job: duly.NewJob) -> bool | None:
        return None

    async def after_perform(self, job: duly.CurrentJob, outcome: duly.Outcome) -> None:
        await asyncio.sleep(0)


app.use(Quiet())
app.use(chaos.Chaos(enabled=True, seed=7, scenarios=[chaos.Slow(0.3, min_delay=0.5, max_delay=5), chaos.Crash(0.1)]))
app.on("job.*")(add)  # wrong
duly.Buffer(print, size=20, when_full="explode")  # wrong


def join(numbers: list[int]) -> str:
    return str(numbers)


@app.batch(size=50, window=5, queue="mail")
def notify(user: str, messages: list[str]) -> int:
    return 0


@app.batch(size=50, window=5)
async def index(ids: list[int]) -> bool:
    return True


@app.batch(size=50, window=5, by=lambda price: price > 0)
async def priced(positive: bool, prices: list[float]) -> int:
    return 0


@app.batch(size=50, window=5, fuse=join)
def fused(shop: str, day: int, text: str) -> int:
    return 0


@app.batch(size=50, window=5, fuse=join, by=abs)
def both(key: int, text: str) -> int:
    return 0


@app.batch(size=50, window=5)
def measure(site: str, pages: list[str]) -> duly.Each[int]:
    return duly.Each(len(page) if page else ValueError() for page in pages)


@app.batch(size=50, window=5, fuse=join, by=abs)
async def spell(key: int, text: str) -> duly.Each[str]:
    return duly.Each([text, duly.Snooze(1)])


async def batches() -> None:
    assert_type(measure.enqueue("shop", "/"), duly.Handle[int])
    assert_type(measure("shop", ["/"]).values, list[int | BaseException])
    assert_type(spell.bind(1), duly.Call[str])
    assert_type(measure.using(retry=duly.Retry(2)).bind("shop", "/"), duly.Call[int])
    assert_type(duly.current().last_attempt, bool)
    measure.using(retry="2")  # wrong
    assert_type(notify.enqueue("ada", "text"), duly.Handle[int])
    assert_type(notify.using(delay=5).within(object()).bind("ada", "text"), duly.Call[int])
    assert_type(await index.aenqueue(1), duly.Handle[bool])
    assert_type(priced.enqueue(1.5), duly.Handle[int])
    assert_type(fused.enqueue("north", 1, 2), duly.Handle[int])
    assert_type(both.enqueue(2), duly.Handle[int])
    assert_type(notify("ada", ["text"]), int)
    assert_type(await index([1]), bool)
    notify.enqueue("ada", ["text"])  # wrong
    notify.enqueue("text")  # wrong
    priced.enqueue("text")  # wrong
    fused.enqueue("north", 1, "text")  # wrong
    app.batch(size=1, window=1, queu="mail")  # wrong


activated, ping = app.signal("activated", str), app.signal("ping")


@app.workflow(queue="flows")
async def child(flow: duly.Flow, number: int) -> list[int]:
    return [number]


async def double(flow: duly.Flow, number: int) -> int:
    return await flow.run(add.bind(number, number))


@app.workflow
async def sign_up(flow: duly.Flow, email: str) -> str:
    assert_type(await flow.wait(activated, key=email, timeout=timedelta(days=3)), str)
    assert_type(await flow.run(add.bind(1, 2), undo=send.bind(email)), int)
    await flow.all([send.bind(email), add.bind(1, 2)])
    await flow.all([send.bind(email), flow.start(add.bind(1, 2)), flow.sleep(1)])
    assert_type(await flow.all(add.bind(each, 1) for each in range(9)), list[int])
    assert_type(await flow.start(child.bind(1)), list[int])
    assert_type(await flow.all((double(flow, each) for each in range(9)), limit=2), list[int])
    assert_type(await flow.all([double(flow, 1), double(flow, 2)], errors="return"), list[int | Exception])
    assert_type(await flow.race([double(flow, 1), flow.run(add.bind(1, 2))]), int)
    await flow.race([flow.wait(activated, key=email), flow.sleep(1), double(flow, 1)])
    await flow.run(add.bind(1, 2), undo=lambda total: add.bind(total, -total))
    await flow.run(add.bind(1, 2), undo=lambda total: send.bind(total))  # wrong
    await flow.all([double(flow, 1)], errors="ignore")  # wrong
    flow.progress(0.5, "half")
    if not email:
        return await flow.restart("ada@example.com")
    await flow.run(add)  # wrong
    return await flow.run(add.bind(1, 2))  # wrong


assert_type(sign_up.using(delay=1).enqueue("a"), duly.Handle[str])
activated.send("key", "value")
ping.send("key")
activated.send("key", 1)  # wrong
sign_up.enqueue(1)  # wrong


def in_a_test() -> None:
    with app.testing(raises=True) as jobs:
        assert_type(jobs.assert_enqueued(add, 1, 2), duly.Job)
        jobs.assert_not_enqueued(add)
        jobs.assert_enqueued(add, 1, "2")  # wrong
        jobs.advance("a day")  # wrong


@app.lifespan
def database() -> Iterator[sqlite3.Connection]:
    yield sqlite3.connect("shop.db")


@app.lifespan
async def orders() -> AsyncIterator[list[Order]]:
    yield []


def sharing() -> None:
    assert_type(database.value, sqlite3.Connection)
    assert_type(orders.value, list[Order])
    database.value.fetch("select 1")  # wrong
    orders.value = []  # wrong
    app.lifespan(reading)  # wrong
    app.lifespan(enqueueing_asynchronously)  # wrong


async def grouping(connection: sqlite3.Connection) -> None:
    with app.group(then=add.bind(1, 2), on_dead=send.bind("ada")).within(connection) as group:
        assert_type(group.add(add.bind(1, 2)), duly.Handle[int])
        assert_type(group.add_many([add.bind(1, 2), send.bind("ada")]), int)
        group.add(add)  # wrong
    async with app.group() as group:
        assert_type(await group.aadd(send.bind("ada")), duly.Handle[bool])
    assert_type(await group.async_wait(), duly.GroupInfo)
    assert_type(app.groups.get(group.id), duly.Group | None)
    app.group(then=add)  # wrong
    duly.current().group.add(add.bind(1, 2))
    duly.current().group.add(add)  # wrong
    if own := duly.current().group:
        assert_type(own.add(add.bind(1, 2)).result(), int | Any)
        assert_type(own.dead, int | Any)
        own.add_many([add])  # wrong


def inspecting() -> None:
    assert_type(app.inspect.queues()[0].paused, bool)
    assert_type(app.inspect.page(limit=10, state="dead", queue="mail").jobs, list[duly.Job])
    assert_type(app.inspect.retry_all(task="mail.send", progress=print), int)
    app.inspect.page(state="failed")  # wrong
    app.inspect.cancel_all(queu="mail")  # wrong
    print(app.inspect.job("id").arguments)  # wrong


async def operator(request: Request) -> str | None:
    return request.headers.get("x-operator")


def serving(api: FastAPI, flask: Flask) -> None:
    api.mount("/duly", duly.web.create(app, auth=duly.web.Token("a secret of some length"), read_only=True))
    api.mount("/duly", duly.web.create(app, auth=operator))
    duly.web.wsgi(app, auth=duly.web.OPEN)
    duly.web.create(app)  # wrong
    duly.web.create(app, auth="a secret of some length")  # wrong
    duly.web.create(api, auth=operator)  # wrong
    assert_type(Duly(app, flask).jobs, duly.App)
    Duly(app).init_app(flask)
    Duly(flask)  # wrong
    Duly(app).init_app(api)  # wrong
