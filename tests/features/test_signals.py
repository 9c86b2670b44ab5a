"""Signals: which wait takes which signal, and how long a signal is kept."""

import asyncio
from contextlib import suppress
from datetime import date

import pytest

import duly
from duly.model.writes import Post, Put
from duly.runtime.procedures import write
from support.flows import DAY, assert_nothing_is_left
from support.leftovers import callers_transaction, leftovers


@pytest.fixture
def go(app):
    return app.signal("go", str)


@pytest.fixture
def waiter(app, jobs, go):
    @app.workflow
    async def waiter(flow: duly.Flow, key: str, timeout: float | None = None, times: int = 1) -> list[str]:
        try:
            return [await flow.wait(go, key=key, timeout=timeout) for _ in range(times)]
        except TimeoutError:
            return ["timed out"]

    return waiter


def test_each_signal_goes_to_one_wait_oldest_first(app, jobs, go, waiter):
    handles = []
    for _ in range(3):
        handles.append(waiter.enqueue("k"))
        jobs.advance(1)
    go.send("other", "wrong key")
    app.signal("stop", str).send("k", "wrong name")
    go.send("k", "one")
    asyncio.run(go.asend("k", "two"))
    jobs.drain()
    assert [handles[0].result(0), handles[1].result(0), app.get(handles[2].id).state] == [["one"], ["two"], "held"]
    assert_nothing_is_left(app, jobs)


@pytest.mark.parametrize("worker_was_up", [True, False])
def test_signals_sent_before_the_workflow_are_kept_in_order_for_seven_days(app, jobs, go, waiter, worker_was_up):
    def wait(seconds):
        if worker_was_up:
            jobs.advance(seconds)
        else:
            jobs.instant += seconds * 10**6

    go.send("k", "too old")
    wait(1)
    for number in range(20):
        go.send("k", str(number))
    wait(7 * DAY - 1)
    handle = waiter.enqueue("k", times=20)
    jobs.drain()
    assert handle.result(0) == [str(number) for number in range(20)]
    jobs.advance(28 * DAY)
    assert leftovers(app) == []


@pytest.mark.parametrize("pause", [0, DAY])
@pytest.mark.parametrize("end", ["timed out", "cancelled", "removed", "dead", "answered", "answered twice in advance"])
def test_a_signal_that_is_late_for_one_run_does_not_answer_the_next(app, jobs, go, waiter, end, pause):
    @app.workflow
    async def failing(flow: duly.Flow) -> None:
        flow.wait(go, key="k")
        await flow.sleep(5)
        raise ValueError

    if end == "answered twice in advance":
        go.send("k", "for the first"), go.send("k", "for the first")
    first = failing.enqueue() if end == "dead" else waiter.enqueue("k", 10)
    jobs.drain()
    if end in ("cancelled", "removed"):
        first.cancel() if end == "cancelled" else app.remove(first.id)
    elif end == "answered":
        go.send("k", "for the first")
    jobs.advance(10)
    go.send("k", "late")
    jobs.advance(pause)
    second = waiter.enqueue("k", 10)
    jobs.advance(10)
    assert second.result(0) == ["timed out"]
    assert_nothing_is_left(app, jobs)


def test_an_early_signal_answers_its_run_on_a_key_that_has_late_ones(jobs, go, waiter):
    waiter.enqueue("k", 0)
    jobs.advance(1)
    for _ in range(3):
        go.send("k", "late")
    second = waiter.using(delay=60).enqueue("k", 10, times=2)
    go.send("k", "early"), go.send("k", "also early")
    jobs.advance(60)
    assert second.result(0) == ["early", "also early"]


def test_runs_that_begin_to_wait_together_each_take_their_own_early_signal(jobs, go, waiter):
    handles = []
    for number in range(5):
        handles.append(waiter.using(delay=60).enqueue("k", 10))
        go.send("k", str(number)), go.send("k", "sent twice")
    jobs.advance(60)
    assert [handle.result(0) for handle in handles] == [[str(number)] for number in range(5)]


def test_a_child_takes_what_was_sent_since_its_parent_was_enqueued_but_not_what_its_sibling_left(app, jobs, go, waiter):
    @app.workflow
    async def parent(flow: duly.Flow) -> list[str]:
        await flow.sleep(60)
        return await flow.run(waiter.bind("k", 10)) + await flow.run(waiter.bind("k", 10))

    waiter.enqueue("k", 0)
    jobs.advance(1)
    go.send("k", "late")
    handle = parent.enqueue()
    go.send("k", "early"), go.send("k", "sent twice")
    jobs.advance(100)
    assert handle.result(0) == ["early", "timed out"]


def test_a_key_is_remembered_after_a_long_wait_and_for_as_long_as_its_signals(app, jobs, waiter):
    lasting = app.signal("go", str, keep=100 * DAY)
    waiter.enqueue("k", 60 * DAY)
    jobs.advance(61 * DAY)
    lasting.send("k", "late")
    jobs.advance(90 * DAY)
    second = waiter.enqueue("k", 10)
    jobs.advance(10)
    assert second.result(0) == ["timed out"]


def test_with_carry_over_a_signal_that_one_run_has_left_goes_to_the_next(app, jobs, waiter):
    late = waiter.enqueue("k", 10)
    jobs.advance(10)
    assert late.result(0) == ["timed out"]
    app.signal("go", str, carry_over=True).send("k", "one")
    polls = [waiter.enqueue("k", 0), waiter.enqueue("nothing", 0)]
    jobs.advance(0.001)
    assert [poll.result(0) for poll in polls] == [["one"], ["timed out"]]


