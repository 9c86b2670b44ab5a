"""A migration to a later format, while the store is in use. Redis has no schema to migrate."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import support
from support.future import future_duly
from support.postgres import Database
from support.waiting import wait_until

BACKLOG = 50_000
SHOP = """
    @app.task(retry=0, unique=True)
    def pack(name):
        note(name)

    @app.task
    def tomorrow(): ...
"""
PRODUCER = """
    import itertools
    from shop import *
    for number in itertools.count():
        if files.is_released("enough"):
            break
        names = [f"{os.getpid()}-{number}-{n}" for n in range(20)]
        try:
            app.enqueue_many(map(pack.bind, names))
            note(*names, to="accepted")
        except duly.StoreError as error:
            assert type(error) is duly.StoreUnavailable or "format 9999" in str(error)
            time.sleep(0.05)
"""
# It rewrites the large table, and takes tables in the opposite order to an exchange. A second run would fail.
MIGRATION = """
    CREATE INDEX $ns_jobs_by_task_name ON {0}jobs (task);
    UPDATE {0}jobs SET label = 'migrated';
    CREATE INDEX $ns_records_by_stamp ON {0}records (stamp);
"""


@pytest.fixture
def upgraded(store_kind, tmp_path):
    """The environment of a process that runs the later version."""
    migration = MIGRATION.format("$ns_" if store_kind == "sqlite" else "$ns.")
    folder = future_duly(tmp_path / "future", store_kind, migration)
    return {"PYTHONPATH": f"{folder}:{Path(support.__file__).parents[1]}"}


def connect(url):
    if url.startswith("sqlite"):
        return closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=20))
    import psycopg

    return psycopg.connect(url)


@pytest.mark.slow
@pytest.mark.stores("sqlite", "postgres")
def test_two_upgrades_among_busy_old_workers_and_producers_apply_once_and_lose_nothing(project, server, upgraded):
    shop = project.module(SHOP, lease=2)
    shop.app.enqueue_many([shop.tomorrow.using(delay=24 * 3600).bind()] * BACKLOG)
    logged = len(server.log) if server else 0
    project.work().ready(), project.work().ready()
    producers = [project.script(PRODUCER) for _ in range(2)]
    project.wait_for_lines(200)

    upgrades = [project.duly("migrate", "shop:app", env=upgraded) for _ in range(2)]
    assert [upgrade.wait(60) for upgrade in upgrades] == [0, 0]
    assert all("format 9999" in upgrade.log for upgrade in upgrades)
    project.worker(env=upgraded)
    producers.append(project.script(PRODUCER, env=upgraded))
    wait_until(lambda: any(line.startswith(f"{producers[-1].pid}-") for line in project.lines()), timeout=60)
    project.release("enough")
    assert [producer.wait() for producer in producers] == [0, 0, 0]

    accepted = set(" ".join(project.lines("accepted")).split())
    wait_until(lambda: accepted <= set(project.lines()), timeout=40)
    jobs = f"duly_{project.namespace}.jobs" if server else f"{project.namespace}_jobs"
    with connect(project.url) as connection:
        labels = connection.execute(f"select label, count(*) from {jobs} where task = 'shop.tomorrow' group by 1")
        assert labels.fetchall() == [("migrated", BACKLOG)]
    assert not server or "deadlock" not in server.log[logged:]


@pytest.mark.stores("postgres")
def test_an_upgrade_that_waits_for_a_callers_transaction_does_not_stop_the_queue(project, server, upgraded):
    shop = project.module(SHOP)
    project.work().ready()
    with Database(server, project.namespace) as db:
        caller = db.connect()
        shop.pack.within(caller).enqueue("slow")
        project.script("from shop import app\napp.work()", env=upgraded)
        wait_until(db.wait_events)
        shop.pack.enqueue("quick").result(20)
        caller.commit()
        wait_until(lambda: shop.app.checkup.format() == 9999)
    assert project.wait_for_lines(2) == ["quick", "slow"]
