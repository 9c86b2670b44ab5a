"""Levels, refusals and the share of slots, with a clock that the test moves."""

import pickle
import sqlite3
from contextlib import ExitStack, closing
from itertools import pairwise
from types import SimpleNamespace

import pytest

import duly
from duly import Backpressure
from duly.model.reads import Counts
from support.jobs import counts


@pytest.fixture
def make(url, namespace):
    """Makes an app whose queue `mail` has these thresholds."""
    with ExitStack() as stack:

        def make(**thresholds):
            app = duly.App(url, namespace=namespace, backpressure={"mail": Backpressure(**thresholds)})
            jobs = stack.enter_context(stack.enter_context(app).testing(url))
            shop = SimpleNamespace(app=app, jobs=jobs, levels=[], shares=[], events=[])
            app.on("queue.pressure")(lambda event: shop.levels.append(event.data["level"]))
            app.on("queue.throttled")(lambda event: shop.shares.append(event.data["share"]))
            app.on("queue.*")(lambda event: shop.events.append((event.name, event.data)))

            @app.task(queue="mail", retry=0)
            def send(fails: bool = False) -> None:
                assert not fails

            def run(done=0, failed=0):
                app.enqueue_many(send.bind(fails) for fails in [False] * done + [True] * failed)
                jobs.drain()
                return shop.status()

            shop.send, shop.run, shop.status = send, run, lambda: app.backpressure.status("mail")
            return shop

        yield make


def fill(producer):
    """Return how many jobs are accepted."""
    for accepted in range(2000):
        try:
            producer.enqueue()
        except duly.QueueFull:
            return accepted
    raise AssertionError("the queue never filled")


def watch_exchanges(app):
    seen = []
    app.core.client.store.interceptor = lambda exchange, send: seen.append(exchange) or send(exchange)
    return seen


def test_a_queue_fills_with_no_worker_and_opens_after_its_cool_down(make):
    shop = make(warning_depth=10, critical_depth=30, cooldown=5)
    assert fill(shop.send) == 30
    assert shop.events[0] == (
        "queue.pressure",
        {"queue": "mail", "level": "warning", "previous": "normal", "cause": "depth", "depth": 10, "error_rate": None},
    )
    with pytest.raises(duly.QueueFull, match=r"mail is at its critical level.*30 jobs wait.*wait_for_room") as raised:
        shop.app.send("anything", queue="mail")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.queue, copy.cause, copy.depth) == (str(raised.value), "mail", "depth", 30)
    shop.send.using(queue="other").enqueue()
    assert shop.jobs.advance(4.9) == 31
    assert fill(shop.send) == 0
    shop.jobs.advance(0.3)
    shop.send.enqueue()
    assert shop.levels == ["warning", "critical", "normal"]


def test_a_depth_that_hovers_around_a_threshold_is_one_change(make):
    shop = make(warning_depth=3, cooldown=5)
    for _ in range(10):
        shop.app.enqueue_many([shop.send.bind()] * 3)
        shop.status()
        shop.jobs.advance(2)
        assert shop.status().depth == 0
    assert shop.levels == ["warning"]


def test_a_rare_producer_is_not_refused_for_pressure_that_passed_unseen(make):
    shop = make(critical_depth=2)
    fill(shop.send)
    for job in list(shop.app.jobs()):
        shop.app.remove(job.id)
    shop.jobs.instant += 3600 * 10**6  # with no worker sampling the queue
    assert fill(shop.send) == 2


def test_delayed_jobs_count_only_if_asked(make):
    shop = make(critical_depth=3)
    for _ in range(5):
        shop.send.using(delay=60).enqueue()
    assert shop.status().depth == 0
    assert make(critical_depth=3, states=["ready", "scheduled"]).status().depth == 5


def test_errors_lower_the_share_and_it_rises_in_steps_with_no_job_flowing(make):
    shop = make(warning_errors=0.2, critical_errors=0.5, min_attempts=10, window=60, cooldown=5)
    assert (shop.run(failed=2).error_rate, shop.levels) == (None, [])
    assert (shop.run(done=8).error_rate, shop.levels, shop.shares) == (0.2, ["warning"], [0.5])
    assert (shop.run(failed=6).error_rate, shop.shares) == (0.5, [0.5, 0.25])
    shop.jobs.advance(50)
    with pytest.raises(duly.QueueFull, match="50% of recent attempts failed") as raised:
        shop.send.enqueue()
    assert raised.value.cause == "errors"
    shares = []
    for _ in range(30):
        shop.jobs.advance(1)
        shares.append(shop.status().share)
    assert shop.shares == [0.5, 0.25, 0.5, 0.75, 1]
    assert (shares.count(0.5), shares.count(0.75)) == (5, 5)
    assert shop.levels == ["warning", "critical", "normal"]
    shop.send.enqueue()


def test_a_producer_alone_sees_an_error_rate_fade(make):
    shop = make(critical_errors=0.5, min_attempts=2)
    assert shop.run(failed=2).level == "critical"
    shop.jobs.instant += 66 * 10**6
    shop.send.enqueue()
    assert shop.levels == ["critical", "normal"]


def test_retries_count_as_failures_and_snoozes_and_other_queues_do_not(make):
    shop = make(warning_errors=0.9, min_attempts=1)
    outcomes = iter([duly.Snooze(1), ValueError(), None])

    @shop.app.task(queue="mail")
    def wobble():
        if error := next(outcomes):
            raise error

    wobble.enqueue()
    shop.send.using(queue="other").enqueue(True)
    shop.send.enqueue().cancel()
    shop.jobs.advance(30)
    assert shop.status().error_rate == 0.5


