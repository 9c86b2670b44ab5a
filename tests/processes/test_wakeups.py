"""A job wakes one worker, and starts promptly whatever has happened to that worker."""

import pytest

from duly.model.reads import RecordsByPrefix
from duly.runtime.procedures import read
from duly.store.contract import WAITER_KEY
from support.waiting import wait_until

# A heartbeat would find any job, so here there is none after the first.
SOURCE = """
    from duly.worker.maintenance import maintenance

    maintenance.heartbeat_interval = lambda lease: 3600

    @app.task
    def pid(holds=False):
        note(os.getpid())
        if holds:
            hold()
        return os.getpid()
"""


def start_fleet(project, size, **options):
    """Return the module, and its workers by pid."""
    shop = project.module(SOURCE, lease=3600)
    workers = [project.work(**options) for _ in range(size)]
    wait_until(lambda: len(shop.app.core.client.run(read(RecordsByPrefix(WAITER_KEY, 9)))) == size)
    return shop, {worker.pid: worker for worker in workers}


@pytest.mark.parametrize("fate", ["kill", "freeze"])
def test_another_worker_takes_over_from_the_one_that_is_woken(project, fate):
    shop, workers = start_fleet(project, 3)
    for _ in range(2):
        getattr(workers.pop(shop.pid.enqueue().result(20)), fate)()
    assert [shop.pid.enqueue().result(20)] == list(workers)


def test_a_full_worker_leaves_the_next_job_to_another(project):
    shop, workers = start_fleet(project, 3, concurrency=1)
    for started in range(1, 4):
        shop.pid.enqueue(holds=True)
        pids = project.wait_for_lines(started)
    assert set(map(int, pids)) == set(workers)


def test_a_burst_spreads_over_all_workers(project):
    shop, workers = start_fleet(project, 3, concurrency=2)
    shop.app.enqueue_many(shop.pid.bind(holds=True) for _ in range(6))
    assert sorted(map(int, project.wait_for_lines(6))) == sorted([*workers] * 2)
