"""The true cause of a wait: a breaker that a job has yet to meet, or what stops the jobs that it waits for."""

import pytest

import duly
from duly.features.tenants import other_lines
from support.workers import add_idle_worker

on_one_store = pytest.mark.stores("sqlite")


@pytest.fixture
def app(url, namespace):
    tiers = {"free": duly.Tier(), "capped": duly.Tier(concurrency=1)}
    tenants = duly.Tenants(tiers, default="free", tier_of={"small": "capped"}.get)
    with duly.App(url, namespace=namespace, tenants=tenants) as app:
        yield app


def causes(app, handle):
    add_idle_worker(app)
    return [(each.kind, each.name) for each in app.inspect.job(handle.id).causes]


@pytest.mark.parametrize(
    ("kind", "limit"),
    [
        ("concurrency", duly.Limit(concurrency=1, name="shared")),
        ("order", duly.Limit(concurrency=1, ordered=True)),
        ("rate", duly.Limit(rate=duly.Rate(1, per=60))),
    ],
)
def test_a_permit_that_a_job_in_a_paused_queue_holds(app, jobs, kind, limit):
    task = app.task(name="export", limit=limit)(lambda: None)
    app.pause("night")
    holder = task.using(queue="night").enqueue()
    jobs.drain()
    handle = task.enqueue()
    jobs.advance(120)
    root, direct = causes(app, handle)
    assert (root, direct[0]) == (("paused", "night"), kind)
    wait = app.inspect.job(handle.id).waiting
    assert (wait.kind, wait.name, wait.jobs) == ("paused", "night", [holder.id])


@on_one_store
def test_the_holder_of_a_permit_is_found_behind_a_long_backlog(app, jobs):
    task = app.task(name="export", limit=duly.Limit(concurrency=1, name="shared"))(lambda: None)
    plain = app.task(name="plain", queue="night")(lambda: None)
    app.pause("night")
    app.enqueue_many(plain.bind() for _ in range(2500))
    jobs.advance(1)
    task.using(queue="night").enqueue()
    jobs.drain()
    assert causes(app, task.enqueue())[0] == ("paused", "night")


@on_one_store
def test_a_limit_comes_first_while_another_holder_of_its_permits_can_go_on(app, jobs):
    task = app.task(name="export", limit=duly.Limit(concurrency=2))(lambda: None)
    app.pause("night")
    app.pause("day")
    for queue in ("night", "day"):
        task.using(queue=queue).enqueue()
    jobs.drain()
    handle = task.enqueue()
    app.resume("day")
    assert [kind for kind, _ in causes(app, handle)] == ["concurrency", "paused"]


@on_one_store
def test_a_tenants_job_that_waits_for_a_limit_further_on(app, jobs):
    task = app.task(name="export", limit=duly.Limit(rate=duly.Rate(1, per=3600)))(lambda: None)
    *_, last = app.enqueue_many(task.using(tenant="big").bind() for _ in range(200))
    jobs.drain()
    assert app.get(last.id).line.startswith("line of tenant")
    assert [kind for kind, _ in causes(app, last)] == ["rate"]
    tenant = app.tenants.get("big")
    assert (tenant.waiting, tenant.running, tenant.exact) == (199, 0, True)
    assert [(each.waiting, each.exact) for each in app.inspect.limits()] == [(199, True)]


def test_tenants_whose_jobs_all_wait_at_a_limit_are_listed_and_counted(app, jobs, monkeypatch):
    @app.task(limit=duly.Limit(concurrency=1, by="user"))
    def send(user: str) -> None: ...

    app.enqueue_many(send.using(tenant=tenant).bind(tenant) for tenant in "aaabb")
    assert [(each.name, each.waiting, each.exact) for each in app.tenants.list()] == [("a", 3, True), ("b", 2, True)]
    monkeypatch.setattr(other_lines, "_MOST_JOBS", 4)
    assert [each.exact for each in app.tenants.list()] == [False, False]
    assert (app.tenants.get("b").waiting, app.tenants.get("b").exact) == (2, True)


@on_one_store
def test_a_paused_queue_whose_job_no_worker_could_run_either(app):
    app.pause("night")
    assert causes(app, app.send("export", queue="night")) == [("paused", "night"), ("unknown_task", "export")]


def test_a_workflow_whose_step_is_in_a_paused_queue(app, jobs):
    step = app.task(name="step", queue="night")(lambda: None)

    @app.workflow
    async def order(flow: duly.Flow) -> None:
        await flow.run(step.bind())

    app.pause("night")
    handle = order.enqueue()
    jobs.drain()
    assert causes(app, handle) == [("paused", "night"), ("step", "step")]


@on_one_store
def test_an_open_breaker_stops_jobs_that_are_not_in_its_line(app, jobs):
    breaker = duly.Breaker("bank", failures=1, reset=60)

    @app.task(retry=0, breaker=breaker)
    def pay() -> None:
        raise OSError

    limited = app.task(name="limited", breaker=breaker, limit=duly.Limit(concurrency=1))(lambda: None)
    pay.enqueue()
    jobs.drain()
    cause = ("breaker", "bank")
    assert causes(app, ready := pay.enqueue()) == causes(app, app.send(pay.name)) == [cause]
    assert causes(app, limited.enqueue())[0] == cause
    assert causes(app, pay.using(delay=30).enqueue()) == [cause, ("delay", None)]
    assert causes(app, pay.using(delay=90).enqueue()) == [("delay", None), cause]
    app.breakers.reset("bank")
    assert causes(app, ready) == [("turn", "default")]
