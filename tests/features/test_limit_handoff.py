"""A worker claims some of the quick jobs that wait behind a limit, and passes permits on to them by itself.

These run real workers while the test clock stands still, so every job is quick and none has waited long.
"""

import threading
from contextlib import contextmanager

import pytest

import duly
from duly.client.jobs.control import STOP_NOTIFICATION, find_job
from duly.features.gates.gate import read_route
from duly.model.clock import SECOND
from duly.model.notes import decode_notes
from duly.model.reads import JobsInLane
from duly.model.writes import Move
from duly.worker.claiming.prefetch import LONGEST_WAIT
from duly.worker.settings import Settings
from duly.worker.worker import Worker
from support.jobs import counts, wait_for_state
from support.leftovers import callers_transaction, leftovers
from support.rows import watch_changes
from support.waiting import wait_until

JOBS = 60
EVERY = list(range(JOBS))


class Line:
    """Jobs under a lock. The first of three or more standby jobs that were claimed together calls `interlude`."""

    def __init__(self, app):
        self.app, self.ran, self.exchanges, self.standby = app, [], [], []
        self.reached, self.go_on = threading.Event(), threading.Event()
        self.before_exchange = lambda exchange: None
        self.task = app.task(self._handle, name="task", limit=duly.Limit(concurrency=1), retry=0)
        app.core.client.store.interceptor = self._watch

    def fill(self):
        self.handles = self.app.enqueue_many(self.task.bind(number) for number in EVERY)

    def interlude(self):
        self.reached.set()
        assert self.go_on.wait(20)

    @contextmanager
    def worker(self, **settings):
        worker = Worker(self.app.core, Settings(**settings))
        thread = threading.Thread(target=worker.run)
        thread.start()
        try:
            yield worker
        finally:
            self.go_on.set()
            worker.stop()
            thread.join()

    @contextmanager
    def at_the_interlude(self):
        self.fill()
        with self.worker() as worker:
            assert self.reached.wait(20)
            yield worker

    def finish(self):
        self.go_on.set()
        wait_until(lambda: counts(self.app).keys() <= {"done", "cancelled", "dead"})

    def _handle(self, number: int) -> None:
        self.ran.append(number)
        if self.standby[:1] == [duly.current().id] and not self.reached.is_set():
            self.interlude()

    def _watch(self, exchange, send):
        self.before_exchange(exchange)
        reply = send(exchange)
        self.exchanges.append(exchange)
        without_permit = [job.id for job in reply.jobs if not read_route(decode_notes(job.notes))[1]]
        if len(without_permit) >= 3 and not self.standby:
            self.standby = without_permit
        return reply


@pytest.fixture
def line(app, jobs):
    return Line(app)


def is_tidy(app, jobs):
    jobs.drain()
    return leftovers(app) == []


def test_many_jobs_pass_a_lock_for_each_turn_of_its_keeper(app, jobs, line):
    line.go_on.set()
    line.fill()
    Worker(app.core, Settings(burst=True)).run()
    assert line.ran == EVERY
    assert sum(exchange.claim.lanes[-1].state == "held" for exchange in line.exchanges if exchange.claim) < JOBS / 2
    assert line.standby
    assert leftovers(app) == []


def test_a_slow_standby_job_keeps_the_permit_and_holds_up_no_outcome(app, jobs, line):
    with line.at_the_interlude(), line.worker():
        earlier = len(line.ran) - 1
        wait_until(lambda: counts(app).get("done") == earlier)
        jobs.instant += 2 * LONGEST_WAIT
        wait_until(lambda: counts(app) == {"done": earlier, "running": 1, "held": JOBS - earlier - 1})
        assert read_route(decode_notes(app.core.client.run(find_job(line.standby[0])).notes))[1]
        assert len(line.ran) == earlier + 1
        line.finish()
    assert line.ran == EVERY
    assert {app.get(handle.id).attempts for handle in line.handles} == {1}
    assert is_tidy(app, jobs)


def test_standby_jobs_take_no_room_from_other_jobs(app, jobs, line):
    plain = app.task(name="plain")(lambda: None)
    line.fill()
    with line.worker(concurrency=2):
        assert line.reached.wait(20)
        jobs.instant += LONGEST_WAIT  # this ends the prefetch, but no standby job is stale yet
        wait_for_state(app, plain.enqueue(), "done")
        assert app.get(line.standby[-1]).state == "running"


@pytest.mark.parametrize("which", [0, 1], ids=["running", "waiting"])
def test_a_cancelled_standby_job_leaves_the_permit_to_the_rest(app, jobs, line, which):
    with line.at_the_interlude() as worker:
        id = line.standby[which]
        assert app.cancel(id)
        worker._engine.on_notifications([STOP_NOTIFICATION + id])  # it may not be listening yet
        wait_until(lambda: worker._engine.claimed_jobs.runs[id].cancelled)
        line.finish()
    number = [handle.id for handle in line.handles].index(id)
    if which == 0:  # the standby jobs go back to the line, where the keeper may pass them before they arrive
        assert sorted(line.ran) == EVERY
    else:
        assert line.ran == [each for each in EVERY if each != number]
    assert counts(app) == {"done": JOBS - 1, "cancelled": 1}
    assert is_tidy(app, jobs)


def test_a_stopping_worker_returns_its_standby_jobs_to_their_places(app, jobs, line):
    with line.at_the_interlude() as worker:
        worker.stop()
    assert line.ran == EVERY[: len(line.ran)]
    assert counts(app).keys() <= {"done", "held", "ready"}
    jobs.drain()
    assert (line.ran, leftovers(app)) == (EVERY, [])