@pytest.mark.parametrize(("slows", "shares"), [(True, [0.5, 0.75, 1]), (False, [])])
def test_depth_slows_workers_only_for_a_while(make, slows, shares):
    shop = make(warning_depth=2, critical_depth=4, slow_for_depth=slows)
    shop.app.pause("mail")
    fill(shop.send)
    for _ in range(20):
        shop.jobs.advance(2)
    assert (shop.status().level, shop.shares) == ("critical", shares)


def test_enqueue_many_is_refused_a_commit_at_a_time(make):
    shop = make(critical_depth=1500)
    with pytest.raises(duly.QueueFull) as raised:
        shop.app.enqueue_many([shop.send.bind()] * 3000)
    assert raised.value.__notes__ == ["The first 2,000 of these 3,000 calls were enqueued."]
    with pytest.raises(duly.QueueFull):
        shop.app.enqueue_many([shop.send.using(queue="other").bind(), shop.send.bind()])
    assert counts(shop.app) == {"ready": 2000}


def test_jobs_that_duly_makes_itself_are_never_refused(make):
    shop, ran = make(critical_depth=1, cooldown=3600), []
    app = shop.app

    @app.task(queue="mail")
    def step(name: str) -> None:
        ran.append(name)
        assert ran.count("retried") != 1 or name != "retried"

    @app.batch(queue="mail", size=2, window=5)
    def batch(names: list[str]) -> None:
        ran.extend(names)

    @app.workflow
    async def flow(flow: duly.Flow) -> None:
        await flow.run(step.bind("step"))

    app.cron("* * * * *", step.bind("tick"))

    app.enqueue_many([step.bind("retried"), batch.bind("member"), flow.bind(), shop.send.bind(True)])
    assert fill(shop.send) == 0
    shop.jobs.advance(60)
    assert sorted(ran) == ["member", "retried", "retried", "step", "tick"]
    assert app.retry(next(app.jobs(state="dead")).id)
    assert shop.status().level == "critical"


def test_a_job_that_a_plugin_vetoes_needs_no_room(make):
    shop = make(critical_depth=2)

    @shop.app.use
    def before_enqueue(job):
        return job.label != "spam"

    assert fill(shop.send) == 2
    assert shop.send.using(label="spam").enqueue().vetoed


def test_most_enqueues_take_no_sample_and_other_queues_never_do(make):
    shop = make(critical_depth=800, critical_errors=0.5)
    exchanges = watch_exchanges(shop.app)
    shop.send.using(queue="other").enqueue()
    assert [bool(exchange.reads) for exchange in exchanges] == [False]
    for _ in range(150):
        shop.send.enqueue()
    assert sum(any(type(read) is Counts for read in exchange.reads) for exchange in exchanges) == 2
    assert len(exchanges) == 153


def test_a_sample_that_another_overtakes_gives_no_second_event(make):
    first, second = make(warning_depth=1), make(warning_depth=1)
    first.send.enqueue()

    def overtake(exchange, send):
        if exchange.changes:
            second.status()
        return send(exchange)

    first.app.core.client.store.interceptor = overtake
    assert first.status().level == "warning"
    assert (first.levels, second.levels) == ([], ["warning"])


@pytest.mark.stores("sqlite", "postgres")
def test_a_refusal_leaves_a_transaction_usable_and_a_rollback_repeats_no_event(make, url, store_kind):
    shop = make(critical_depth=3)
    shop.app.enqueue_many([shop.send.bind()] * 3)
    connect = sqlite3.connect if store_kind == "sqlite" else pytest.importorskip("psycopg").connect
    with closing(connect(url.removeprefix("sqlite:///"))) as connection:
        for end in (connection.rollback, connection.commit):
            shop.send.using(queue="other").within(connection).enqueue()
            assert fill(shop.send.within(connection)) == 0
            end()
    assert counts(shop.app) == {"ready": 4}
    assert (shop.status().level, shop.levels) == ("critical", ["critical"])


@pytest.mark.stores("sqlite")
def test_a_test_block_has_pressure_of_its_own(make):
    shop = make(critical_depth=2)
    fill(shop.send)
    with shop.app.testing(now=shop.jobs.now):
        assert fill(shop.send.using(wait_for_room=3600)) == 2


@pytest.mark.stores("sqlite")
def test_the_share_never_rises_by_more_than_a_step(make):
    shop = make(warning_depth=5, warning_errors=0.1, critical_errors=0.9, min_attempts=1, window=10, cooldown=2)
    shop.run(failed=6)
    for _ in range(5):
        shop.jobs.advance(3600)
    assert shop.shares[-1] == 1
    assert max(later - earlier for earlier, later in pairwise(shop.shares)) == 0.25


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Backpressure(), "has no threshold"),
        (lambda: Backpressure(critical_depth=0), "critical_depth must be a whole number"),
        (lambda: Backpressure(warning_depth=5, critical_depth=5), "warning_depth must be under critical_depth"),
        (lambda: Backpressure(critical_errors=50), "from 0 to 1"),
        (lambda: Backpressure(warning_errors=0), "must be above 0"),
        (lambda: Backpressure(critical_depth=1, cooldown="5s"), "cooldown must be a number"),
        (lambda: Backpressure(critical_depth=1, states="ready"), "states must be a list"),
        (lambda: Backpressure(critical_depth=1, states=["done"]), "'ready', 'held', 'scheduled'"),
        (lambda: duly.App(backpressure=Backpressure(critical_depth=1)), "each queue's name"),
        (lambda: duly.App(backpressure={"mail": 1000}), "each queue's name"),
        (lambda: duly.App().backpressure.status("mail"), "mail has no thresholds"),
        (lambda: duly.App().send("task", wait_for_room=True), "wait_for_room must be a number"),
    ],
)
def test_a_wrong_option_is_named_in_the_error(mistake, message):
    with pytest.raises(duly.InvalidOption, match=message):
        mistake()
