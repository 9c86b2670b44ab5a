"""`duly migrate`, `health` and `doctor`."""

import re
import secrets
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import psycopg
import pytest
import redis

import duly
from duly.client.jobs.control import find_job
from duly.model.clock import SECOND, system_clock
from duly.model.writes import Move
from duly.runtime.procedures import write
from duly.worker.leases import lease_renewal, new_worker
from support.postgres import Database
from support.waiting import wait_until


def failed_checks(findings):
    assert all(bool(each["fix"]) == (each["level"] != "ok") for each in findings)
    return {each["check"]: each["level"] for each in findings if each["level"] != "ok"}


def test_migrate_makes_the_store_once(cli, url, namespace):
    cli.env["DULY_URL"] = url
    assert cli.json("health", "--namespace", namespace, code=1)["healthy"] is False
    assert cli.json("migrate", "--namespace", namespace) == {"before": 0, "after": 2}
    assert "up to date" in cli("migrate", "--namespace", namespace).stdout
    assert cli.json("health", "--namespace", namespace) == {"healthy": True, "error": None}
    assert "no worker on" in cli("health", "--namespace", namespace, "--worker", code=1).stderr


@pytest.mark.stores("postgres")
def test_the_printed_sql_is_enough_for_a_role_that_may_not_change_the_schema(cli, project, server, namespace):
    role = f"Shop-{secrets.token_hex(4)}"
    with Database(server, namespace) as database:
        admin = database.create()
        database.sql(f'create role "{role}" login')
        database.sql("alter default privileges revoke execute on functions from public", admin)
        shop = project.module(
            """
            @app.task(limit=duly.Limit(concurrency=1), unique=True)
            def double(n: int) -> int:
                return 2 * n
            """,
            url=admin.replace("postgres@", f"{role}@"),
        )
        with pytest.raises(duly.StoreError, match="duly migrate --sql"):
            shop.double.enqueue(1)
        assert "duly migrate --sql" in cli("migrate", "shop:app", code=3).stderr

        script = cli("migrate", "shop:app", "--sql").stdout
        assert script == cli("migrate", "shop:app", "--sql", "--since", 0).stdout
        database.connect(admin, autocommit=True).execute(script)

        handles = [shop.double.enqueue(n) for n in range(3)]
        assert project.worker("--burst").wait() == 0
        assert [handle.result(0) for handle in handles] == [0, 2, 4]
        assert cli.json("migrate", "shop:app") == {"before": 2, "after": 2}
        assert "create" not in cli("migrate", "shop:app", "--sql").stdout
        assert "vacuum" in {each.check for each in shop.app.checkup.doctor()}
        assert database.sql(f"select has_schema_privilege('{role}', '{database.schema}', 'create')", admin) == [
            (False,)
        ]


def test_the_printed_sql_makes_the_same_sqlite_file(cli, tmp_path):
    script = cli("migrate", "sqlite:///printed.db", "--sql").stdout
    assert list(tmp_path.iterdir()) == []
    cli("migrate", "sqlite:///made.db")
    with closing(sqlite3.connect("printed.db")) as printed, closing(sqlite3.connect("made.db")) as made:
        printed.executescript(script)
        assert list(printed.iterdump()) == list(made.iterdump())
    cli("enqueue", "sqlite:///printed.db", "add")


@pytest.mark.stores("redis")
def test_redis_has_no_sql(cli, url):
    assert "no schema" in cli("migrate", url, "--sql", code=2).stderr


@pytest.mark.stores("sqlite")
def test_the_doctor_finds_what_keeps_jobs_from_running(cli, project, shop):
    shop.app.send("gone")
    assert failed_checks(cli.json("doctor", code=1))["workers"] == "problem"
    shop.send.enqueue("ada")
    shop.app.pause("later")
    project.work()
    wait_until(lambda: shop.app.counts()["dead"])
    found = failed_checks(cli.json("doctor", code=1))
    assert (found["unknown jobs"], found["queues"], found["dead jobs"]) == ("problem", "warning", "warning")
    assert "workers" not in found
    assert "gone" in cli("doctor", code=1).stdout
    cli("remove", "--task", "gone", "--yes")
    cli("doctor")
    cli("doctor", "--strict", code=1)


