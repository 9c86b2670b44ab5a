"""Tenants over real worker processes, some of which are killed."""

import threading

import pytest

import duly
from support.jobs import counts, wait_for_state
from support.leftovers import leftovers
from support.waiting import wait_until

APP = """
    def tier_of(tenant):
        hold() if tenant == "unheard of" else None
        return "capped" if tenant == "capped" else "free"

    tiers = {{"free": duly.Tier(), "capped": duly.Tier(concurrency=2)}}
    app = duly.App({url!r}, namespace={namespace!r}, lease=1, tenants=duly.Tenants(tiers, tier_of=tier_of))
"""


def module(project, source):
    return project.module(APP.format(url=project.url, namespace=project.namespace) + source)


def test_one_tenant_gets_every_slot_as_workers_join_and_a_newcomer_the_next(project):
    shop = module(
        project,
        """
    @app.task
    def work(number):
        note(duly.current().tenant)
        hold("first" if number == 0 else "gate")
    """,
    )
    shop.app.enqueue_many(map(shop.work.using(tenant="flood").bind, range(2000)))
    project.work(concurrency=4)
    project.wait_for_lines(4)
    project.work(concurrency=4)
    project.wait_for_lines(8)
    shop.work.using(tenant="new").enqueue(1)
    wait_until(lambda: shop.app.tenants.get("new").waiting == 1)
    flood = shop.app.tenants.get("flood")
    assert flood.waiting + flood.running == 2000
    assert flood.running < 16
    project.release()
    wait_until(lambda: "new" in project.lines())
    assert project.lines().index("new") < 500


@pytest.mark.stores("sqlite")
def test_a_queue_that_no_worker_serves_holds_up_nothing(project):
    shop = module(project, "\n    work = app.task(lambda: None, name='work')")
    capped = shop.work.using(tenant="capped")
    stranded = shop.app.enqueue_many(capped.using(queue="reports").bind() for _ in range(50))
    project.work(queues=["default"])
    wait_for_state(shop.app, capped.enqueue(), "done")
    assert counts(shop.app) == {"held": 50, "done": 1}
    project.work(queues=["reports"])
    wait_for_state(shop.app, stranded[-1], "done")


@pytest.mark.stores("sqlite")
@pytest.mark.slow
def test_a_tier_of_that_hangs_costs_no_job_and_no_lease(project):
    shop = module(
        project,
        """
    @app.task
    def work():
        note("began")
        hold("second")
    """,
    )
    shop.app.enqueue_many(shop.work.using(tenant="unheard of").bind() for _ in range(3))
    project.work()
    project.wait_for_lines(3)
    project.release("second")
    wait_until(lambda: counts(shop.app) == {"done": 3})
    assert [job.history for job in shop.app.jobs()] == [[]] * 3


@pytest.mark.stores("sqlite")
def test_a_job_let_through_before_its_tier_was_known_counts_toward_its_rate(url):
    known = threading.Event()
    tiers = {"free": duly.Tier(), "slow": duly.Tier(rate=duly.Rate(1, per=3600))}
    with duly.App(url, tenants=duly.Tenants(tiers, tier_of=lambda tenant: known.wait(20) and "slow")) as app:

        @app.task
        def work() -> None:
            known.set()
            wait_until(lambda: app.tenants.get("acme").tier == "slow")

        app.enqueue_many(work.using(tenant="acme").bind() for _ in range(3))
        app.work(burst=True)
        assert counts(app) == {"done": 1, "held": 2}


@pytest.mark.stores("sqlite")
@pytest.mark.slow
def test_jobs_let_through_at_a_quick_pace_go_back_when_they_turn_out_slow(project):
    shop = module(
        project,
        """
    @app.task
    def work(number):
        if number >= 1500:
            note(duly.current().tenant)
            time.sleep(0.05)
    """,
    )
    shop.app.enqueue_many(map(shop.work.using(tenant="flood").bind, range(4000)))
    project.work(concurrency=2)
    project.wait_for_lines(1)
    shop.work.using(tenant="new").enqueue(9999)
    begun = len(project.lines())
    wait_until(lambda: "new" in project.lines())
    assert project.lines().index("new") < begun + 100


@pytest.mark.slow
def test_tenants_breakers_limits_and_priorities_hold_while_workers_are_killed(project):
    shop = module(
        project,
        """
    @app.task(
        limit=[duly.Limit(ordered=True, by="key"), duly.Limit(concurrency=5)],
        breaker=duly.Breaker("bank", failures=3, window=1, reset=0.2, probes=2),
        retry=duly.Retry(100, base=0.01, cap=0.02),
    )
    def apply(key, change):
        tenant = duly.current().tenant
        note("began", key, change, tenant, os.getpid())
        time.sleep(0.002)
        note("ended", key, change, tenant, os.getpid())
        if change >= 3 and not files.is_released():
            raise ConnectionError
    """,
    )
    app, tenants = shop.app, ["capped"] * 4 + ["a", "a", "b", None]
    app.enqueue_many(
        shop.apply.using(tenant=tenant, priority=key % 3).bind(key, change)
        for change in range(12)
        for key, tenant in enumerate(tenants)
    )
    workers = [project.work() for _ in range(3)]
    wait_until(lambda: app.breakers.get("bank").state != "closed", timeout=40)
    noted = len(project.lines())
    project.release()
    project.wait_for_lines(noted + 30, timeout=40)
    workers[0].kill()
    wait_until(lambda: counts(app) == {"done": 96}, timeout=40)

    events = [tuple(line.split()) for line in project.lines()]
    survivors, running = {str(worker.pid) for worker in workers[1:]}, set()
    for word, *run in events:
        if run[-1] in survivors:
            (running.add if word == "began" else running.remove)(tuple(run))
            assert len(running) == len({each[0] for each in running}) <= 5
            assert sum(each[2] == "capped" for each in running) <= 2
    for key in map(str, range(8)):
        order = [int(event[2]) for event in events if event[1] == key]
        assert order == sorted(order)

    for worker in workers[1:]:
        worker.ready().stop()
    with app.testing(project.url) as jobs:
        jobs.advance(60)
        assert leftovers(app) == []
