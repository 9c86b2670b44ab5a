"""Limits with `cost`, keys that come from a function, and `spent`."""

import random
from decimal import Decimal
from urllib.parse import urlsplit

import pytest

import duly
from duly import Limit, Rate
from support.jobs import counts
from support.leftovers import leftovers


@pytest.fixture
def starts(jobs):
    """A list whose `note` appends a value, with the seconds since the test began."""
    began = jobs.now

    class Starts(list):
        def note(self, value):
            self.append((value, (jobs.now - began).total_seconds()))

    return Starts()


def test_a_rate_counts_costs_and_a_costly_job_is_not_overtaken(app, jobs, starts):
    @app.task(limit=Limit(rate=Rate(100, per=60), cost="tokens"))
    def ask(tokens: int) -> None:
        starts.note(tokens)

    ask.enqueue(30)
    jobs.advance(10)
    app.enqueue_many(ask.bind(tokens) for tokens in (50, 90, 1, 2, 8, 0))
    jobs.advance(300)
    assert starts == [(30, 0), (50, 10), (90, 70), (1, 70), (2, 70), (8, 130), (0, 130)]
    assert leftovers(app) == []


def test_concurrency_counts_costs(app, jobs):
    @app.task(limit=Limit(concurrency=10, cost=lambda gigabytes, copies: gigabytes * copies))
    def render(gigabytes: float, copies: int = 1) -> None: ...

    app.pause("default")
    first, second, large, small = app.enqueue_many(render.bind(*each) for each in [(2, 2), (3.2,), (7,), (1,)])
    jobs.drain()
    assert counts(app) == {"ready": 2, "held": 2}
    [limit] = app.inspect.limits()
    assert (limit.weighted, limit.size, limit.in_use, limit.waiting) == (True, 10, 8, 2)
    assert "allows 10 at a time, with 8 in use. This job costs 7." in app.inspect.job(large.id).waiting.text
    first.cancel()
    jobs.drain()
    assert app.get(small.id).state == "held"
    app.remove(second.id)
    jobs.drain()
    assert counts(app) == {"ready": 2, "cancelled": 1}
    app.resume("default")
    assert jobs.drain() == 2
    assert leftovers(app) == []


def test_tasks_share_a_limit_and_each_has_its_own_cost(app, jobs, starts):
    def points(cost):
        return Limit(rate=Rate(10, per=60), cost=cost, name="api")

    read = app.task(lambda: starts.note("read"), name="read", limit=points(1))
    write = app.task(lambda rows: starts.note("write"), name="write", limit=points(lambda **given: len(given["rows"])))
    app.enqueue_many([write.bind([0] * 9), read.bind(), read.bind()])
    jobs.advance(60)
    assert starts == [("write", 0), ("read", 0), ("read", 60)]


@pytest.mark.parametrize(
    ("tokens", "says"),
    [
        (101, "costs 101, but the limit on cost per 60s named llm allows only 100"),
        (-1, "must be a number from 0"),
        ("many", "must be a number .* got a string"),
        (True, "got a bool"),
        (None, "got None"),
        (Decimal("100.01"), "costs 101"),
    ],
)
def test_a_job_that_could_never_fit_is_refused(app, jobs, tokens, says):
    ask = app.task(lambda tokens: None, name="ask", limit=Limit(rate=Rate(100, per=60), cost="tokens", name="llm"))
    with pytest.raises(duly.InvalidValue, match=says):
        app.enqueue_many([ask.bind(100), ask.bind(tokens)])
    assert counts(app) == {}


def test_a_function_gives_the_key(app, jobs):
    @app.task(limit=Limit(concurrency=1, by=lambda url: urlsplit(url).hostname), name="fetch")
    def fetch(url: str, depth: int = 0) -> None: ...

    app.pause("default")
    app.enqueue_many(fetch.bind(url) for url in ("http://a/1", "http://a/2", "http://b/1"))
    jobs.drain()
    assert counts(app) == {"ready": 2, "held": 1}
    assert [(each.name, each.keys) for each in app.inspect.limits()] == [("concurrency by f(url) of fetch", 2)]
    with pytest.raises(duly.InvalidValue, match="the by function of a limit of fetch raised ValueError") as raised:
        fetch.enqueue("http://[secret")
    assert "secret" not in str(raised.value)


def test_a_worker_finds_the_cost_of_a_job_that_was_enqueued_without_the_limit(app, jobs, starts):
    sent = [app.send("ask", {"tokens": tokens}) for tokens in (60, "many", 500, 60)]
    limit = Limit(rate=Rate(100, per=60), cost="tokens")
    app.task(lambda tokens: starts.note(tokens), name="ask", limit=limit)
    jobs.advance(200)
    assert starts == [(60, 0), (500, 60), (60, 120)]
    dead = app.get(sent[1].id)
    assert (dead.state, dead.reason) == ("dead", "SCHEMA_MISMATCH")
    assert "must be a number" in dead.error.message
    app.remove(dead.id)
    assert leftovers(app) == []


