"""Timeouts stop threads and coroutines alike, and a retry never overlaps the attempt that timed out."""

import signal

import pytest

from support.jobs import counts, reasons, wait_for_state
from support.waiting import wait_until

SHOP = """
    import ctypes, fcntl
    from contextlib import contextmanager

    once_more = duly.Retry(1, base=0)

    @contextmanager
    def alone():
        "The kernel lets go of this lock when the attempt ends, or its process does."
        job = duly.current()
        with open(job.id, "w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                note(job.id, to="overlaps")
            note(os.getpid())
            yield job.attempt == 1

    @app.task(timeout=0.2, retry=once_more)
    def spin():
        with alone():
            while True:
                try:
                    hold()
                except Exception:
                    pass

    @app.task(timeout=0.2, retry=once_more)
    async def wait():
        with alone():
            await asyncio.Event().wait()

    @app.task(timeout=0.2, retry=once_more)
    def doze():
        with alone() as first:
            time.sleep(3600 * first)

    @app.task(timeout=0.2, retry=once_more)
    async def block_the_loop():
        with alone() as first:
            time.sleep(3600 * first)

    @app.task(timeout=0.2, retry=once_more)
    def stubborn():
        with alone():
            while not files.is_released():
                try:
                    hold()
                except BaseException:
                    pass

    @app.task(timeout=0.2)
    def hold_the_gil():
        first = not lines()
        with alone():
            ctypes.PyDLL(None).sleep(3600 * first)

    @app.task(timeout=0.2, retry=0)
    def doze_once():
        time.sleep(3600)

    @app.task
    def neighbour():
        hold("neighbour")
        return os.getpid()

    @app.task
    def quick():
        return os.getpid()
"""
only_sqlite = pytest.mark.stores("sqlite")


@pytest.fixture
def shop(project):
    yield project.module(SHOP, lease=0.8)
    assert project.lines("overlaps") == []


@pytest.mark.parametrize("supervised", [True, False], ids=["command", "work"])
def test_a_thread_is_interrupted_and_a_coroutine_cancelled(project, shop, supervised):
    handles = {"hold": shop.spin.enqueue(), "wait": shop.wait.enqueue()}
    project.worker() if supervised else project.work()
    for where, handle in handles.items():
        job = wait_for_state(shop.app, handle, "dead")
        assert (job.reason, job.attempts, reasons(shop.app, handle)) == ("TIMEOUT", 2, ["TIMEOUT"] * 2)
        assert f", in {where}\n" in job.error.traceback
    assert len(set(project.lines())) == 1


@pytest.mark.slow
@pytest.mark.stores("redis")
def test_a_supervisor_replaces_a_process_whose_thread_is_stuck_once_its_neighbours_finish(project, shop):
    neighbour, stuck = shop.neighbour.enqueue(), shop.doze.enqueue()
    worker = project.worker("--grace", 0).ready(2)
    (old,) = map(int, project.lines())
    assert shop.quick.enqueue().result(20) != old
    assert (shop.app.get(stuck.id).state, reasons(shop.app, stuck)) == ("running", ["TIMEOUT"])

    project.release("neighbour")
    assert (neighbour.result(20), reasons(shop.app, neighbour)) == (old, [])
    stuck.result(20)
    assert (shop.app.get(stuck.id).attempts, reasons(shop.app, stuck)) == (2, ["TIMEOUT"])
    assert worker.children == [int(project.lines()[1])]


@pytest.mark.slow
@only_sqlite
def test_a_supervisor_replaces_a_process_whose_loop_is_blocked(project, shop):
    handle = shop.block_the_loop.enqueue()
    project.worker()
    handle.result(20)
    assert (reasons(shop.app, handle), len(set(project.lines()))) == (["TIMEOUT"], 2)


@pytest.mark.slow
@only_sqlite
def test_a_supervisor_kills_a_process_whose_gil_is_held_past_a_timeout(project, shop):
    handle = shop.hold_the_gil.enqueue()
    worker = project.worker()
    handle.result(20)
    assert reasons(shop.app, handle) == ["TIMEOUT"]
    assert f"past the timeout of job {handle.id}" in worker.log


def test_with_no_supervisor_the_timeout_is_recorded_and_the_retry_waits_for_the_thread(project, shop):
    handle = shop.stubborn.enqueue()
    project.work(concurrency=1)
    wait_until(lambda: reasons(shop.app, handle) == ["TIMEOUT"])
    shop.quick.enqueue().result(20)
    assert (shop.app.get(handle.id).state, len(project.lines())) == ("running", 1)
    project.release()
    handle.result(20)
    assert (shop.app.get(handle.id).attempts, reasons(shop.app, handle)) == (2, ["TIMEOUT"])


@only_sqlite
@pytest.mark.parametrize("what_ends", ["thread", "process"])
@pytest.mark.slow
def test_the_retry_waits_for_a_thread_that_outlives_its_worker(project, shop, what_ends):
    handle = shop.stubborn.enqueue()
    script = project.script("from shop import *\napp.work()\nnote('returned', to='script')\nhold('exit')")
    wait_until(lambda: reasons(shop.app, handle) == ["TIMEOUT"])
    script.signal(signal.SIGTERM)
    project.wait_for_lines(1, of="script")
    project.work()
    shop.quick.using(delay=2 if what_ends == "thread" else 0).enqueue().result(20)
    assert len(project.lines()) == 1

    project.release("gate" if what_ends == "thread" else "exit")
    project.wait_for_lines(2)
    assert reasons(shop.app, handle)[0] == "TIMEOUT"
    assert "WORKER_LOST" not in reasons(shop.app, handle)


