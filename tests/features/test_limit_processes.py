"""Limits over several real worker processes, some of which are killed."""

from itertools import pairwise

import pytest

from support.jobs import counts, reasons, wait_for_state
from support.pgbouncer import pgbouncer  # noqa: F401
from support.waiting import wait_until


@pytest.mark.slow
def test_four_workers_keep_to_one_rate(project):
    shop = project.module("""
        @app.task(limit=duly.Limit(rate=duly.Rate(10, per=1)))
        def call():
            note(time.time())
    """)
    for worker in [project.work() for _ in range(4)]:
        worker.ready()
    began = shop.time.time()
    shop.app.enqueue_many(shop.call.bind() for _ in range(35))
    starts = sorted(map(float, project.wait_for_lines(35)))
    # On a loaded machine a handler can lag behind its recorded start, so only this bound is certain.
    assert all(start >= began + number // 10 for number, start in enumerate(starts))


SHORT_RATE = """
    @app.task(limit=duly.Limit(rate=duly.Rate(1, per=0.2)))
    def call():
        note(time.time())
        hold()
"""


def test_a_short_rates_permit_comes_back_while_its_job_is_still_running(project):
    shop = project.module(SHORT_RATE)
    shop.app.enqueue_many(shop.call.bind() for _ in range(3))
    project.work()
    starts = sorted(map(float, project.wait_for_lines(3)))
    assert shop.app.counts()["running"] == 3
    assert all(later - earlier > 0.1 for earlier, later in pairwise(starts))


@pytest.mark.slow
def test_a_short_rate_keeps_its_permit_when_a_worker_dies_as_a_job_starts(project):
    shop = project.module(
        """
        @app.task(limit=duly.Limit(rate=duly.Rate(1, per=0.2)), on_crash="retry")
        def call(is_fatal):
            if is_fatal and not os.path.exists(__file__ + ".crashed"):
                open(__file__ + ".crashed", "w").close()
                os.kill(os.getpid(), signal.SIGKILL)
            note(time.time())
        """,
        lease=1,
    )
    shop.app.enqueue_many(shop.call.bind(number == 0) for number in range(4))
    project.worker()
    starts = sorted(map(float, project.wait_for_lines(4)))
    assert all(later - earlier > 0.1 for earlier, later in pairwise(starts))


@pytest.mark.slow
def test_a_lock_comes_free_when_the_job_of_a_killed_worker_is_recovered(project):
    shop = project.module(
        """
        @app.task(limit=duly.Limit(concurrency=1, by="account"))
        def sync(account, change):
            note("began", change)
            hold()
            time.sleep(0.05)
            note("ended", change)
        """,
        lease=1,
    )
    handles = [shop.sync.enqueue("ada", change) for change in range(3)]
    first = project.work()
    project.wait_for_lines(1)
    first.kill()
    project.release()
    project.work(), project.work()
    wait_for_state(shop.app, handles[-1], "done")
    assert project.lines() == ["began 0", *(f"{word} {change}" for change in range(3) for word in ("began", "ended"))]
    assert reasons(shop.app, handles[0]) == ["WORKER_LOST"]


def test_the_first_job_of_an_order_that_dies_with_its_worker_or_times_out_frees_the_line(project):
    shop = project.module("""
        @app.task(limit=duly.Limit(ordered=True, rate=duly.Rate(5)), on_crash="dead", retry=0)
        def step(what):
            if what == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            if what == "hang":
                hold()
    """)
    handles = [shop.step.enqueue("crash"), shop.step.using(timeout=0.1).enqueue("hang"), shop.step.enqueue("pass")]
    project.worker()
    wait_for_state(shop.app, handles[-1], "done")
    assert [shop.app.get(handle.id).reason for handle in handles] == ["WORKER_LOST", "TIMEOUT", None]


def test_a_job_handed_back_by_a_stopping_worker_passes_its_rate_again(project):
    shop = project.module("""
        @app.task(limit=duly.Limit(concurrency=1, rate=duly.Rate(1, per=3600)))
        def call():
            note("began")
            hold()
    """)
    handle = shop.call.enqueue()
    worker = project.work(grace=0)
    project.wait_for_lines(1)
    worker.stop()
    job = shop.app.get(handle.id)
    assert (job.state, job.attempts) == ("held", 0)
    assert "starts per 3600s" in job.line


BUSY = """
    @app.task(limit=[duly.Limit(ordered=True, by="key"), duly.Limit(concurrency=4)], retry=duly.Retry(9, base=0.01))
    def apply(key, change):
        note("began", key, change, os.getpid())
        time.sleep(0.002)
        note("ended", key, change, os.getpid())
        if change % 7 == 3 and duly.current().attempt == 1:
            raise ValueError
"""


def check_busy_workload(lines, keys, changes):
    """A run that a kill cut short has no end, so only whole runs are counted as running."""
    events = [tuple(line.split()) for line in lines]
    running, most = {}, 0
    for word, *run in reversed(events):  # backwards, so that a run's end is met before its beginning
        key = run[0]
        if word == "ended":
            assert key not in running
            running[key] = run
            most = max(most, len(running))
        elif running.get(key) == run:
            del running[key]
    assert 1 < most <= 4
    for key in map(str, range(keys)):
        order = [int(event[2]) for event in events if event[1] == key]
        assert order == sorted(order)
        assert set(order) == set(range(changes))


@pytest.mark.slow
def test_order_and_limits_hold_while_workers_are_killed(project):
    shop = project.module(BUSY, lease=1)
    shop.app.enqueue_many(shop.apply.bind(key, change) for change in range(20) for key in range(8))
    workers = [project.work() for _ in range(4)]
    project.wait_for_lines(100, timeout=40)
    for worker in workers[:2]:
        worker.kill()
    wait_until(lambda: counts(shop.app) == {"done": 160}, timeout=40)
    check_busy_workload(project.lines(), 8, 20)


@pytest.mark.stores("postgres")
@pytest.mark.slow
def test_limits_hold_through_pgbouncer(project, pgbouncer):  # noqa: F811
    shop = project.module(BUSY, url=pgbouncer.url)
    project.work(), project.work()
    for change in range(10):
        shop.app.enqueue_many(shop.apply.bind(key, change) for key in range(8))
    wait_until(lambda: counts(shop.app) == {"done": 80}, timeout=40)
    check_busy_workload(project.lines(), 8, 10)
    assert len(project.lines()) == 2 * (80 + 8)
