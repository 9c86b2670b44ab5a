"""One breaker over real worker processes, some of which are killed."""

import pytest

from support.jobs import counts, reasons
from support.waiting import wait_until


@pytest.mark.slow
def test_a_deep_backlog_stops_in_every_worker(project):
    shop = project.module("""
        bank = duly.Breaker("bank", failures=5, reset=3600)

        def call_bank():
            if not files.is_released():
                note("failed")
                raise ConnectionError

        @app.task(breaker=bank, retry=0)
        def refund():
            call_bank()

        @app.task(breaker=bank, retry=0)
        async def charge():
            call_bank()
    """)
    for worker in [project.work(concurrency=4) for _ in range(2)]:
        worker.ready()
    shop.app.enqueue_many(task.bind() for _ in range(500) for task in (shop.refund, shop.charge))
    wait_until(lambda: set(counts(shop.app)) == {"held", "dead"})
    failed = len(project.lines())
    assert 5 <= failed < 100
    assert counts(shop.app) == {"held": 1000 - failed, "dead": failed}
    project.release()
    shop.app.breakers.reset("bank")
    wait_until(lambda: counts(shop.app) == {"done": 1000 - failed, "dead": failed})


@pytest.mark.stores("redis")
def test_a_probe_that_is_lost_with_its_worker_runs_again(project):
    shop = project.module(
        """
        @app.task(breaker=duly.Breaker("bank", failures=1, reset=0.2, probes=1), retry=duly.Retry(1, base=0.1))
        def refund():
            if duly.current().attempt == 1:
                raise ConnectionError
            note("probing")
            hold()
        """,
        lease=1,
    )
    handle = shop.refund.enqueue()
    first = project.work()
    project.wait_for_lines(1)
    first.kill()
    assert shop.app.breakers.get("bank").state == "half_open"
    project.release()
    project.work()
    wait_until(lambda: shop.app.breakers.get("bank").state == "closed")
    assert reasons(shop.app, handle) == ["FAILED", "WORKER_LOST"]
