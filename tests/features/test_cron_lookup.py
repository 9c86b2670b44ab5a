"""Looking up one schedule by its name."""

import asyncio


def test_get_gives_a_schedule_as_the_list_does(app, jobs):
    task = app.task(name="sweep")(lambda: None)
    app.cron("0 2 * * *", task.bind(), name="declared")
    app.schedules.add("added", task.bind(), every=60)
    for _ in range(2):
        assert [app.schedules.get("added"), asyncio.run(app.schedules.aget("declared"))] == app.schedules.list()
        app.schedules.pause("declared")
    assert app.schedules.get("declared").paused and app.schedules.get("other") is None
