"""The app that producers and workers load. Every handler logs an event before it returns or raises."""

import asyncio
from time import monotonic

import duly
from torture import mix
from torture.event_log import log_event

app = duly.App(lease=mix.LEASE, keep=mix.KEEP)
SOON = duly.Retry(1, base=0.05)


def ran(number, began=None):
    log_event("handler", "ran", number, began)


def fail_at_first(number):
    if duly.current().attempt == 1:
        log_event("handler", "failed", number)
        raise ConnectionError


@app.task(retry=0)
def plain(number: int) -> int:
    ran(number)
    return number


@app.task(retry=0, queue="second")
async def awaited(number: int) -> int:
    ran(number)
    return number


@app.task(retry=SOON)
def flaky(number: int) -> None:
    fail_at_first(number)
    ran(number)


@app.task(retry=SOON)
def doomed(number: int) -> None:
    fail_at_first(number)
    ran(number)
    raise ConnectionError


@app.task(retry=0)
def unique(number: int, is_duplicate: bool) -> None:
    log_event("handler", "duplicate" if is_duplicate else "ran", number)


@app.task(retry=0, priority=1, limit=duly.Limit(concurrency=mix.LIMIT))
async def limited(number: int) -> None:
    began = monotonic()
    await asyncio.sleep(0.001)
    ran(number, began)


@app.task(retry=SOON, priority=1, limit=duly.Limit(ordered=True, by="line"))
def ordered(line: str, number: int) -> None:
    if number % 97 == 0:
        fail_at_first(number)
    ran(number)


@app.batch(retry=0, size=25, window=0.2)
def fused(group: int, numbers: list[int]) -> None:
    for number in numbers:
        ran(number)


@app.workflow
async def chain(flow: duly.Flow, number: int) -> None:
    _, second = await flow.all([plain.bind(number), awaited.bind(number + 1)])
    await flow.sleep(0.05)
    await flow.run(plain.bind(second + 1))
