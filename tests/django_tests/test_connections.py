"""What a worker does about the ORM's connections: their pool, and the queries of jobs that must stop."""

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def shop(shop):
    with open(shop.folder / "shop" / "tasks.py", "a") as tasks:
        tasks.write("import probe.slow")
    return shop


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_job_that_must_stop_gives_up_its_query_and_its_locks(shop, database, request):
    if database == "postgres":
        lock_timeout = {"CONN_MAX_AGE": None, "OPTIONS": {"options": "-c lock_timeout=20s"}}
        shop.configure(request.getfixturevalue("on_postgres"), f"DATABASES['default'] |= {lock_timeout!r}")
    shop.migrate()
    shop.manage("duly_worker").ready()
    shop.pytest("check_timeouts.py")


def test_a_cancelled_job_gives_up_its_query_at_the_end_of_the_grace(shop, on_postgres):
    shop.configure(on_postgres)
    shop.migrate()
    worker = shop.manage("duly_worker", "--grace", 0.5)
    shop.shell("""
        from probe.slow import *
        from support.waiting import wait_until
        job = in_a_query.enqueue()
        wait_until(files.lines)
        assert job.cancel()
    """)
    assert shop.lines("cleanups") == []
    assert worker.stop() == 0
    assert shop.lines("cleanups") == ["0"]


def test_the_default_pool_grows_with_the_jobs(shop, on_postgres):
    shop.configure(on_postgres, "DATABASES['default']['OPTIONS'] = {'pool': True}")
    shop.migrate()
    shop.shell("from probe.slow import *; [each.enqueue('gate') for each in [export, aexport] * 5]")
    shop.manage("duly_worker")
    shop.wait_for_lines(10, of="gate")


POOL_OF_TWO = """
from probe.slow import *
from support.waiting import wait_until

borrowers = [each.enqueue("first") for each in (export, aexport)]
wait_until(lambda: len(files.lines("first")) == 2)
hurried = quick.using(timeout=0.7).enqueue()  # it waits for longer than that
waiters = [each.enqueue("second") for each in (export, aexport)]
cancelled = aexport.enqueue("never")
files.hold("waited")
assert files.lines("second") == []
cancelled.cancel()
wait_until(lambda: app.get(cancelled.id).state == "cancelled")
files.release("first")
wait_until(lambda: len(files.lines("second")) == 2)  # so no connection has been lost to the cancelled job
files.release("second")
for job in [*borrowers, hurried, *waiters]:
    job.result(20)

parents = [parent.enqueue() for _ in range(2)]
assert "PoolTimeout" in [each.result(20) for each in parents]  # their children could only have waited for ever
"""


def test_jobs_wait_for_a_connection_from_a_pool_that_has_a_limit(shop, on_postgres):
    shop.configure(on_postgres)
    shop.migrate()
    pool = {"min_size": 2, "max_size": 2, "timeout": 1}
    shop.configure(on_postgres, f"DATABASES['default']['OPTIONS'] = {{'pool': {pool!r}}}")
    worker, producer = shop.manage("duly_worker"), shop.manage("shell", "-c", POOL_OF_TWO)
    worker.wait_for_log("jobs are waiting long for a connection")
    shop.release("waited")
    assert producer.wait(60) == 0
