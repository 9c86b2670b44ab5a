"""The slowest queries on a million jobs, in each state in turn, and the rates of searches and bulk changes."""

import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from statistics import median

from msgspec import Raw, json
from stores import store

import duly
from duly.client.jobs import dead_groups
from duly.features.tenants.lines import line_name
from duly.model.clock import SECOND
from duly.model.notes import Error, Failure, Notes, encode_notes
from duly.model.rows import rank_of
from duly.model.writes import Add, Insert
from duly.runtime.procedures import Request

SHAPES = ("dead", "held by tenant", "held by key", "done", "ready", "scheduled")  # the slowest to fill first
TENANTS = duly.Tenants({"free": duly.Tier()})
SEARCHES = [
    ("a search for text", "Ada Lovelace", 1),
    ("a search for text in 200 queues", "Ada Lovelace", 200),
    ("a search among text that is not ASCII", "Софья Ковалевская", 1),
]
_JOBS_PER_COMMIT = 3900


def fill_store(app, shape, jobs):
    """Write jobs straight to the store: 200 queues, 1,000 tenants, one label for half, and a rare task's three."""
    client, state = app.core.client, shape.split()[0]
    for start in range(0, jobs, _JOBS_PER_COMMIT):
        changes, records, deaths = [], [], Counter()
        for number in range(start, min(start + _JOBS_PER_COMMIT, jobs)):
            id, now = client.ids.next()
            queue, tenant = f"queue {number % 200 if number % 2 else 0}", f"tenant {number % 1000}"
            task = "rare" if number in (0, jobs // 2, jobs - 1) else "common"
            place, due, notes = queue, now, Notes()
            if shape == "held by key":
                place = f"limit on concurrency by key of {task} [{number % 100_000:032x}]"
            elif shape == "held by tenant":
                place = line_name(tenant, f'["{queue}"]')
            elif state == "dead":
                error = Error("ValueError", f"no {'abcdefghij'[number % 10]} in order {number}", "a frame\n" * 50)
                notes = Notes(attempts=1, reason="FAILED", failures=[Failure(1, "FAILED", error)], finished=now)
                due, (record, count) = dead_groups.due_of(notes), dead_groups.add_job(id, task, notes)
                records.append(record)
                deaths[count.key] += 1
            elif state != "ready":
                place, due = queue if state == "done" else "", now + 86_400 * SECOND
            label = "half" if number % 2 else ""
            job = Insert(id, queue, task, state, place, rank_of(0, now), due, b"{}", encode_notes(notes), label, tenant)
            changes.append(job)
        client.batcher.call(Request([*changes, *records, *(Add(*group) for group in deaths.items())]))
    app.send("common", queue="rare", label="half", tenant="tenant 1").cancel()


def fill(url, shape, jobs, prepare):
    with duly.App(url, tenants=TENANTS) as app:
        if prepare:
            prepare(app, url)
        fill_store(app, shape, jobs)


def worst_times(bench, calls, prepare=None):
    """The slowest of the `calls(app, state)` of each name. Each mix has a store of its own, so all cores can fill."""
    worst = {}
    with ExitStack() as stack:
        urls = {shape: stack.enter_context(store(bench.kind)) for shape in SHAPES}
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            for filling in [pool.submit(fill, urls[shape], shape, bench.size(1_000_000), prepare) for shape in SHAPES]:
                filling.result()
        for shape, url in urls.items():
            with duly.App(url, tenants=TENANTS) as app:
                for what, call in calls(app, shape.split()[0]):
                    worst[what] = max(worst.get(what, 0), milliseconds(call))
    return [(what, figure, "ms") for what, figure in worst.items()]


def looks(app, state):
    inspect = app.inspect
    first = inspect.page(state=state)
    yield "the first page", inspect.page
    yield "the second page", lambda: inspect.page(after=first.next, state=state)
    yield "a page for a rare queue", lambda: inspect.page(queue="rare")
    yield "a page for a task with three jobs", lambda: inspect.page(task="rare")
    yield "a page for a tenant", lambda: inspect.page(tenant="tenant 7")
    yield "a page for a common label", lambda: inspect.page(label="half")
    yield "a page for a common label in a rare state", lambda: inspect.page(label="half", state="cancelled")
    yield "the first page of a search for text", lambda: inspect.page(search="nobody")
    yield "`job`", lambda: inspect.job(first.jobs[0].id)
    yield "`queues`", inspect.queues
    yield "`dead_groups`", inspect.dead_groups
    yield "`limits`", inspect.limits
    yield "`unknown`", inspect.unknown
    yield "50 tenants, with `count_to=1000`", lambda: app.tenants.list(limit=50, count_to=1000)


def milliseconds(call):
    """The median of three."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return 1000 * sorted(times)[1]


def measure(bench):
    yield from worst_times(bench, looks)
    yield from search_rates(bench)
    yield from bulk_rates(bench)


def fill_with_orders(app, jobs, name, queues):
    """Write jobs with 140 bytes of arguments. Nine in ten are done, with a result, and the newest are ready."""
    client = app.core.client
    for start in range(0, jobs, _JOBS_PER_COMMIT):
        changes = []
        for number in range(start, min(start + _JOBS_PER_COMMIT, jobs)):
            (id, now), queue = client.ids.next(), f"queue {number % queues}"
            order = {"order": number, "name": name, "email": f"customer{number}@example.com"}
            body = json.encode(order | {"items": [{"sku": f"A-{number % 997}", "count": 2}], "currency": "EUR"})
            state, due, notes = "ready", now, b""
            if number < 0.9 * jobs:
                done = Notes(attempts=1, started=now, finished=now, result=Raw(b'{"invoice":"INV-%d"}' % number))
                state, due, notes = "done", now + 86_400 * SECOND, encode_notes(done)
            changes.append(Insert(id, queue, "invoice", state, queue, rank_of(0, now), due, body, notes))
        client.batcher.call(Request(changes))


def search_rate(app, jobs):
    """Jobs a second, in a search for the oldest job that goes on from page to page as the dashboard does."""
    began = time.perf_counter()
    pages = [app.inspect.page(search="Customer0@")]
    while pages[-1].next:
        pages.append(app.inspect.page(after=pages[-1].next, patience=0.5, search="Customer0@"))
    assert sum(len(page.jobs) for page in pages) == 1
    return jobs / (time.perf_counter() - began)


def search_rates(bench):
    jobs = bench.size(200_000)
    for what, name, queues in SEARCHES:
        with bench.app() as app:
            fill_with_orders(app, jobs, name, queues)
            yield what, median(search_rate(app, jobs) for _ in range(3)), "jobs/s"


def bulk_rates(bench):
    with bench.app() as app:
        fill_store(app, "dead", bench.size(100_000))
        for name in ("retry_all", "cancel_all", "remove_all"):
            with bench.stopwatch() as seconds:
                jobs = getattr(app.inspect, name)()
            yield f"`{name}`", jobs / seconds(), "jobs/s"
