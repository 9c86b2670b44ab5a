"""Plugins in real worker processes and forked children."""

import pytest

from support.waiting import wait_until


def test_plugins_start_and_stop_with_each_worker_process(project):
    project.module("""
        class Pool(duly.Plugin):
            async def start(self):
                note("start", os.getpid())

            async def stop(self):
                await asyncio.sleep(0)
                note("stop", os.getpid())

        app.use(Pool())

        @app.task
        def work(): ...
    """)
    assert project.lines() == []
    worker = project.worker("--processes", 2).ready(2)
    children = worker.children
    assert worker.stop() == 0
    assert sorted(project.lines()) == sorted(f"{word} {pid}" for word in ("start", "stop") for pid in children)


def test_a_slow_hook_on_a_schedules_job_stalls_no_heartbeat(project):
    shop = project.module(
        """
        def before_enqueue(job):
            note("in the hook")
            hold()

        @app.task(plugins=[before_enqueue])
        def tick():
            note("ran", duly.current().id)

        @app.task
        def other() -> int:
            return 1
        """,
        lease=1,
    )
    shop.app.schedules.add("tick", every=1, call=shop.tick.bind())
    project.worker()
    project.wait_for_lines(1)
    assert shop.other.enqueue().result(20) == 1  # the thread that sends heartbeats also claims jobs and stores outcomes
    project.release()
    id = wait_until(lambda: [line.split()[1] for line in project.lines() if line.startswith("ran")])[0]
    assert shop.app.handle(id).result(20) is None


@pytest.mark.stores("sqlite")
def test_a_forked_child_starts_plugins_for_itself(project):
    project.module("""
        @app.use
        async def start():
            note("start")

        @app.task
        def work(): ...
    """)
    script = project.script("""
        import os, shop
        shop.work.enqueue()
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        shop.work.enqueue()
    """)
    assert script.wait() == 0
    assert project.lines() == ["start", "start"]
