"""`app.remote`: what holds for a Python worker's jobs holds for a remote worker's."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import json

import duly
from duly.features.remote import Done, Failed, Held, Progressed, RemoteError, RemoteWorker, Snoozed
from duly.model.writes import Delete, Put
from duly.runtime.procedures import write
from duly.store.batching.sender import Sender
from duly.store.contract import Claim, Lane
from duly.worker.maintenance.seal import SEAL_KEY
from support.waiting import wait_until

NODE = RemoteWorker("node-1", ["default"], {"resize": 1}, concurrency=4, host="box", pid=7)
OTHER = RemoteWorker("node-2", ["default"], {"resize": 1})
BOOM = RemoteError("TypeError", "x is undefined", "at resize.js:3")
sqlite_only = pytest.mark.stores("sqlite")


def held(job):
    return Held(job.id, job.token)


def done(job, result=None):
    return Done(job.id, job.token, result)


def report(app, outcome):
    (receipt,) = app.remote.report([outcome])
    return receipt.accepted, receipt.state


def declare(app, **options):
    @app.task(name="resize", remote=True, **options)
    def resize(n: int, width: int = 100) -> int:
        raise AssertionError("no Python worker runs this")

    return resize


@pytest.fixture
def short_lease_app(url, namespace):
    with duly.App(url, namespace=namespace, lease=0.4) as app:
        yield app


def test_a_job_is_claimed_completed_and_counted(app, jobs):
    handle = app.send("resize", {"n": 1}, label="cat", meta={"by": "ada"}, timeout=5)
    (job,) = app.remote.claim(NODE, 10)
    assert (job.id, job.task, job.attempt, job.label, job.timeout) == (handle.id, "resize", 1, "cat", 5)
    assert (json.decode(job.arguments), json.decode(job.meta)) == ({"n": 1}, {"by": "ada"})
    (worker,) = app.workers()
    assert (worker.id, worker.host, worker.pid, worker.remote) == (app.get(job.id).worker, "box", 7, True)
    assert app.remote.claim(OTHER) == []

    assert report(app, done(job, [3])) == (True, "done")
    assert report(app, done(job, [4])) == (True, "done")  # sent again, it changes nothing
    assert handle.result() == [3]
    assert sum(point.done for point in app.history.series()) == 1


def test_a_stale_attempt_writes_nothing_even_if_its_own_worker_has_the_job_again(app, jobs):
    handle = app.send("resize")
    (first,) = app.remote.claim(NODE)
    app.dismiss("remote:node-1")
    assert report(app, done(first, "early")) == (False, "ready")
    (second,) = app.remote.claim(NODE)
    assert (second.attempt, second.crashes) == (1, 1)

    assert report(app, done(first, "stale")) == (False, "running")
    assert not app.remote.progress([Progressed(first.id, first.token, 0.5)])[0].accepted
    stops = app.remote.renew(NODE, [held(first), held(second)])
    assert [(stop.token, stop.reason) for stop in stops] == [(first.token, "lost")]
    assert report(app, done(second, "fresh")) == (True, "done")
    assert report(app, done(first, "stale")) == (False, "done")
    assert handle.result() == "fresh"


@sqlite_only
@pytest.mark.parametrize(("options", "attempts"), [(None, 4), ({"retry": duly.Retry(1, on=OSError)}, 2)])
def test_failures_are_retried_by_the_tasks_policy_or_three_times(app, jobs, options, attempts):
    if options:
        declare(app, **options)
    handle = app.send("resize", {"n": 1})
    for attempt in range(1, attempts + 1):
        (job,) = app.remote.claim(NODE)
        assert job.attempt == attempt
        failed = Failed(job.id, job.token, BOOM)
        assert report(app, failed) == report(app, failed) == (True, "scheduled" if attempt < attempts else "dead")
        assert app.remote.claim(NODE) == []
        jobs.instant += 10_000_000
    with pytest.raises(duly.JobFailed, match=r"FAILED\): TypeError: x is undefined\n\nat resize.js:3"):
        handle.result()
    assert len(app.get(handle.id).history) == attempts


@sqlite_only
def test_a_job_saves_snoozes_is_handed_back_and_aborts(app, jobs):
    handle = app.send("resize")
    (job,) = app.remote.claim(NODE)
    app.remote.progress([Progressed(job.id, job.token, 0.5, "half"), Progressed(job.id, job.token, state={"next": 2})])
    assert app.get(job.id).progress == duly.Progress(0.5, "half")
    assert report(app, Snoozed(job.id, job.token, 60)) == (True, "scheduled")
    jobs.instant += 60_000_000
    (job,) = app.remote.claim(NODE)
    assert report(app, held(job)) == (True, "ready")
    (job,) = app.remote.claim(NODE)
    assert (job.attempt, job.crashes, json.decode(job.state)) == (1, 0, {"next": 2})
    assert report(app, Failed(job.id, job.token, BOOM, abort=True)) == (True, "dead")
    assert app.get(handle.id).reason == "ABORTED"


def test_a_cancel_reaches_the_worker_and_beats_its_result(app, jobs):
    handle = app.send("resize")
    (job,) = app.remote.claim(NODE)
    assert app.remote.renew(NODE, [held(job)]) == []
    handle.cancel()
    assert [stop.reason for stop in app.remote.renew(NODE, [held(job)])] == ["cancel"]
    assert report(app, done(job, 1)) == (True, "cancelled")


@sqlite_only
def test_a_result_that_comes_after_the_timeout_is_dropped(app, jobs):
    handle = declare(app, timeout=5, retry=0).enqueue(1)
    (job,) = app.remote.claim(NODE)
    jobs.instant += 6_000_000
    assert [stop.reason for stop in app.remote.renew(NODE, [held(job)])] == ["timeout"]
    assert report(app, done(job, 1)) == (True, "dead")
    assert app.get(handle.id).reason == "TIMEOUT"


@sqlite_only
def test_arguments_and_results_are_held_to_the_annotations(app, jobs):
    misfit = app.send("resize", {"n": "one"})
    fit = declare(app).enqueue(1)
    (job,) = app.remote.claim(NODE, 10)
    assert json.decode(job.arguments) == {"n": 1, "width": 100}
    report(app, done(job, "not a number"))
    assert (app.get(misfit.id).reason, app.get(fit.id).state) == ("SCHEMA_MISMATCH", "done")
    with pytest.raises(duly.InvalidValue, match="cannot store the result of resize"):
        fit.result()


@sqlite_only
def test_old_jobs_are_migrated_and_new_ones_wait_for_a_new_worker(app, jobs):
    app.send("shrink", {"size": 1})
    resize = declare(app, version=2, aliases=["shrink"])
    resize.migrate(from_version=1)(lambda arguments: {"n": arguments["size"]})
    newer = RemoteWorker("node-3", ["default"], {"resize": 2})
    (job,) = app.remote.claim(newer)
    assert (job.task, job.version, json.decode(job.arguments)) == ("resize", 2, {"n": 1, "width": 100})

    handle = resize.enqueue(2)
    assert app.remote.claim(NODE) == []
    assert app.get(handle.id).state == "held"
    assert [job.id for job in app.remote.claim(newer)] == [handle.id]


def test_python_and_remote_workers_share_a_queue(app, jobs):
    @app.task
    def add(a: int) -> int:
        return a + 1

    parked = app.send("resize")
    assert jobs.drain() == 0
    assert app.get(parked.id).state == "held"
    python = add.enqueue(1)
    app.pause("default")
    assert app.remote.claim(NODE, 10) == []
    app.resume("default")
    assert [job.id for job in app.remote.claim(NODE, 10)] == [parked.id]
    assert jobs.drain() == 1
    assert python.result() == 2


@sqlite_only
def test_a_limit_holds_though_a_python_worker_meets_the_job_first(app, jobs):
    app.task(name="other")(lambda: None)
    resize = declare(app, limit=duly.Limit(ordered=True))
    ids = [resize.enqueue(n).id for n in range(3)]
    for id in ids:
        assert jobs.drain() == 0
        (job,) = app.remote.claim(NODE, 10)
        assert job.id == id
        jobs.drain()
        assert app.remote.claim(OTHER, 10) == []
        report(app, done(job, 1))


@sqlite_only
def test_a_rate_counts_remote_starts(app, jobs):
    resize = declare(app, limit=duly.Limit(rate=duly.Rate(2, per=5)))
    app.enqueue_many(resize.bind(n) for n in range(5))
    starts = []
    for seconds in (0, 4, 1):
        jobs.advance(seconds)
        starts.append(len(app.remote.report([done(job, 1) for job in app.remote.claim(NODE, 10)])))
    assert starts == [2, 0, 2]


@sqlite_only
@pytest.mark.parametrize("until", ["started", "finished"])
def test_a_unique_key_is_freed_when_it_should_be(app, jobs, until):
    def is_free():
        return app.send("resize", key="cat", until=until).created

    assert [is_free(), is_free()] == [True, False]
    (job,) = app.remote.claim(NODE)
    assert is_free() == (until == "started")
    report(app, done(job))
    assert is_free() == (until == "finished")


@sqlite_only
def test_a_busy_queue_does_not_starve_another(app, jobs):
    for queue in ["a"] * 40 + ["b"] * 40:
        app.send("resize", queue=queue)
    worker = RemoteWorker("both", ["a", "b"], {"resize": 1})
    assert {app.remote.claim(worker)[0].queue for _ in range(40)} == {"a", "b"}


def test_workflows_limits_tenants_and_delays_need_no_python_worker(url, namespace):
    tenants = duly.Tenants({"free": duly.Tier(concurrency=1)}, tier_of=lambda tenant: "free")
    with duly.App(url, namespace=namespace, lease=0.4, tenants=tenants) as app:
        resize = declare(app, limit=duly.Limit(concurrency=2))

        @app.workflow
        async def album(flow: duly.Flow) -> int:
            await flow.sleep(0.05)
            return sum(await flow.all([resize.using(tenant="acme").bind(n) for n in (1, 2, 3)]))

        handle = album.using(delay=0.05).enqueue()
        for _ in range(3):
            (job,) = app.remote.claim(NODE, 10, wait=20)
            assert app.remote.claim(OTHER, 10, wait=0.03) == []
            assert report(app, done(job, 10 * json.decode(job.arguments)["n"])) == (True, "done")
        assert handle.result(timeout=20) == 60
        assert all(worker.remote for worker in app.workers())


def test_a_lost_workers_jobs_come_back_and_old_ones_are_pruned(url, namespace):
    with duly.App(url, namespace=namespace, lease=0.4, keep=0.1) as app:
        app.send("resize")
        (first,) = app.remote.claim(NODE)
        (second,) = app.remote.claim(OTHER, wait=20)
        assert (second.id, second.attempt, app.get(second.id).error.type) == (first.id, 1, "WorkerLost")
        assert report(app, done(second)) == (True, "done")
        wait_until(lambda: app.get(first.id) is None)


def test_a_job_whose_claim_reply_was_lost_comes_back_while_its_worker_lives(short_lease_app):
    short_lease_app.send("resize")
    (known,) = short_lease_app.remote.claim(NODE)
    undelivered = short_lease_app.send("resize")
    short_lease_app.remote.claim(NODE)

    def is_back():
        assert short_lease_app.remote.renew(NODE, [held(known)]) == []
        return short_lease_app.get(undelivered.id).state == "ready"

    wait_until(is_back)
    assert report(short_lease_app, done(known)) == (True, "done")


@sqlite_only
def test_a_job_comes_back_if_its_server_fails_between_the_claim_and_the_start(url, namespace):
    with duly.App(url, namespace=namespace, lease=0.4) as app:
        app.remote.claim(NODE)
        handle, sender = app.send("resize"), Sender(app.core.client.store, None)
        lanes = [Lane("ready", "default")]
        assert sender.exchange(sender.next_batch(), lambda error: False, Claim("remote:node-1", lanes, 1)).jobs
        sender.close()
        assert [job.id for job in app.remote.claim(NODE, wait=20)] == [handle.id]


@sqlite_only
@pytest.mark.parametrize("retry", [0, 1])
def test_a_timeout_is_recorded_while_the_worker_runs_on_and_the_retry_waits(short_lease_app, retry):
    handle = declare(short_lease_app, timeout=0.05, retry=duly.Retry(retry, base=0)).enqueue(1)
    (job,) = short_lease_app.remote.claim(NODE)
    wait_until(lambda: [short_lease_app.remote.renew(NODE, [held(job)])] and short_lease_app.get(job.id).history)
    assert short_lease_app.get(job.id).state == ("running" if retry else "dead")
    assert report(short_lease_app, done(job, 1)) == ((True, "ready") if retry else (False, "dead"))
    assert [attempt.reason for attempt in short_lease_app.get(handle.id).history] == ["TIMEOUT"]


def test_each_waiting_claim_is_woken_by_the_store(app, url, namespace, monkeypatch):
    monkeypatch.setattr("duly.features.remote.long_poll.heartbeat_interval", lambda lease: 600)  # so no timer can do it
    workers = [RemoteWorker(f"node-{n}", ["default"], {"resize": 1}) for n in range(5)]
    with ThreadPoolExecutor(5) as threads, duly.App(url, namespace=namespace) as producer:
        claims = [threads.submit(app.remote.claim, worker, 1, 30) for worker in workers]
        wait_until(lambda: len(app.workers()) == 5)
        resize = declare(producer)
        ids = [handle.id for handle in producer.enqueue_many(resize.bind(n) for n in range(5))]
        assert sorted(job.id for claim in claims for job in claim.result(20)) == ids


def test_claims_that_come_together_each_get_jobs_of_their_own(app):
    resize = declare(app)
    ids = [handle.id for handle in app.enqueue_many(resize.bind(n) for n in range(55))]
    workers = [RemoteWorker(f"node-{n}", ["default"], {"resize": 1}) for n in range(1, 11)]

    async def claim():
        return await asyncio.gather(*(app.remote.aclaim(worker, n) for n, worker in enumerate(workers, 1)))

    shares = asyncio.run(claim())
    assert [len(share) for share in shares] == list(range(1, 11))
    assert sorted(job.id for share in shares for job in share) == ids
    for worker, share in zip(workers, shares, strict=True):
        assert {job.id for job in app.inspect.running(f"remote:{worker.id}")} == {job.id for job in share}
        assert app.remote.renew(worker, [held(job) for job in share]) == []


@sqlite_only
def test_a_claim_that_is_cancelled_while_the_store_answers_hands_its_jobs_back(app):
    handle = app.send("resize")
    claimed, cancelled = threading.Event(), threading.Event()

    def linger(exchange, send):
        if (reply := send(exchange)).jobs:
            claimed.set()
            cancelled.wait(20)
        return reply

    async def give_up():
        claim = asyncio.create_task(app.remote.aclaim(NODE))
        await asyncio.to_thread(claimed.wait, 20)
        claim.cancel()
        await asyncio.wait([claim])
        cancelled.set()

    app.core.client.store.interceptor = linger
    asyncio.run(give_up())
    wait_until(lambda: app.get(handle.id).state == "ready")
    assert (app.get(handle.id).attempts, app.get(handle.id).history) == (0, [])


@pytest.mark.parametrize(
    "options", [{}, {"key": "cat", "on_conflict": "raise"}, {"key": "a", "on_conflict": "replace"}]
)
def test_copies_of_a_request_that_come_together_store_one_job(app, options):
    call = declare(app).using(**options).bind(1)

    async def send():
        return await asyncio.gather(*(app.remote.asend([call], "key", b"request") for _ in range(5)))

    answers = [answer for (answer,) in asyncio.run(send())]
    assert ({answer.id for answer in answers}, sum(answer.created for answer in answers)) == (
        {job.id for job in app.jobs()},
        1,
    )
    assert sum(app.counts().values()) == 1


@sqlite_only
def test_a_request_that_gave_way_to_another_job_gets_the_same_answer_later(app):
    resize = declare(app).using(key="cat")
    first = resize.enqueue(1)
    (answer,) = app.remote.send([resize.bind(2)], "key")
    first.cancel()
    assert app.remote.send([resize.bind(2)], "key") == [answer]
    assert (answer.id, answer.created, app.counts()["ready"]) == (first.id, False, 0)


@sqlite_only
def test_a_workflow_cannot_be_remote(app):
    with pytest.raises(duly.InvalidOption, match="a workflow has no remote"):
        app.workflow(remote=True)


@sqlite_only
def test_a_tenants_job_reaches_a_remote_worker_though_a_python_one_always_meets_it_first(url):
    tenants = duly.Tenants({"free": duly.Tier(concurrency=1)}, tier_of=lambda tenant: "free")
    with duly.App(url, tenants=tenants) as app, app.testing(url) as jobs:
        app.task(name="other")(lambda: None)
        assert app.remote.claim(NODE) == []
        ids = [app.send("resize", tenant="acme").id for _ in range(2)]
        for id in ids:
            jobs.drain()
            (job,) = app.remote.claim(NODE, 10)
            assert (job.id, report(app, done(job))) == (id, (True, "done"))


@sqlite_only
def test_remote_failures_open_a_breaker(app, jobs):
    resize = declare(app, retry=0, breaker=duly.Breaker("cdn", failures=1, window=30, reset=60))
    resize.enqueue(1)
    jobs.drain()
    (job,) = app.remote.claim(NODE)
    report(app, Failed(job.id, job.token, BOOM))
    jobs.drain()
    resize.enqueue(2)
    jobs.advance(59)
    assert app.remote.claim(NODE) == []
    jobs.advance(1)
    assert len(app.remote.claim(NODE)) == 1


@sqlite_only
def test_a_job_that_must_not_be_late_or_repeated_is_not(app, jobs):
    resize = declare(app, on_crash="dead", urgency=duly.Urgency(on_miss="dead"))
    late, crashed = resize.using(deadline=1).enqueue(1), resize.enqueue(2)
    jobs.instant += 2_000_000
    assert [job.id for job in app.remote.claim(NODE, 10)] == [crashed.id]
    app.remote.leave(NODE.id)
    jobs.drain()
    assert [app.get(handle.id).reason for handle in (late, crashed)] == ["DEADLINE_MISSED", "WORKER_LOST"]


@sqlite_only
def test_a_schedule_fires_with_no_python_worker(short_lease_app):
    short_lease_app.schedules.add("often", declare(short_lease_app).bind(1), every=1)
    (job,) = short_lease_app.remote.claim(NODE, wait=20)
    assert job.scheduled_for is not None


@sqlite_only
def test_without_leases_a_job_comes_back_only_once_its_worker_leaves_it_out(url, monkeypatch):
    monkeypatch.setattr("duly.features.remote.monitor._TIME_TO_NAME_A_JOB", 0.01)
    monkeypatch.setattr("duly.features.remote.slotless.heartbeat_interval", lambda lease: 0.02)
    with duly.App(url, lease=None) as app:
        silent, undelivered = app.send("resize"), app.send("resize")
        app.remote.claim(OTHER)
        app.remote.claim(NODE)
        wait_until(lambda: not app.remote.renew(NODE, []) and app.get(undelivered.id).state == "ready")
        assert app.get(silent.id).state == "running"


@sqlite_only
def test_nothing_is_claimed_from_a_sealed_store_and_maintenance_begins_once_it_is_open(short_lease_app):
    handle = declare(short_lease_app, limit=duly.Limit(concurrency=1)).enqueue(1)
    short_lease_app.core.client.run(write(Put(SEAL_KEY, b'{"notice": "an import is under way"}')))
    with pytest.raises(duly.StoreError, match="an import is under way"):
        short_lease_app.remote.claim(NODE)
    assert (short_lease_app.workers(), short_lease_app.get(handle.id).state) == ([], "held")
    short_lease_app.core.client.run(write(Delete(SEAL_KEY)))
    assert [job.id for job in short_lease_app.remote.claim(NODE, wait=20)] == [handle.id]