def test_the_doctor_finds_an_unsafe_or_damaged_sqlite_file(cli, tmp_path):
    cli("migrate")
    assert "durability" not in failed_checks(cli.json("doctor"))
    assert failed_checks(cli.json("doctor", "sqlite:///duly.db?synchronous=normal"))["durability"] == "warning"
    with closing(sqlite3.connect("duly.db")) as file:
        [(page,)] = file.execute("SELECT rootpage FROM sqlite_master WHERE name = 'duly_bodies'")
        [(size,)] = file.execute("PRAGMA page_size")
    with open("duly.db", "r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    assert failed_checks(cli.json("doctor", code=1))["integrity"] == "problem"


@pytest.mark.stores("redis")
def test_the_doctor_reads_the_settings_of_redis(cli, own_server):
    cli("migrate", own_server.url)
    with redis.Redis.from_url(own_server.url) as admin:
        assert failed_checks(cli.json("doctor", own_server.url)).keys() >= {"durability", "memory"}
        admin.config_set("appendfsync", "everysec", "maxmemory", "100mb")
        assert failed_checks(cli.json("doctor", own_server.url)).keys() == {"workers"}
        admin.execute_command("ACL SETUSER jobs on >swordfish ~* &* +@all -config")
        assert "does not let this user" in cli("doctor", own_server.url.replace("://", "://jobs:swordfish@")).stdout
        admin.config_set("appendonly", "no")
        assert failed_checks(cli.json("doctor", own_server.url, code=1))["durability"] == "problem"


@pytest.mark.stores("postgres")
def test_the_doctor_reads_the_settings_of_postgres(app, server, namespace):
    def texts(app):
        return " ".join(each.text for each in app.checkup.doctor() if each.level != "ok")

    assert "fsync is off" in texts(app)
    assert "synchronous_commit" not in texts(app)
    with duly.App(f"{server.url}?options=-c%20synchronous_commit%3Doff", namespace=namespace) as unsafe:
        assert "synchronous_commit is off" in texts(unsafe)


@pytest.mark.stores("redis", "postgres")
def test_the_doctor_compares_the_clocks(app):
    def clock():
        return next(each for each in app.checkup.doctor() if each.check == "clock")

    assert clock().level == "ok"
    app.core.client.clock = lambda: system_clock() - 60 * SECOND
    assert clock().level == "warning"
    assert "behind" in clock().text


def findings_of(app, check):
    return [(each.level, each.text) for each in app.checkup.doctor() if each.check == check and each.level != "ok"]


@pytest.mark.stores("redis", "postgres")
def test_the_doctor_compares_the_workers_clocks(project, app):
    project.module("", lease=1)
    project.work()
    project.script("""
        from shop import app
        clock = app.core.client.clock
        app.core.client.clock = lambda: clock() + 90_000_000
        app.work()
    """)
    wait_until(lambda: len(app.workers()) == 2)
    [(level, text)] = wait_until(lambda: findings_of(app, "workers' clocks"))
    assert level == "warning" and re.search(r"\((89|90) s ahead", text) and "behind" not in text


@pytest.mark.stores("sqlite")
def test_the_doctor_finds_late_schedules_open_breakers_and_lost_workers(app, jobs):
    @app.task(name="pay", retry=0, breaker=duly.Breaker("bank", failures=1, reset=86400))
    def pay():
        raise ConnectionError

    tick = app.task(name="tick")(lambda: None)
    pay.enqueue()
    jobs.drain()
    for name in ("often", "resting"):
        app.schedules.add(name, tick.bind(), every=60)
    app.schedules.pause("resting")
    _, lost = tick.enqueue(), app.core.client.run(find_job(tick.enqueue().id))
    app.core.client.run(write(Move(lost, "running", "gone-1", lost.rank, lost.due, lost.notes)))
    app.core.client.run(write(lease_renewal(new_worker(["default"], 1), None)))
    assert findings_of(app, "backlog") == []
    jobs.instant += 3600 * SECOND
    assert findings_of(app, "schedules") == [
        ("problem", "Over 10 minutes late: often."),
        ("warning", "Paused: resting."),
    ]
    for check, name in {"breakers": "bank", "backlog": "default", "lost workers": "gone-1"}.items():
        [(level, text)] = findings_of(app, check)
        assert (level, text.split()[-1]) == ("warning", f"{name}.")


@pytest.mark.stores("sqlite")
def test_the_doctor_names_the_ten_largest_groups_of_unknown_jobs_and_sums_up_the_rest(project, app):
    project.module("@app.task\ndef known(): ...")
    project.work().ready()
    for number in range(22):
        for _ in range(2 if number < 10 else 1):
            app.send(f"gone{number:02}")
    wait_until(lambda: app.counts()["held"] == 32)
    *named, rest = (text for _, text in findings_of(app, "unknown jobs"))
    assert sorted(re.search(r"gone\d+", text)[0] for text in named) == [f"gone{number:02}" for number in range(10)]
    assert rest.startswith("Nor can any run jobs of gone10, gone11, ") and rest.endswith("gone19 and 2 more.")


@pytest.mark.stores("sqlite")
def test_the_doctor_finds_a_task_that_no_worker_could_start_with(app):
    @app.task
    def broken(order: 17) -> None: ...

    assert [level for level, _ in findings_of(app, "tasks")] == ["problem"]


@pytest.mark.stores("sqlite")
def test_the_doctor_looks_at_the_disk_under_a_sqlite_file(app, tmp_path, monkeypatch):
    app.checkup.migrate()
    for kind, level in {"nfs4": ["problem"], "tmpfs": ["warning"], "ext4": []}.items():
        mounts = [
            SimpleNamespace(mountpoint="/", fstype="ext4"),
            SimpleNamespace(mountpoint=str(tmp_path), fstype=kind),
        ]
        monkeypatch.setattr("psutil.disk_partitions", lambda all, mounts=mounts: mounts)
        assert [found for found, _ in findings_of(app, "file system")] == level
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=2**20))
    assert "1 MiB free" in findings_of(app, "room")[0][1]


@pytest.mark.stores("redis")
def test_the_doctor_finds_a_redis_that_is_nearly_full_or_never_syncs(own_server, app):
    app.checkup.migrate()
    with redis.Redis.from_url(own_server.url) as admin:
        admin.setrange("ballast", 20 * 2**20, "x")
        admin.config_set("appendfsync", "no", "maxmemory", int(admin.info()["used_memory"] * 1.1))
    assert "appendfsync is no" in findings_of(app, "durability")[0][1]
    assert [level for level, _ in findings_of(app, "memory")] == ["warning"]


@pytest.mark.stores("postgres")
def test_the_doctor_finds_a_transaction_that_holds_vacuum_back(app, server, monkeypatch):
    app.checkup.migrate()
    monkeypatch.setattr("duly.store.postgres.admin._OLD_SNAPSHOT", -1)
    with psycopg.connect(server.url) as idle:
        idle.execute("select pg_current_xact_id()")
        assert "keeps vacuum from" in findings_of(app, "vacuum")[0][1]
