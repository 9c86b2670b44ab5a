"""A waiting job's priority rises as its deadline nears, and what happens when the job misses it."""

import sys
import threading
from datetime import datetime, timedelta
from itertools import pairwise

import pytest

import duly
from duly.client.jobs.queries import records
from duly.model.clock import NEVER, SECOND
from duly.store.contract import Claim, Exchange


@pytest.fixture
def emitted(app, jobs):
    """Events about deadlines, each with the seconds since the test began."""
    events, start = [], jobs.now

    @app.on("job.*")
    def listen(event):
        if event.name in ("job.boosted", "job.deadline_missed", "job.dead"):
            events.append((event.name.removeprefix("job."), (event.time - start).total_seconds(), event.data))

    return events


@pytest.fixture
def ran():
    return []


@pytest.fixture
def declare(app, ran):
    def declare(*curve, task=None, **urgency):
        @app.task(name="ship", urgency=duly.Urgency(*curve, **urgency), **task or {})
        def ship(order: int = 0) -> None:
            ran.append(order)

        return ship

    return declare


def timeline(emitted):
    return [(name, at) for name, at, _ in emitted if name != "boosted"]


def boosts(emitted):
    return [(round(at), data["new_priority"]) for name, at, data in emitted if name == "boosted"]


@pytest.mark.parametrize(
    ("curve", "expected"),
    [
        ("linear", [10, 10, 30, 50, 70, 90]),
        ("exponential", [10, 10, 15, 30, 55, 90]),
        ("step", [10, 10, 90, 90, 90, 90]),
        (lambda left, base: base + 1000 * (0.4 - left), [10, 10, 110, 210, 310, 410]),
    ],
)
def test_the_priority_follows_the_curve(app, jobs, declare, curve, expected):
    ship = declare(curve, threshold=0.4, max_priority=90, interval=10, task={"priority": 10})
    app.pause("default")
    id, seen = ship.using(deadline=100).enqueue().id, []
    for seconds in (50, 10, 10, 10, 10, 10):
        jobs.advance(seconds)
        seen.append(app.get(id).priority)
    assert seen == expected


def test_a_boosted_job_overtakes_others(app, jobs, ran):
    @app.task
    def ship(order: int) -> None:
        ran.append(order)

    app.pause("default")
    for priority in (30, 60):
        ship.using(priority=priority).enqueue(priority)
    ship.using(deadline=jobs.now + timedelta(seconds=100)).enqueue(0)
    jobs.advance(75)
    app.resume("default")
    jobs.drain()
    assert ran == [60, 0, 30]


def test_boosts_are_announced_and_keep_their_interval(app, jobs, declare, emitted):
    id = declare(interval=7).using(deadline=timedelta(seconds=100), delay=1000).enqueue().id
    jobs.advance(200)
    events = [data for name, _, data in emitted if name == "boosted"]
    about = {"id": id, "task": "ship", "queue": "default"}
    assert events[0] == about | {"old_priority": 0, "new_priority": 13, "time_left": 43, "fraction_left": 0.43}
    assert all(earlier["new_priority"] == later["old_priority"] for earlier, later in pairwise(events))
    assert [at for at, _ in boosts(emitted)] == list(range(57, 107, 7))
    assert (app.get(id).state, app.get(id).priority) == ("scheduled", 95)


def test_a_deadline_shorter_than_the_interval_still_boosts(jobs, declare, emitted):
    declare().using(deadline=4, delay=1000).enqueue()
    jobs.advance(3.5)
    assert boosts(emitted) == [(3, 48)]


def test_a_long_deadline_is_rewritten_only_when_the_priority_changes(jobs, declare, emitted):
    declare(max_priority=4).using(deadline=80_000, delay=100_000).enqueue()
    jobs.advance(80_000)
    assert boosts(emitted) == [(45_000, 1), (55_000, 2), (65_000, 3), (75_000, 4)]


@pytest.mark.parametrize("curve", ["linear", "step", lambda left, base: 0, lambda left, base: 1 / 0, lambda *_: "high"])
def test_a_priority_never_drops_and_a_bad_curve_loses_nothing(app, jobs, declare, emitted, curve):
    id = declare(curve).using(deadline=20, priority=99, delay=1000).enqueue().id
    jobs.advance(30)
    assert (app.get(id).priority, boosts(emitted), timeline(emitted)) == (99, [], [("deadline_missed", 20)])


