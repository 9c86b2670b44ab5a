"""The store works behind PgBouncer, which may run each transaction in a different session."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from duly.model.errors import StoreError, StoreUnavailable
from duly.store.contract import ANYTHING
from support.notifications import NotificationCollector
from support.pgbouncer import PgBouncer, pgbouncer  # noqa: F401
from support.postgres import Database
from support.sender import claim, ids, ids_of, insert, move
from support.waiting import wait_until

pytestmark = pytest.mark.stores("postgres")


@pytest.fixture
def db(store_kind, pgbouncer, namespace):  # noqa: F811
    with Database(pgbouncer, namespace) as db:
        yield db


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
def test_every_job_is_claimed_once(db, isolation):
    url = db.create(default_transaction_isolation=isolation)

    def work(worker, first):
        taken, holding = [], []
        for number in range(first, first + 50):
            changes = insert(number), *(move(job, "done") for job in holding)
            holding = worker.apply(*changes, claim=claim("mail", limit=2), wake=["mail"]).jobs
            taken += holding
        return taken

    with ThreadPoolExecutor(4) as pool:
        taken = [job for jobs in pool.map(work, [db.sender(url) for _ in range(4)], range(0, 200, 50)) for job in jobs]
    assert sorted(ids_of(taken + db.sender(url).take("mail", limit=200))) == ids(*range(200))


def test_sessions_are_left_as_they_were_found(db):
    db.sender().apply(insert(1), wake=["mail"])
    with closing(db.store().listener("work")) as listener:
        listener.wait()
    for _ in range(4):
        assert db.sql("select name from pg_settings where source = 'session' and name <> 'application_name'") == []
        assert db.sql("select name from pg_prepared_statements") == []
        assert db.sql(f"select c from pg_listening_channels() c where c like '{db.schema}%'") == []


def test_a_listener_finds_that_it_cannot_listen_and_polls(db):
    with closing(db.store().listener("work")) as listener:
        assert [listener.wait() for _ in range(3)] == [[ANYTHING]] * 3
        listener.interrupt()
        assert listener.wait() == []


def test_a_listener_listens_in_session_mode(db, postgres_server):
    with (
        PgBouncer(postgres_server, pool_mode="session") as pooler,
        NotificationCollector(db.store(pooler.url).listener("work")) as collector,
    ):
        db.sender().apply(wake=["mail"])
        collector.wait_for("mail")
        assert collector.notifications == {"mail"}


def test_a_transaction_through_the_pooler_is_one_on_the_same_database(db, postgres_server):
    sender, caller = db.sender(postgres_server.url), db.connect()
    transaction = db.store(postgres_server.url).within(caller)
    for number in range(8):  # more than it takes psycopg to prepare a statement
        transaction.exchange(sender.prepare(insert(number)))
        caller.commit()
    assert sender.lane("ready", "mail") == ids(*range(8))


def test_a_missing_database_is_no_outage(db):
    with pytest.raises(StoreError, match="does not exist") as caught:
        db.sender(f"{db.url}_missing").exchange()
    assert type(caught.value) is StoreError


def test_a_restart_of_the_pooler_is_an_outage(db):
    sender = db.sender()
    sender.apply(insert(1))
    db.server.kill()
    with pytest.raises(StoreUnavailable):
        sender.exchange(insert(2))
    db.server.start()
    wait_until(lambda: sender.connection.exchange(sender.last))
    assert sender.lane("ready", "mail") == ids(1, 2)