def test_a_batch_is_weighed_whole_and_split_until_it_fits(app, jobs, starts):
    @app.batch(size=8, window=1, limit=Limit(rate=Rate(5, per=60), cost=lambda rows: len(rows)))
    def load(rows: list[int]) -> None:
        starts.note(len(rows))

    app.enqueue_many(load.bind(row) for row in range(8))
    jobs.advance(60)
    assert starts == [(4, 0), (4, 60)]


def test_a_step_that_could_never_fit_fails(app, jobs):
    ask = app.task(lambda tokens: tokens, name="ask", limit=Limit(concurrency=10, cost="tokens"))

    @app.workflow
    async def chain(flow: duly.Flow) -> int:
        try:
            return await flow.run(ask.bind(11))
        except duly.JobFailed:
            return await flow.run(ask.bind(10))

    handle = chain.enqueue()
    jobs.drain()
    assert handle.result(0) == 10


# A start is stored before the handler runs if the period is longer than the lease, and otherwise afterwards.
@pytest.mark.parametrize("per", [5, 60])
@pytest.mark.parametrize(
    ("reports", "periods"),
    [([], [1, 1, 2]), ([60], [1, 1, 2]), ([0], [0, 0, 1]), ([50], [0, 1, 1]), ([20, 30], [0, 1, 1])],
)
def test_spent_replaces_the_estimate(app, jobs, starts, per, reports, periods):
    llm = Limit(rate=Rate(100, per=per), cost="tokens", concurrency=1000)

    @app.task(limit=llm)
    def ask(tokens: int) -> None:
        starts.note(tokens)
        for amount in reports if tokens == 60 else ():
            duly.current().spent(llm, amount)

    app.enqueue_many(ask.bind(tokens) for tokens in (60, 50, 49, 2))
    jobs.advance(4 * per)
    assert [seconds / per for _, seconds in starts[1:]] == periods
    assert leftovers(app) == []


def test_an_excess_counts_for_a_period_from_its_report(app, jobs, starts):
    @app.task(limit=Limit(rate=Rate(3, per=60), name="api"))
    async def call(requests: int) -> None:
        starts.note(requests)
        jobs.instant += 10_000_000 * (requests > 1)
        duly.current().spent("api", requests)

    call.enqueue(3)
    jobs.drain()
    app.enqueue_many(call.bind(1) for _ in range(3))
    jobs.advance(200)
    assert starts == [(3, 0), (1, 60), (1, 70), (1, 70)]


def test_a_refund_after_the_permit_has_come_back_frees_nothing(app, jobs):
    llm = Limit(rate=Rate(100, per=60), cost="tokens")

    @app.task(limit=llm)
    def ask(tokens: int) -> None:
        jobs.instant += 61_000_000
        duly.current().spent(llm, 1)

    ask.enqueue(100)
    jobs.drain()
    app.pause("default")
    app.enqueue_many(ask.bind(tokens) for tokens in (100, 50))
    jobs.advance(1)
    assert counts(app) == {"done": 1, "ready": 1, "held": 1}


@pytest.mark.parametrize(
    ("limit", "amount", "says"),
    [
        ("slots", 1, "needs a limit with a rate"),
        ("other", 1, "not one of the limits of call"),
        (Limit(rate=Rate(9)), 1, "not one of the limits"),
        (None, 1, "must be a Limit or its name"),
        ("api", float("nan"), "must be a number"),
        ("api", float("inf"), "must be a number"),
    ],
)
def test_a_wrong_report_raises(app, jobs, limit, amount, says):
    limits = [Limit(rate=Rate(5), name="api"), Limit(concurrency=1, name="slots")]
    app.task(lambda: duly.current().spent(limit, amount), name="call", limit=limits).enqueue()
    jobs.raises = True
    with pytest.raises(duly.DulyError, match=says):
        jobs.drain()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_a_random_workload_never_uses_more_than_its_rate(app, jobs, seed):
    dice, used = random.Random(seed), []
    llm = Limit(concurrency=150, rate=Rate(100, per=[4, 20][seed]), cost="tokens", name="llm")

    @app.task(limit=[llm, Limit(ordered=True, by=lambda number: number % 5)], retry=duly.Retry(9, cap=2))
    def ask(number: int, tokens: int) -> None:
        used.append((jobs.instant, amount := dice.randint(0, tokens)))
        duly.current().spent(llm, amount)
        if dice.random() < 0.2:
            raise dice.choice([ValueError(), duly.Snooze(3, limit=llm)])

    handles = []
    for number in range(60):
        handles.append(ask.using(delay=dice.choice([0, 0, 3])).enqueue(number, dice.choice([0, 1, 10, 40, 100])))
        if dice.random() < 0.3:
            dice.choice([app.cancel, app.remove, app.retry])(dice.choice(handles[-5:]).id)
        if dice.random() < 0.2:
            dice.choice([lambda: app.limits.pause(llm, 5), lambda: app.limits.resume(llm)])()
        jobs.advance(dice.choice([0, 0, 1]))
    jobs.advance(5000)
    assert len(used) > 40
    for began, _ in used:
        assert sum(amount for at, amount in used if began <= at < began + llm.rate.per * 1_000_000) <= 100
    assert leftovers(app) == []
