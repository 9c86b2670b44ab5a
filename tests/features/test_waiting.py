"""Why a job waits, as explained by an app that has the store's URL and no tasks."""

from datetime import timedelta

import pytest

import duly
from duly.client.jobs import control
from duly.model.notes import Notes, encode_notes
from duly.model.writes import Move
from duly.runtime.procedures import write
from duly.worker.claiming.lanes import RUN_ALONE_LINE, line_for
from support.waiting import wait_until
from support.workers import add_idle_worker

on_one_store = pytest.mark.stores("sqlite")


@pytest.fixture
def app(url, namespace):
    tiers = {"free": duly.Tier(), "capped": duly.Tier(rate=duly.Rate(1, per=60))}
    tenants = duly.Tenants(tiers, default="free", tier_of={"small": "capped"}.get)
    with duly.App(url, namespace=namespace, tenants=tenants) as app:
        yield app


@pytest.fixture
def why(app, jobs):
    outsider = duly.App()
    outsider.core.client, own = app.core.client, outsider.core.client
    yield lambda handle: outsider.inspect.job(handle.id).waiting
    own.close()


def move_job(app, id, state, place, notes=None):
    row = app.core.client.run(control.find_job(id))
    app.core.client.run(write(Move(row, state, place, row.rank, row.due, notes or row.notes)))


@on_one_store
def test_a_delay_a_back_off_and_a_snooze(app, jobs, why):
    @app.task(retry=duly.Retry(3, base=100, cap=100, jitter=0))
    def fails_then_snoozes() -> None:
        if duly.current().attempt == 1:
            raise KeyError
        raise duly.Snooze(500)

    handle = fails_then_snoozes.using(delay=10).enqueue()
    assert (why(handle).kind, why(handle).until) == ("delay", jobs.now + timedelta(seconds=10))
    assert "No worker is running" in why(handle).text
    jobs.advance(10)
    assert why(handle).kind == "backoff"
    assert "KeyError" in why(handle).text
    jobs.advance(200)
    assert why(handle).kind == "snooze"
    handle.cancel()
    assert why(handle) is None


def test_a_job_that_no_live_worker_can_run(app, jobs, why):
    known = app.task(name="known", queue="mail")(lambda: None)
    handle, unknown, newer = known.enqueue(), app.send("unknown", queue="mail"), app.send("known", version=2)
    assert why(handle).kind == "no_worker"
    add_idle_worker(app, ["other"])
    assert (why(handle).kind, why(handle).name) == ("unserved_queue", "mail")
    add_idle_worker(app)
    assert [why(each).kind for each in (handle, unknown, newer)] == ["turn", "unknown_task", "unknown_version"]
    assert {queue.name: queue.workers for queue in app.inspect.queues()} == {"mail": 1, "other": 1}
    app.pause("mail")
    assert why(handle).kind == "paused"
    app.resume("mail")
    jobs.drain()
    assert [why(each).kind for each in (unknown, newer)] == ["unknown_task", "unknown_version"]
    assert [(each.task, each.version, each.jobs) for each in app.inspect.unknown()] == [
        ("known", 2, 1),
        ("unknown", None, 1),
    ]


def test_a_limit_is_named_with_the_jobs_that_have_its_permits(app, jobs, why):
    @app.task(limit=duly.Limit(rate=duly.Rate(1, per=60)))
    def paced() -> None: ...

    @app.task(limit=duly.Limit(concurrency=1, by="key", ordered=True))
    def ordered(key: int) -> None:
        raise duly.Snooze(500)

    @app.workflow(limit=duly.Limit(concurrency=1))
    async def single(flow: duly.Flow) -> None:
        await flow.sleep(500)

    pairs = [(call(), call()) for call in (paced.enqueue, lambda: ordered.enqueue(1), single.enqueue)]
    jobs.drain()
    add_idle_worker(app)
    rate, order, concurrency = (why(second) for _, second in pairs)
    assert (rate.kind, rate.until) == ("rate", jobs.now + timedelta(seconds=60))
    assert (order.kind, order.jobs) == ("order", [pairs[1][0].id])
    assert (concurrency.kind, concurrency.jobs) == ("concurrency", [pairs[2][0].id])
    shown = [(each.kind, each.size, each.in_use, each.waiting) for each in app.inspect.limits()]
    assert shown == [("concurrency", 1, 1, 1), ("order", 1, 1, 1), ("rate", 1, 1, 1)]


@on_one_store
def test_a_breaker(app, jobs, why):
    @app.task(retry=0, breaker=duly.Breaker("stripe", failures=1, reset=60))
    def refund() -> None:
        raise OSError

    refund.enqueue()
    jobs.drain()
    handle = refund.enqueue()
    jobs.drain()
    add_idle_worker(app)
    assert (why(handle).kind, why(handle).name) == ("breaker", "stripe")
    assert why(handle).until == jobs.now + timedelta(seconds=60)


