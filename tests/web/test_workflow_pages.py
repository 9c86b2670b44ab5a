"""Branches and restarts in the dashboard, and signals' ids in the HTTP API."""

import duly


def test_a_runs_page_shows_branches_and_restarts_and_a_repeated_signal_is_ignored(app, jobs, operator):
    go = app.signal("go")

    @app.workflow
    async def loop(flow: duly.Flow) -> None:
        async def branch():
            await flow.wait(go, key="k")

        await flow.race([flow.sleep(60), branch()])
        await flow.restart()

    handle = loop.enqueue()
    for id in ("a", "a", "b"):
        assert operator.post("/api/signals/go", json={"key": "k", "id": id}).status_code == 200
    jobs.drain()
    page = operator.get(f"/workflows/{handle.id}").text
    for text in ("Steps since the last restart", "branch 1.2", "<dt>Restarts</dt><dd>2</dd>"):
        assert text in page
