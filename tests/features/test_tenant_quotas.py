"""The cap on how fast a tenant may enqueue."""

import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import duly
from duly import Rate, Tenants, Tier
from support.jobs import counts
from support.leftovers import callers_transaction, leftovers

TENANTS = Tenants({"free": Tier(enqueue_rate=Rate(5, per=60)), "pro": Tier()}, tier_of={"big": "pro"}.get)


def nothing() -> None: ...


@pytest.fixture
def app(url, namespace):
    with duly.App(url, namespace=namespace, tenants=TENANTS) as app:
        yield app


@pytest.fixture
def work(app):
    return app.task(nothing)


def test_past_its_rate_a_tenant_is_told_when_to_come_back(app, jobs, work):
    acme = work.using(tenant="acme")
    acme.enqueue()
    jobs.advance(20)
    for _ in range(4):
        asyncio.run(acme.aenqueue())
    with pytest.raises(duly.RateLimited, match="Try again in 40 s") as raised:
        acme.enqueue()
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.tenant, error.retry_after) == ("acme", 40)
    app.enqueue_many(work.using(tenant=tenant).bind() for tenant in ["big", None] * 6 + ["other"])
    assert jobs.advance(error.retry_after) == 17
    acme.enqueue()
    assert (jobs.advance(60), leftovers(app)) == (1, [])


def test_many_calls_are_charged_together_or_not_at_all(app, jobs, work):
    def enqueue(**jobs):
        app.enqueue_many(work.using(tenant=tenant).bind() for tenant, count in jobs.items() for _ in range(count))

    enqueue(a=1, b=3)
    with pytest.raises(duly.RateLimited, match="'b'"):
        enqueue(a=4, b=3)
    enqueue(a=4, b=2)
    with pytest.raises(duly.RateLimited, match="can never fit"):
        enqueue(c=6)
    assert counts(app) == {"held": 10}


def test_producers_that_race_share_one_count(app, url, namespace):
    def produce(_):
        with duly.App(url, namespace=namespace, tenants=TENANTS) as producer:
            for _ in range(6):
                try:
                    producer.send("anything", tenant="acme")
                except duly.RateLimited:
                    return True
        return False

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(produce, range(4)))
    assert counts(app) == {"held": 5}


@pytest.mark.stores("sqlite", "postgres")
def test_the_cap_holds_within_a_transaction(app, work, url, store_kind):
    acme = work.using(tenant="acme")
    acme.enqueue()
    with callers_transaction(url) as connection:
        app.enqueue_many(acme.within(connection).bind() for _ in range(3))
        (acme if store_kind == "postgres" else acme.within(connection)).enqueue()  # this would wait for a lock
        with pytest.raises(duly.RateLimited):
            acme.within(connection).enqueue()
    app.work(burst=True)
    assert counts(app) == {"done": 5}


def test_a_cap_set_at_run_time_reaches_other_producers(url, namespace):
    with (
        duly.App(url, namespace=namespace, tenants=Tenants()) as admin,
        duly.App(url, namespace=namespace, tenants=Tenants()) as producer,
    ):
        admin.tenants.override("acme", enqueue_rate=Rate(1, per=60))
        producer.send("anything", tenant="acme")
        with pytest.raises(duly.RateLimited):
            producer.send("anything", tenant="acme")


@pytest.mark.stores("sqlite")
def test_the_cap_holds_beside_backpressure(url):
    with duly.App(url, tenants=TENANTS, backpressure={"default": duly.Backpressure(critical_depth=8)}) as app:
        work = app.task(nothing)
        with pytest.raises(duly.RateLimited):
            for _ in range(6):
                work.using(tenant="acme").enqueue()
        with pytest.raises(duly.QueueFull):
            for _ in range(20):
                work.using(tenant="big").enqueue()


@pytest.mark.slow
@pytest.mark.stores("redis")
def test_jobs_enqueued_offline_join_their_line_later(own_server, url, tmp_path):
    with duly.App(url, tenants=TENANTS, offline=duly.Offline(tmp_path / "outbox.db", auto_sync=False)) as app:
        work = app.task(nothing)
        own_server.stop()
        app.enqueue_many(work.using(tenant="acme").bind() for _ in range(7))
        own_server.start()
        app.offline.push()
        assert counts(app) == {"held": 7}
        app.work(burst=True)
        assert counts(app) == {"done": 7}
