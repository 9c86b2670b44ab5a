"""A worker among more queues than one claim names."""

import asyncio

import pytest

from support.jobs import counts
from support.traffic import Traffic
from support.waiting import wait_until

MANY = 1500


@pytest.fixture
def ran():
    return []


@pytest.fixture
def task(app, ran):
    @app.task(name="visit")
    def visit(name):
        ran.append(name)

    return visit


def fill(app, task, queues, **options):
    app.enqueue_many(task.using(queue=f"q{n}", **options).bind(n) for n in range(queues))


def beside_a_worker(app, story, **options):
    async def main():
        async with app.worker(**options):
            await asyncio.to_thread(story)

    asyncio.run(main())


def test_each_queue_is_served_before_any_is_served_again(app, jobs, task, ran):
    for _ in range(2):
        fill(app, task, 150)
    jobs.drain()
    assert sorted(ran[:150]) == sorted(ran[150:]) == list(range(150))


def test_the_traffic_for_a_job_does_not_grow_with_the_queues(app, task):
    def bytes_for_each_job(queues):
        fill(app, task, queues)
        traffic = Traffic(app.core.client.store)
        beside_a_worker(app, lambda: wait_until(lambda: "ready" not in counts(app), 60), concurrency=4)
        return (traffic.sent + traffic.received) / queues

    few, many = bytes_for_each_job(300), bytes_for_each_job(3000)
    assert many < 1.5 * few


@pytest.mark.parametrize("options", [{}, {"delay": 3600}], ids=["finished", "scheduled"])
def test_an_idle_worker_reads_nothing_about_queues_that_have_no_work(app, task, options):
    app.core.lease = 0.4
    fill(app, task, MANY, **options)
    app.work(burst=True)
    traffic = Traffic(app.core.client.store)
    beside_a_worker(app, lambda: wait_until(lambda: traffic.exchanges > 10))
    assert (traffic.sent + traffic.received) / traffic.exchanges < 2000


@pytest.mark.parametrize("delay", [None, 0.2])
def test_a_job_starts_at_once_in_a_queue_that_the_worker_has_forgotten(app, task, ran, delay, monkeypatch):
    monkeypatch.setattr("duly.worker.claiming.lane_finder.LaneFinder._has_earned_listing", lambda self: not ran)
    fill(app, task, MANY)

    def story():
        wait_until(lambda: len(ran) == MANY, 60)
        for queue in ("q0", "new", "default"):
            task.using(queue=queue, delay=delay).enqueue(queue).result(20)

    beside_a_worker(app, story)


def test_a_new_queue_does_not_wait_for_a_whole_round(app, ran):
    @app.task
    async def visit(name):
        ran.append(name)
        if len(ran) == 10:
            await visit.using(queue="urgent").aenqueue("urgent")
        if "urgent" not in ran:
            await asyncio.sleep(0.02)

    fill(app, visit, MANY)
    beside_a_worker(app, lambda: wait_until(lambda: "urgent" in ran), concurrency=1)
    assert ran.index("urgent") < 200


def test_jobs_are_found_although_no_notification_arrives(app, task, ran):
    app.core.lease = 0.4

    def drop_notifications(exchange, send):
        exchange.wake = ()
        return send(exchange)

    def story():
        for wave in (1, 2):
            fill(app, task, MANY)
            wait_until(lambda: len(ran) == wave * MANY, 60)  # noqa: B023

    app.core.client.store.interceptor = drop_notifications
    beside_a_worker(app, story)


def test_paused_queues_and_those_of_other_tasks_are_left_alone(app, task, ran):
    fill(app, task, 200)
    for n in range(100):
        app.pause(f"q{n}")
        app.send("other", {}, queue=f"other {n}")

    def story():
        wait_until(lambda: len(ran) == 100)
        app.resume("q7")
        wait_until(lambda: len(ran) == 101)

    beside_a_worker(app, story)
    assert sorted(ran) == [7, *range(100, 200)]
    assert counts(app) == {"ready": 199, "done": 101}
