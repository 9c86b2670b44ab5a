"""Rates, on the test clock."""

from collections import Counter

import pytest

import duly
from duly import Limit, Rate
from support.leftovers import leftovers


@pytest.fixture
def seconds(jobs):
    began = jobs.now
    return lambda: (jobs.now - began).total_seconds()


def test_a_permit_comes_back_a_period_after_each_start(app, jobs, seconds):
    starts = []
    call = app.task(lambda: starts.append(seconds()), name="call", limit=Limit(rate=Rate(3, per=10)))
    call.enqueue()
    jobs.advance(4)
    app.enqueue_many(call.bind() for _ in range(6))
    jobs.advance(26)
    assert starts == [0, 4, 4, 10, 14, 14, 20]
    assert leftovers(app) == []


def test_jobs_that_could_not_start_for_a_while_do_not_all_start_at_once(app, jobs, seconds):
    starts = []
    call = app.task(lambda: starts.append(seconds()), name="call", limit=Limit(rate=Rate(2, per=10)))
    app.pause("default")
    app.enqueue_many(call.bind() for _ in range(6))
    jobs.advance(100)
    app.resume("default")
    jobs.advance(100)
    assert starts == [100, 100, 110, 110, 120, 120]


def test_every_attempt_counts(app, jobs, seconds):
    starts = []

    @app.task(limit=Limit(rate=Rate(1, per=10)), retry=duly.Retry(2, base=1, jitter=0))
    def call() -> None:
        starts.append(seconds())
        raise ValueError

    call.enqueue()
    jobs.advance(100)
    assert starts == [0, 10, 20]


def test_two_rates_both_hold(app, jobs, seconds):
    starts = []
    limits = [Limit(rate=Rate(2, per=1)), Limit(rate=Rate(5, per=60))]
    call = app.task(lambda: starts.append(seconds()), name="call", limit=limits)
    app.enqueue_many(call.bind() for _ in range(10))
    jobs.advance(100)
    assert starts == [0, 0, 1, 1, 2, 60, 60, 61, 61, 62]


def test_a_large_rate_keeps_count_and_leaves_nothing(app, jobs, seconds):
    """More permits than a keeper has in its own state, and more jobs than it lets through in a turn."""
    starts = Counter()
    call = app.task(lambda: starts.update([seconds()]), name="call", limit=Limit(rate=Rate(1100, per=10)))
    app.pause("default")
    handles = app.enqueue_many(call.bind() for _ in range(1103))
    jobs.drain()
    assert (app.counts()["ready"], app.counts()["held"]) == (1100, 3)
    for handle in handles[:2]:
        handle.cancel()
    app.resume("default")
    jobs.advance(20)
    assert starts == {0: 1100, 10: 1}
    assert leftovers(app) == []
