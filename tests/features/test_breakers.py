"""Circuit breakers, on the test clock."""

import asyncio
import time
from datetime import timedelta

import pytest

import duly
from duly import Breaker, Limit, Rate
from support.jobs import counts
from support.leftovers import leftovers


class Service:
    """A task with a breaker. Its calls fail while it is `down`, and single calls may be told how to end."""

    def __init__(self, app, *, failures=3, probes=2, on_open="wait", **options):
        self.down, self.calls, self.fates, self.events = True, [], {}, []
        self.breaker = Breaker("bank", failures=failures, window=30, reset=60, probes=probes, on_open=on_open)
        app.on("breaker.*")(lambda event: self.events.append(event.name.removeprefix("breaker.")))

        @app.task(name="call", breaker=self.breaker, **{"retry": 0} | options)
        def call(number: int) -> None:
            self.calls.append(number)
            if fate := self.fates.pop(number, None):
                fate()
            elif self.down:
                raise ConnectionError

        self.call = call
        self.enqueue = lambda numbers: app.enqueue_many(map(call.bind, numbers))


def raising(error):
    def fate():
        raise error

    return fate


def state(app):
    return app.breakers.get("bank").state


def test_a_breaker_opens_holds_a_backlog_probes_and_closes(app, jobs):
    bank = Service(app)
    handles = bank.enqueue(range(30))
    assert counts(app) == {"ready": 30}
    jobs.drain()
    assert (bank.calls, counts(app)) == ([0, 1, 2], {"dead": 3, "held": 27})
    waiting = app.get(handles[-1].id)
    assert (waiting.line, waiting.attempts, waiting.started_at) == ("breaker bank", 0, None)
    assert app.breakers.get("bank").probe_at == jobs.now + timedelta(seconds=60)

    assert jobs.advance(59) == 0
    assert jobs.advance(1) == 1  # the second probe had been let through, and is turned back
    assert (state(app), counts(app)) == ("open", {"dead": 4, "held": 26})

    bank.down = False
    jobs.advance(60)
    assert bank.calls == list(range(30))
    assert {job.attempts for job in app.jobs()} == {1}
    assert bank.events == ["opened", "half_opened", "opened", "half_opened", "closed"]
    jobs.advance(60)
    assert leftovers(app) == []


@pytest.mark.stores("sqlite")
def test_failures_count_only_within_the_window(app, jobs):
    bank = Service(app)
    for number in range(5):
        bank.enqueue([number])
        jobs.advance(16)
    assert (state(app), app.breakers.get("bank").failures) == ("closed", 1)
    bank.enqueue([5, 6])
    jobs.drain()
    assert state(app) == "open"


@pytest.mark.stores("sqlite")
def test_a_closed_breaker_leaves_no_trace(app, jobs):
    bank = Service(app)
    bank.down, turns = False, []
    app.core.hooks.keepers["breaker"] = turns.append
    bank.enqueue(range(5))
    assert (jobs.drain(), turns, leftovers(app)) == (5, [], [])


@pytest.mark.stores("sqlite")
def test_aborts_snoozes_and_cancellations_are_no_failures_but_timeouts_are(app, jobs):
    bank = Service(app, failures=1)
    bank.fates = {0: raising(duly.Abort("no")), 1: raising(duly.Snooze(99)), 2: lambda: app.cancel(duly.current().id)}
    bank.enqueue(range(3))
    jobs.drain()
    assert state(app) == "closed"

    @app.task(breaker=bank.breaker, timeout=0.01)
    async def hang() -> None:
        await asyncio.sleep(60)

    hang.enqueue()
    jobs.drain()
    assert state(app) == "open"


def test_retries_wait_and_use_no_attempt(app, jobs):
    bank = Service(app, retry=duly.Retry(5, base=1, jitter=0), probes=1)
    (handle,) = bank.enqueue([0])
    jobs.advance(60)
    assert (app.get(handle.id).state, app.get(handle.id).attempts) == ("held", 3)
    bank.down = False
    jobs.advance(3)
    assert (app.get(handle.id).state, app.get(handle.id).attempts, state(app)) == ("done", 4, "closed")


@pytest.mark.parametrize("fate", ["cancel", "remove", "snooze", "abort"])
@pytest.mark.stores("sqlite")
def test_a_probe_that_proves_nothing_is_replaced(app, jobs, fate):
    bank = Service(app, failures=1, probes=1)
    bank.enqueue(range(4))
    jobs.drain()
    bank.fates[1] = {
        "cancel": lambda: app.cancel(duly.current().id),
        "remove": lambda: app.remove(duly.current().id),
        "snooze": raising(duly.Snooze(500)),
        "abort": raising(duly.Abort("no")),
    }[fate]
    jobs.advance(60)
    assert (bank.calls, state(app)) == ([0, 1, 2], "open")


