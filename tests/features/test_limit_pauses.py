"""Pausing a limit, from a job or as an operator, and overriding its numbers."""

import pickle
import threading
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic

import pytest

import duly
from duly import Limit, Rate
from duly.features.remote import RemoteWorker
from support.jobs import counts
from support.leftovers import leftovers
from support.waiting import wait_until


def test_a_snooze_may_end_at_a_datetime(app, jobs):
    ends = [jobs.now - timedelta(days=1), jobs.now + timedelta(hours=1)]

    @app.task
    def poll() -> None:
        if ends:
            raise duly.Snooze(ends.pop(0))

    poll.enqueue()
    assert [jobs.advance(seconds) for seconds in (0, 3599, 1)] == [2, 0, 1]
    with pytest.raises(duly.InvalidOption, match="naive datetime"):
        duly.Snooze(datetime(2030, 1, 1))
    copy = pickle.loads(pickle.dumps(duly.Snooze(jobs.now, limit="api")))
    assert (copy.delay, copy.limit) == (jobs.now, "api")


@pytest.mark.parametrize(
    "terms",
    [{"concurrency": 3}, {"rate": Rate(50)}, {"rate": Rate(50, per=3600), "concurrency": 3}, {"ordered": True}],
    ids=["concurrency", "short rate", "both", "order"],
)
def test_a_snooze_pauses_its_limit_for_its_own_key(app, jobs, terms):
    limit, ran, refusals = Limit(by="host", **terms), [], [30]

    @app.task(limit=limit, name="fetch")
    def fetch(host: str, page: int) -> None:
        if host == "a" and refusals:
            raise duly.Snooze(refusals.pop(), limit=limit)
        ran.append((host, page))

    handles = app.enqueue_many(fetch.bind(host, page) for host in "ab" for page in range(5))
    ends = jobs.now + timedelta(seconds=30)
    jobs.advance(29)
    handles.append(fetch.enqueue("a", 5))
    jobs.drain()
    assert ran == [("b", page) for page in range(5)]
    for handle in handles[1], handles[-1]:
        wait = app.inspect.job(handle.id).waiting
        assert wait.kind == "no_worker"
        assert "The limit of fetch, for its value of `host`, is paused, because a job snoozed" in wait.text
    assert app.inspect.job(handles[0].id).waiting.until == ends
    assert sum(each.paused_keys for each in app.inspect.limits()) == 1
    assert jobs.advance(1) == 6
    assert [page for host, page in ran[5:]] == ([0, 1, 2, 3, 4, 5] if limit.ordered else [1, 2, 3, 4, 5, 0])
    jobs.advance(3600)
    assert leftovers(app) == []


def test_the_longest_of_several_pauses_holds(app, jobs):
    @app.task(limit=[Limit(concurrency=1, name="api"), Limit(concurrency=1, name="db")])
    def call(snoozes: bool) -> None:
        if snoozes and duly.current().state is None:
            duly.current().save(1)
            pauses = [(10, "api"), (60, "api"), (20, "api"), (30, "db")]
            raise ExceptionGroup("", [duly.Snooze(seconds, limit=name) for seconds, name in pauses])

    app.enqueue_many([call.bind(True), call.bind(False)])
    assert jobs.drain() == 1
    assert [(each.paused_until - jobs.now).seconds for each in app.inspect.limits()] == [60, 30]
    assert [jobs.advance(59), jobs.advance(1)] == [0, 2]


def test_a_snooze_with_another_tasks_limit_fails_the_attempt(app, jobs):
    @app.task(retry=0, name="call")
    def call() -> None:
        raise duly.Snooze(5, limit=Limit(concurrency=1))

    handle = call.enqueue()
    jobs.drain()
    assert "Snooze's limit is not one of the limits of call" in app.get(handle.id).error.message


def test_an_operator_pauses_and_resumes_every_key(app, jobs):
    work = app.task(lambda key: None, name="work", limit=Limit(concurrency=1, by="key"))
    app.limits.pause("work")
    app.enqueue_many(work.bind(key) for key in range(210))
    assert jobs.advance(86400) == 0
    [limit] = app.inspect.limits()
    assert (limit.paused, limit.paused_until, limit.waiting) == (True, None, 210)
    assert app.limits.paused() == [limit.name]
    assert [app.limits.resume(limit.name), app.limits.resume("work")] == [True, False]
    assert jobs.drain() == 210
    assert leftovers(app) == []


def test_resuming_also_ends_the_pauses_of_jobs(app, jobs):
    host = Limit(rate=Rate(10), by="host", name="hosts")

    @app.task(limit=host)
    def fetch(host: str, is_refused: bool) -> None:
        if is_refused:
            raise duly.Snooze(3600, limit="hosts")

    app.enqueue_many(fetch.bind(host, is_refused) for is_refused in (True, False) for host in "ab")
    assert jobs.advance(5) == 2
    assert app.limits.resume(host)
    assert jobs.drain() == 2


