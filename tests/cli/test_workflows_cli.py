"""Workflows on the command line."""

import duly


def test_show_has_a_workflows_branches_restarts_and_progress(cli, shop):
    @shop.app.workflow
    async def loop(flow: duly.Flow, round: int) -> None:
        flow.progress(round / 2, "adding")
        await flow.all([shop.add.bind(1), shop.add.bind(2)], limit=1 if round == 2 else None)
        if round < 2:
            await flow.restart(round + 1)

    handle = loop.enqueue(0)
    shop.app.work(burst=True)
    shown = " ".join(cli("show", handle.id).stdout.split())
    for text in ("restarts 2", "100% adding", "Steps since the last restart", "JOB BRANCH", " 1.2"):
        assert text in shown
    assert [step["branch"] for step in cli.json("show", handle.id)["steps"]] == ["1.1", "1.2"]
