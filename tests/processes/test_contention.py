"""A job is never failed for what its neighbours do, and a process starts no more jobs than it can serve."""

import sys

import pytest

from support.jobs import counts, reasons, wait_for_state
from support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")

SHOP = """
    import ctypes

    def burn(seconds):
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            sum(range(10_000))

    def burn_until(gate):
        while not files.is_released(gate):
            burn(0.05)

    @app.task(retry=0)
    def compute(gate="gate"):
        note(os.getpid())
        burn_until(gate)

    @app.task(retry=0, queue="mail")
    def listen():
        note("began", to="listeners")
        hold("mail")

    @app.task(retry=0)
    def quick():
        return os.getpid()
"""


@pytest.mark.slow
def test_jobs_that_wait_and_then_all_compute_are_charged_only_their_own_time(project):
    shop = project.module(
        SHOP
        + """
    together = threading.Barrier(24)

    @app.task(timeout=1.5, retry=0)
    def render():
        together.wait()
        burn(0.1)

    @app.task(timeout=1.5, retry=0)
    async def render_on_a_thread():
        await asyncio.to_thread(lambda: (together.wait(), burn(0.1)))
    """
    )
    shop.app.enqueue_many([shop.render.bind()] * 22 + [shop.render_on_a_thread.bind()] * 2)
    assert project.work(burst=True).wait(60) == 0
    assert counts(shop.app) == {"done": 24}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how long a thread has waited for a core")
def test_jobs_that_compute_outside_the_gil_are_not_charged_for_sharing_a_core(project):
    shop = project.module("""
        import hashlib

        together = threading.Barrier(24)

        @app.task(timeout=1, retry=0)
        def digest():
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            together.wait()
            end = time.thread_time() + 0.06
            while time.thread_time() < end:
                hashlib.pbkdf2_hmac("sha256", b"", b"", 20_000)
    """)
    shop.app.enqueue_many([shop.digest.bind()] * 24)
    assert project.work(burst=True).wait(60) == 0
    assert counts(shop.app) == {"done": 24}


@pytest.mark.parametrize("block", ["time.sleep(2)", "ctypes.PyDLL(None).sleep(2)"], ids=["loop", "GIL"])
@pytest.mark.slow
def test_a_neighbour_that_blocks_everything_for_a_while_costs_no_attempt(project, block):
    shop = project.module(
        SHOP
        + f"""
    started = []

    @app.task(timeout=1, retry=0)
    async def fetch():
        started.append(1)
        await asyncio.gather(asyncio.sleep(0.2), asyncio.sleep(0.3))
        await asyncio.sleep(0.05)

    @app.task(timeout=1, retry=0)
    def read():
        started.append(1)
        time.sleep(0.3)
        time.sleep(0.05)

    @app.task
    async def rude():
        while len(started) < 4:
            await asyncio.sleep(0.01)
        {block}
    """
    )
    shop.app.enqueue_many([shop.rude.bind(), *[shop.fetch.bind(), shop.read.bind()] * 2])
    assert project.work(burst=True).wait() == 0
    assert counts(shop.app) == {"done": 5}


def test_a_job_that_blocks_the_loop_past_its_timeout_is_the_only_one_to_time_out(project):
    shop = project.module("""
        @app.task(timeout=0.8, retry=0)
        async def fetch():
            await asyncio.sleep(0.2)

        async def block():
            time.sleep(1.5)

        @app.task(timeout=0.5, retry=0)
        async def rude():
            await asyncio.gather(block())
    """)
    polite, rude = shop.app.enqueue_many([shop.fetch.bind(), shop.rude.bind()])
    assert project.work(burst=True).wait() == 0
    assert (shop.app.get(polite.id).state, reasons(shop.app, rude)) == ("done", ["TIMEOUT"])


@pytest.mark.parametrize(
    ("define", "body"),
    [
        ("def", "threading.Event().wait()"),
        ("def", "hold('never')"),
        ("def", "burn(3600)"),
        ("async def", "await asyncio.Event().wait()"),
        ("async def", "while True: burn(0.002); await asyncio.sleep(0)"),
    ],
    ids=["hangs", "polls", "computes", "hangs on the loop", "computes on the loop"],
)
@pytest.mark.slow
def test_a_job_that_overruns_beside_busy_neighbours_still_times_out(project, define, body):
    shop = project.module(
        SHOP
        + f"""
    @app.task
    async def stutter():
        while {"Event" in body}:
            time.sleep(0.06)
            await asyncio.sleep(0)

    @app.task(timeout=0.3, retry=0, queue="late")
    {define} overrun():
        {body}
    """
    )
    *_, late = shop.app.enqueue_many([shop.compute.bind(), shop.stutter.bind(), shop.overrun.bind()])
    project.work()
    (failure,) = wait_for_state(shop.app, late, "dead").history
    assert failure.reason == "TIMEOUT"
    assert (failure.ended_at - failure.started_at).total_seconds() < 5


@pytest.mark.slow
def test_jobs_that_compute_are_left_for_other_workers_and_those_that_wait_use_all_slots(project):
    shop = project.module(SHOP)
    shop.app.enqueue_many([shop.compute.bind()] * 32)
    project.work().ready()
    project.wait_for_lines(2)
    wait_until(lambda: counts(shop.app).get("running") == len(project.lines()))
    assert len(project.lines()) <= 14

    shop.app.enqueue_many([shop.listen.bind()] * 14)
    project.wait_for_lines(14, of="listeners")
    assert len(project.lines()) <= 16
    project.work()
    wait_until(lambda: len(set(project.lines())) == 2)

    project.release("mail")
    project.release()
    wait_until(lambda: counts(shop.app) == {"done": 46})
    assert len(project.lines()) == 32


def test_even_a_fresh_worker_leaves_part_of_a_small_batch_that_computes(project):
    shop = project.module(SHOP)

    def leaves_some(gate):
        shop.app.enqueue_many([shop.compute.bind(gate)] * 6)
        before, worker = len(project.lines()), project.work(burst=True)
        project.wait_for_lines(before + 1)
        wait_until(lambda: counts(shop.app).get("running") == len(project.lines()) - before)
        left = counts(shop.app).get("ready", 0)
        project.release(gate)
        assert worker.wait() == 0
        return left

    assert any(map(leaves_some, "abc"))  # on a busy machine, a job may get too little CPU to be seen computing


@pytest.mark.slow
def test_jobs_that_compute_for_ever_do_not_shut_out_those_behind_them(project):
    shop = project.module(SHOP)
    shop.app.enqueue_many([shop.compute.bind()] * 2)
    project.work()
    project.wait_for_lines(2)
    *_, quick = shop.app.enqueue_many([shop.compute.bind(), shop.compute.bind(), shop.quick.bind()])
    quick.result(20)
    project.wait_for_lines(4)


def test_a_blocked_loop_holds_no_job_that_it_has_not_started(project):
    shop = project.module("""
        @app.task
        async def block():
            note(os.getpid())
            hold()

        @app.task
        async def fetch():
            return os.getpid()

        @app.task
        def read():
            return os.getpid()
    """)
    _, *fetches = shop.app.enqueue_many([shop.block.bind()] + [shop.fetch.bind()] * 5)
    blocked = project.work()
    project.wait_for_lines(1)
    assert shop.read.enqueue().result(20) == blocked.pid
    other = project.work()
    assert {fetch.result(20) for fetch in fetches} == {other.pid}
