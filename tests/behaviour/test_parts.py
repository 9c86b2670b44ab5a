"""A long job works in parts: it snoozes, saves its state and reports its progress."""

import pytest

import duly
from support.waiting import wait_until


def test_one_job_works_through_many_parts_with_pauses_and_uses_one_attempt(app, jobs):
    seen, start = [], jobs.now

    @app.task(retry=0)
    def export(parts: int) -> str:
        job = duly.current()
        part = job.state or 0
        seen.append((part, job.attempt, (jobs.now - start).total_seconds()))
        if part + 1 == parts:
            return "finished"
        job.save(part + 1)
        job.progress((part + 1) / parts, f"part {part + 1}")
        raise duly.Snooze(60)

    handle = export.using(label="export-7").enqueue(10)
    jobs.advance(60)
    [job] = app.jobs(label="export-7")
    assert (job.id, job.state, job.attempts, job.progress) == (handle.id, "scheduled", 0, duly.Progress(0.2, "part 2"))
    jobs.advance(3600)
    assert seen == [(part, 1, 60 * part) for part in range(10)]
    assert (handle.result(), app.get(handle.id).history) == ("finished", [])


def test_saved_state_outlives_a_failure_and_a_manual_retry(app, jobs):
    seen = []

    @app.task(retry=1)
    async def work():
        job = duly.current()
        seen.append(job.state)
        await job.asave({"next": len(seen)})
        assert job.state == {"next": len(seen)}
        raise OSError

    handle = work.enqueue()
    jobs.advance(60)
    app.retry(handle.id)
    jobs.drain()
    assert seen == [None, {"next": 1}, {"next": 2}]


def test_a_job_that_snoozes_goes_behind_those_that_are_waiting(app, jobs):
    ran = []

    @app.task
    def work(word):
        ran.append(word)
        if ran == ["a"]:
            raise duly.Snooze

    app.enqueue_many(work.bind(word) for word in "abc")
    jobs.drain()
    assert "".join(ran) == "abca"


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda job: job.save({"id": object()}), "an object cannot be stored as JSON"),
        (lambda job: job.progress(40), "progress must be a number from 0 to 1; got 40"),
        (lambda job: duly.Snooze(-1), "Snooze's delay must be from 0"),
    ],
)
def test_a_wrong_call_inside_a_handler_raises_there(action, message):
    app = duly.App()
    with app.testing() as jobs:
        handle = app.task(lambda: action(duly.current()), name="work", retry=0).enqueue()
        jobs.drain()
        assert message in app.get(handle.id).error.message


def test_progress_shows_while_the_job_runs(app):
    @app.task(retry=0)
    def work():
        job = duly.current()
        for step in range(1001):
            job.progress(step / 2000, f"row {step}")
        wait_until(lambda: app.get(job.id).progress == duly.Progress(0.5, "row 1000"))
        return app.get(job.id).state

    handle = work.enqueue()
    app.work(burst=True)
    assert handle.result(0) == "running"
