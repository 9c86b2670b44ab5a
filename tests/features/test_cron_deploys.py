"""Schedules follow the code, as one version of it gives way to another. Here, one worker runs at a time."""

from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

import duly

START = datetime(2030, 1, 1, tzinfo=UTC)


class Deploys:
    def __init__(self, url, namespace):
        self._url, self._namespace, self.now = url, namespace, START
        self.ran = []

    @contextmanager
    def code(self, *tasks, **options):
        """An app that has these tasks, on the clock where the last one left it."""
        with duly.App(self._url, namespace=self._namespace) as app, app.testing(self._url, now=self.now) as jobs:
            yield app, jobs, *(app.task(name=name, **options)(self._handler()) for name in tasks)
            self.now = jobs.now

    def _handler(self):
        def handler(word: str = "") -> None:
            job = duly.current()
            self.ran.append((word or job.task, (job.scheduled_for - START).total_seconds()))

        return handler


@pytest.fixture
def deploys(url, namespace):
    return Deploys(url, namespace)


def run(deploys, seconds, tasks=("tick",), **schedule):
    """Deploy with this schedule of the first task, or none, and return the names that are then in the store."""
    with deploys.code(*tasks) as (app, jobs, task, *_):
        if schedule:
            app.cron(call=task.bind(), **schedule)
        jobs.advance(seconds)
        return [each.name for each in app.schedules.list()]


@pytest.mark.parametrize("name", ["nightly", None])
def test_a_schedule_is_changed_and_then_removed(deploys, name):
    assert run(deploys, 130, when="* * * * *", name=name) == [name or "tick"]
    assert run(deploys, 500, when="*/5 * * * *", name=name) == [name or "tick"]
    assert run(deploys, 0) == []
    run(deploys, 1000)
    assert [at for _, at in deploys.ran] == [60, 120, 300, 600]


def test_a_firing_that_is_overdue_does_not_outlive_its_code(deploys):
    run(deploys, 0, when="* * * * *")
    deploys.now = deploys.now.replace(hour=1)
    assert run(deploys, 600) == []
    assert deploys.ran == []


def test_a_restart_keeps_the_step_of_an_interval(deploys):
    for tasks in (["tick"], ["tick"], ["tick", "new"]):
        run(deploys, 40, tasks, every=50)
    assert [at for _, at in deploys.ran] == [50, 100]


def test_a_rollback_takes_effect_at_once(deploys):
    run(deploys, 1, every=100)
    run(deploys, 1, every=3)
    run(deploys, 100, every=100)
    run(deploys, 1)
    run(deploys, 100, every=100)
    assert [at for _, at in deploys.ran] == [102, 203]


def test_a_pause_outlives_restarts_changes_and_a_rollback(deploys):
    run(deploys, 10, every=10)
    with deploys.code() as (app, _):
        assert app.schedules.pause("tick")
    run(deploys, 20, every=10)
    run(deploys, 20, every=5)
    assert run(deploys, 20) == []
    run(deploys, 20, every=5)
    with deploys.code() as (app, _):
        assert app.schedules.resume("tick")
    run(deploys, 5, every=5)
    assert [at for _, at in deploys.ran] == [10, 95]


def test_a_schedule_goes_with_its_task(deploys):
    run(deploys, 0, ["tick", "other"], every=10)
    assert run(deploys, 60, ["other"]) == []
    with deploys.code() as (app, _):
        assert sum(app.counts().values()) == 0


def test_another_app_leaves_a_schedule_and_its_missed_firings_alone(deploys):
    run(deploys, 10, ["tick", "a", "shared"], every=10, missed="all")
    assert run(deploys, 200, ["other", "shared"], every=100) == ["other", "tick"]
    assert run(deploys, 0, ["tick", "a", "shared"], every=10, missed="all") == ["other", "tick"]
    assert deploys.ran == [("tick", 10), ("other", 110), ("other", 210), *(("tick", at) for at in range(20, 211, 10))]


def test_code_leaves_schedules_that_were_added_at_run_time(deploys):
    run(deploys, 0, every=10, name="moved")
    with deploys.code("tick") as (app, _, tick):
        app.schedules.add("moved", tick.bind(), every=10)
    assert run(deploys, 10) == ["moved"]
    assert deploys.ran == [("tick", 10)]


def test_unnamed_schedules_of_one_task_get_numbered_names(deploys):
    with deploys.code("tick") as (app, jobs, tick):
        for word in ("one", "two", "one"):
            app.cron("* * * * *", tick.bind(word))
        jobs.advance(60)
        assert [each.name for each in app.schedules.list()] == ["tick", "tick#2"]
    with deploys.code("tick") as (app, jobs, tick):
        app.cron("* * * * *", tick.bind("two"))
        jobs.advance(60)
    assert sorted(deploys.ran) == [("one", 60), ("two", 60), ("two", 120)]


@pytest.mark.parametrize("stranger", [["other"], ["tick"]], ids=["no task", "older version"])
def test_a_firing_waits_for_a_worker_that_has_the_task(deploys, stranger):
    with deploys.code("tick", version=2) as (app, _, tick):
        app.schedules.add("acme", tick.bind(), every=100, missed="all")
    assert run(deploys, 310, stranger) == ["acme"]
    with deploys.code("tick", version=2, queue="moved") as (app, jobs, _):
        jobs.drain()
        assert [at for _, at in deploys.ran] == [100, 200, 300]
        jobs.advance(90)
        assert [job.queue for job in app.jobs()] == ["moved"] * 4


def test_a_schedule_that_is_renamed_by_default_makes_no_firing_twice(deploys):
    with deploys.code("tick") as (app, jobs, tick):
        app.cron("@yearly", tick.bind("one"))
        app.cron("* * * * *", tick.bind("two"))
        jobs.advance(60)
    deploys.now = START  # as if it had been running beside the old code
    with deploys.code("tick") as (app, jobs, tick):
        app.cron("* * * * *", tick.bind("two"))
        jobs.advance(120)
    assert deploys.ran == [("two", 60), ("two", 120)]
