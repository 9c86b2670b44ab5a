"""Everything at once. DULY_TEST_OUTAGE sets how many seconds the store is away."""

import os
import signal
import time
from collections import Counter
from contextlib import contextmanager, nullcontext

import pytest

from support.jobs import counts
from support.waiting import wait_until

JOBS = 10_000
OUTAGE = float(os.environ.get("DULY_TEST_OUTAGE", 2.5))

SHOP = """
    @app.task(retry=0)
    def even(n):
        hold(f"part {n // 2000}")
        note(n)
        return n

    @app.task(retry=0)
    async def odd(n):
        await ahold(f"part {n // 2000}")
        note(n)
        return n
"""


@pytest.mark.slow
@pytest.mark.timeout(OUTAGE + 120)
def test_ten_thousand_jobs_survive_kills_and_an_outage_of_the_server(project, own_server):
    @contextmanager
    def outage():
        own_server.kill()
        yield
        time.sleep(OUTAGE)
        own_server.start()

    endure(project, outage)


@pytest.mark.slow
@pytest.mark.stores("sqlite")
def test_ten_thousand_jobs_survive_kills(project):
    endure(project, nullcontext)


def endure(project, outage):
    def work_into(part):
        """Jobs are released a part at a time, so that each fault finds workers busy however fast they are."""
        project.release(f"part {part}")
        project.wait_for_lines(2000 * part + 300, timeout=60)

    def start():
        return project.worker("--concurrency", 4)

    shop = project.module(SHOP, lease=2)
    handles = shop.app.enqueue_many((shop.odd if n % 2 else shop.even).bind(n) for n in range(JOBS))
    survivor, first, second = [worker.ready() for worker in (start(), start(), start())]
    work_into(0)
    first.kill()
    work_into(1)
    os.kill(survivor.children[0], signal.SIGKILL)
    work_into(2)
    with outage():
        project.release("part 3")
        second.kill()
    third = start().ready()
    work_into(3)
    third.kill()
    work_into(4)

    wait_until(lambda: counts(shop.app) == {"done": JOBS}, timeout=60)
    runs = Counter(map(int, project.lines()))
    assert sorted(runs) == [handle.result(0) for handle in handles] == list(range(JOBS))
    crashes = {job.id: len(job.history) for job in shop.app.jobs()}
    assert any(crashes.values())
    assert all(runs[n] <= 1 + crashes[handle.id] for n, handle in enumerate(handles)), "a job ran again for no crash"
    assert survivor.stop() == 0
    print(f"{sum(runs.values()) - JOBS} jobs ran twice; {sum(map(bool, crashes.values()))} were taken back")
