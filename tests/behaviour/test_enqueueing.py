"""Every way to enqueue a job stores it, with the arguments and options that it was given."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from uuid import UUID, uuid4

import pytest

import duly
from support.jobs import counts


@pytest.fixture
def add(app):
    @app.task(name="add")
    def add(a: int, b: int) -> int:
        return a + b

    return add


def test_a_job_is_stored_when_enqueue_returns(app, add, url, namespace):
    handle = add.enqueue(1, b=2)
    with duly.App(url, namespace=namespace) as other:
        job = other.get(handle.id)
    assert (handle.created, job.task, job.queue, job.state, job.attempts) == (True, "add", "default", "ready", 0)


def test_each_way_to_enqueue_gives_a_handle_to_the_result(app, jobs, add):
    async def enqueue():
        return [await add.aenqueue(0, 4), *await app.aenqueue_many([add.bind(0, 5)]), await app.asend("add", ones)]

    ones = {"a": 1, "b": 1}
    handles = [add.enqueue(0, 1), app.send("add", ones), *app.enqueue_many([add.bind(0, 3)]), *asyncio.run(enqueue())]
    assert jobs.drain() == 6
    assert [handle.result() for handle in handles] == [1, 2, 3, 4, 5, 2]


def test_threads_and_event_loops_enqueue_at_once(app, add):
    async def many():
        return await asyncio.gather(*(add.aenqueue(n, n) for n in range(50)))

    def produce(number):
        return asyncio.run(many()) if number % 2 else [add.enqueue(n, n) for n in range(50)]

    with ThreadPoolExecutor(6) as pool:
        ids = {handle.id for handles in pool.map(produce, range(6)) for handle in handles}
    assert len(ids) == 300
    assert {job.id for job in app.jobs()} == ids


def test_enqueue_many_keeps_its_order_across_commits(app, add):
    handles = app.enqueue_many(add.bind(n, n) for n in range(2100))
    assert [job.id for job in app.jobs()] == [handle.id for handle in handles]
    assert app.enqueue_many([]) == []


def test_one_bad_call_stores_none_of_the_others(app, add):
    with pytest.raises(duly.InvalidValue):
        app.enqueue_many(add.bind(n, "x" if n == 1500 else n) for n in range(2000))
    assert counts(app) == {}


def test_arguments_are_fixed_when_the_call_is_made(app, jobs):
    @app.task
    def total(numbers: list[int]) -> int:
        return sum(numbers)

    numbers = [1, 2]
    call = total.bind(numbers)
    numbers.append(3)
    first, second = app.enqueue_many([call, call])
    jobs.drain()
    assert (first.result(), second.result(), first.id != second.id) == (3, 3, True)


def test_using_adds_up_and_leaves_the_task_alone(app, jobs):
    @app.task(queue="mail", priority=3)
    def describe():
        job = duly.current()
        return [job.queue, job.label, job.meta, job.attempt]

    labelled = describe.using(label="order-17", meta={"by": "ada"})
    handles = [labelled.using(queue="other", priority=-2).enqueue(), labelled.using(label=None).enqueue()]
    handles.append(describe.enqueue())
    assert [app.get(handle.id).priority for handle in handles] == [-2, 3, 3]
    jobs.drain()
    assert [handle.result() for handle in handles] == [
        ["other", "order-17", {"by": "ada"}, 1],
        ["mail", None, {"by": "ada"}, 1],
        ["mail", None, {}, 1],
    ]


def test_send_takes_values_or_their_stored_forms_and_the_options_of_a_known_task(app, jobs):
    seen, id = [], uuid4()

    @app.task(name="note", queue="mail")
    def note(id: UUID, day: date):
        seen.append((id, day))

    app.send("note", {"id": id, "day": date(2030, 1, 2)})
    job = app.get(app.send("note", {"id": str(id), "day": "2030-01-02"}, priority=4).id)
    assert (job.queue, job.priority) == ("mail", 4)
    jobs.drain()
    assert seen == [(id, date(2030, 1, 2))] * 2


def test_a_closed_app_opens_again(app, add):
    add.enqueue(1, 2)
    app.close()
    add.enqueue(1, 2)
    assert counts(app) == {"ready": 2}
