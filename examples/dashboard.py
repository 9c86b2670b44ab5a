"""A busy shop with a few things wrong, for trying the dashboard: `python examples/dashboard.py [PORT]`.

It needs duly's `web` extra. The store is a temporary file, which is deleted when you press Ctrl-C. The script
first simulates the past hour on a test clock. Then two real workers run the jobs of a stream of made-up customers.
"""

import asyncio
import logging
import math
import random
import secrets
import sys
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import uvicorn

import duly
import duly.web
from duly.testing import Jobs

folder = tempfile.TemporaryDirectory()
URL = f"sqlite:///{folder.name}/shop.db"
PLANS = {"acme": "pro", "globex": "pro", "initech": "free", "umbrella": "free"}
TIERS = {"free": duly.Tier(weight=1, concurrency=1), "pro": duly.Tier(weight=5, concurrency=3)}

app = duly.App(URL, namespace="shop", audit=True, tenants=duly.Tenants(TIERS, tier_of=PLANS.get))
parcel_scanned = app.signal("parcel.scanned", str)
past: Jobs | None = None  # the test clock, while the past hour is simulated
is_deployed = False  # whether the release that slows images.resize is out


def work(seconds: float) -> None:
    """Pretend to work for about this long, by sleeping or by moving the test clock."""
    seconds *= random.uniform(0.5, 1.5)
    if past:
        past.instant += round(seconds * 1e6)
    else:
        time.sleep(seconds)


@app.task(name="mail.send", queue="mail", retry=duly.Retry(3, base=20))
def send_mail(to: str, subject: str) -> None:
    work(0.3)
    if to.endswith(".invalid"):
        raise duly.Abort("550 no such mailbox")
    if random.random() < 0.06:
        raise TimeoutError("the mail server did not answer within 10 s")


@app.task(name="payments.charge", queue="payments", limit=duly.Limit(rate=duly.Rate(100, per=60), name="card-network"))
def charge(order: int, cents: int) -> str:
    work(0.8)
    return f"ch_{secrets.token_hex(6)}"


@app.task(name="images.resize", queue="media", retry=1)
def resize(path: str, width: int) -> dict[str, int]:
    work(3.5 if is_deployed else 1.2)
    if path.endswith(".heic"):
        raise ValueError(f"cannot identify the image file {path!r}")
    return {"width": width, "bytes": random.randint(20_000, 400_000)}


@app.task(name="crm.sync", queue="webhooks", breaker=duly.Breaker("crm", failures=5, window=600, reset=300))
def sync_crm(customer: int) -> None:
    raise ConnectionError("crm.example.com answered 503 Service Unavailable")


@app.task(name="reports.export", queue="reports", limit=duly.Limit(concurrency=2, by="account"))
def export(account: str, pages: int) -> str:
    for page in range(1, pages + 1):
        work(1)
        duly.current().progress(page / pages, f"page {page} of {pages}")
    return f"exports/{account}.csv"


@app.task(name="search.reindex", queue="search")
def reindex(product: int) -> None:
    work(0.2)


@app.workflow(name="orders.fulfil")
async def fulfil(flow: duly.Flow, order: int, email: str) -> str:
    await flow.all([send_mail.bind(email, "Your order"), resize.bind(f"labels/{order}.png", 600)])
    await flow.sleep(timedelta(seconds=45))
    depot = await flow.wait(parcel_scanned, key=str(order), timeout=timedelta(days=1))
    await flow.run(send_mail.bind(email, "On its way"))
    return depot


@app.task(name="payments.refund", queue="payments")
def refund(charge: str) -> str:
    work(0.8)
    return f"re_{secrets.token_hex(6)}"


@app.task(name="stock.reserve")
def reserve(product: str) -> str:
    work(1.5)
    if product == "lamp":
        raise duly.Abort("the last lamp has just been sold")
    return f"shelf {random.randint(1, 40)}"


@app.task(name="stock.release")
def release(product: str) -> None:
    work(0.5)


@app.workflow(name="orders.checkout")
async def checkout(flow: duly.Flow, order: int, email: str, products: list[str]) -> str:
    async def prepare(product: str) -> None:
        await flow.run(resize.bind(f"products/{product}.jpg", 200))
        await flow.run(reserve.bind(product), undo=release.bind(product))

    await flow.run(charge.bind(order, 4990), undo=lambda id: refund.bind(id))
    await flow.all(prepare(product) for product in products)
    return await flow.run(fulfil.bind(order, email))


