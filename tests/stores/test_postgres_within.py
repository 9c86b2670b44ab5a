"""Exchanges inside the caller's transaction commit with it, and block others only where they have written."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from psycopg.rows import dict_row, scalar_row

from duly.model.errors import InvalidOption
from duly.model.reads import JobsById
from duly.model.writes import ABSENT, Add, Post, Put, Refusal
from support.notifications import NotificationCollector
from support.sender import acknowledge, bodies_of, claim, ids, ids_of, insert, job_id, keys_of, move
from support.waiting import wait_until

pytestmark = pytest.mark.stores("postgres")
BUSY = Refusal(busy=True)
SETTINGS = "select array_agg(setting) from pg_settings where name !~ '^plpgsql'"


@pytest.fixture
def sender(db):
    return db.sender()


@pytest.fixture
def within(db, sender):
    store = db.store()
    return lambda given, *changes, **fields: store.within(given).exchange(sender.prepare(*changes, **fields))


@pytest.mark.parametrize("commit", [True, False])
def test_writes_commit_or_roll_back_with_the_caller(db, sender, within, commit):
    sender.apply(insert(1))
    (running,) = sender.take("mail")
    caller = db.connect()
    writes = insert(2), Put("unique", b"2", ABSENT), Post("limit", "keeper", b"hello"), Add("quota", 3, cap=5)
    assert within(caller, writes, move(running, "done")).refusals == {}
    assert sender.counts() == {("mail", "send", "running"): 1}
    if commit:
        caller.commit()
        assert sender.counts() == {("mail", "send", "done"): 1, ("mail", "send", "ready"): 1}
        assert (sender.record("unique").value, sender.record("quota").count) == (b"2", 3)
        assert bodies_of(*sender.inboxes("limit")) == [b"hello"]
    else:
        caller.rollback()
        assert sender.counts() == {("mail", "send", "running"): 1}
        assert (sender.record("unique"), sender.record("quota"), sender.inboxes("limit")) == (None, None, [])


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read", "serializable"])
def test_the_tables_are_made_on_first_use_and_outlive_a_rollback(db, sender, within, isolation):
    caller = db.connect()
    caller.execute(f"set transaction isolation level {isolation}")
    caller.execute("select from pg_class")
    assert ids_of(within(caller, insert(1), reads=[JobsById(ids(1))]).reads[0]) == ids(1)
    caller.rollback()
    within(caller, insert(2))
    caller.commit()
    assert sender.lane("ready", "mail") == ids(2)


@pytest.mark.parametrize(
    "options",
    [{"row_factory": dict_row}, {"row_factory": scalar_row}, {"cursor_factory": psycopg.ClientCursor}],
    ids=["dict", "scalar", "client"],
)
def test_any_psycopg_transaction_will_do_and_is_left_as_it_was(db, sender, within, options):
    caller = db.connect(options="-c lock_timeout=1min -c search_path=nowhere", **options)
    with caller.transaction() as transaction:
        settings = caller.execute(SETTINGS).fetchall()
        within(transaction, insert(1, body=b"\0\xff%s'"))
        assert caller.execute(SETTINGS).fetchall() == settings
    assert sender.job(1).body == b"\0\xff%s'"


def test_an_async_transaction_takes_the_async_call_only(db, sender):
    async def enqueue():
        async with await psycopg.AsyncConnection.connect(db.url, row_factory=dict_row) as caller:
            async with caller.transaction() as transaction:
                await db.store().within(transaction).aexchange(sender.prepare(insert(1)))
            async with caller.transaction(force_rollback=True):
                await db.store().within(caller).aexchange(sender.prepare(insert(2)))
            with pytest.raises(InvalidOption, match="async"):
                db.store().within(caller).exchange(sender.prepare(insert(3)))

    asyncio.run(enqueue())
    assert sender.lane("ready", "mail") == ids(1)


def test_a_database_in_sql_ascii_gives_names_as_text(db):
    url = db.create("encoding SQL_ASCII locale_provider libc template template0")
    exchange = db.sender(url).prepare(insert(1, queue="épée"), reads=[JobsById(ids(1))], wake=["épée"])
    assert db.store(url).within(db.connect(url)).exchange(exchange).reads[0][0].queue == "épée"


@pytest.mark.parametrize("has_tables", [True, False])
def test_another_database_is_refused_and_its_transaction_goes_on(db, within, has_tables):
    other = db.create()
    if has_tables:
        db.sender(other).apply()
    caller = db.connect(other)
    with pytest.raises(InvalidOption, match="not to postgresql://"):
        within(caller, insert(1))
    caller.commit()
    assert db.sender(other).counts() == {}


def test_a_database_is_known_after_a_restart_and_told_from_another_of_its_name(db, own_server, postgres_server, within):
    within(db.connect(autocommit=True), insert(1))
    own_server.stop()
    own_server.start()
    assert list(within(db.connect(), insert(1)).refusals) == [0]
    with pytest.raises(InvalidOption, match="not to postgresql://"):
        within(db.connect(postgres_server.url), insert(2))


def test_what_is_no_open_psycopg_connection_is_refused(db):
    with closing(sqlite3.connect(":memory:")) as other, pytest.raises(InvalidOption, match=r"sqlite3\.Connection"):
        db.store().within(other)
    caller = db.connect()
    caller.close()
    with pytest.raises(InvalidOption, match="closed"):
        db.store().within(caller)


def test_a_refusal_leaves_the_transaction_usable_and_locks_nothing(db, sender, within):
    sender.apply(insert(1), Put("unique", b"1"))
    caller = db.connect()
    refusals = within(caller, (insert(2), Put("unique", b"2", ABSENT)), insert(1), insert(3)).refusals
    assert refusals == {0: Refusal(1, record=sender.record("unique")), 1: sender.refusal(insert(1))}
    sender.apply(Put("unique", b"free"), insert(2, queue="other"))
    caller.commit()
    assert sender.lane("ready", "mail") == ids(1, 3)


def test_a_single_job_is_refused_if_its_id_has_finished_and_otherwise_notifies(db, sender, within):
    sender.apply(insert(1))
    sender.apply(move(*sender.take("mail"), "done"))
    with NotificationCollector(db.store().listener("work")) as work:
        caller = db.connect()
        assert within(caller, insert(1)).refusals == {0: sender.refusal(insert(1))}
        assert within(caller, insert(2), wake=["inside"]).refusals == {}
        caller.commit()
        work.wait_for("inside")
    assert sender.lane("ready", "mail") == ids(2)
    assert sender.counts() == {("mail", "send", "done"): 1, ("mail", "send", "ready"): 1}


def test_a_single_job_and_its_new_record_are_stored_together_or_not_at_all(db, sender, within):
    sender.apply(insert(1), Put("taken", b""))
    caller = db.connect()
    assert within(caller, (insert(1), Put("free", b"one", ABSENT))).refusals[0].write == 0
    assert within(caller, (insert(2), Put("taken", b"two", ABSENT))).refusals[0].write == 1
    assert within(caller, (insert(3), Put("free", b"three", ABSENT))).refusals == {}
    assert sender.exchange((insert(4), Put("free", b"four", ABSENT))).refusals == {0: BUSY}
    caller.commit()
    assert sender.lane("ready", "mail") == ids(1, 3)
    assert sender.record("free").value == b"three"


def test_an_open_transaction_makes_busy_only_what_it_has_written(db, sender, within):
    sender.apply(*map(insert, range(4)), Put("old", b""))
    first, second = sender.take("mail", limit=2)
    caller = db.connect()
    within(caller, move(first, "done"), insert(10), Put("new", b"", ABSENT), Put("old", b""), Post("k", "keeper", b"1"))
    blocked = move(first, "dead"), insert(10), (insert(11), Put("new", b"", ABSENT)), Add("old", 1)
    free = move(second, "done"), insert(12), Put("other", b"", ABSENT), Post("k", "keeper", b"2")
    reply = sender.exchange(*blocked, *free, claim=claim("mail"), reads=[JobsById([first.id], watch=True)], prune=1)
    assert reply.refusals == dict.fromkeys(range(len(blocked)), BUSY)
    assert ids_of(reply.jobs) == ids(2, 3, 12)
    assert sender.connection.exchange(sender.last).refusals == reply.refusals
    caller.commit()
    refusals = sender.exchange(*blocked).refusals
    assert list(refusals) == [0, 1, 2]
    assert BUSY not in refusals.values()


def test_a_free_key_gets_through_among_hundreds_that_are_locked(db, sender, within):
    locked = [Put(f"key {number}", b"", ABSENT) for number in range(300)]
    within(db.connect(), *locked)
    wait_until(lambda: 300 not in sender.exchange(*locked, Put("key free", b"", ABSENT)).refusals)
    assert sender.record("key free")


def test_a_message_that_commits_after_its_keeper_retires_is_delivered(db, sender, within):
    sender.apply(Post("k", "keeper", b"first"))
    caller = db.connect()
    within(caller, Post("k", "keeper", b"late"))
    sender.apply(acknowledge(*sender.inboxes("k"), retire=True))
    caller.commit()
    assert bodies_of(*sender.inboxes("k")) == [b"late"]


def test_a_keeper_whose_record_is_locked_holds_up_no_other(db, sender, within):
    sender.apply(Post("k", "locked", b""), Post("k", "free", b""))
    caller = db.connect()
    within(caller, Put("locked", b"state", ABSENT))
    assert keys_of(sender.inboxes("k")) == ["free"]
    caller.commit()
    assert [inbox.record.value for inbox in sender.inboxes("k")] == [b"state"]


@pytest.mark.parametrize("write", [insert(1), Put("unique", b"", ABSENT)], ids=["job", "record"])
@pytest.mark.parametrize("commit", [True, False])
def test_a_second_caller_waits_for_the_first(db, within, write, commit):
    first, second = db.connect(), db.connect()
    within(first, write)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(within, second, write)
        wait_until(db.wait_events)
        first.commit() if commit else first.rollback()
        assert [refusal.busy for refusal in reply.result().refusals.values()] == ([False] if commit else [])


def test_a_conflict_that_the_snapshot_hides_is_a_serialization_failure(db, sender, within):
    sender.apply()
    caller = db.connect()
    caller.execute("set transaction isolation level repeatable read; select")
    sender.apply(Put("unique", b""))
    with pytest.raises(psycopg.errors.SerializationFailure):
        within(caller, Put("unique", b"", ABSENT))


def test_notifications_wait_for_the_commit(db, sender, within):
    sender.apply(insert(1))
    (running,) = sender.take("mail")
    with (
        NotificationCollector(db.store().listener("work")) as work,
        NotificationCollector(db.store().listener("results")) as results,
    ):
        caller = db.connect()
        within(caller, move(running, "done"), wake=["inside"])
        sender.apply(wake=["outside"], reads=[JobsById(ids(1), watch=True)])
        work.wait_for("outside")
        assert (work.notifications, results.notifications) == ({"outside"}, set())
        caller.commit()
        work.wait_for("inside")
        results.wait_for(job_id(1))