def test_a_pause_may_end_by_itself_even_if_the_clock_is_set_back(app, jobs):
    work = app.task(lambda: None, name="work", limit=Limit(concurrency=1))
    app.limits.pause("work", timedelta(minutes=1))
    work.enqueue()
    assert [jobs.advance(59), jobs.advance(1)] == [0, 1]
    app.limits.pause("work", 60)
    jobs.instant -= 3600_000_000
    work.enqueue()
    assert jobs.drain() == 1


@pytest.mark.parametrize("duration", [None, 60])
def test_an_ordered_job_that_is_paused_as_it_starts_keeps_its_place(app, jobs, duration):
    ran = []
    sync = app.task(ran.append, name="sync", limit=[Limit(ordered=True), Limit(concurrency=1, name="db")])
    app.pause("default")
    app.enqueue_many(sync.using(priority=number).bind(number) for number in range(3))
    jobs.drain()
    app.limits.pause("sync", duration)
    app.resume("default")
    assert jobs.advance(59) == 0
    assert [(each.in_use, each.waiting) for each in app.inspect.limits()] == [(0, 0), (1, 3)]
    if duration is None:
        app.limits.resume("sync")
    jobs.advance(1)
    assert ran == [0, 1, 2]
    assert leftovers(app) == []


def test_a_pause_leaves_nothing_behind_when_its_jobs_are_cancelled(app, jobs):
    work = app.task(lambda: None, name="work", limit=Limit(ordered=True))
    app.pause("default")
    app.enqueue_many(work.bind() for _ in range(3))
    jobs.drain()
    app.limits.pause("work")
    app.resume("default")
    jobs.drain()
    assert app.inspect.cancel_all(task="work") == 3
    app.limits.resume("work")
    assert jobs.drain() == 0
    assert leftovers(app) == []


def test_the_parts_of_a_failed_batch_keep_their_order_through_a_pause(app, jobs):
    ran, limit = [], Limit(ordered=True)

    @app.batch(size=4, window=1, limit=limit, retry=0)
    def load(rows: list[int]) -> None:
        app.limits.pause(limit, 5)
        if 1 in rows:
            raise ValueError
        ran.extend(rows)

    app.enqueue_many(load.bind(row) for row in range(8))
    jobs.advance(60)
    assert ran == [0, 2, 3, 4, 5, 6, 7]
    app.inspect.remove_all()
    jobs.advance(60)
    assert leftovers(app) == []


def test_a_remote_worker_gets_no_job_of_a_paused_limit(app, url, namespace):
    resize = app.task(lambda: None, name="resize", remote=True, limit=Limit(concurrency=5))
    worker = RemoteWorker("node", ["default"], {"resize": 1})
    app.enqueue_many(resize.bind() for _ in range(3))
    wait_until(lambda: app.remote.claim(worker, 1))
    with duly.App(url, namespace=namespace) as operator:
        operator.limits.pause("resize")
    wait_until(lambda: app.limits._gates.controls.pause_left("limit on concurrency of resize [all]"))
    assert app.remote.claim(worker, 5) == []
    assert counts(app) == {"running": 1, "held": 2}


def test_tenants_get_the_room_that_an_override_adds(url, namespace):
    with duly.App(url, namespace=namespace, tenants=duly.Tenants()) as app:
        side_by_side = threading.Barrier(6, timeout=10)
        work = app.task(lambda: side_by_side.wait(), name="work", limit=Limit(concurrency=1), retry=0)
        app.limits.override("work", concurrency=6)
        app.enqueue_many(work.using(tenant="acme").bind() for _ in range(6))
        app.work(burst=True)
        assert counts(app) == {"done": 6}


def test_an_override_raises_and_lowers_a_limit_until_it_is_cleared(app, jobs):
    work = app.task(lambda: None, name="work", limit=Limit(concurrency=2))
    app.pause("default")
    handles = app.enqueue_many(work.bind() for _ in range(9))
    jobs.drain()
    app.limits.override("work", concurrency=4)
    jobs.drain()
    assert counts(app) == {"ready": 4, "held": 5}
    app.limits.override("work", concurrency=1)
    for handle in handles[:4]:
        handle.cancel()
    jobs.drain()
    assert counts(app) == {"ready": 1, "held": 4, "cancelled": 4}
    [limit] = app.inspect.limits()
    assert (limit.size, limit.declared, limit.overridden) == (1, 2, True)
    assert "has been overridden, and allows 1 at a time" in app.inspect.job(handles[-1].id).waiting.text
    assert [app.limits.clear_override("work"), app.limits.clear_override("work")] == [True, False]
    jobs.drain()
    assert counts(app)["ready"] == 2
    app.resume("default")
    jobs.drain()
    assert leftovers(app) == []


def test_a_job_that_costs_more_than_an_override_starts_alone(app, jobs):
    ask = app.task(lambda tokens: None, name="ask", limit=Limit(rate=Rate(100, per=60), cost="tokens", name="llm"))
    app.limits.override("llm", rate=Rate(10, per=60))
    handles = app.enqueue_many(ask.bind(tokens) for tokens in (5, 80, 5, 5))
    assert jobs.drain() == 1
    assert "This job costs 80, so it waits until none is in use." in app.inspect.job(handles[1].id).waiting.text
    assert [jobs.advance(60), jobs.advance(60)] == [1, 2]