def test_a_missed_deadline_is_announced_once_and_the_job_runs(app, jobs, declare, emitted, ran):
    declare().using(deadline=20, delay=60).enqueue(17)
    jobs.advance(100)
    assert (timeline(emitted), ran) == ([("deadline_missed", 20)], [17])
    assert [data["action"] for name, _, data in emitted if name == "deadline_missed"] == ["run"]


def test_a_miss_can_end_the_job_and_a_retry_forgives_it(app, jobs, declare, emitted, ran):
    handle = declare(on_miss="dead").using(deadline=20, delay=60).enqueue(17)
    jobs.advance(100)
    assert (timeline(emitted), ran) == ([("deadline_missed", 20), ("dead", 20)], [])
    with pytest.raises(duly.JobFailed, match="DEADLINE_MISSED"):
        handle.result()
    assert app.retry(handle.id)
    jobs.drain()
    assert (len(timeline(emitted)), ran) == (2, [17])


@pytest.mark.parametrize("on_miss", ["run", "dead"])
def test_a_miss_counts_even_if_no_worker_was_up(app, jobs, declare, emitted, ran, on_miss):
    ship = declare(on_miss=on_miss)
    ids = [ship.using(deadline=20).enqueue(order).id for order in range(3)]
    jobs.instant += 60 * SECOND
    jobs.advance(60)
    assert sorted(data["id"] for name, _, data in emitted if name == "deadline_missed") == ids
    assert {data["action"] for name, _, data in emitted if name == "deadline_missed"} == {on_miss}
    assert ran == ([0, 1, 2] if on_miss == "run" else [])
    if on_miss == "dead":
        assert {(job.reason, job.attempts, job.started_at) for job in app.jobs()} == {("DEADLINE_MISSED", 0, None)}


@pytest.mark.parametrize("fails", [False, True])
def test_a_run_that_starts_in_time_may_finish_late_but_not_retry(app, jobs, emitted, fails):
    @app.task(urgency=duly.Urgency(on_miss="dead"), retry=duly.Retry(3, base=100))
    def ship() -> None:
        jobs.instant += 30 * SECOND
        assert not fails

    id = ship.using(deadline=20).enqueue().id
    jobs.drain()
    assert (app.get(id).state, app.get(id).attempts) == ("dead" if fails else "done", 1)
    assert timeline(emitted) == ([("deadline_missed", 30), ("dead", 30)] if fails else [])


def test_a_job_is_boosted_between_its_attempts(app, jobs):
    @app.task(retry=duly.Retry(9, delay=lambda attempt, error: 40, jitter=0))
    def ship() -> None:
        raise RuntimeError

    id = ship.using(deadline=100).enqueue().id
    jobs.advance(90)
    assert (app.get(id).attempts, app.get(id).priority) == (3, 76)


def test_a_cancelled_job_that_is_retried_in_time_keeps_its_deadline(app, jobs, declare, emitted):
    app.pause("default")
    handle = declare().using(deadline=100).enqueue()
    handle.cancel()
    jobs.advance(60)
    app.retry(handle.id)
    jobs.advance(40)
    assert (app.get(handle.id).priority, timeline(emitted)) == (95, [("deadline_missed", 100)])


@pytest.mark.parametrize("noticed", [True, False])
def test_a_miss_frees_the_key_and_the_lock(app, jobs, declare, ran, noticed):
    ship = declare(on_miss="dead", task={"limit": duly.Limit(concurrency=1)})
    app.pause("default")
    late = ship.using(deadline=20, key="order").enqueue(1)
    jobs.drain()
    ship.enqueue(2)
    if noticed:
        jobs.advance(30)
    else:
        jobs.instant += 30 * SECOND
    app.resume("default")
    jobs.drain()
    assert ship.using(key="order").enqueue(3).created
    jobs.drain()
    assert (app.get(late.id).reason, ran) == ("DEADLINE_MISSED", [2, 3])