def send_newsletter(readers: int) -> None:
    addresses = [f"reader{number}@example.{'com' if number % 25 else 'invalid'}" for number in range(1, readers + 1)]
    with app.group(then=send_mail.bind("marketing@example.com", "The newsletter is out")) as group:
        for number, to in enumerate(addresses):
            group.add(send_mail.using(delay=10 * number).bind(to, "This week's offers"))


app.cron("*/5 * * * *", export.bind("finance", 5), name="finance-export")
app.cron("0 2 * * *", reindex.bind(0), tz="Europe/Berlin", name="nightly-reindex")


def customer(number: int) -> list[duly.Call]:
    """Return the calls that one visit to the shop enqueues."""
    email = f"customer{number}@example.{'invalid' if number % 101 == 0 else 'com'}"
    calls = [send_mail.using(label=f"order-{number}").bind(email, "Your receipt")]
    if number % 2:
        calls.append(charge.using(label=f"order-{number}").bind(number, random.randint(500, 20_000)))
    if number % 3 == 0:
        calls.append(resize.bind(f"uploads/{number}.{'heic' if number % 129 == 0 else 'jpg'}", 1200))
    if number % 7 == 0:
        calls.append(reindex.bind(number))
    if number % 5 == 0:
        account = random.choice(list(PLANS))
        calls.append(export.using(tenant=account).bind(account, 1 if past else random.randint(20, 60)))
    if number % 20 == 0:
        products = ["chair", "lamp" if number % 300 == 0 else "table"]
        calls.append(checkout.using(label=f"order-{number}").bind(number, email, products))
        parcel_scanned.send(str(number - 60), "Leipzig")
    return calls


def visits_a_minute(minute: float) -> float:
    return 14 + 5 * math.sin(minute / 7) + random.uniform(-3, 3)


def simulate_past_hour() -> int:
    """Fill the store with an hour of history, and return the number of visits."""
    global past, is_deployed
    visits, began = 0, datetime.now(UTC) - timedelta(hours=1)
    incidents_by_minute = {
        30: lambda: send_newsletter(20),
        44: lambda: send_newsletter(200),
        49: lambda: app.enqueue_many(sync_crm.bind(number) for number in range(40)),
        56: lambda: app.pause("search"),
    }
    with app.testing(URL, now=began) as past:
        while (start := past.now) < datetime.now(UTC) - timedelta(seconds=40):
            minute = (start - began) / timedelta(minutes=1)
            is_deployed = minute >= 35
            incidents_by_minute.pop(int(minute), lambda: None)()
            for _ in range(round(visits_a_minute(minute) / 3)):
                app.enqueue_many(customer(visits := visits + 1))
            past.drain()
            past.advance(max(timedelta(0), start + timedelta(seconds=20) - past.now))
    past = None
    return visits


async def keep_shopping(visits: int) -> None:
    began = time.monotonic()
    while True:
        await app.aenqueue_many(await asyncio.to_thread(customer, visits := visits + 1))
        await asyncio.sleep(random.expovariate(visits_a_minute(60 + (time.monotonic() - began) / 60) / 60))


async def serve(port: int, visits: int) -> None:
    token = secrets.token_urlsafe()
    site = duly.web.create(app, auth=duly.web.Token(token))
    async with app.worker(concurrency=8), app.worker(queues=["mail", "payments"], concurrency=4):
        shopping = asyncio.create_task(keep_shopping(visits))
        print(f"Open http://127.0.0.1:{port}/?token={token}", flush=True)
        try:
            await uvicorn.Server(uvicorn.Config(site, port=port, log_level="warning")).serve()
        finally:
            shopping.cancel()


if __name__ == "__main__":
    logging.getLogger("duly").setLevel(logging.CRITICAL)  # the failures are deliberate, and the dashboard shows them
    print("Simulating the past hour...", flush=True)
    with folder, app, suppress(KeyboardInterrupt):
        visits = simulate_past_hour()
        asyncio.run(serve(int(sys.argv[1]) if sys.argv[1:] else 8000, visits))
