"""The three ways to run a worker."""

import asyncio
import threading

import pytest

from support.jobs import counts, wait_for_state
from support.waiting import wait_until

BOTH_KINDS = """
    @app.task
    def pack(n):
        note(os.getpid())
        hold()
        return n

    @app.task
    async def ship(n):
        note(os.getpid())
        await ahold()
        return n
"""


def test_each_process_is_a_worker_with_its_own_slots(project):
    shop = project.module(BOTH_KINDS)
    worker = project.worker("--processes", 2, "--concurrency", 3).ready(2)
    handles = shop.app.enqueue_many((shop.pack if n % 2 else shop.ship).bind(n) for n in range(8))

    assert sorted(map(int, project.wait_for_lines(6))) == sorted(worker.children * 3)
    assert counts(shop.app) == {"running": 6, "ready": 2}
    listed = shop.app.workers()
    assert sorted((each.pid, each.concurrency, each.queues) for each in listed) == [
        (pid, 3, None) for pid in worker.children
    ]
    assert {job.worker for job in shop.app.jobs(state="running")} == {each.id for each in listed}

    project.release()
    assert [handle.result(20) for handle in handles] == list(range(8))
    assert worker.stop() == 0
    assert (worker.pids, shop.app.workers()) == ([], [])


@pytest.mark.parametrize("supervised", [True, False], ids=["command", "work"])
def test_a_burst_runs_what_is_due_and_what_that_enqueues(project, supervised):
    shop = project.module("""
        @app.task
        def count(n):
            if n:
                count.using(queue=f"queue {n}").enqueue(n - 1)
    """)
    shop.count.enqueue(5)
    shop.count.using(delay=3600).enqueue(0)
    worker = project.worker("--burst", "--processes", 2) if supervised else project.work(burst=True)
    assert worker.wait() == 0
    assert (counts(shop.app), shop.app.workers()) == ({"done": 6, "scheduled": 1}, [])


@pytest.mark.stores("sqlite")
def test_a_burst_waits_for_the_jobs_of_a_lost_worker(project):
    shop = project.module(BOTH_KINDS, lease=0.5)
    shop.pack.enqueue(1)
    lost = project.work()
    project.wait_for_lines(1)
    lost.kill()
    project.release()
    shop.app.work(burst=True)
    assert counts(shop.app) == {"done": 1}


def test_an_embedded_worker_uses_the_callers_loop_and_hands_back_what_outlasts_its_grace(app):
    @app.task
    async def which_loop():
        return id(asyncio.get_running_loop())

    @app.task
    def which_thread():
        return threading.get_ident()

    @app.task
    async def endless():
        began.set()
        await asyncio.Event().wait()

    async def serve():
        async with app.worker(grace=0.05) as worker:
            assert app.workers() == [worker]
            assert await (await which_loop.aenqueue()).aresult(20) == id(asyncio.get_running_loop())
            assert await (await which_thread.aenqueue()).aresult(20) != threading.get_ident()
            handle = await endless.aenqueue()
            await began.wait()
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return app.get(handle.id)

    began = asyncio.Event()
    job = asyncio.run(serve())
    assert (job.state, job.attempts, job.history, app.workers()) == ("ready", 0, [], [])


def test_no_thread_or_connection_outlives_a_closed_app(project):
    project.module(BOTH_KINDS)
    project.release()
    script = project.script("""
        import asyncio, gc, os, threading
        from shop import app, pack, ship
        from support.waiting import wait_until

        async def serve():
            async with app.worker():
                await (await ship.using(timeout=60).aenqueue(1)).aresult()

        app.on("job.*")(lambda event: None)
        gc.disable()
        files = []
        for _ in range(2):  # the first round lets libraries open what they keep for good
            pack.using(timeout=60).enqueue(1), ship.enqueue(1)
            app.work(burst=True)
            asyncio.run(serve())
            app.close()
            wait_until(lambda: threading.enumerate() == [threading.main_thread()], timeout=3)
            files.append(len(os.listdir("/proc/self/fd")))
        assert files[0] == files[1], files
    """)
    assert script.wait() == 0


def test_a_queue_first_named_while_it_runs_is_served_unless_the_queues_are_narrowed(project):
    shop = project.module("""
        @app.task
        def who():
            return os.getpid()
    """)
    narrow = project.worker("--queues", " mail, sms ,").ready()
    other = shop.who.using(queue="new").enqueue()
    assert [shop.who.using(queue="sms").enqueue().result(20)] == narrow.children
    assert shop.app.get(other.id).state == "ready"
    assert shop.app.workers()[0].queues == ["mail", "sms"]

    wide = project.work().ready()
    assert other.result(20) == shop.who.using(queue="newer").enqueue().result(20) == wide.pid


def test_jobs_claimed_ahead_are_handed_back_when_the_slots_are_taken(project):
    shop = project.module("""
        @app.task
        def step(n):
            if n == 200:
                note("blocked")
                hold()
    """)
    shop.app.enqueue_many(shop.step.bind(n) for n in range(400))
    project.work(concurrency=1)
    project.wait_for_lines(1)
    wait_until(lambda: counts(shop.app).get("running") == 1)
    assert {(job.attempts, len(job.history)) for job in shop.app.jobs(state="ready")} == {(0, 0)}
    project.work()
    wait_until(lambda: counts(shop.app) == {"done": 399, "running": 1})


def test_each_job_sees_its_own_middleware_value_and_nothing_of_an_earlier_job(project):
    shop = project.module("""
        from contextvars import ContextVar
        mine, left = ContextVar("mine"), ContextVar("left", default=None)

        @app.middleware
        def tag(job):
            mine.set(job.id)
            yield

        def look():
            seen = [mine.get(), left.get()]
            left.set("something")
            return seen

        app.task(name="sync")(lambda: look())

        @app.task(name="async")
        async def alook():
            return look()
    """)
    handles = [shop.app.send(name) for name in ["sync", "sync", "async", "async"] * 3]
    shop.app.work(concurrency=1, burst=True)
    assert [handle.result() for handle in handles] == [[handle.id, None] for handle in handles]


@pytest.mark.stores("sqlite")
def test_the_log_says_what_happened_to_which_job_and_only_tracebacks_show_data(project):
    shop = project.module("""
        @app.task(retry=duly.Retry(1, base=0))
        def check(word):
            if word.endswith("!"):
                raise ValueError(word)
            return word
    """)
    good, bad = shop.check.enqueue("swordfish"), shop.check.enqueue("swordfish!")
    worker = project.worker("--log-level", "debug")
    wait_for_state(shop.app, bad, "dead")
    assert worker.stop() == 0
    assert f"job {good.id} of shop.check is done" in worker.log
    assert f"job {bad.id} of shop.check failed, and will be tried again: FAILED on attempt 1" in worker.log
    assert f"job {bad.id} of shop.check is dead: FAILED on attempt 2, with ValueError at " in worker.log
    assert [line for line in worker.log.splitlines() if "swordfish" in line] == ["ValueError: swordfish!"] * 2


@pytest.mark.stores("sqlite")
def test_a_slow_listener_holds_a_burst_back_but_does_not_end_it(project):
    shop = project.module("""
        nothing = app.task(name="nothing")(lambda: None)
        app.on("job.done")(lambda event: hold())
    """)
    shop.app.enqueue_many([shop.nothing.bind()] * 15_000)
    worker = project.work(burst=True)
    wait_until(lambda: (now := counts(shop.app)).get("done", 0) > 10_000 and "running" not in now)
    assert counts(shop.app)["ready"]
    project.release()
    assert (worker.wait(), counts(shop.app)) == (0, {"done": 15_000})
