"""Counting, listing, cancelling, retrying and removing jobs, and pausing queues."""

import asyncio
from datetime import timedelta
from itertools import islice

import pytest

import duly
from support.jobs import counts

NO_SUCH_IDS = ["0" * 24, "", "nonsense", "a\0b", "'; drop table jobs; --"]


@pytest.fixture
def invert(app):
    @app.task(name="invert", retry=0)
    def invert(number: int) -> float:
        return 1 / number

    return invert


@pytest.fixture
def ids(app, jobs, invert):
    """A job in each state that needs no worker."""
    handles = {"done": invert.enqueue(1), "dead": invert.enqueue(0), "held": app.send("unknown")}
    jobs.drain()
    handles["ready"] = invert.using(queue="mail", label="mine").enqueue(1)
    handles["scheduled"] = invert.using(queue="mail", delay=60).enqueue(1)
    handles["cancelled"] = invert.using(label="mine").enqueue(1)
    handles["cancelled"].cancel()
    return {state: handle.id for state, handle in handles.items()}


def test_counts_and_lists_agree_under_every_filter(app, ids):
    def states(**filters):
        return sorted(job.state for job in app.jobs(**filters))

    assert app.counts() == dict.fromkeys(ids, 1) | {"running": 0}
    assert {job.state: job.id for job in app.jobs()} == ids
    assert {state: [job.id for job in app.jobs(state=state)] for state in ids} == {s: [id] for s, id in ids.items()}
    assert states(queue="mail") == sorted(counts(app, queue="mail")) == ["ready", "scheduled"]
    assert states(task="unknown") == sorted(counts(app, task="unknown")) == ["held"]
    assert states(label="mine") == ["cancelled", "ready"]
    assert states(label="mine", queue="mail", task="invert", state="ready") == ["ready"]
    assert states(label="min") == states(queue="mail", state="dead") == states(task="nothing") == []


def test_a_job_shows_its_times(app, jobs, invert):
    created = jobs.now
    handle = invert.using(delay=60, meta={"by": "ada"}).enqueue(2)
    jobs.advance(100)
    job = asyncio.run(app.aget(handle.id))
    ran = created + timedelta(seconds=60)
    assert (job.created_at, job.started_at, job.finished_at, job.due_at) == (created, ran, ran, None)
    assert (job.attempts, job.meta, job.version, job.worker) == (1, {"by": "ada"}, 1, None)


def test_a_list_is_lazy_and_survives_changes_to_what_it_has_given(app, invert):
    app.enqueue_many(invert.using(label="all").bind(1) for _ in range(401))
    assert len(list(app.jobs(label="all"))) == 401
    listing = app.jobs(state="ready")
    first = list(islice(listing, 200))
    for job in first[-3:]:
        app.remove(job.id)
    late = invert.enqueue(1)
    rest = [job.id for job in listing]
    assert (len({job.id for job in first} | set(rest)), rest[-1]) == (402, late.id)


def test_only_unfinished_jobs_can_be_cancelled_and_they_never_run(app, jobs, ids):
    assert {state for state, id in ids.items() if app.cancel(id)} == {"ready", "scheduled", "held"}
    assert jobs.advance(100) == 0
    assert counts(app) == {"done": 1, "dead": 1, "cancelled": 4}
    assert not asyncio.run(app.acancel(ids["ready"]))
    with pytest.raises(duly.JobCancelled):
        app.handle(ids["ready"]).result()


def test_retry_revives_dead_and_cancelled_jobs_and_hurries_scheduled_ones(app, jobs, ids):
    assert {state for state, id in ids.items() if app.retry(id)} == {"dead", "cancelled", "scheduled"}
    assert jobs.drain() == 4
    assert app.handle(ids["cancelled"]).result() == 1.0


def test_a_revived_job_is_not_pruned_at_its_old_time(app, jobs, invert):
    app.pause("default")
    handle = invert.enqueue(1)
    handle.cancel()
    app.retry(handle.id)
    jobs.advance(timedelta(days=2))
    assert app.get(handle.id).state == "ready"


def test_a_job_in_any_state_can_be_removed_once(app, ids):
    assert [app.remove(id) for id in [*ids.values()] * 2] == [True] * 6 + [False] * 6
    assert (counts(app), list(app.jobs(label="mine"))) == ({}, [])


def test_an_id_that_names_no_job_is_not_an_error(app):
    for id in NO_SUCH_IDS:
        assert (app.get(id), app.cancel(id), app.retry(id), app.remove(id)) == (None, False, False, False)
        with pytest.raises(duly.JobNotFound):
            app.handle(id).result()


def test_an_id_may_be_pasted(app, invert):
    handle = invert.enqueue(1)
    assert app.get(f" {handle.id.upper()}\n").id == handle.id


def test_a_paused_queue_takes_jobs_and_runs_none_until_resumed(app, jobs, invert):
    app.pause("mail")
    app.pause("mail")
    invert.using(queue="mail").enqueue(1)
    invert.using(queue="mail", delay=5).enqueue(1)
    invert.using(queue="mail2").enqueue(1)
    assert (jobs.advance(100), app.paused(), counts(app, queue="mail")) == (1, ["mail"], {"ready": 2})
    app.resume("mail")
    app.resume("never paused")
    assert (jobs.drain(), app.paused()) == (2, [])


def test_workers_are_listed_while_they_run(app, invert):
    async def look():
        async with app.worker() as worker:
            return worker.id, [each.id for each in app.workers()]

    id, listed = asyncio.run(look())
    assert (listed, app.workers()) == ([id], [])
