"""The order in which jobs run: by priority, by arrival, and by when they are due."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from support.awkward import NAMES
from support.jobs import counts


@pytest.fixture
def ran():
    return []


@pytest.fixture
def note(app, ran):
    @app.task
    def note(word):
        ran.append(word)

    return note


def test_higher_priorities_go_first_and_equals_in_order_of_arrival(jobs, note, ran):
    for word, priority in zip("abcdef", [0, -1000, 5, 0, 1000, 5], strict=True):
        note.using(priority=priority).enqueue(word)
    jobs.drain()
    assert "".join(ran) == "ecfadb"


def test_lifo_takes_the_newest_within_a_priority(app, jobs, ran):
    @app.task(order="lifo")
    def note(word):
        ran.append(word)

    note.using(priority=1).enqueue("a")
    app.enqueue_many(note.bind(word) for word in "bcd")
    note.using(priority=-1).enqueue("e")
    jobs.drain()
    assert "".join(ran) == "adcbe"


def test_no_queue_starves_another(app, jobs, note, ran):
    app.enqueue_many(note.using(queue="busy", priority=1000).bind("busy") for _ in range(20))
    app.enqueue_many(note.using(queue=queue).bind(queue) for queue in ["a", "z"] * 3)
    jobs.drain()
    assert sorted(ran[:9]) == ["a"] * 3 + ["busy"] * 3 + ["z"] * 3


def test_any_text_can_name_a_queue_or_a_label(app, jobs, note, ran):
    app.enqueue_many(note.using(queue=name, label=name).bind(name) for name in NAMES)
    jobs.drain()
    assert sorted(ran) == sorted(NAMES)
    for name in NAMES:
        assert [job.label for job in app.jobs(queue=name)] == [job.queue for job in app.jobs(label=name)] == [name]


def test_a_delayed_job_runs_when_it_is_due_and_never_before(app, jobs, note, ran):
    due = jobs.now + timedelta(minutes=1)
    handles = [
        note.using(delay=60).enqueue("seconds"),
        note.using(delay=timedelta(minutes=1)).enqueue("timedelta"),
        note.using(at=due.astimezone(timezone(timedelta(hours=-7)))).enqueue("at"),
    ]
    assert [app.get(handle.id).due_at for handle in handles] == [due] * 3
    jobs.advance(timedelta(minutes=1, microseconds=-1))
    assert (ran, counts(app)) == ([], {"scheduled": 3})
    jobs.advance(timedelta(microseconds=1))
    assert sorted(ran) == ["at", "seconds", "timedelta"]


def test_a_time_that_has_passed_is_due_now(jobs, note):
    note.using(at=jobs.now - timedelta(days=1)).enqueue("yesterday")
    note.using(at=datetime.min.replace(tzinfo=UTC)).enqueue("long ago")
    note.using(delay=0).enqueue("now")
    note.using(delay=60).using(delay=None).enqueue("undone")
    assert jobs.drain() == 4


def test_a_delayed_job_takes_its_place_by_when_it_fell_due(app, jobs, note, ran):
    app.pause("default")
    note.using(delay=10).enqueue("second")
    note.using(delay=15, priority=1).enqueue("urgent")
    note.enqueue("first")
    jobs.advance(20)
    note.enqueue("third")
    app.resume("default")
    jobs.drain()
    assert ran == ["urgent", "first", "second", "third"]