def test_a_probe_that_never_starts_is_replaced(app, jobs):
    bank = Service(app, failures=1, probes=1)
    bank.enqueue([0])
    bank.call.using(queue="stuck").enqueue(1)
    bank.enqueue([2, 3])
    jobs.drain()
    app.pause("stuck")
    bank.down = False
    jobs.advance(60)
    assert (bank.calls, state(app)) == ([0], "half_open")
    jobs.advance(60)
    assert (bank.calls, state(app)) == ([0, 2, 3], "closed")
    app.resume("stuck")
    jobs.advance(60)
    assert (bank.calls, leftovers(app)) == ([0, 2, 3, 1], [])


def test_with_on_open_dead_its_jobs_die_while_it_is_open(app, jobs):
    bank, dead = Service(app, failures=1, probes=1, on_open="dead", unique=True), []
    app.on("job.dead")(lambda event: dead.append(event.data["reason"]))
    handles = bank.enqueue(range(3))
    jobs.drain()
    assert dead == ["FAILED", "CIRCUIT_OPEN", "CIRCUIT_OPEN"]
    assert app.get(handles[2].id).attempts == 0
    with pytest.raises(duly.JobFailed, match="CIRCUIT_OPEN"):
        handles[2].result()
    bank.down = False
    jobs.advance(60)
    app.retry(handles[2].id)
    jobs.advance(60)
    assert (bank.calls, state(app), leftovers(app)) == ([0, 2], "closed", [])


def test_reset_closes_a_breaker_at_once(app, jobs):
    bank = Service(app, failures=2)
    bank.enqueue(range(6))
    jobs.drain()
    app.breakers.reset("bank")
    assert [(each.name, each.state, each.failures) for each in app.breakers.list()] == [("bank", "closed", 0)]
    jobs.drain()
    assert (bank.calls, bank.events) == ([0, 1, 2, 3], ["opened", "closed", "opened"])


def test_waiting_jobs_give_up_their_permits_but_not_their_order(app, jobs):
    shared = Limit(concurrency=1, rate=Rate(2, per=10), name="shared")
    bank = Service(app, failures=1, limit=[Limit(ordered=True), shared], retry=duly.Retry(1, base=0))
    other = app.task(lambda: None, name="other", limit=shared)
    bank.enqueue(range(4))
    jobs.drain()
    handle = other.enqueue()
    jobs.drain()
    assert app.get(handle.id).state == "done"
    bank.down = False
    jobs.advance(200)
    assert (bank.calls, leftovers(app)) == ([0, 0, 1, 2, 3], [])


def test_jobs_from_a_producer_that_lacks_the_task_count_too(app, jobs, url):
    bank = Service(app)
    with duly.App(url, namespace=app.core.client.namespace) as producer, producer.testing(url, now=jobs.now):
        for number in range(5):
            producer.send("call", {"number": number})
    jobs.drain()
    assert (len(bank.calls), counts(app)) == (3, {"dead": 3, "held": 2})


@pytest.mark.stores("sqlite")
def test_jobs_go_on_once_their_task_has_dropped_the_breaker(app, jobs, url):
    Service(app, failures=1).enqueue(range(6))
    jobs.drain()
    with duly.App(url, namespace=app.core.client.namespace) as new, new.testing(url, now=jobs.now) as later:
        new.task(lambda number: None, name="call")
        assert later.advance(60) == 5


def test_a_worker_whose_cached_state_is_stale_asks_the_store_before_it_starts_a_job(app, jobs, url):
    """No keeper's turn and no heartbeat tells this worker, since another opens the breaker while it runs a job."""
    bank = Service(app, failures=1)

    def open_it_elsewhere():
        with duly.App(url, namespace=app.core.client.namespace) as other, other.testing(url, now=jobs.now) as theirs:
            Service(other, failures=1).call.using(priority=1).enqueue(9)
            app.pause("slow")
            theirs.drain()
            app.resume("slow")
        time.sleep(0.11)

    bank.fates[0] = open_it_elsewhere
    app.enqueue_many(bank.call.using(queue="slow").bind(number) for number in range(3))
    jobs.drain()
    assert (bank.calls, counts(app)) == ([0], {"done": 1, "dead": 1, "held": 2})


@pytest.mark.stores("sqlite")
def test_a_wrong_option_is_named_in_the_error(app):
    Service(app)
    for mistake, text in [
        (lambda: Breaker("bank", failures=0), "failures"),
        (lambda: Breaker("bank", reset=0), "reset"),
        (lambda: Breaker("bank", on_open="drop"), "'wait', 'dead'"),
        (lambda: app.task(print, name="a", breaker="bank"), "must be a Breaker"),
        (lambda: app.task(print, name="b", breaker=Breaker("bank")), "must agree"),
        (lambda: app.breakers.reset("bnak"), "This app has: 'bank'"),
    ]:
        with pytest.raises(duly.InvalidOption, match=text):
            mistake()
