"""`beat_schedule`, as duly's schedules."""

from datetime import UTC, datetime, timedelta

import pytest
from celery.beat import BeatLazyFunc
from celery.schedules import crontab

import duly
from support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")


def firings(celery, schedule, days, **entry):
    fired = []

    @celery.task(bind=True, name="note")
    def note(self, word):
        fired.append((celery.now().strftime("%a %d %H:%M"), word, self.request.delivery_info["routing_key"]))

    celery.conf.beat_schedule = {"entry": {"task": "note", "schedule": schedule, "args": ["hi"], **entry}}
    with celery.duly.testing(now=datetime(2031, 1, 1, tzinfo=UTC)) as jobs:
        jobs.advance(timedelta(days=days))
        assert len({job.label for job in celery.duly.jobs(task="note")}) == sum(
            celery.duly.counts(task="note").values()
        )
    return fired


def test_a_crontab_is_read_in_the_apps_time_zone_and_follows_routes(celery):
    celery.conf.update(timezone="Asia/Tokyo", task_routes={"note": {"queue": "notes"}})
    fired = firings(celery, crontab(minute="*/30", hour=7, day_of_week="fri"), 7)
    assert fired == [("Fri 03 07:00", "hi", "notes"), ("Fri 03 07:30", "hi", "notes")]


def test_a_day_of_the_month_and_a_weekday_must_both_match(celery):
    fired = firings(celery, crontab(minute=0, hour=9, day_of_month="8-14", day_of_week="tue"), 45)
    assert [time for time, *_ in fired] == ["Tue 14 09:00", "Tue 11 09:00"]


@pytest.mark.parametrize(("expires", "count"), [(120, 2), (30, 0)])
def test_an_interval_has_its_options_at_each_firing(celery, expires, count):
    assert len(firings(celery, timedelta(hours=10), 1, options={"countdown": 60, "expires": expires})) == count


def test_an_entry_that_needs_beat_is_refused_unless_the_program_keeps_beat(celery):
    with pytest.raises(duly.InvalidOption, match=r"'entry' of beat_schedule.*BeatLazyFunc.*beat_scheduler="):
        firings(celery, 60, 1, args=[BeatLazyFunc(datetime.now)])
    celery.conf.beat_scheduler = "celery.beat.PersistentScheduler"
    with celery.duly.testing() as jobs:
        jobs.advance(120)
        assert celery.duly.schedules.list() == list(celery.duly.jobs()) == []


@pytest.mark.slow
def test_celery_beat_sends_only_what_duly_does_not(project, shop):
    module = shop("""
        task(app, "declared", lambda: None)
        app.conf.beat_schedule = {"declared": {"task": "declared", "schedule": 0.05}}

        @signals.beat_init.connect
        def add_entry(sender, **details):
            sender.scheduler.add(name="added", task="added", schedule=0.1)
    """)
    project.start(module.sys.executable, "-m", "celery", "-A", "shop", "beat")
    wait_until(lambda: module.app.duly.counts(task="added")["ready"] >= 2)
    assert module.app.duly.counts(task="declared")["ready"] == 0


OWN_SCHEDULER = """
    from celery.beat import Scheduler

    class FromADatabase(Scheduler):
        def setup_schedule(self):
            self.merge_inplace(app.conf.beat_schedule | {"added": {"task": "added", "schedule": 0.1}})
"""
DECLARED = {"declared": {"task": "declared", "schedule": 0.05}}


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"beat_schedule": DECLARED, "beat_scheduler": "shop:FromADatabase"}])
def test_celery_beat_with_another_scheduler_sends_every_entry(project, shop, settings):
    module = shop(OWN_SCHEDULER, **settings)
    project.start(module.sys.executable, "-m", "celery", "-A", "shop", "beat", "-S", "shop:FromADatabase")
    wait_until(lambda: module.app.duly.counts(task="added")["ready"] >= 2)
    assert bool(module.app.duly.counts(task="declared")["ready"]) == bool(settings)


@pytest.mark.slow
def test_celery_beat_exits_if_workers_would_ignore_its_schedulers_edits(project, shop):
    module = shop(OWN_SCHEDULER, beat_schedule=DECLARED)
    beat = project.start(module.sys.executable, "-m", "celery", "-A", "shop", "beat", "-S", "shop:FromADatabase")
    assert beat.wait() == 1
    assert 'beat_scheduler="shop:FromADatabase"' in beat.log
