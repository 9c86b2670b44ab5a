"""The store copes with PostgreSQL servers that refuse, fail, or are set up in unusual ways."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import psycopg
import pytest

from duly.model.errors import InvalidValue, StoreError, StoreFull, StoreUnavailable
from duly.model.reads import JobsById, RecordsByPrefix
from duly.model.writes import ABSENT, Add, Post, Put
from duly.store.contract import ANYTHING, Exchange
from duly.store.urls import open_store
from support.postgres import DESCRIBE, SYNC
from support.proxy import Proxy
from support.sender import Sender, claim, claim_keepers, ids, insert
from support.servers import HOST
from support.waiting import wait_until

pytestmark = pytest.mark.stores("postgres")


@contextmanager
def refused_for_good(match):
    with pytest.raises(StoreError, match=match) as caught:
        yield caught
    assert type(caught.value) is StoreError


def test_a_wrong_password_is_no_outage_and_the_right_one_needs_no_escaping(db, own_server):
    db.sql("create role ada superuser login password 'p@ss/w#rd?%'")
    rules = own_server.data / "pg_hba.conf"
    rules.write_text(f"host all ada {HOST}/32 scram-sha-256\n{rules.read_text()}")
    own_server.stop()
    own_server.start()
    for login in ("ada:hunter2", "ada"):
        with refused_for_good("password") as caught:
            db.sender(db.url.replace("postgres@", f"{login}@")).exchange()
        assert "hunter2" not in str(caught.value)
    db.sender(db.url.replace("postgres@", "ada:p@ss/w#rd?%@")).apply(insert(1))


@pytest.mark.parametrize("suffix", ["_missing", "?user=nobody", "?sslmode=require", "?sslmode=x", "?options=-cx%3D1"])
def test_a_url_that_can_never_work_is_no_outage(db, suffix):
    with refused_for_good("Check the URL"):
        db.sender(db.url + suffix).exchange()


def test_a_server_that_is_stopping_down_or_starting_is_an_outage(db, own_server):
    sender = db.sender()
    sender.apply(insert(1))
    own_server.process.send_signal(signal.SIGTERM)  # it waits for the sender, and lets nobody else in
    wait_until(lambda: "smart shutdown" in own_server.log)
    with pytest.raises(StoreUnavailable, match="shutting down"):
        db.sender().exchange()
    own_server.stop()
    for _ in range(2):
        with pytest.raises(StoreUnavailable):
            sender.exchange()
    (own_server.data / "standby.signal").touch()
    with open(own_server.data / "postgresql.conf", "a") as settings:
        settings.write("hot_standby = off\n")
    own_server.start()
    with pytest.raises(StoreUnavailable, match=r"not (yet )?accepting connections"):
        sender.exchange()


def test_a_standby_is_an_outage_until_it_is_promoted(db, own_server):
    sender = db.sender()
    sender.apply(insert(1))
    sender.close()
    own_server.stop()
    (own_server.data / "standby.signal").touch()
    own_server.start()
    with pytest.raises(StoreUnavailable, match="read-only"):
        sender.exchange()
    with closing(db.store().listener("work")) as listener, pytest.raises(StoreUnavailable, match="read-only"):
        listener.wait()
    db.sql("select pg_promote()")
    assert sender.lane("ready", "mail") == ids(1)


@pytest.mark.parametrize("what", ["an insert", "a record", "a claim"])
@pytest.mark.slow
def test_only_what_must_outlast_a_crash_waits_for_its_commit(db, own_server, shorten_timeout, what):
    """The standby that commits must wait for never comes."""
    sender = db.sender()
    sender.apply(insert(1), Put("taken", b""), Post("kind", "keeper", b""))
    db.sql("alter system set synchronous_standby_names = 'absent'")
    own_server.stop()
    own_server.start()
    sender = db.sender()
    assert sender.lane("ready", "mail") == ids(1)
    assert sender.exchange(claim=claim("empty"), prune=1).jobs == []
    assert sender.exchange(claim=claim_keepers("kind")).keepers
    assert sender.exchange(Put("taken", b"", ABSENT)).refusals
    changes = {"an insert": [insert(2)], "a record": [Put("taken", b"", ABSENT), Put("new", b"")], "a claim": []}[what]
    shorten_timeout()
    with pytest.raises(StoreUnavailable, match="did not answer"):
        sender.exchange(*changes, claim=claim("empty" if changes else "mail"))
    wait_until(lambda: db.sql("select 1 from pg_stat_activity where wait_event = 'SyncRep'"))


def test_a_primary_that_is_fenced_off_is_left_for_the_next_host(db, own_server, postgres_server):
    sender = db.sender(f"postgresql://postgres@{HOST}:{own_server.port},{HOST}:{postgres_server.port}/postgres")
    sender.apply(insert(1))
    db.sql("alter system set default_transaction_read_only = on")
    db.sql("select pg_reload_conf()")
    wait_until(lambda: db.sql("show transaction_read_only") == [("on",)])
    with pytest.raises(StoreUnavailable, match="read-only"):
        wait_until(lambda: not sender.exchange())
    sender.apply(insert(2))
    assert db.sender(postgres_server.url).lane("ready", "mail") == ids(2)


def test_running_out_of_connections_is_an_outage(db):
    db.sql(f"create role {db.namespace} login connection limit 0")
    with pytest.raises(StoreUnavailable, match="too many connections"):
        db.sender(f"{db.url}?user={db.namespace}").exchange()


def test_a_full_disk_stores_nothing_and_says_so(db, own_server):
    sender = db.sender()
    sender.apply(Put("kept", b"value"))
    sender.close()
    [(path,)] = db.sql(f"select pg_relation_filepath('{db.schema}.jobs')")
    own_server.stop()
    (own_server.data / path).unlink()
    os.symlink("/dev/full", own_server.data / path)
    own_server.start()
    with pytest.raises(StoreFull, match="No space left"):
        sender.exchange(Put("lost", b""), insert(1))
    assert [record.key for record in sender.read(RecordsByPrefix("", 10))] == ["kept"]
    assert sender.counts() == {}


def test_a_role_needs_only_a_schema_of_its_own(db):
    db.sql(f"create role {db.namespace} login")
    sender = db.sender(f"{db.url}?user={db.namespace}")
    with refused_for_good("CREATE on the database"):
        sender.exchange()
    db.sql(f"create schema {db.schema} authorization {db.namespace}")
    sender.apply(insert(1))


@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
def test_unusual_defaults_change_nothing(db, isolation):
    url = db.create(default_transaction_isolation=isolation, search_path="nowhere", bytea_output="escape")

    def count(sender):
        for _ in range(40):
            wait_until(lambda: not sender.exchange(Add("counter", 1)).refusals)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, [db.sender(url) for _ in range(4)]))
    assert db.sender(url).record("counter").count == 160


def test_a_database_that_cannot_hold_every_name_is_refused(db):
    with refused_for_good("LATIN1"):
        db.sender(db.create("encoding LATIN1 locale_provider libc template template0")).exchange()


@pytest.mark.parametrize("namespace", ["public", "user", "pg_catalog", "duly"])
def test_a_namespace_may_be_a_name_that_postgres_reserves(server, namespace):
    with closing(Sender(open_store(server.url, namespace))) as sender:
        sender.apply(Put("key", b"value"))
        assert sender.record("key").value == b"value"


def test_a_dropped_schema_is_made_again(db):
    sender = db.sender()
    sender.apply(insert(1))
    db.sql(f"drop schema {db.schema} cascade")
    with pytest.raises(StoreUnavailable):
        sender.exchange(insert(2))
    assert sender.connection.exchange(sender.last).refusals == {}
    assert sender.lane("ready", "mail") == ids(2)


@pytest.mark.slow
def test_a_locked_table_is_an_outage_that_leaves_no_session_waiting(db):
    sender = db.sender()
    sender.apply()
    with psycopg.connect(db.url) as migration:
        migration.execute(f"lock {db.schema}.receipts")
        with pytest.raises(StoreUnavailable):
            sender.exchange(insert(1))
        wait_until(lambda: not db.wait_events())
    assert sender.counts() == {}


@pytest.mark.parametrize("separator", "\t\n\r\f")
@pytest.mark.parametrize("field", ["queue", "task", "place", "label", "tenant"])
def test_a_name_cannot_pass_for_other_writes(db, field, separator):
    with pytest.raises(InvalidValue, match="control character"):
        db.sender().exchange(insert(1, **{field: f"a{separator}b"}))


@pytest.fixture
def shorten_timeout(monkeypatch):
    return lambda: monkeypatch.setattr("duly.store.postgres.wire.SILENCE_TIMEOUT", 0.2)


@pytest.mark.parametrize("size", [1, 2**24], ids=["small", "large"])
def test_an_exchange_on_a_silent_connection_ends(db, shorten_timeout, monkeypatch, size):
    with Proxy(db.server) as proxy:
        sender = db.sender(proxy.url)
        sender.apply()
        proxy.silence()
        shorten_timeout()
        with pytest.raises(StoreUnavailable, match="did not answer"):
            sender.exchange(insert(1, body=bytes(size)))
        monkeypatch.undo()
        assert sender.connection.exchange(sender.last).refusals == {}
        assert sender.lane("ready", "mail") == ids(1)


def snapshots(db):
    """Return how many sessions hold a snapshot, and last ran an exchange in this schema."""
    mentions = f"position('{db.schema}.exchange' in query) > 0 and pid <> pg_backend_pid()"
    return db.sql(f"select count(*) from pg_stat_activity where backend_xmin is not null and {mentions}")[0][0]


@pytest.mark.slow
def test_a_session_left_in_mid_request_is_ended_by_anyones_pruning(db, shorten_timeout, monkeypatch):
    """Such a session would keep vacuum from removing anything. A caller's own session is never ended."""
    other = db.sender()
    other.apply()
    with Proxy(db.server) as proxy, ThreadPoolExecutor(1) as pool:
        callers = db.connect(proxy.url)
        within = db.store().within(callers)
        within.exchange(Exchange("", 0, 1, [Put("first", b"")]))
        proxy.strand_next_request(b"second", before=DESCRIBE)
        stuck = pool.submit(within.exchange, Exchange("", 0, 3, [Put("second", b"")]))
        wait_until(lambda: snapshots(db) == 1)
        sender = db.sender(proxy.url)
        sender.apply()
        proxy.strand_next_request(b"stranded", before=DESCRIBE)
        shorten_timeout()
        with pytest.raises(StoreUnavailable, match="did not answer"):
            sender.exchange(Put("stranded", b""))
        monkeypatch.undo()
        wait_until(lambda: snapshots(db) == 2)
        wait_until(lambda: other.exchange(prune=1) and snapshots(db) < 2)
        assert db.sql(f"select state from pg_stat_activity where pid = {callers.info.backend_pid}") == [("active",)]
        proxy.cut()
        assert stuck.exception()


