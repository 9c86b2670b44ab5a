"""Limits when code changes, and when processes do not all have the same code."""

from contextlib import ExitStack

import pytest

import duly
from duly import Limit, Rate
from support.jobs import counts
from support.leftovers import leftovers


class Version:
    """An app with a test clock of its own. Unless it `knows` the task `work`, it has only another on the same queue."""

    def __init__(self, app, jobs, limit, knows):
        self.app, self.jobs, self.ran = app, jobs, []
        self.work = app.task(self.run, name="work" if knows else "other", limit=limit)

    def run(self, number: int, key: str = "a") -> None:
        now = self.app.counts()
        self.ran.append(number)
        self.most = max(getattr(self, "most", 0), now["ready"] + now["running"])

    def enqueue(self, count):
        return self.app.enqueue_many(self.work.bind(number) for number in range(count))


@pytest.fixture
def deploy(url, namespace):
    versions = []
    with ExitStack() as stack:

        def deploy(limit=None, knows=True):
            app = stack.enter_context(duly.App(url, namespace=namespace))
            now = versions[-1].jobs.now if versions else None
            versions.append(Version(app, stack.enter_context(app.testing(url, now=now)), limit, knows))
            return versions[-1]

        yield deploy


def test_a_raised_limit_lets_waiting_jobs_through_at_once(deploy):
    old = deploy(Limit(rate=Rate(1, per=3600)))
    old.enqueue(6)
    assert old.jobs.drain() == 1
    assert deploy(Limit(rate=Rate(4, per=3600))).jobs.drain() == 3


def test_a_job_that_meets_a_new_limit_as_it_starts_keeps_a_key_that_lasts_until_then(deploy):
    old = deploy()
    old.enqueue(1)
    first = old.work.using(key="k", until="started").enqueue(1)
    new = deploy(Limit(rate=Rate(1, per=3600)))
    new.jobs.drain()
    assert (new.ran, new.work.using(key="k", until="started").enqueue(2).id) == ([0], first.id)


def test_a_lowered_limit_holds_for_waiting_jobs(deploy):
    deploy(Limit(concurrency=5)).enqueue(6)
    new = deploy(Limit(concurrency=2))
    assert (new.jobs.drain(), new.most) == (6, 2)


def test_a_shorter_period_does_not_wait_out_the_old_one(deploy):
    old = deploy(Limit(rate=Rate(2, per=86400)))
    old.enqueue(8)
    old.jobs.drain()
    new = deploy(Limit(rate=Rate(2, per=1)))
    for step, total in [(0, 2), (1, 4), (1, 6)]:
        new.jobs.advance(step)
        assert len(new.ran) == total


@pytest.mark.parametrize("limit", [Limit(rate=Rate(1, per=60)), Limit(ordered=True, rate=Rate(1, per=60), by="key")])
def test_a_limit_that_is_removed_holds_nothing_back(deploy, limit):
    old = deploy(limit)
    old.enqueue(5)
    old.work.using(delay=5, priority=7).enqueue(5)
    urgent = old.work.using(priority=9).enqueue(6)
    old.jobs.drain()
    new = deploy()
    assert [new.jobs.drain(), new.jobs.advance(5)] == [5, 1]
    assert new.app.get(urgent.id).priority == 9
    new.jobs.advance(60)
    assert leftovers(new.app) == []


@pytest.mark.parametrize("before", [None, Limit(concurrency=3), Limit(concurrency=3, name="replaced")])
def test_a_new_limit_holds_for_jobs_enqueued_before_it(deploy, before):
    handles = deploy(before).enqueue(5)
    new = deploy([Limit(concurrency=3), Limit(rate=Rate(2, per=10), by="key")])
    new.jobs.drain()
    assert len(new.ran) == 2
    waiting = new.app.jobs(state="held")
    assert [(job.attempts, job.started_at) for job in waiting] == [(0, None)] * 3
    new.jobs.advance(30)
    assert [new.app.get(handle.id).attempts for handle in handles] == [1] * 5
    assert leftovers(new.app) == []


def test_a_job_sent_by_a_process_that_does_not_know_the_task_meets_its_limits(deploy):
    sender, worker = deploy(knows=False), deploy(Limit(rate=Rate(1, per=10), by="key"))
    for number, key in enumerate("aab"):
        sender.app.send("work", {"number": number, "key": key})
    misfit = sender.app.send("work", {"number": "none"})
    worker.jobs.drain()
    assert sorted(worker.ran) == [0, 2]
    assert worker.app.get(misfit.id).reason == "SCHEMA_MISMATCH"


def test_a_delayed_job_outlives_the_removal_of_its_task(deploy):
    limit = Limit(concurrency=1, by="key")
    old = deploy(limit)
    orphans = [old.work.using(delay=5).enqueue(number) for number in range(3)]
    without = deploy(knows=False)
    without.enqueue(1)
    assert without.jobs.advance(10) == 1
    assert [without.app.get(each.id).line[:12] for each in orphans] == ["unknown task"] * 3
    restored = deploy(limit)
    restored.jobs.drain()
    assert (restored.ran, counts(restored.app)) == ([0, 1, 2], {"done": 4})
    assert leftovers(restored.app) == []


def test_a_parked_job_holds_no_permit_that_another_task_needs(deploy):
    shared = Limit(concurrency=1, name="api")
    deploy(shared).enqueue(2)
    without = deploy(shared, knows=False)
    without.enqueue(2)
    assert without.jobs.drain() == 2


def test_a_parked_job_at_the_head_of_an_order_keeps_its_place(deploy):
    limit = [Limit(ordered=True, by="key"), Limit(concurrency=2)]
    handles = deploy(limit).enqueue(4)
    without = deploy(knows=False)
    without.jobs.drain()
    assert [without.app.get(each.id).line.split()[0] for each in handles] == ["unknown", "limit", "limit", "limit"]
    restored = deploy(limit)
    restored.jobs.drain()
    assert restored.ran == [0, 1, 2, 3]


def test_a_process_that_does_not_know_the_task_keeps_its_limit_and_frees_its_permits(deploy):
    knowing, other = deploy(Limit(concurrency=2)), deploy(knows=False)
    knowing.app.pause("default")
    handles = knowing.enqueue(5)
    other.jobs.drain()
    assert counts(other.app) == {"ready": 2, "held": 3}
    other.app.cancel(handles[0].id)
    other.jobs.drain()
    assert counts(other.app) == {"ready": 2, "held": 2, "cancelled": 1}


def test_removing_a_paused_limit_releases_its_jobs(deploy):
    old = deploy(Limit(concurrency=1))
    old.app.limits.pause("work")
    old.enqueue(3)
    assert old.jobs.drain() == 0
    new = deploy()
    assert new.jobs.drain() == 3
    assert new.app.limits.resume("work")
    new.jobs.drain()
    assert leftovers(new.app) == []


def test_waiting_jobs_are_weighed_when_their_limit_gains_a_cost(deploy):
    old = deploy(Limit(rate=Rate(1, per=60)))
    old.enqueue(4)
    assert old.jobs.drain() == 1
    assert deploy(Limit(rate=Rate(100, per=60), cost=50)).jobs.drain() == 2


def test_a_worker_without_the_code_follows_an_override_and_its_end(deploy):
    old = deploy(Limit(concurrency=3))
    old.app.pause("default")
    old.app.limits.override("work", concurrency=1)
    old.enqueue(5)
    other = deploy(knows=False)
    other.jobs.drain()
    assert counts(other.app) == {"ready": 1, "held": 4}
    other.app.limits.clear_override("work")
    other.jobs.drain()
    assert counts(other.app) == {"ready": 3, "held": 2}