@on_one_store
def test_a_tenants_share_and_its_cap(app, jobs, why):
    task = app.task(name="export")(lambda: None)
    _, capped = (task.using(tenant="small").enqueue() for _ in range(2))
    jobs.drain()
    add_idle_worker(app)
    assert "at its cap" in why(capped).text
    assert (why(capped).name, why(capped).until) == ("small", jobs.now + timedelta(seconds=60))
    assert "fair share" in why(task.using(tenant="big").enqueue()).text


@on_one_store
def test_a_worker_with_no_queues_gives_tenants_no_slots_in_a_queue_that_it_cannot_serve(app, jobs):
    app.task(name="known")(lambda: None)
    foreign = app.send("unknown", queue="elsewhere", tenant="big")
    jobs.drain()
    assert app.get(foreign.id).line.startswith("line of tenant")
    assert app.tenants.get("big").running == 0


@on_one_store
def test_a_batch_window_and_a_unique_key(app, jobs, why):
    @app.batch(size=50, window=5)
    def notify(messages: list[str]) -> None: ...

    @app.task(unique=True)
    def sync() -> None: ...

    add_idle_worker(app)
    member, first = notify.enqueue("hello"), sync.enqueue()
    move_job(app, first.id, "running", "someone")
    second = sync.using(on_conflict="replace").enqueue()
    assert (why(member).kind, why(member).until) == ("fusion", jobs.now + timedelta(seconds=5))
    assert (why(second).kind, why(second).jobs) == ("unique", [first.id])


@on_one_store
def test_a_workflows_step_sleep_and_signal(app, jobs, why):
    step, paid = app.task(name="step")(lambda: None), app.signal("paid")

    @app.workflow
    async def order(flow: duly.Flow) -> None:
        await flow.run(step.using(delay=10).bind())
        await flow.sleep(10)
        await flow.wait(paid, key="order 7", timeout=30)

    handle = order.enqueue()
    jobs.drain()
    [child] = why(handle).jobs
    assert (why(handle).kind, why(handle).name) == ("step", "step")
    jobs.advance(10)
    assert (app.inspect.job(child).parent, app.inspect.job(handle.id).is_workflow) == (handle.id, True)
    assert (why(handle).kind, why(handle).until) == ("sleep", jobs.now + timedelta(seconds=10))
    jobs.advance(10)
    assert (why(handle).kind, why(handle).name, why(handle).until) == (
        "signal",
        "paid",
        jobs.now + timedelta(seconds=30),
    )
    assert "POST /api/signals/paid" in why(handle).text and "order 7" not in why(handle).text
    assert [each.number for each in app.steps(handle.id, after=1, limit=1)] == [2]
    move_job(app, handle.id, "held", f"stalled workflow {order.name}")
    assert why(handle).kind == "stalled"


@on_one_store
def test_a_job_that_must_run_alone_and_the_job_of_a_lost_worker(app, jobs, why):
    handle = app.task(name="crashy")(lambda: None).enqueue()
    add_idle_worker(app)
    move_job(app, handle.id, "held", line_for(RUN_ALONE_LINE, app.get(handle.id), 1), encode_notes(Notes(crashes=2)))
    assert why(handle).kind == "alone"
    move_job(app, handle.id, "running", "gone-1")
    assert (why(handle).kind, why(handle).name) == ("lost_worker", "gone-1")
    assert [job.id for job in app.inspect.running("gone-1")] == [handle.id]


@on_one_store
def test_a_real_worker_publishes_its_tasks(project, app):
    project.module("@app.task(queue='mail')\ndef known(): ...")
    project.worker().ready()
    unknown = app.send("unknown", queue="elsewhere")
    wait_until(lambda: app.inspect.job(unknown.id).waiting.kind == "unknown_task")
    assert {queue.name: queue.workers for queue in app.inspect.queues()} == {"elsewhere": 0, "mail": 1}


def test_lists_by_name_can_be_paged(app, jobs):
    names = sorted(["a", "a b", "a!", 'a"', "a\\", "ab", "b", "é"])
    task = app.task(name="plain")(lambda: None)
    for name in names:
        task.using(tenant=name).enqueue()
        app.schedules.add(name, task.bind(), every=60)
        app.task(name=f"calls {name}", breaker=duly.Breaker(name))(lambda: None)
    for listing in (app.tenants.list, app.schedules.list, app.breakers.list):
        found = []
        while page := listing(after=found[-1] if found else "", limit=3):
            assert len(page) <= 3
            found += [each.name for each in page]
        assert found == names
