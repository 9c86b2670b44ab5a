"""Finished jobs make room in a Redis that is short of memory."""

import asyncio
from datetime import timedelta

import pytest

import duly
from duly.client.jobs.control import find_job
from duly.client.jobs.queries import records
from duly.model.clock import SECOND
from duly.model.reads import Counts
from duly.model.writes import Move
from duly.runtime.procedures import read, write
from support.jobs import counts
from support.redis_servers import ask

pytestmark = pytest.mark.stores("redis")

LARGE = "x" * 100_000


def fill_to(server, share):
    """Set maxmemory so that this share of it is in use."""
    info = dict(line.split(":") for line in ask(server, "INFO", "memory").splitlines()[1:])
    used = int(info["used_memory"]) - int(info["mem_not_counted_for_evict"])
    ask(server, "CONFIG", "SET", "maxmemory", round(used / share))


def finish(jobs, tasks):
    """Run a large job of each task, one after another, and return their ids."""
    ids = []
    for task in tasks:
        ids.append(task.enqueue(LARGE).id)
        jobs.advance(0.01)
    return ids


def kept(app, ids):
    stored = {job.id for job in app.jobs()}
    return [id for id in ids if id in stored]


def test_the_oldest_of_all_queues_make_room_for_a_new_job_with_no_worker_up(own_server, app, jobs):
    work = app.task(lambda text: None, name="work")
    ids = finish(jobs, [work.using(queue=queue) for queue in "abc" * 30])
    jobs.advance(5)
    fill_to(own_server, 1.1)
    assert work.enqueue("new").created
    left = kept(app, ids)
    assert 30 < len(left) < 85
    assert left == ids[-len(left) :]


def test_a_long_list_that_fills_the_store_midway_is_stored_once(own_server, app, jobs):
    work = app.task(lambda text: None, name="work")
    finish(jobs, [work] * 150)
    jobs.advance(5)
    fill_to(own_server, 0.95)
    handles = app.enqueue_many([work.bind("small")] * 12_000)
    assert all(handle.created for handle in handles)
    assert counts(app)["ready"] == 12_000
    assert counts(app).get("done", 0) < 150


@pytest.mark.parametrize(("policy", "evicts"), [("noeviction", True), ("volatile-lru", False)])
def test_a_worker_keeps_a_tenth_free_unless_the_server_is_also_a_cache(own_server, app, jobs, policy, evicts):
    ask(own_server, "CONFIG", "SET", "maxmemory-policy", policy)
    ids = finish(jobs, [app.task(lambda text: None, name="work")] * 60)
    fill_to(own_server, 0.96)
    for _ in range(2):
        jobs.advance(10)
    assert kept(app, ids) == ids  # they are too young to go while there is room
    for _ in range(2):
        jobs.advance(60)
    left = kept(app, ids)
    assert left == ids[-len(left) :]
    assert (30 < len(left) < 60) if evicts else left == ids


def test_what_is_still_needed_stays_and_then_new_jobs_are_refused(own_server, app, jobs):
    work = app.task(lambda text: "result", name="work")
    needed = [
        app.task(lambda text: 1 / 0, name="dead", retry=0),
        app.task(lambda text: None, name="for_ever", keep=None),
        work.using(key="live", until=timedelta(hours=1)),
    ]
    ids = finish(jobs, [*needed, work.using(key="expired", until=2), work, work])
    jobs.advance(5)
    fill_to(own_server, 2)
    with pytest.raises(duly.StoreFull):
        work.enqueue("new")
    assert kept(app, ids) == ids[:3]


def test_a_job_that_a_step_may_follow_stays_while_a_workflow_is_unfinished(own_server, app, jobs):
    work = app.task(lambda text: len(text), name="work")

    @app.workflow(name="flow")
    async def flow(flow):
        size = await flow.run(work.bind(LARGE))
        await flow.sleep(100)
        return size

    run = flow.enqueue()
    ids = finish(jobs, [work.using(key="k"), work])
    jobs.advance(5)
    fill_to(own_server, 2)
    with pytest.raises(duly.StoreFull):
        work.enqueue("new")
    assert kept(app, ids) == ids[:1]
    assert counts(app) == {"done": 1, "held": 1}

    ask(own_server, "CONFIG", "SET", "maxmemory", 0)
    jobs.advance(100)
    assert run.result(0) == len(LARGE)


def test_a_batchs_members_and_a_workflows_history_go_with_their_job(own_server, app, jobs):
    notify = app.batch(size=3, window=5, name="notify")(lambda user, messages: None)
    work = app.task(lambda: None, name="work")

    @app.workflow(name="flow")
    async def flow(flow):
        await flow.run(work.bind())

    flow.enqueue()
    app.enqueue_many(notify.bind("ada", text) for text in "abc")
    jobs.advance(10)
    assert counts(app) == {"done": 6}
    assert app.core.client.run(records("step:"))
    fill_to(own_server, 2)
    with pytest.raises(duly.StoreFull):
        work.enqueue()
    jobs.drain()
    assert counts(app) == {}
    assert app.core.client.run(records("step:")) == []


def test_a_full_store_fails_no_call_that_shares_an_exchange_with_an_enqueue(own_server, app):
    async def together():
        calls = [call for _ in range(10) for call in (app.asend("work"), app.core.client.arun(read(Counts())))]
        return await asyncio.gather(*calls, return_exceptions=True)

    fill_to(own_server, 2)
    assert [isinstance(each, duly.StoreFull) for each in asyncio.run(together())] == [True, False] * 10


@pytest.mark.slow
def test_what_a_running_job_may_read_goes_only_as_a_last_resort(own_server, app, jobs):
    work = app.task(lambda text: None, name="work")
    older = finish(jobs, [work] * 3)
    app.pause("parents")
    parent = work.using(queue="parents").enqueue("parent")
    jobs.advance(0.01)
    children = finish(jobs, [work] * 3)
    jobs.instant += 5 * SECOND
    row = app.core.client.run(find_job(parent.id))
    assert not app.core.client.run(write(Move(row, "running", "a worker", row.rank, row.due, row.notes)))
    fill_to(own_server, 2)
    with pytest.raises(duly.StoreFull):
        work.enqueue("new")
    assert kept(app, older + children) == children

    jobs.instant += 10 * SECOND
    with pytest.raises(duly.StoreFull):
        work.enqueue("new")
    with pytest.raises(duly.JobNotFound, match="short of memory"):
        app.handle(children[0]).result(0)
