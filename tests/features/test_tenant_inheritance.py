"""Work that a job starts belongs to the job's tenant, and counts against its quota."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import duly
from duly import Rate, Tenants, Tier
from support.leftovers import callers_transaction

TIERS = {"open": Tier(), "capped": Tier(enqueue_rate=Rate(3, per=60))}


@pytest.fixture
def app(url, namespace):
    with duly.App(url, namespace=namespace, tenants=Tenants(TIERS, tier_of={"small": "capped"}.get)) as app:
        yield app


@pytest.fixture
def seen():
    return []


@pytest.fixture
def child(app, seen):
    @app.task(name="child")
    def child(way: str = "") -> None:
        seen.append((way, duly.current().tenant))

    return child


def on_a_thread(function, *args):
    thread = threading.Thread(target=function, args=args)
    thread.start()
    thread.join()


def test_every_way_of_enqueueing_in_a_handler_has_its_tenant(app, jobs, child, seen):
    bound_outside = child.bind("many")

    @app.task
    def parent() -> None:
        child.enqueue("enqueue")
        child.using(tenant=None).enqueue("none")
        app.enqueue_many([bound_outside, child.using(tenant="other").bind("named")])
        app.send("child", {"way": "send"})
        on_a_thread(child.enqueue, "thread")
        on_a_thread(on_a_thread, child.enqueue, "nested thread")

    @app.task
    async def async_parent() -> None:
        await asyncio.create_task(child.aenqueue("task"))
        await asyncio.to_thread(child.enqueue, "to_thread")
        await asyncio.get_running_loop().run_in_executor(None, child.enqueue, "executor")

    parent.using(tenant="acme").enqueue(), async_parent.using(tenant="acme").enqueue()
    jobs.drain()
    child.enqueue("outside")
    jobs.drain()
    ways = ["enqueue", "none", "many", "send", "thread", "nested thread", "task", "to_thread", "executor"]
    assert dict(seen) == dict.fromkeys(ways, "acme") | {"named": "other", "outside": None}


@pytest.mark.stores("sqlite", "postgres")
def test_a_job_enqueued_within_a_handlers_transaction_has_its_tenant(app, url, child, seen):
    @app.task
    def parent() -> None:
        with callers_transaction(url) as connection:
            child.within(connection).enqueue("within")

    parent.using(tenant="acme").enqueue()
    app.work(burst=True)
    assert seen == [("within", "acme")]


@pytest.mark.stores("sqlite")
def test_threads_that_jobs_share_do_not_keep_the_first_jobs_tenant(app, jobs, child, seen):
    pool, may_go_on = ThreadPoolExecutor(1), threading.Event()
    outliving = threading.Thread(target=lambda: may_go_on.wait(30) and child.enqueue("outliving"))

    @app.task
    def parent() -> None:
        pool.submit(child.enqueue, f"pool for {duly.current().tenant}").result()
        if outliving.ident is None:
            outliving.start()

    with pool:
        for tenant in ("a", "b", None):
            parent.using(tenant=tenant).enqueue()
            jobs.drain()
    may_go_on.set()
    outliving.join()
    jobs.drain()
    assert dict(seen) == {"pool for a": "a", "pool for b": "b", "pool for None": None, "outliving": None}


def test_a_handler_cannot_enqueue_past_its_tenants_rate(app, jobs, child, seen):
    @app.task(retry=0)
    def parent() -> None:
        for _ in range(10):
            child.enqueue()

    handle = parent.using(tenant="small").enqueue()
    jobs.drain()
    assert (len(seen), app.get(handle.id).error.type) == (2, "RateLimited")


def test_members_that_jobs_add_are_fused_for_each_tenant(app, jobs, seen):
    @app.batch(size=9, window=1)
    def gather(items: list[str]) -> None:
        seen.append((duly.current().tenant, items))

    @app.task
    def parent(item: str) -> None:
        gather.enqueue(item)

    for tenant in "aba":
        parent.using(tenant=tenant).enqueue(tenant)
    jobs.advance(1)
    assert sorted(seen) == [("a", ["a", "a"]), ("b", ["b"])]


def test_a_schedule_that_a_job_adds_fires_for_its_tenant_and_within_its_rate(app, jobs, child, seen):
    @app.task
    def parent() -> None:
        app.schedules.add("often", child.bind("schedule"), every=1)

    parent.using(tenant="small").enqueue()
    jobs.advance(59)
    assert seen == [("schedule", "small")] * 2
    jobs.advance(60)
    assert len(seen) == 5


def test_steps_children_and_undos_wait_for_their_tenants_rate(app, jobs, child, seen):
    @app.workflow
    async def inner(flow: duly.Flow) -> None:
        await flow.run(child.bind("inner"))

    @app.workflow
    async def outer(flow: duly.Flow) -> None:
        await flow.all([flow.start(child.bind("step"), undo=child.bind("undo")) for _ in range(5)])
        await flow.run(inner.bind())
        raise ValueError

    handle, counts = outer.using(tenant="small").enqueue(), []
    for _ in range(5):
        jobs.advance(59)
        counts.append(len(list(app.jobs())))
        jobs.advance(1)
    assert counts == [3, 6, 9, 12, 13]
    assert seen == [(way, "small") for way in ["step"] * 5 + ["inner"] + ["undo"] * 5]
    assert app.get(handle.id).state == "dead"
