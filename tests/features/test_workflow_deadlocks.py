"""Runs that wait for each other through permits or keys, and runs that only seem to."""

import pytest

import duly
from support.flows import DAY, assert_nothing_is_left

HOUR = 3600


def bank(app, concurrency=1, nested=False):
    lock = duly.Limit(concurrency=concurrency, by="account", name="account")

    @app.task(name="credit", limit=lock)
    def credit(account: str) -> None: ...

    @app.workflow(name="child")
    async def child(flow: duly.Flow, account: str) -> None:
        await flow.run(credit.bind(account))

    @app.workflow(name="transfer", limit=lock)
    async def transfer(flow: duly.Flow, account: str, to: str, pause: float = 1) -> None:
        await flow.sleep(pause)
        if to:
            await flow.run((child if nested else credit).bind(to))

    return transfer


def errors(app, runs):
    """The messages of those that are not done."""
    jobs = [app.get(run.id) for run in runs]
    assert {job.state for job in jobs} <= {"done", "dead"}
    return [job.error.message for job in jobs if job.state == "dead"]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("accounts", ["ab", "abcd"])
def test_one_run_of_a_ring_of_permits_fails_with_the_cycle_and_can_be_retried(app, jobs, accounts, nested):
    transfer = bank(app, nested=nested)
    runs = [transfer.enqueue(account, to) for account, to in zip(accounts, accounts[1:] + "a", strict=True)]
    jobs.advance(10)
    (message,) = errors(app, runs)
    assert all(f"run {run.id} of transfer" in message for run in runs)
    assert "waits for a permit of the limit on concurrency by key named account" in message
    app.inspect.retry_all()
    jobs.advance(10)
    assert errors(app, runs) == []
    assert_nothing_is_left(app, jobs)


def test_a_cycle_that_closes_long_after_the_first_wait_is_found_within_seconds(app, jobs):
    transfer = bank(app)
    runs = [transfer.enqueue("a", "b"), transfer.enqueue("b", "a", 5 * HOUR)]
    jobs.advance(5 * HOUR - 1)
    assert app.counts()["dead"] == 0
    jobs.advance(5)
    assert len(errors(app, runs)) == 1


def test_a_long_wait_for_a_run_that_will_end_is_no_deadlock(app, jobs):
    transfer = bank(app)
    runs = [transfer.enqueue("a", "b"), transfer.enqueue("b", "c"), transfer.enqueue("c", "", HOUR)]
    jobs.advance(HOUR)
    assert errors(app, runs) == []


@pytest.mark.parametrize(("other_waits_for", "failures"), [("", 0), ("a", 1)])
def test_a_cycle_is_a_deadlock_only_if_it_has_every_permit(app, jobs, other_waits_for, failures):
    transfer = bank(app, concurrency=2)
    runs = [transfer.enqueue("a", "a"), transfer.enqueue("a", other_waits_for, 600)]
    jobs.advance(599)
    assert app.counts()["dead"] == 0
    jobs.advance(600)
    assert len(errors(app, runs)) == failures


def test_a_plain_job_that_has_one_permit_and_waits_for_another_can_close_a_cycle(app, jobs):
    first, second = (duly.Limit(concurrency=1, by="key", name=name) for name in "ab")

    @app.task(limit=[first, second])
    def both(key: int) -> None: ...

    @app.task(limit=first)
    def step(key: int) -> None: ...

    @app.workflow(limit=second)
    async def permit_owner(flow: duly.Flow, key: int) -> None:
        await flow.sleep(5)
        await flow.run(step.bind(key))

    run = permit_owner.enqueue(1)
    jobs.drain()
    plain = both.enqueue(1)
    jobs.advance(10)
    (message,) = errors(app, [run, plain])
    assert plain.id in message


def test_a_run_whose_batch_needs_its_permit_fails_and_the_other_members_do_not(app, jobs):
    lock, booked = duly.Limit(concurrency=1, by="account", name="account"), []

    @app.batch(size=10, window=30, limit=lock)
    def book(account: str, amounts: list[int]) -> None:
        booked.extend(amounts)

    @app.workflow(limit=lock)
    async def close_account(flow: duly.Flow, account: str) -> None:
        await flow.run(book.bind(account, 5))

    other, run = book.enqueue("ada", 1), close_account.enqueue("ada")
    jobs.advance(120)
    (message,) = errors(app, [run])
    assert ("cycle" in message, other.result(0)) == (True, None)
    app.retry(run.id)
    jobs.drain()
    assert (run.result(0), booked) == (None, [1, 5])


def test_an_undo_that_waits_in_a_cycle_fails(app, jobs):
    lock = duly.Limit(concurrency=1, by="account", name="account")

    @app.task(limit=lock)
    def credit(account: str) -> None: ...

    @app.workflow(limit=lock)
    async def transfer(flow: duly.Flow, account: str, to: str) -> None:
        await flow.sleep(1)
        await flow.run(credit.bind("bank"), undo=credit.bind(to))
        raise duly.Abort("refused")

    runs = [transfer.enqueue("a", "b"), transfer.enqueue("b", "a")]
    jobs.advance(10)
    assert [app.get(run.id).error.type for run in runs] == ["Abort", "UndoFailed"]


@pytest.mark.parametrize("on_conflict", ["keep", "replace"])
@pytest.mark.parametrize("roots", ["a", "ab"])
def test_runs_that_need_each_others_keys_fail(app, jobs, roots, on_conflict):
    @app.workflow(unique=True)
    async def build(flow: duly.Flow, package: str) -> None:
        await flow.sleep(1)
        if flow.now().timestamp() < began + 3:
            await flow.run(build.using(on_conflict=on_conflict).bind("b" if package == "a" else "a"))

    began, runs = jobs.now.timestamp(), [build.enqueue(root) for root in roots]
    jobs.advance(20)
    messages = errors(app, runs)
    assert messages
    assert all("unique key" in message and runs[0].id in message for message in messages)
    assert app.counts()["held"] == 0


def test_runs_that_share_a_slow_child_are_no_deadlock(app, jobs):
    needs = {"app": ["api", "client"], "api": ["core"], "client": ["core", "api"], "core": []}

    @app.workflow(unique=True)
    async def build(flow: duly.Flow, package: str) -> None:
        await flow.all(build.bind(other) for other in needs[package])
        await flow.sleep(600)

    runs = [build.enqueue(package) for package in needs]
    jobs.advance(DAY / 2)
    assert errors(app, runs) == []


@pytest.mark.parametrize(("to", "says"), [("b", "waits for a permit"), ("a", "cannot be a step here")])
def test_a_cycle_of_permits_with_costs_is_found(app, jobs, to, says):
    lock = duly.Limit(concurrency=10, by="account", cost=6, name="account")
    credit = app.task(lambda account: None, name="credit", limit=lock)

    @app.workflow(limit=lock)
    async def transfer(flow: duly.Flow, account: str, to: str) -> None:
        await flow.sleep(1)
        await flow.run(credit.bind(to))

    runs = [transfer.enqueue("a", to), transfer.enqueue("b", "a")]
    jobs.advance(10)
    (message,) = errors(app, runs)
    assert says in message
