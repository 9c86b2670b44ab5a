"""`app.schedules`: managing schedules at run time."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import duly

START = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
def jobs(app, url):
    with app.testing(url, now=START) as jobs:
        yield jobs


@pytest.fixture
def ran():
    return []


@pytest.fixture
def report(app, jobs, ran):
    @app.task(name="report")
    def report(customer: str) -> str:
        ran.append((customer, (jobs.now - START).total_seconds()))
        return customer

    return report


def test_a_schedule_fires_until_it_is_removed(app, jobs, report, ran):
    app.schedules.add("acme", "* * * * *", report.bind("acme"))
    jobs.advance(150)
    assert app.schedules.remove("acme")
    assert not app.schedules.remove("acme")
    jobs.advance(600)
    assert ran == [("acme", 60), ("acme", 120)]
    assert app.schedules.list() == []


def test_adding_again_changes_it_and_keeps_its_step(app, jobs, report, ran):
    app.schedules.add("acme", report.bind("old"), every=100)
    jobs.advance(150)
    app.schedules.add("acme", report.bind("new"), every=100)
    jobs.advance(60)
    app.schedules.add("acme", report.bind("fast"), every=40)
    jobs.advance(100)
    app.schedules.add("acme", report.bind("slow"), every=200)
    jobs.advance(200)
    assert ran == [("old", 100), ("new", 200), ("fast", 250), ("fast", 290), ("slow", 510)]


def test_removing_and_adding_never_doubles_a_firing(app, jobs, report, ran):
    for _ in range(3):
        app.schedules.remove("acme")
        app.schedules.add("acme", "* * * * *", report.bind("acme"), overlap=True)
    jobs.advance(120)
    assert ran == [("acme", 60), ("acme", 120)]


@pytest.mark.parametrize("length", [1, 35])
def test_firings_within_a_pause_are_not_made_up_for(app, jobs, report, ran, length):
    app.schedules.add("acme", report.bind("acme"), every=10, missed="all")
    jobs.advance(12)
    assert app.schedules.pause("acme")
    app.schedules.add("acme", report.bind("acme"), every=10, missed="all")
    jobs.advance(length)
    assert app.schedules.resume("acme")
    jobs.advance(50 - 12 - length)
    assert [at for _, at in ran] == ([10, 20, 30, 40, 50] if length == 1 else [10, 50])


def test_the_list_shows_last_and_next_runs(app, jobs, report):
    app.cron("0 9 * * *", report.bind("all"), tz="Asia/Tokyo")
    app.schedules.add("acme", report.bind("acme"), every=60, missed="skip")
    assert [each.name for each in app.schedules.list()] == ["acme", "report"]
    jobs.advance(70)
    app.schedules.pause("report")
    acme, daily = app.schedules.list()
    minute = timedelta(minutes=1)
    assert (acme.task, acme.every, acme.cron, acme.missed, acme.declared) == ("report", minute, None, "skip", False)
    assert (acme.last_run, acme.next_run) == (START + minute, START + 2 * minute)
    assert app.get(acme.last_job).state == "done"
    assert (daily.cron, daily.tz, daily.declared, daily.paused) == ("0 9 * * *", "Asia/Tokyo", True, True)
    assert (daily.last_run, daily.next_run) == (None, None)


def test_running_now_leaves_the_timing_alone(app, jobs, report, ran):
    app.schedules.add("acme", report.using(label="acme").bind("acme"), every=60)
    jobs.advance(10)
    handle = app.schedules.run_now("acme")
    jobs.advance(50)
    assert (handle.result(), app.get(handle.id).label) == ("acme", "acme")
    assert ran == [("acme", 10), ("acme", 60)]


def test_a_declared_schedule_can_be_managed_before_any_worker_has_run(app, jobs, report, ran):
    app.cron(report.bind("all"), every=10, name="all")
    assert app.schedules.pause("all")
    assert [each.paused for each in app.schedules.list()] == [True]
    app.schedules.run_now("all")
    jobs.advance(25)
    app.schedules.resume("all")
    jobs.advance(5)
    assert ran == [("all", 0), ("all", 30)]


def test_a_declared_schedule_is_changed_only_in_code(app, report):
    app.cron("@daily", report.bind("all"), name="all")
    with pytest.raises(duly.InvalidSchedule, match="declared in code"):
        app.schedules.remove("all")
    with pytest.raises(duly.InvalidSchedule, match="declared in code"):
        app.schedules.add("all", "@hourly", report.bind("all"))


def test_an_unknown_name_is_reported(app, jobs):
    assert not app.schedules.pause("nobody")
    assert not app.schedules.resume("nobody")
    with pytest.raises(duly.InvalidSchedule, match="no schedule named 'nobody'"):
        app.schedules.run_now("nobody")


def test_names_stay_text(app, jobs, report, ran):
    names = sorted(["a%", "a_", "a'; --", "a*", "ünï 🕰", "a" * 255])
    for name in names:
        app.schedules.add(name, report.bind(name), every=10)
    jobs.advance(10)
    assert sorted(name for name, _ in ran) == [each.name for each in app.schedules.list()] == names


def test_each_method_has_an_async_form(app, jobs, report, ran):
    async def story():
        await app.schedules.aadd("acme", report.bind("acme"), every=10)
        assert await app.schedules.apause("acme")
        await app.schedules.arun_now("acme")
        await jobs.aadvance(15)
        assert await app.schedules.aresume("acme")
        await jobs.aadvance(5)
        assert await app.schedules.aremove("acme")
        assert await app.schedules.alist() == []

    asyncio.run(story())
    assert ran == [("acme", 0), ("acme", 20)]