@pytest.mark.slow
def test_a_slow_upload_is_not_taken_for_a_lost_client(db, shorten_timeout, monkeypatch):
    """With this default, as behind a pooler, the statement has begun by the time that its arguments come."""
    url = db.create(default_transaction_isolation="repeatable read")
    waiting = f"from pg_stat_activity where state = 'active' and query like '/* {db.schema} */%'"
    with Proxy(db.server) as proxy:
        sender = db.sender(url.replace(f":{db.server.port}/", f":{proxy.port}/"))
        sender.apply()
        proxy.strand_next_request(b"unsent", before=b"unsent")
        shorten_timeout()
        with pytest.raises(StoreUnavailable, match="did not answer"):
            sender.exchange(Put("unsent", b""))
        monkeypatch.undo()
        (upload,) = wait_until(lambda: db.sql(f"select pid {waiting} and query_start < now() - interval '2.1 s'"))
        assert db.sql(f"select {db.schema}.end_stranded_sessions()", url) == [(True,)]
        assert sender.connection.exchange(sender.last).refusals == {}
        assert upload in db.sql(f"select pid {waiting}")


@pytest.mark.parametrize("leg", ["request", "reply"])
@pytest.mark.slow
def test_a_resend_is_not_kept_waiting_by_the_session_that_lost_its_client(db, leg):
    """The old session has done the work, and holds its locks until it can commit."""

    def resend():
        with suppress(StoreUnavailable):
            return sender.connection.exchange(sender.last)

    with Proxy(db.server) as proxy:
        sender = db.sender(proxy.url)
        sender.apply(insert(1, body=os.urandom(2**24) if leg == "reply" else b""))
        proxy.take_no_replies() if leg == "reply" else proxy.strand_next_request(b"stranded", before=SYNC)
        with pytest.raises(StoreUnavailable, match="did not answer"):
            sender.exchange(Put("stranded", b"", ABSENT), reads=[JobsById(ids(1), bodies=True)])
        assert wait_until(resend, timeout=40).refusals == {}


def test_a_listener_notices_a_silent_connection_and_listens_again(db, shorten_timeout, monkeypatch):
    with Proxy(db.server) as proxy, closing(db.store(proxy.url).listener("work")) as listener:
        assert listener.wait() == [ANYTHING]
        proxy.silence()
        shorten_timeout()
        monkeypatch.setattr("duly.store.postgres.listener._PING_AFTER", 0.1)
        with pytest.raises(StoreUnavailable, match="did not answer"):
            listener.wait()
        monkeypatch.undo()
        assert listener.wait() == [ANYTHING]
        db.sender().apply(wake=["mail"])
        assert listener.wait() == ["mail"]


def test_a_server_that_accepts_and_never_speaks_is_an_outage(db, shorten_timeout):
    with socket.create_server((HOST, 0)) as mute:
        url = f"postgresql://{HOST}:{mute.getsockname()[1]}/shop"
        with closing(db.store(url).listener("work")) as listener, ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(listener.wait)
            with mute.accept()[0]:
                listener.interrupt()
                assert waiting.result() == []
        shorten_timeout()
        with pytest.raises(StoreUnavailable, match="did not answer"):
            db.sender(url).exchange()
