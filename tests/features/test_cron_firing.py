"""When schedules make jobs, and which."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import duly

START = datetime(2030, 1, 1, tzinfo=UTC)
SECOND = 1_000_000


@pytest.fixture
def jobs(app, url):
    with app.testing(url, now=START) as jobs:
        yield jobs


@pytest.fixture
def ran():
    """For each run, the seconds from START to its firing."""
    return []


@pytest.fixture
def tick(app, ran):
    @app.task
    def tick() -> None:
        ran.append((duly.current().scheduled_for - START).total_seconds())

    return tick


@pytest.fixture
def skipped(app):
    reasons = []
    app.on("schedule.skipped")(lambda event: reasons.append(event.data["reason"]))
    return reasons


def downtime(jobs, seconds):
    jobs.drain()
    jobs.instant += seconds * SECOND


def test_each_firing_makes_one_job_on_time(app, jobs, tick, ran):
    app.cron("*/15 * * * *", tick.bind())
    jobs.advance(899)
    assert ran == []
    jobs.advance(1)
    assert ran == [900]
    jobs.advance(timedelta(minutes=45))
    assert ran == [900, 1800, 2700, 3600]
    assert {job.started_at - job.scheduled_for for job in app.jobs()} == {timedelta()}


def test_an_interval_starts_when_it_is_stored(app, jobs, tick, ran):
    jobs.advance(7)
    app.cron(tick.bind(), every=timedelta(seconds=30))
    jobs.advance(95)
    assert ran == [37, 67, 97]


@pytest.mark.parametrize(("day", "changed"), [("2030-03-29", "03:00+0200"), ("2030-10-25", "02:30+0200")])
def test_a_daily_schedule_fires_once_a_day_as_the_clocks_change(app, url, day, changed):
    seen = {"early": [], "late": []}

    @app.task
    def daily(which: str) -> None:
        seen[which].append(duly.current().scheduled_for.astimezone(ZoneInfo("Europe/Amsterdam")))

    app.cron("30 2 * * *", daily.bind("early"), tz="Europe/Amsterdam")
    app.cron("0 8 * * *", daily.bind("late"), tz="Europe/Amsterdam")
    with app.testing(url, now=datetime.fromisoformat(f"{day}T12:00Z")) as jobs:
        jobs.advance(timedelta(days=3))
    days = [datetime.fromisoformat(day).date() + timedelta(days=n) for n in (1, 2, 3)]
    assert [[each.date() for each in times] for times in seen.values()] == [days, days]
    assert [f"{each:%H:%M}" for each in seen["late"]] == ["08:00"] * 3
    assert [f"{each:%H:%M}" for each in seen["early"][::2]] == ["02:30"] * 2
    assert f"{seen['early'][1]:%H:%M%z}" == changed


def test_a_failed_run_does_not_end_the_schedule(app, jobs):
    @app.task(retry=0)
    def broken() -> None:
        raise RuntimeError

    app.cron("* * * * *", broken.bind())
    jobs.advance(180)
    assert app.counts()["dead"] == 3


@pytest.mark.parametrize("missed", ["latest", "skip", "all"])
def test_a_short_gap_gives_one_late_run(app, jobs, tick, ran, missed):
    app.cron("* * * * *", tick.bind(), missed=missed)
    jobs.advance(58)
    downtime(jobs, 5)
    jobs.drain()
    assert ran == [60]


@pytest.mark.parametrize("options", [{"when": "* * * * *"}, {"every": 60, "overlap": True}], ids=["cron", "every"])
@pytest.mark.parametrize(("missed", "late"), [("latest", [600]), ("skip", []), ("all", list(range(60, 601, 60)))])
def test_a_long_gap_follows_the_rule(app, jobs, tick, ran, missed, late, options):
    app.cron(call=tick.bind(), missed=missed, **options)
    downtime(jobs, 630)
    jobs.drain()
    assert ran == late
    jobs.advance(30)
    assert ran == [*late, 660]


def test_the_latest_firing_is_found_after_years(app, jobs, tick, ran):
    app.cron("* 3 * * *", tick.bind())
    downtime(jobs, 3000 * 86400)
    jobs.drain()
    assert ran == [2999 * 86400 + 4 * 3600 - 60]


def test_catching_up_goes_in_bounded_steps(app, jobs, tick, ran):
    stored = []
    app.on("schedule.fired")(lambda event: stored or stored.append(sum(app.counts().values())))
    app.cron(tick.bind(), every=1, missed="all", overlap=True)
    downtime(jobs, 120)
    jobs.drain()
    assert ran == list(range(1, 121))
    assert stored == [100]


@pytest.fixture
def slow(app, ran):
    """Unfinished for 25 seconds."""

    @app.task
    def slow() -> None:
        job = duly.current()
        if job.state is None:
            job.save("begun")
            ran.append((job.scheduled_for - START).total_seconds())
            raise duly.Snooze(25)

    return slow


@pytest.mark.parametrize("missed", ["latest", "all"])
def test_a_firing_is_skipped_while_the_last_job_is_unfinished(app, jobs, slow, ran, skipped, missed):
    app.cron(slow.bind(), every=10, missed=missed)
    jobs.advance(70)
    assert ran == [10, 40, 70]
    assert skipped == ["overlap"] * 4


def test_jobs_may_overlap(app, jobs, slow, ran):
    app.cron(slow.bind(), every=10, overlap=True)
    jobs.advance(40)
    assert ran == [10, 20, 30, 40]


def test_missed_firings_that_may_not_overlap_run_in_sequence(app, jobs, slow, ran):
    app.cron(slow.bind(), every=100, missed="all")
    downtime(jobs, 305)
    jobs.advance(24)
    assert ran == [100]
    jobs.advance(1)
    assert ran == [100, 200]
    jobs.advance(70)
    assert ran == [100, 200, 300, 400]


def test_a_job_takes_the_options_of_its_task_and_its_call(app, jobs):
    @app.task(queue="reports", priority=3)
    def report(customer: str, day: datetime) -> None: ...

    app.cron("@hourly", report.using(label="acme", meta={"by": "cron"}, delay=30).bind("acme", START))
    jobs.advance(3600)
    job = jobs.assert_enqueued(report, "acme", START)
    assert (job.queue, job.priority, job.label, job.meta) == ("reports", 3, "acme", {"by": "cron"})
    assert (job.scheduled_for, job.due_at) == (jobs.now, jobs.now + timedelta(seconds=30))


def test_a_firing_whose_key_is_taken_is_skipped(app, jobs, tick, ran, skipped):
    key_owner = tick.using(key="one", delay=1000).enqueue()
    app.cron(tick.using(key="one").bind(), every=10, missed="all", overlap=True)
    downtime(jobs, 30)
    jobs.advance(10)
    key_owner.cancel()
    jobs.advance(20)
    assert ran == [50, 60]
    assert skipped == ["duplicate"] * 4


def test_scheduled_jobs_keep_to_their_limit(app, jobs):
    @app.task(limit=duly.Limit(rate=duly.Rate(1, per=100)))
    def rare() -> None: ...

    app.cron(rare.bind(), every=10, overlap=True)
    jobs.advance(50)
    assert (app.counts()["done"], app.counts()["held"]) == (1, 4)


def test_a_schedule_can_feed_a_batch(app, jobs):
    batches = []

    @app.batch(size=3, window=1000)
    def collect(key: str, items: list[int]) -> None:
        batches.append(items)

    app.cron(collect.bind("key", 1), every=10, overlap=True)
    jobs.advance(60)
    assert batches == [[1, 1, 1]] * 2


def test_a_hook_that_raises_costs_only_that_firing(app, jobs, tick, ran, skipped):
    def fails_at_first(enqueuing):
        if not skipped:
            raise RuntimeError

    app.core.hooks.on_enqueue(fails_at_first)
    app.cron(tick.bind(), every=10)
    jobs.advance(20)
    assert (ran, skipped) == ([20], ["error"])


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda app, task: app.cron("0 0 30 2 *", task.bind()), "never fire"),
        (lambda app, task: app.cron("@daily", task), "task.bind"),
        (lambda app, task: app.cron("@daily"), "task.bind"),
        (lambda app, task: app.cron(task.bind()), "either a cron expression or every"),
        (lambda app, task: app.cron("@daily", task.bind(), every=5), "not both"),
        (lambda app, task: app.cron(task.bind(), every=0), "above 0"),
        (lambda app, task: app.cron(task.bind(), every=1e-7), "or more"),
        (lambda app, task: app.cron(task.bind(), every=5, tz="UTC"), "tz goes only"),
        (lambda app, task: app.cron("@daily", task.bind(), missed="none"), "'latest', 'skip', 'all'"),
        (lambda app, task: app.cron("@daily", task.bind(), overlaps=True), "Did you mean overlap"),
        (lambda app, task: app.cron("@daily", task.using(at=START).bind()), "duration"),
        (lambda app, task: app.cron("@daily", task.using(deadline=START).bind()), "duration"),
        (lambda app, task: duly.App().cron("@daily", task.bind()), "another app"),
        (lambda app, task: [app.cron(task.bind(), every=n, name="twice") for n in (1, 2)], "already declares"),
    ],
)
def test_a_wrong_schedule_raises_where_it_is_written(declare, message):
    app = duly.App()
    with pytest.raises(duly.InvalidOption, match=message):
        declare(app, app.task(name="task")(lambda: None))


def test_declaring_does_no_io(tmp_path):
    app = duly.App(f"sqlite:///{tmp_path}/jobs.db")
    app.cron(duly.Cron("@daily", "Asia/Tokyo"), app.task(name="task")(lambda: None).bind())
    assert list(tmp_path.iterdir()) == []


def test_a_schedule_does_not_overlap_a_fused_job(app, jobs):
    began = set()

    @app.batch(size=1, window=0)
    def slow(numbers: list[int]):
        began.add(duly.current().id)
        raise duly.Snooze(1000)

    app.cron(slow.bind(1), every=10, overlap=False)
    jobs.advance(55)
    assert len(began) == 1


def test_a_schedule_does_not_overlap_the_job_that_replaced_its_own(app, jobs):
    @app.task
    def slow():
        raise duly.Snooze(1000)

    skipped = []
    app.on("schedule.skipped")(lambda event: skipped.append(event.data["reason"]))
    app.cron(slow.using(key="k", until=1).bind(), every=10, overlap=False)
    jobs.advance(10.5)
    slow.using(key="k", until=1, on_conflict="replace").enqueue()
    jobs.advance(10)
    assert skipped == ["overlap"]


def test_firings_that_run_in_sequence_catch_up_through_fused_jobs(app, jobs):
    runs = []

    @app.batch(size=1, window=0)
    def gather(numbers: list[int]):
        runs.append(numbers)

    app.cron(gather.bind(1), every=100, missed="all")
    jobs.drain()
    jobs.instant += 500 * SECOND
    jobs.advance(10)
    assert len(runs) == 5


@pytest.mark.parametrize("on_conflict", ["keep", "replace"])
def test_a_failed_jobs_idempotency_key_skips_no_firing(app, jobs, on_conflict):
    runs = []

    @app.task(retry=0)
    def flaky():
        runs.append(1)
        if len(runs) < 3:
            raise ValueError

    app.cron(flaky.using(key="k", until=3600, on_conflict=on_conflict).bind(), every=10)
    jobs.advance(55)
    assert len(runs) == 3