def test_signals_that_format_1_stored_or_posted_keep_their_order(app, jobs, go, waiter):
    keeper, now = go.keeper_key("k"), jobs.instant
    record = Put(f"{keeper}:{now - 1:014x}{7:016x}", b'"stored"', expires=now + DAY * 10**6)
    app.core.client.run(write((record, Post("signal", keeper, b'["sent","posted",1000000000]'))))
    jobs.advance(1)
    go.send("k", "new")
    handle = waiter.enqueue("k", times=3)
    jobs.drain()
    assert handle.result(0) == ["stored", "posted", "new"]


def test_a_worker_that_comes_late_decides_by_when_the_signal_was_sent(jobs, go, waiter):
    handles = waiter.enqueue("in time", 10), waiter.enqueue("late", 10)
    jobs.drain()
    for key in ("in time", "late"):
        jobs.instant += 6 * 10**6
        go.send(key, key)
    jobs.drain()
    assert [handle.result(0) for handle in handles] == [["in time"], ["timed out"]]


def test_the_waits_of_a_workflow_that_has_ended_take_no_signal(app, jobs, go, waiter):
    @app.workflow
    async def hasty(flow: duly.Flow) -> None:
        flow.wait(go, key="k")

    hasty.enqueue()
    cancelled = waiter.enqueue("k")
    jobs.drain()
    cancelled.cancel()
    jobs.drain()
    go.send("k", "one")
    jobs.drain()
    app.retry(cancelled.id)
    jobs.drain()
    assert cancelled.result(0) == ["one"]


@pytest.mark.stores("sqlite", "postgres")
def test_a_signal_within_a_transaction_counts_only_if_that_commits(app, jobs, url, go, waiter):
    handle = waiter.enqueue("k")
    jobs.drain()
    with suppress(KeyError), callers_transaction(url) as connection:
        go.within(connection).send("k", "rolled back")
        raise KeyError
    with callers_transaction(url) as connection:
        go.within(connection).send("k", "committed")
    jobs.drain()
    assert handle.result(0) == ["committed"]


def test_values_are_typed_and_keys_are_any_text_which_is_not_stored(app, jobs):
    born, ping, key = app.signal("born", date), app.signal("ping"), "private \0 %_' \ud800" * 500

    @app.workflow
    async def typed(flow: duly.Flow) -> date:
        assert await flow.wait(ping, key=key) is None
        return await flow.wait(born, key=key)

    handle = typed.enqueue()
    born.send(key, date(2000, 1, 2))
    jobs.drain()
    assert "private" not in str(leftovers(app))
    ping.send(key)
    jobs.drain()
    assert handle.result(0) == date(2000, 1, 2)


@pytest.mark.stores("sqlite")
def test_mistakes_are_refused_and_store_nothing(app, go):
    for mistake, text in [
        (lambda: go.send("k", 5), "cannot send the signal go"),
        (lambda: go.send("k"), "cannot send the signal go"),
        (lambda: go.send("k", "x" * 70_000), "64 KiB"),
        (lambda: go.send(5, "x"), "must be a string"),
        (lambda: go.within(None), "needs the connection"),
        (lambda: app.signal("go", keep=0), "keep"),
    ]:
        with pytest.raises(duly.DulyError, match=text):
            mistake()
    assert leftovers(app) == []


@pytest.mark.parametrize("verb", ["cancel", "remove"])
@pytest.mark.parametrize("depth", [0, 2])
def test_a_stopped_run_leaves_the_signal_to_the_next(app, jobs, go, waiter, verb, depth):
    @app.workflow
    async def parent(flow: duly.Flow, depth: int) -> list[str]:
        return await flow.run(parent.bind(depth - 1) if depth > 1 else waiter.bind("k"))

    old = parent.enqueue(depth) if depth else waiter.enqueue("k")
    jobs.advance(1)
    assert getattr(app, verb)(old.id)
    new = waiter.enqueue("k", timeout=60)
    go.send("k", "paid")
    jobs.advance(100)
    assert new.result(0) == ["paid"]
    assert_nothing_is_left(app, jobs)


def test_a_run_that_is_cancelled_and_retried_at_once_gets_its_signal(app, jobs, go, waiter):
    run = waiter.enqueue("k", timeout=60)
    jobs.advance(1)
    assert run.cancel()
    assert app.retry(run.id)
    go.send("k", "paid")
    jobs.advance(100)
    assert run.result(0) == ["paid"]


def test_an_undo_of_a_cancelled_run_takes_signals(app, jobs, go, waiter):
    work = app.task(lambda: None, name="work")

    @app.workflow
    async def saga(flow: duly.Flow) -> None:
        await flow.run(work.bind(), undo=waiter.bind("k"))
        await flow.sleep(DAY)

    run = saga.enqueue()
    jobs.advance(1)
    run.cancel()
    jobs.advance(1)
    [undo] = app.jobs(state="held")
    go.send("k", "refunded")
    jobs.drain()
    assert app.handle(undo.id).result(0) == ["refunded"]


def test_a_signal_with_an_id_is_delivered_once_for_each_key_until_its_keep_has_passed(app, jobs, go, waiter):
    first, other = waiter.enqueue("k", times=3), waiter.enqueue("other")
    go.send("k", "one", id="evt_1")
    go.send("k", "in the same turn", id="evt_1")
    go.send("other", "another key", id="evt_1")
    jobs.drain()
    assert other.result(0) == ["another key"]
    jobs.advance(7 * DAY - 1)
    asyncio.run(go.asend("k", "days later", id="evt_1"))
    go.send("k", "two", id="evt_2")
    jobs.advance(1)
    go.send("k", "forgotten", id="evt_1")
    jobs.drain()
    assert first.result(0) == ["one", "two", "forgotten"]
    with pytest.raises(duly.InvalidOption, match="id of the signal go must be a string"):
        go.send("k", "three", id=17)
    assert_nothing_is_left(app, jobs)
