"""A plugin builds on `app.core`, as duly's own features do."""

import pytest

import duly
from duly.client import checks
from duly.model.clock import after
from duly.model.writes import ABSENT, Post, Put
from support.jobs import counts
from support.rows import record_keys


@pytest.fixture
def invert(app):
    @app.task(retry=duly.Retry(1, base=0))
    def invert(number: int) -> float:
        return 1 / number

    return invert


def test_an_enqueue_hook_can_veto_edit_or_raise(app, jobs, invert):
    def hook(plan):
        if plan.job.label == "raise":
            raise PermissionError
        plan.vetoed = plan.job.label == "veto"
        plan.job.label = "seen"
        plan.add(Put(f"audit:{plan.job.id}", b"1"))

    app.core.hooks.on_enqueue(hook)
    vetoed, stored = app.enqueue_many([invert.using(label="veto").bind(1), invert.bind(1)])
    with pytest.raises(PermissionError):
        invert.using(label="raise").enqueue(1)
    assert (vetoed.created, vetoed.vetoed, stored.created) == (False, True, True)
    assert ([job.label for job in app.jobs()], record_keys(app)) == (["seen"], [f"audit:{stored.id}"])
    with pytest.raises(duly.JobNotFound, match="vetoed"):
        vetoed.result()


def test_a_job_commits_with_the_writes_of_its_hooks_or_not_at_all(app, invert):
    app.core.hooks.job_options["seat"] = checks.name
    app.core.hooks.on_enqueue(lambda plan: plan.add(Put(plan.call.options.extra["seat"], b"1", ABSENT)), ["seat"])
    invert.enqueue(1)
    invert.using(seat="7a").enqueue(1)
    with pytest.raises(duly.StoreError, match="was not stored"):
        invert.using(seat="7a").enqueue(1)
    assert counts(app) == {"ready": 2}


def test_hooks_see_each_start_and_move_and_their_errors_lose_no_job(app, jobs, invert):
    causes = []
    app.core.hooks.on_move(lambda plan: 1 / 0)
    app.core.hooks.on_move(lambda plan: causes.append(plan.cause))
    app.core.hooks.on_start(lambda plan: causes.append(plan.cause))
    handle = invert.enqueue(0)
    jobs.drain()
    app.retry(handle.id)
    handle.cancel()
    app.remove(handle.id)
    invert.enqueue(1)
    jobs.drain()
    assert " ".join(causes) == "start retry start dead revive cancel remove start done"
    assert counts(app) == {"done": 1}


def test_a_start_hook_can_keep_the_handler_from_running(app, jobs, invert):
    def postpone(plan):
        if not plan.notes.features:
            plan.notes.features = {"postponed": True}
            plan.move.state, plan.move.place, plan.move.due = "scheduled", "", after(60)

    app.core.hooks.on_start(postpone)
    handle = invert.enqueue(2)
    jobs.advance(59)
    assert counts(app) == {"scheduled": 1}
    jobs.advance(1)
    assert (handle.result(), app.get(handle.id).attempts) == (0.5, 1)


def test_a_keeper_counts_each_outcome_once_even_if_it_fails(app, jobs, invert):
    totals, failures = [], [OSError()]

    def tell_keeper(plan):
        if plan.ends:
            plan.writes.append(Post("counter", "counter:all", b"", after(10)))

    def counter(turn):
        total = int(turn.state or 0) + len(turn.messages)
        turn.state = str(total).encode()
        turn.emit("counter.changed", total=total)
        if failures:
            raise failures.pop()
        yield from ()

    app.core.hooks.on_move(tell_keeper)
    app.core.hooks.keepers["counter"] = counter
    app.on("counter.changed")(lambda event: totals.append(event.data["total"]))
    app.enqueue_many(invert.bind(number) for number in range(3))
    jobs.advance(10)
    assert (totals, failures) == ([], [])
    jobs.advance(60)
    invert.enqueue(1).cancel()
    jobs.advance(60)
    assert totals == [3, 4]