@only_sqlite
def test_with_no_lease_a_process_frees_the_job_of_a_stuck_thread_as_it_exits(project):
    shop = project.module(SHOP, lease=None)
    handle = shop.doze.enqueue()
    worker = project.work()
    wait_until(lambda: reasons(shop.app, handle) == ["TIMEOUT"])
    assert (worker.stop(), counts(shop.app), shop.app.workers()) == (0, {"ready": 1}, [])


def test_a_quick_job_runs_though_every_slot_was_filled_by_a_job_that_blocks(project, shop):
    blockers = [shop.doze_once.enqueue() for _ in range(4)]
    quick = shop.quick.enqueue()
    worker = project.work(concurrency=4)
    quick.result(20)
    wait_until(lambda: counts(shop.app) == {"dead": 4, "done": 1})
    assert [reasons(shop.app, handle) for handle in blockers] == [["TIMEOUT"]] * 4
    assert worker.stop() == 0


@pytest.mark.stores("sqlite")
def test_timeouts_that_come_just_as_handlers_end_harm_no_other_job(project):
    shop = project.module("""
        @app.task(timeout=0.01, retry=0)
        def close_call(n):
            until = time.monotonic() + 0.008 + n % 40 / 10_000
            while time.monotonic() < until:
                time.sleep(0.0002)
                duly.current().progress(0.5)

        @app.task(retry=0)
        def bystander():
            time.sleep(0.001)
    """)
    shop.app.enqueue_many(call for n in range(300) for call in (shop.close_call.bind(n), shop.bystander.bind()))
    assert project.work(burst=True, concurrency=8).wait() == 0
    assert counts(shop.app).keys() <= {"done", "dead"}
    assert {(job.task, job.reason) for job in shop.app.jobs(state="dead")} == {("shop.close_call", "TIMEOUT")}


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("take", "free", "use"),
    [
        ("_imp.acquire_lock()", "_imp.release_lock()", "import this"),
        ("log.handlers[0].acquire()", "log.handlers[0].release()", "log.error('hello')"),
        ("condition.acquire()", "condition.release()", "with condition: pass"),
        ("lock.acquire()", "lock.release()", "with lock: pass"),
        ("lock.acquire()", "lock.release()", "by_hand()"),
    ],
    ids=["import", "logging", "condition", "with", "try"],
)
@pytest.mark.slow
def test_a_timeout_while_a_lock_is_being_taken_leaves_it_free(project, take, free, use):
    shop = project.module(f"""
        import _imp, ctypes, logging

        log, condition = logging.Logger("shop"), threading.Condition()
        log.addHandler(logging.StreamHandler())
        lock = threading.Lock()

        def by_hand():
            lock.acquire(timeout=float(30))
            try:
                len(lines())
            finally:
                lock.release()

        @app.task
        def keep_the_lock():
            hold("both run")  # the worker may import something to claim the other
            {take}
            release("taken")
            hold()
            {free}

        @app.task(timeout=1, retry=0)
        def wait_for_it():
            try:
                release("both run")
                hold("taken")
                {use}
                hold("never")
            finally:
                note("interrupted")

        def use_it():
            {use}

        @app.task
        def use_it_elsewhere():
            thread = threading.Thread(target=use_it, daemon=True)
            thread.start()
            thread.join()
    """)
    worker = project.work().ready()
    shop.keep_the_lock.enqueue()
    late = shop.wait_for_it.enqueue()
    worker.wait_for_log("is still running")
    project.release()
    project.wait_for_lines(1)
    wait_for_state(shop.app, late, "dead")
    assert shop.use_it_elsewhere.enqueue().result(20) is None
    assert worker.stop() == 0


@only_sqlite
@pytest.mark.parametrize(
    "body",
    [
        "event.wait(0.01)",
        "with Patient(): pass",
        "with lock: log.warning('busy'); slots.acquire(); slots.release()",
        "compute_then_lock()",
    ],
    ids=["event", "enter", "locks", "compute"],
)
@pytest.mark.slow
def test_a_handler_that_is_nearly_always_at_a_lock_is_still_interrupted(project, body):
    shop = project.module(f"""
        import logging

        log, event, lock, slots = logging.Logger("shop"), threading.Event(), threading.Lock(), threading.Semaphore(999)
        log.addHandler(logging.FileHandler(os.devnull, delay=True))

        class Patient:
            def __enter__(self):
                while True:
                    time.sleep(0.01)

            def __exit__(self, *error): ...

        def compute_then_lock():
            sum(range(100_000))
            with lock:
                pass

        @app.task(timeout=0.02, retry=duly.Retry(3, base=0))
        def busy():
            while True:
                {body}

        @app.task
        def check():
            log.warning("free")
            with lock, slots:
                pass
    """)
    handles = shop.app.enqueue_many([shop.busy.bind()] * 4)
    project.work()
    assert [wait_for_state(shop.app, handle, "dead").attempts for handle in handles] == [4] * 4
    shop.check.enqueue().result(20)


def test_a_timeout_stops_a_handler_that_keeps_enqueueing(project):
    shop = project.module("""
        @app.task(queue="later")
        def child(): ...

        @app.task(timeout=0.2, retry=0)
        def fan_out():
            try:
                while True:
                    child.enqueue()
            finally:
                note("stopped")
    """)
    shop.fan_out.enqueue()
    project.work(queues=["default"]).ready()
    project.wait_for_lines(1)
