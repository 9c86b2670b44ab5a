"""duly itself, under kills, outages and lost replies."""

from collections import Counter

import pytest

from support.jobs import counts, reasons
from support.waiting import wait_until


@pytest.mark.slow
def test_no_job_is_lost_and_none_is_stored_twice(project):
    shop = project.module("""
        from duly import chaos

        app.use(chaos.Chaos(enabled=True, seed=1, scenarios=[
            chaos.Kill(0.03), chaos.Kill(0.02, when="before"), chaos.Outage(0.1, duration=0.03), chaos.LostReply(0.3),
        ]))

        @app.task(name="square")
        def square(n: int) -> int:
            note(n)
            return n * n
    """)
    worker = project.worker("--concurrency", 4, "--processes", 2)
    handles = [shop.square.enqueue(n) for n in range(40)]
    handles += shop.app.enqueue_many(shop.square.bind(n) for n in range(40, 80))
    wait_until(lambda: counts(shop.app) == {"done": 80}, timeout=90)

    jobs = [shop.app.get(handle.id) for handle in handles]
    assert all(handle.created for handle in handles)
    assert sorted(job.id for job in shop.app.jobs()) == sorted(handle.id for handle in handles)
    assert [handle.result(0) for handle in handles] == [n * n for n in range(80)]
    runs = Counter(map(int, project.lines()))
    assert all(1 <= runs[n] <= 1 + len(job.history) for n, job in enumerate(jobs))  # only a kill repeats a handler

    struck = {(fault["scenario"], fault["run"] > 0) for job in jobs for fault in job.meta.get("chaos", [])}
    assert struck == {("Kill", True), ("Outage", False), ("Outage", True), ("LostReply", False), ("LostReply", True)}
    worker.wait_for_log("exit code -9")


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(("when", "lines"), [("before", []), ("after", ["ran"])])
def test_a_kill_is_on_record_though_its_process_is_gone(project, when, lines):
    shop = project.module(f"""
        from duly import chaos

        app.use(chaos.Chaos(enabled=True, scenarios=[chaos.Kill(1, when={when!r})]))

        @app.task(on_crash="dead")
        async def pack():
            note("ran")
    """)
    handle = shop.pack.enqueue()
    assert project.worker("--burst").wait() == 0
    assert (reasons(shop.app, handle), project.lines()) == (["WORKER_LOST"], lines)
    assert shop.app.get(handle.id).meta == {"chaos": [{"scenario": "Kill", "run": 1, "when": when}]}
