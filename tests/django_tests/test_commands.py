"""manage.py, the system checks, and the settings."""

import sqlite3
from contextlib import closing

import pytest

import duly


def test_migrate_makes_the_tables_and_the_command_line_finds_them(shop):
    assert "duly's store at sqlite:" in shop.run("manage.py", "migrate")
    with closing(sqlite3.connect(shop.folder / "db.sqlite3")) as connection:
        assert connection.execute("select count(*) from duly_meta").fetchall() == [(1,)]
    shop.run("manage.py", "duly", "enqueue", "probe.tasks.add", "a:=1", "b:=2")
    shop.run("manage.py", "duly_worker", "--burst", "-q", "default", "--skip-checks", "--settings=probe_settings")
    assert "probe.tasks.add" in shop.run("-m", "duly", "jobs", "duly.contrib.django.project:app", "--state", "done")


def test_a_burst_worker_finds_a_task_outside_tasks_py_on_a_queue_of_its_own(shop):
    with duly.App(f"sqlite:///{shop.folder}/db.sqlite3") as app:
        handle = app.send("probe.elsewhere.triple", {"number": 2}, queue="rare")
        shop.run("manage.py", "duly_worker", "--burst")
        assert handle.result(0) == 6


def test_the_worker_has_the_options_of_dulys_own(shop):
    assert "--max-memory" in shop.run("manage.py", "duly_worker", "--help")
    assert "No such option" in shop.run("manage.py", "duly_worker", "--concurency", 2, code=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("DATABASES['default']['OPTIONS'] = {}", '"transaction_mode": "IMMEDIATE"'),
        ("DATABASES['default']['NAME'] = ':memory:'", "neither PostgreSQL nor a SQLite file"),
        ("OPTIONS['urll'] = 'redis://'", "urll"),
    ],
)
def test_a_wrong_setting_is_named(shop, line, message):
    shop.configure(line)
    assert message in shop.run("manage.py", "check", code=1)


def test_a_url_that_names_the_projects_own_file_shares_its_transactions(shop):
    shop.configure("OPTIONS['url'] = 'sqlite:///db.sqlite3'", "DATABASES['default']['OPTIONS'] = {}")
    assert "duly.E002" in shop.run("manage.py", "check", code=1)
    shop.configure("OPTIONS['url'] = 'sqlite:///elsewhere.db'", "DATABASES['default']['OPTIONS'] = {}")
    shop.run("manage.py", "check")


def test_the_url_keeps_all_that_databases_says():
    from duly.contrib.django.config import postgres_url, sqlite_url
    from duly.store.postgres.address import parse_url
    from duly.store.urls import open_store

    options = {"sslmode": "require", "options": "-c a=b+c", "assume_role": "the owner", "pool": True}
    database = {"NAME": "a/b?", "USER": "a@b", "PASSWORD": "p@/?&=+% é", "HOST": "/run/my db", "PORT": 5433}
    address = parse_url(postgres_url(database | {"OPTIONS": options}))
    assert address.parameters == {
        "dbname": "a/b?",
        "user": "a@b",
        "password": "p@/?&=+% é",
        "host": "/run/my db",
        "port": "5433",
        "sslmode": "require",
        "options": "-c a=b+c -c role=the\\ owner",
        "fallback_application_name": "duly",
        "client_encoding": "UTF8",
    }
    assert "p@" not in address.description
    assert parse_url(postgres_url({"NAME": "", "OPTIONS": {"service": "shop"}})).parameters["service"] == "shop"
    for name in ("/data/a ?%20.db", "file:/data/a%20%3F%2520.db?cache=private"):
        assert open_store(sqlite_url({"NAME": name}), "duly").description == "sqlite:////data/a ?%20.db"


ALIASES = """
from datetime import timedelta
from django.tasks import task_backends
from django.utils import timezone
from duly.contrib.django import app
from probe.tasks import double, usually_inline

with app.testing() as jobs:
    app.schedules.add("nightly", "0 3 * * *", double.bind(1))
    app.schedules.add("abroad", "0 3 * * *", double.bind(1), tz="UTC")
    assert [each.tz for each in app.schedules.list() if not each.declared] == ["UTC", "Asia/Tokyo"]

    later = usually_inline.using(backend="second", run_after=timezone.now() + timedelta(minutes=1)).enqueue()
    results = [usually_inline.using(backend=alias).enqueue() for alias in ("default", "second")]
    assert jobs.drain() == 2
    for result in results:
        for alias in "default", "second":
            found = task_backends[alias].get_result(result.id)
            assert found.backend == found.task.backend == result.backend
            assert found.enqueued_at <= found.started_at <= found.finished_at
"""


def test_schedules_follow_the_time_zone_and_results_name_their_alias_and_keep_their_times_in_order(shop):
    shop.configure("TIME_ZONE = 'Asia/Tokyo'", "TASKS['second'] = TASKS['default']")
    shop.shell(ALIASES)


@pytest.mark.slow
def test_the_logging_setting_does_not_silence_the_worker(shop):
    shop.configure("LOGGING = {'version': 1}")  # by default, that disables every logger that exists
    shop.run("manage.py", "migrate")
    shop.shell("from probe.tasks import fail; fail.enqueue()")
    log = shop.run("manage.py", "duly_worker", "--burst")
    assert " is serving " in log
    assert "of probe.tasks.fail is dead" in log
    assert 'raise KeyError("tea")' in log