def test_no_permit_is_passed_on_once_the_lease_may_have_lapsed(app, jobs, line):
    """Another worker may have taken the permit back, though the standby job was claimed later and is safe."""
    with line.at_the_interlude() as worker:
        claimed_jobs = worker._engine.claimed_jobs
        slow, *others = [claimed_jobs.runs[id] for id in line.standby]
        claimed_jobs.lapsed_at = slow.claimed_at = slow.claimed_at - SECOND
        line.finish()
    assert not any(run.started for run in others)
    assert line.ran == EVERY


def test_a_job_of_a_paused_queue_does_not_run_as_a_standby_job(app, jobs, line):
    app.pause("paused")
    line.go_on.set()
    calls = [(line.task.using(queue="paused") if number == 20 else line.task).bind(number) for number in EVERY]
    paused = app.enqueue_many(calls)[20]
    with line.worker():
        wait_for_state(app, paused, "ready")
    assert 20 not in line.ran
    app.resume("paused")
    jobs.drain()
    assert (sorted(line.ran), leftovers(app)) == (EVERY, [])


@pytest.mark.parametrize("odd", ["queue", "task", "version", "limits"])
def test_a_job_that_cannot_stand_by_goes_straight_back_to_its_place(app, jobs, odd):
    """It may be for other workers, which share the limit."""
    lock, ran = duly.Limit(concurrency=1, name="lock"), []
    more = [duly.Limit(concurrency=9, name="wider")] if odd == "limits" else []
    usual = app.task(name="usual", limit=lock)(lambda number: ran.append(number))
    other = app.task(name="other", limit=[lock, *more], version=2)(lambda number: ran.append(number))
    strange = other.using(queue="other" if odd == "queue" else "default")
    app.enqueue_many((strange if number == 20 else usual).bind(number) for number in EVERY)
    if odd == "task":
        del app.core.tasks["other"]
    elif odd == "version":
        app.core.tasks["other"].version = 1
    sent = watch_changes(app)
    Worker(app.core, Settings(burst=True, queues=["default", "other"])).run()
    moves = [each for change in sent for each in change if type(each) is Move]
    heard = [(move.job.state, move.state, move.place) for move in moves if move.job.task == "other"]
    assert heard[0] == ("running", "held", "limit on concurrency named lock [all]")
    assert sum(move[0] == "running" for move in heard) == 2  # the line was then left alone, until the job had a permit
    assert set(ran) == set(EVERY) - ({20} if odd in ("task", "version") else set())


@pytest.mark.stores("postgres")
def test_an_outcome_that_waits_for_a_standby_jobs_transaction_is_not_taken_for_lost(app, jobs, line, url):
    def complete():
        with callers_transaction(url) as connection:
            duly.current().complete(connection)
            Line.interlude(line)

    def hold_the_bequest(exchange):
        if line.standby and exchange.changes:
            assert line.reached.wait(20)

    def looks_for_strays():
        reads = [read for exchange in line.exchanges for read in exchange.reads if type(read) is JobsInLane]
        return sum(read.state == "running" for read in reads)

    app.core.lease, line.interlude, line.before_exchange = 0.2, complete, hold_the_bequest
    with line.at_the_interlude():
        before = looks_for_strays()
        wait_until(lambda: looks_for_strays() > before + 4)
        assert app.get(line.handles[line.ran[-1] - 1].id).state == "running"
        line.finish()
    assert sorted(line.ran) == EVERY
    assert is_tidy(app, jobs)


@pytest.mark.stores("sqlite", "postgres")
def test_jobs_that_complete_themselves_bring_no_standby_jobs(app, jobs, line, url):
    @app.task(limit=duly.Limit(concurrency=1))
    def pay(number: int) -> None:
        with callers_transaction(url) as connection:
            duly.current().complete(connection)

    app.enqueue_many(pay.bind(number) for number in range(10))
    Worker(app.core, Settings(burst=True)).run()
    assert (counts(app), line.standby, leftovers(app)) == ({"done": 10}, [], [])


def test_a_permit_comes_back_from_a_worker_that_is_killed_while_a_standby_job_has_it(project):
    shop = project.module(
        """
        @app.task(limit=duly.Limit(concurrency=1))
        def step(number):
            note("began", number)
            if number > 100 and duly.current().features["gates"][1] == [0] and not lines("killed"):
                note(number, to="killed")
                os.kill(os.getpid(), signal.SIGKILL)
            note("ended", number)
        """
    )
    shop.app.enqueue_many(shop.step.bind(number) for number in range(1000))
    project.worker("--processes", 2)
    wait_until(lambda: counts(shop.app) == {"done": 1000}, timeout=40)
    (killed,), lines = project.lines("killed"), project.lines()
    lines.remove(f"began {killed}")
    assert [line.replace("began", "ended") for line in lines[::2]] == lines[1::2]
    assert {line.split()[1] for line in lines} == set(map(str, range(1000)))


def test_a_pause_stops_the_standby_jobs(app, jobs, line):
    with line.at_the_interlude():
        ran = len(line.ran)
        app.limits.pause("task")
        line.go_on.set()
        wait_until(lambda: counts(app) == {"done": ran, "held": JOBS - ran})
        wait_until(lambda: not app.inspect.limits()[0].in_use)
        assert len(line.ran) == ran
        app.limits.resume("task")
        line.finish()
    assert line.ran == EVERY
    assert is_tidy(app, jobs)
