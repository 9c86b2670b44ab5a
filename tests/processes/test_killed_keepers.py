"""A limit or a workflow goes on at once when a supervisor sees the death of the worker that was driving it."""

import os
import signal

import pytest

# Claims last an hour here, so a keeper that goes on at all has been released.
LONG_CLAIMS = """
    from duly.worker.engine import Engine

    def exchange(self, claim, *rest, exchange=Engine._exchange):
        if claim:
            claim.keeper_timeout = 3600 * 10**6
        exchange(self, claim, *rest)

    Engine._exchange = exchange
"""
LIMITED = """
    @app.task(limit=duly.Limit(concurrency=1))
    def pack():
        return "packed"

    def turn(turn, keeper=app.core.hooks.keepers["limit"]):
        note(os.getpid())
        hold()
        return keeper(turn)

    app.core.hooks.keepers["limit"] = turn
"""
WORKFLOW = """
    @app.task
    def step():
        return "packed"

    @app.workflow
    async def pack(flow):
        note(os.getpid())
        if len(lines()) == 1:
            hold()
        return await flow.run(step.bind())
"""


@pytest.mark.parametrize(("source", "processes"), [(LIMITED, 1), (LIMITED, 2), (WORKFLOW, 1), (WORKFLOW, 2)])
@pytest.mark.slow
def test_a_keeper_goes_on_when_its_worker_is_killed_during_a_turn(project, source, processes):
    shop = project.module(LONG_CLAIMS + source)
    worker = project.worker("--processes", processes).ready(processes)
    job = shop.pack.enqueue()
    driver = int(project.wait_for_lines(1)[0])
    if source is WORKFLOW:
        worker.wait_for_log("is blocking its worker")  # the keeper is marked as busy too
    os.kill(driver, signal.SIGKILL)
    project.release()
    assert job.result(20) == "packed"


@pytest.mark.stores("sqlite")
def test_a_workflow_that_kills_every_worker_soon_leaves_them_to_other_jobs(project):
    source = """
    @app.task
    def other():
        return "done"

    @app.workflow
    async def deadly(flow):
        note(os.getpid())
        os.kill(os.getpid(), signal.SIGKILL)
    """
    shop = project.module(LONG_CLAIMS + source)
    shop.deadly.enqueue()
    worker = project.worker()
    last = project.wait_for_lines(6)[-1]
    worker.wait_for_log("starting another", 6)
    assert shop.other.enqueue().result(20) == "done"
    assert project.lines()[5:] == [last]
