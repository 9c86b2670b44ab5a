"""Faults on purpose, within one process."""

import random
import subprocess
import sys
import time

import pytest

import duly
from duly import chaos
from support.jobs import counts


def use(app, *scenarios, seed=7):
    app.use(chaos.Chaos(enabled=True, seed=seed, scenarios=scenarios))


def faults(app, handle):
    return app.get(handle.id).meta.get("chaos", [])


def test_importing_duly_does_not_load_chaos():
    subprocess.run([sys.executable, "-c", "import duly, sys; assert 'chaos' not in str([*sys.modules])"], check=True)


def test_chaos_that_is_not_enabled_installs_nothing():
    app = duly.App("sqlite:///never-opened.db")
    before = repr(vars(app.core.hooks))
    app.use(chaos.Chaos(enabled=False, scenarios=[chaos.Crash(1)]))
    assert repr(vars(app.core.hooks)) == before


def test_a_worker_says_that_chaos_is_on(app, caplog):
    events = []
    app.on("chaos.enabled")(events.append)
    use(app, chaos.Crash(0), chaos.Slow(0, tasks=["misspelt"]))
    app.work(burst=True)
    assert [event.data for event in events] == [{"scenarios": ["Crash", "Slow"], "seed": 7}]
    assert "chaos is enabled, with seed 7: Crash, Slow" in caplog.text and "misspelt" in caplog.text


def test_crash_fails_each_attempt_with_its_message_and_only_for_its_tasks(app, jobs):
    ran, events = [], []
    doomed = app.task(lambda: ran.append("doomed"), name="doomed", retry=1)
    spared = app.task(lambda: ran.append("spared"), name="spared")
    use(app, chaos.Duplicate(1, tasks=["doomed"]), chaos.Crash(1, message="out of memory", tasks=[doomed]))
    app.on("chaos.struck")(events.append)
    first, second = doomed.using(meta={"mine": 1}).enqueue(), spared.enqueue()
    jobs.advance(60)
    job, record = app.get(first.id), [{"scenario": "Crash", "run": run, "message": "out of memory"} for run in (1, 2)]
    assert (ran, job.state, str(job.error)) == (["spared"], "dead", "ChaosError: out of memory")
    assert (job.meta, app.get(second.id).meta) == ({"mine": 1, "chaos": record}, {})
    assert [(event.data["id"], event.data["fault"]) for event in events] == [(first.id, fault) for fault in record]


@pytest.mark.parametrize("is_async", [False, True])
def test_slow_and_duplicate_do_what_they_record(app, jobs, is_async):
    times = []

    def handler() -> int:
        times.append(time.monotonic())
        return len(times)

    async def ahandler() -> int:
        return handler()

    use(app, chaos.Duplicate(1, extra_runs=2), chaos.Slow(1, min_delay=0.03, max_delay=0.06))
    handle = app.task(ahandler if is_async else handler).enqueue()
    began = time.monotonic()
    jobs.drain()
    slow, duplicate = faults(app, handle)
    assert 0.03 <= slow["delay"] <= min(0.06, times[0] - began)
    assert (duplicate["extra_runs"], handle.result(), app.get(handle.id).attempts) == (2, 3, 1)


def test_slow_counts_towards_a_timeout(app):
    use(app, chaos.Slow(1, min_delay=3600, max_delay=3600))
    handle = app.task(lambda: None, name="quick", timeout=0.05, retry=0).enqueue()
    app.work(burst=True)
    assert app.get(handle.id).reason == "TIMEOUT"


def test_the_same_seed_gives_the_same_faults_in_any_order(url, namespace):
    def play(name, seed, concurrency):
        with duly.App(url, namespace=namespace + name) as app:
            use(app, chaos.Crash(0.3), chaos.Slow(0.5, min_delay=0, max_delay=0.001), seed=seed)
            task = app.task(lambda number: None, name="work", retry=duly.Retry(50, base=0))
            numbers = random.Random(name).sample(range(40), 40)
            handles = app.enqueue_many(map(task.bind, numbers))
            app.work(burst=True, concurrency=concurrency)
            assert counts(app) == {"done": 40}  # so each retry had a fresh draw
            return {number: faults(app, handle) for number, handle in zip(numbers, handles, strict=True)}

    assert play("a", 1, concurrency=2) == play("b", 1, concurrency=16) != play("c", 2, concurrency=16)


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("producer_has_chaos", [True, False])
def test_identical_jobs_each_take_their_own_chance(app, jobs, producer_has_chaos):
    task = app.task(lambda: None, name="same", retry=0)
    if producer_has_chaos:
        use(app, chaos.Crash(0.3))
    app.enqueue_many([task.bind()] * 400)
    if not producer_has_chaos:
        use(app, chaos.Crash(0.3))
    jobs.drain()
    assert 90 < app.counts()["dead"] < 150


