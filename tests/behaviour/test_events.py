"""Listeners hear what happens to jobs, and cannot harm them."""

import asyncio

import pytest

import duly
from support.waiting import wait_until


def test_a_listener_hears_a_job_from_start_to_end(app, jobs):
    events = []
    app.on("job.*")(events.append)

    @app.task(name="work", retry=1)
    def work():
        job = duly.current()
        if job.state is None:
            job.save(1)
            raise duly.Snooze(1)
        if job.attempt < 3:
            raise OSError("down")

    handle = work.enqueue()
    jobs.advance(60)
    app.retry(handle.id)
    handle.cancel()
    app.retry(handle.id)
    jobs.drain()
    app.remove(handle.id)
    assert " ".join(event.name.removeprefix("job.") for event in events) == (
        "enqueued started snoozed started retrying started dead revived cancelled revived started done removed"
    )
    assert {tuple(event.data.values())[:3] for event in events} == {(handle.id, "work", "default")}
    assert (events[6].data["reason"], events[6].data["error"].message) == ("FAILED", "down")
    assert (events[-1].time - events[0].time).total_seconds() == 60


def test_a_listener_that_raises_harms_neither_the_job_nor_other_listeners(app, caplog):
    heard = []
    app.on("*")(lambda event: 1 / 0)
    app.on("job.done")(heard.append)
    handle = app.task(lambda: 7, name="work").enqueue()
    app.work(burst=True)
    assert (handle.result(0), [event.name for event in heard]) == (7, ["job.done"])
    assert "a listener for job.done raised ZeroDivisionError" in caplog.text


@pytest.mark.stores("sqlite")
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_an_async_listener_is_called_or_refused_but_never_ignored(app):
    heard = []

    async def listener(event):
        heard.append(event.name)

    try:
        app.on("job.enqueued")(listener)
    except duly.InvalidOption as error:
        assert "def" in str(error)
    else:
        asyncio.run(app.task(lambda: None, name="work").aenqueue())
        wait_until(lambda: heard)