@pytest.mark.parametrize(
    ("act", "says"),
    [
        (lambda limits: limits.pause("apo"), "no limit 'apo'. Did you mean 'api'"),
        (lambda limits: limits.resume("zzz"), "There are: api, call"),
        (lambda limits: limits.pause(Limit(concurrency=7)), "no task of this app has that Limit"),
        (lambda limits: limits.pause(5), "as a Limit or by its name"),
        (lambda limits: limits.pause("api", 0), "above 0"),
        (lambda limits: limits.override("api"), "use clear_override"),
        (lambda limits: limits.override("api", rate=0), "1 or more"),
        (lambda limits: limits.override("api", rate=5, concurrency=2), "has no concurrency to override"),
        (lambda limits: limits.override("api", rate=Rate(5, per=2)), "cannot change the period"),
        (lambda limits: limits.override("call", concurrency=2), "Name one of: 'concurrency by key of call'; 'conc"),
    ],
)
def test_a_wrong_request_changes_nothing(app, act, says):
    limits = [Limit(rate=Rate(5), name="api"), Limit(concurrency=1, by="key"), Limit(concurrency=5)]
    app.task(lambda key: None, name="call", limit=limits)
    with pytest.raises(duly.InvalidOption, match=says):
        act(app.limits)
    assert leftovers(app) == []


def test_the_audit_log_has_each_change():
    app = duly.App(audit=True)
    app.task(lambda: None, name="call", limit=Limit(concurrency=5, name="api"))
    with app.testing() as jobs, app.audit.acting_as("ada"):
        for _ in range(2):
            app.limits.resume("api")
            app.limits.clear_override("api")
            app.limits.pause("api", 60)
            app.limits.override("api", concurrency=2)
        jobs.advance(1)
        entries = [(each.action, each.actor, each.details) for each in app.audit.entries(10).entries]
    about = {"limit": "concurrency named api"}
    assert entries[:4] == [
        ("limit.overridden", "ada", about | {"concurrency": 2}),
        ("limit.paused", "ada", about | {"seconds": 60}),
        ("limit.override_cleared", "ada", about),
        ("limit.resumed", "ada", about),
    ]
    assert len(entries) == 6


class Site(ThreadingHTTPServer):
    """A server that answers 429 for a second from its 200th request."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Page)
        self.lock, self.served, self.refused, self.closed_until = threading.Lock(), 0, 0, None


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        with (site := self.server).lock:
            if site.served == 200 and site.closed_until is None:
                site.closed_until = monotonic() + 1
            is_refused = monotonic() < (site.closed_until or 0)
            site.served, site.refused = site.served + (not is_refused), site.refused + is_refused
        self.send_response(429 if is_refused else 200)
        self.send_header("Retry-After", "1")
        self.end_headers()

    def log_message(self, *_): ...


@pytest.mark.slow
@pytest.mark.parametrize("terms", ["concurrency=4", "rate=duly.Rate(10_000)"])
def test_a_crawl_on_two_workers_draws_a_handful_of_429s(project, terms):
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        shop = project.module(f"""
            from http.client import HTTPConnection

            site = duly.Limit({terms})

            @app.task(limit=site)
            def fetch(page: int):
                connection = HTTPConnection(*{site.server_address})
                connection.request("GET", f"/{{page}}")
                reply = connection.getresponse()
                connection.close()
                if reply.status == 429:
                    raise duly.Snooze(float(reply.headers["Retry-After"]), limit=site)
        """)
        for worker in [project.work(concurrency=4) for _ in range(2)]:
            worker.ready()
        shop.app.enqueue_many(shop.fetch.bind(page) for page in range(300))
        wait_until(lambda: shop.app.counts()["done"] == 300)
        site.shutdown()
    assert site.served == 300
    assert 1 <= site.refused <= 8  # no slot starts a job after one of its own has been refused


@pytest.mark.slow
def test_a_pause_reaches_a_busy_worker_and_outlasts_it(project):
    shop = project.module("""
        @app.task(limit=duly.Limit(rate=duly.Rate(100), name="api"))
        def call(number):
            note(number)
            while number == 0 and not duly.current().cancelled:
                time.sleep(0.001)
    """)
    first, *_, last = shop.app.enqueue_many(shop.call.bind(number) for number in range(20))
    worker = project.work(concurrency=1)
    wait_until(lambda: project.lines() and not shop.app.counts()["held"])
    with duly.App(shop.app.core.client.url, namespace=shop.app.core.client.namespace) as operator:
        operator.limits.pause("api")
        first.cancel()
        wait_until(lambda: counts(operator) == {"cancelled": 1, "held": 19})
        worker.kill()
        project.work().ready()
        wait = operator.inspect.job(last.id).waiting
        assert (wait.kind, wait.name, wait.until) == ("paused_limit", "api", None)
        assert project.lines() == ["0"]
        operator.limits.resume("api")
        wait_until(lambda: counts(operator) == {"cancelled": 1, "done": 19})
