"""The doctor reports on servers and files that really are set up badly."""

import os

import pytest

import duly
from support.pgbouncer import pgbouncer  # noqa: F401
from support.postgres import Database
from support.proxy import Proxy
from support.redis_servers import ask, primary_and_replica
from support.servers import PostgresServer, PostgresStandby
from support.waiting import wait_until


def findings(url, *checks, namespace="duly"):
    with duly.App(url, namespace=namespace) as app:
        return [each for each in app.checkup.doctor() if each.check in checks]


def levels(url, *checks, **options):
    return [each.level for each in findings(url, *checks, **options)]


@pytest.mark.stores("sqlite")
def test_a_long_write_ahead_log(app, url):
    app.send("work")
    assert levels(url, "log") == []
    os.truncate(f"{url.removeprefix('sqlite:///')}-wal", 300 * 2**20)
    (log,) = findings(url, "log")
    assert (log.level, "300 MiB" in log.text) == ("warning", True)


@pytest.mark.stores("redis")
def test_a_store_that_is_far_away(server, namespace):
    with Proxy(server, delay=0.026) as proxy:
        assert levels(proxy.url, "latency", namespace=namespace) == ["warning"]


@pytest.mark.stores("redis")
@pytest.mark.slow
def test_replicas_that_writes_do_not_wait_for_or_wait_for_in_vain(store_kind, monkeypatch):
    with primary_and_replica() as (primary, _):
        (unawaited,) = findings(primary.url, "failover")
        assert (unawaited.level, unawaited.fix) == ("warning", "Put ?replicas=1 in the URL.")
        assert levels(f"{primary.url}?replicas=1", "failover") == ["ok"]
        monkeypatch.setattr("duly.store.batching.request_batcher.RETRY_TIMEOUT", 0)
        assert levels(f"{primary.url}?replicas=2", "failover", "requests") == ["problem"] * 2


@pytest.mark.stores("redis")
def test_a_redis_that_cannot_write_its_snapshot_or_is_full(own_server, url, monkeypatch):
    ask(own_server, "CONFIG", "SET", "appendfsync", "always")
    assert levels(url, "durability", "disk", "failover") == ["ok"]

    (own_server.folder / "dump.rdb").mkdir()
    ask(own_server, "BGSAVE")
    (disk,) = wait_until(lambda: findings(url, "disk"))
    assert (disk.level, "rdb_last_bgsave_status" in disk.text) == ("problem", True)

    ask(own_server, "CONFIG", "SET", "maxmemory", 1)
    assert levels(url, "memory") == ["problem"]

    ask(own_server, "CONFIG", "SET", "maxmemory", 0, "save", "3600 1")  # now the failed snapshot stops all writes
    monkeypatch.setattr("duly.store.batching.request_batcher.RETRY_TIMEOUT", 0)
    with pytest.raises(duly.StoreUnavailable, match="cannot write to its disk"):
        findings(url)
    own_server.kill()  # it would refuse to stop, since it cannot save


def alter(db, **settings):
    for name, value in settings.items():
        db.sql(f"alter system set {name} = '{value}'")
    db.sql("select pg_reload_conf()")
    wait_until(lambda: all(db.sql(f"show {name}") == [(value,)] for name, value in settings.items()))


@pytest.mark.stores("postgres")
def test_the_settings_and_connections_of_postgres(store_kind):
    with PostgresServer(fsync="on", max_connections=40) as server, Database(server, "duly") as db:
        assert levels(db.url, "durability", "vacuum", "connections", "failover", "pooler") == ["ok"] * 3

        alter(db, full_page_writes="off", track_counts="off")
        pages, vacuum = findings(db.url, "durability", "vacuum")
        assert (pages.level, "SET full_page_writes = on" in pages.fix) == ("warning", True)
        assert (vacuum.level, "SET track_counts = on" in vacuum.fix) == ("problem", True)
        alter(db, track_counts="on", autovacuum="off")
        assert "SET autovacuum = on" in findings(db.url, "vacuum")[0].fix

        for _ in range(34):
            db.connect()
        assert levels(db.url, "connections") == ["warning"]


@pytest.mark.stores("postgres")
def test_a_standby_that_commits_do_not_wait_for(own_server, db):
    with PostgresStandby(own_server):
        wait_until(lambda: db.sql("select state from pg_stat_replication") == [("streaming",)])
        assert levels(db.url, "failover") == ["warning"]
        alter(db, synchronous_standby_names="*")
        assert levels(db.url, "failover") == []
        assert levels(f"{db.url}?options=-c%20synchronous_commit%3Dlocal", "failover") == ["warning"]


@pytest.mark.stores("postgres")
def test_a_pooler_is_named(store_kind, pgbouncer, namespace):  # noqa: F811
    assert levels(pgbouncer.url, "pooler", namespace=namespace) == ["ok"]