@pytest.mark.parametrize(("ordered", "expected"), [(False, [0, 2, 1]), (True, [0, 1, 2])])
def test_a_held_job_overtakes_unless_its_line_is_ordered(app, jobs, declare, ran, ordered, expected):
    ship = declare(task={"limit": duly.Limit(concurrency=1, ordered=ordered)})
    app.pause("default")
    ship.using(priority=99).enqueue(0)
    ship.enqueue(1)
    id = ship.using(deadline=100).enqueue(2).id
    jobs.advance(75)
    assert (app.get(id).state, app.get(id).priority) == ("held", 48)
    app.resume("default")
    jobs.drain()
    assert ran == expected


def test_a_worker_that_lacks_the_task_keeps_its_deadline(app, url, namespace, declare):
    with app.testing(url) as jobs:
        id = declare("step", max_priority=7, on_miss="dead").using(deadline=100).enqueue().id
    with duly.App(url, namespace=namespace) as other, other.testing(url, now=jobs.now) as jobs:
        jobs.advance(60)
        assert other.get(id).priority == 7
        jobs.advance(40)
        assert other.get(id).reason == "DEADLINE_MISSED"


def test_a_producer_that_lacks_the_task_gets_its_urgency(app, jobs, declare):
    id = app.send("ship", deadline=100, delay=1000).id
    declare("step", threshold=0.9, on_miss="dead")
    jobs.advance(11)
    assert app.get(id).priority == 95
    jobs.advance(89)
    assert app.get(id).reason == "DEADLINE_MISSED"


def test_a_job_that_finishes_early_leaves_nothing_past_its_deadline(app, jobs, declare, emitted):
    def messages_wait():
        connection = app.core.client.store.connection()
        claim = Claim("onlooker", kinds=["deadline"], keepers=1)
        reply = connection.exchange(Exchange(f"onlooker-{jobs.instant}", 1, 1, claim=claim, now=jobs.instant))
        connection.close()
        return reply.next_due != NEVER

    ship = declare()
    for priority in (0, 99):
        ship.using(deadline=100, priority=priority).enqueue()
    jobs.drain()
    assert messages_wait()
    jobs.advance(100)
    assert not messages_wait()
    assert app.core.client.run(records("deadline")) == emitted == []


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda task: duly.Urgency("quadratic"), "'linear', 'exponential', 'step'"),
        (lambda task: duly.Urgency(threshold=50), "from 0 to 1"),
        (lambda task: duly.Urgency(max_priority=5000), "max_priority"),
        (lambda task: duly.Urgency(interval=0), "above 0"),
        (lambda task: duly.Urgency(on_miss="drop"), "'run', 'dead'"),
        (lambda task: duly.App().task(name="other", urgency="linear")(print), "duly.Urgency"),
        (lambda task: task.using(deadline=datetime(2030, 1, 1)), "naive"),
        (lambda task: task.using(deadline="tomorrow"), "datetime"),
        (lambda task: task.using(deadline=-1), "from 0"),
    ],
)
def test_a_wrong_option_raises_where_it_is_written(write, message):
    with pytest.raises(duly.InvalidOption, match=message):
        write(duly.App().task(name="task")(lambda: None))


@pytest.mark.stores("sqlite")
@pytest.mark.slow
def test_an_urgency_function_that_hangs_or_exits_stops_nothing_else(app, jobs, caplog):
    over = threading.Event()

    def task(name, curve):
        return app.task(lambda: None, name=name, urgency=duly.Urgency(curve, interval=1000))

    curves = {"hangs": lambda *_: over.wait(), "exits": lambda *_: sys.exit(1), "works": lambda *_: 50}
    handles = [task(name, curve).using(deadline=100, delay=500).enqueue() for name, curve in curves.items()]
    try:
        jobs.advance(80)
    finally:
        over.set()
    assert [app.get(handle.id).priority for handle in handles] == [0, 0, 50]
    assert "too slow" in caplog.text
    assert "SystemExit" in caplog.text


@pytest.mark.stores("sqlite")
def test_a_keeper_that_exits_does_not_end_the_worker(app, jobs):
    @app.task
    def ship() -> int:
        return 1

    app.core.hooks.keepers["deadline"] = lambda turn: sys.exit(1)
    handle = ship.using(deadline=1, delay=2).enqueue()
    jobs.advance(3)
    assert handle.result(0) == 1