@pytest.mark.stores("sqlite")
def test_each_testing_block_starts_afresh_and_is_never_killed(app, caplog):
    task = app.task(lambda: None, name="same", retry=0)
    use(app, chaos.Crash(0.5), chaos.Kill(1), chaos.LostReply(1, side="worker"))

    def play():
        with app.testing() as jobs:
            handles = [task.enqueue() for _ in range(20)]
            jobs.drain()
            return [app.get(handle.id).state for handle in handles]

    states = play()
    assert (states, set(states)) == (play(), {"done", "dead"})
    assert "Kill strikes no run" in caplog.text


@pytest.mark.stores("sqlite")
def test_a_job_that_inherits_meta_does_not_inherit_faults(app, jobs):
    ran = []
    child = app.task(lambda: ran.append("child"), name="child")
    parent = app.task(lambda: child.using(meta=duly.current().meta).enqueue() and None, name="parent")
    use(app, chaos.Duplicate(1, tasks=[parent]))
    parent.enqueue()
    jobs.drain()
    assert ran == ["child", "child"]


def test_a_lost_reply_has_the_write_sent_twice_and_applied_once(app, monkeypatch):
    kind, sent = type(app.core.client.store.connection()), []
    real = kind.exchange

    def watched(connection, exchange):
        sent.append((exchange.sender, exchange.sequence))
        return real(connection, exchange)

    monkeypatch.setattr(kind, "exchange", watched)
    use(app, chaos.LostReply(1))
    handle = app.task(lambda: 7, name="once").enqueue()
    assert (handle.created, len(sent) - len(set(sent))) == (True, 1)
    app.work(burst=True)
    assert (handle.result(0), counts(app), len(sent) - len(set(sent))) == (7, {"done": 1}, 2)
    assert faults(app, handle) == [{"scenario": "LostReply", "run": run} for run in (0, 1)]


def test_a_short_outage_is_waited_out_by_producer_and_worker(app, caplog):
    use(app, chaos.Outage(1, duration=0.2))
    began = time.monotonic()
    handle = app.task(lambda: 7, name="patient").enqueue()
    assert time.monotonic() - began >= 0.2
    app.work(burst=True)
    assert time.monotonic() - began >= 0.4
    assert (handle.result(0), len(faults(app, handle))) == (7, 2)


@pytest.mark.stores("sqlite")
def test_a_long_outage_reaches_the_caller(app, url, namespace, monkeypatch):
    monkeypatch.setattr("duly.store.batching.request_batcher.RETRY_TIMEOUT", 0.1)
    use(app, chaos.Outage(1, duration=3600))
    with pytest.raises(duly.StoreUnavailable, match="chaos"):
        app.send("anything")
    with duly.App(url, namespace=namespace) as other:
        assert counts(other) == {}


MISTAKES = {
    "probability must be a number from 0 to 1; got 1.5": lambda: chaos.Slow(1.5),
    "probability must be a number from 0 to 1; got -0.1": lambda: chaos.Kill(-0.1),
    "got nan": lambda: chaos.LostReply(float("nan")),
    "above max_delay": lambda: chaos.Slow(0.5, min_delay=2, max_delay=1),
    "extra_runs": lambda: chaos.Duplicate(0.5, extra_runs=0),
    "message": lambda: chaos.Crash(0.5, message=OSError()),
    "duration": lambda: chaos.Outage(0.5, duration=0),
    "side": lambda: chaos.Outage(0.5, side="client"),
    "when": lambda: chaos.Kill(0.5, when="during"),
    "tasks must list": lambda: chaos.Crash(0.5, tasks="mail.send"),
    "True or False": lambda: chaos.Chaos(enabled="false", scenarios=[]),
    "scenarios must": lambda: chaos.Chaos(enabled=False, scenarios=[chaos.Crash]),
    "seed": lambda: chaos.Chaos(enabled=True, scenarios=[], seed="7"),
    "already": lambda: [use(app) for app in [duly.App("sqlite:///never-opened.db")] * 2],
}


@pytest.mark.parametrize("says", MISTAKES)
def test_a_mistake_raises_where_it_is_written(says):
    with pytest.raises(duly.InvalidOption, match=says):
        MISTAKES[says]()
