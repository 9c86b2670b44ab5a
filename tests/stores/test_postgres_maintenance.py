"""The store stays quick and small as it ages, through its plans, clean-up, claim cursors and merged notifications."""

import threading

import pytest

from duly.model.reads import JobsById, JobsInLane, Places, RecordsByKey, RecordsByPrefix
from duly.model.writes import Add, Post, Put, Remove
from duly.store.contract import Claim, Lane
from duly.store.postgres import claim_cursors
from support.notifications import NotificationCollector
from support.sender import START, acknowledge, ids, ids_of, insert, move, tagged
from support.waiting import wait_until

pytestmark = pytest.mark.stores("postgres")
LATER = START + 10**9


def do_everything(sender, number):
    key = f"a{number}"
    sender.apply(insert(number, rank=-1), insert(number + 1, "scheduled", rank=-1), Post("k", key, b"", due=1))
    assert list(sender.exchange(insert(number), Put(key, b"", expect=5)).refusals) == [0, 1]
    reply = sender.apply(claim=Claim("h", [Lane("ready", "mail", "pause")], 2, ["k"], 1))
    assert len(reply.jobs) == 2
    reads = [
        *(JobsById(ids(number), watch=True), tagged("label", "x", 2), tagged("tenant", "x", 2)),
        *(JobsInLane("ready", "mail", 2), JobsInLane("done", "mail", 2), Places("ready", "", 5), Places("done", "", 5)),
        *(RecordsByKey([key]), RecordsByPrefix("", 2)),
    ]
    sender.apply(*(move(job, "done") for job in reply.jobs), acknowledge(*reply.keepers), Add("sum", 1), reads=reads)
    sender.apply(move(sender.job(number), "dead"), prune=2)


@pytest.mark.parametrize("statistics", ["none", "empty", "tiny"])
def test_plans_made_for_empty_tables_read_little_of_full_ones(db, statistics):
    tables = ("jobs", "finished", "records", "messages", "keepers")
    filler, sender = db.sender(), db.sender(f"{db.url}?application_name={db.namespace}")
    filler.apply()
    for table in tables:
        db.sql(f"alter table {db.schema}.{table} set (autovacuum_enabled = off)")
    if statistics == "tiny":
        filler.apply(insert(90), insert(91, "done", due=LATER), Put("r", b""), Post("k", "q", b"", due=LATER))
    if statistics != "none":
        db.sql(f"vacuum analyze {', '.join(f'{db.schema}.{table}' for table in tables)}")
    do_everything(sender, 0)

    row = "n, n, {}, 1, '{}', null, false, '{}' || n, 'mail', 'mail', 'send', 'x', 'x', '', ''"
    for table, columns in {
        "jobs": row.format("n", "ready", "0000000000000000000000001"),
        "finished": row.format(LATER, "done", "0000000000000000000000002"),
        "records": f"1, {LATER}, 0, 'k' || n, ''",
        "messages (due, key, body)": "1, 'a10-backlog', ''",
        "keepers": f"{LATER}, 0, 'k' || n, 'k'",
    }.items():
        db.sql(f"insert into {db.schema}.{table} select {columns} from generate_series(1, 3000) n")
    do_everything(sender, 10)
    sender.close()  # a session reports its figures as it ends

    wait_until(lambda: not db.sql(f"select 1 from pg_stat_activity where application_name = '{db.namespace}'"))
    read = db.sql(
        f"select indexrelname, idx_tup_read from pg_stat_user_indexes where schemaname = '{db.schema}' "
        f"union all select relname, seq_tup_read from pg_stat_user_tables where schemaname = '{db.schema}'"
    )
    assert dict(read)["jobs_by_lane"] > 0
    assert [(name, rows) for name, rows in read if rows > 500] == []


def test_counts_are_added_up_and_old_senders_forgotten(db):
    gone, sender = db.sender(), db.sender()
    gone.apply()
    for number in range(300):
        sender.apply(insert(number))
    db.sql(f"update {db.schema}.receipts set seen = now() - interval '3 hours' where sender = '{gone.name}'")
    sizes = f"select (select count(*) from {db.schema}.tallies), (select count(*) from {db.schema}.receipts)"
    wait_until(lambda: sender.apply(prune=1) and db.sql(sizes) == [(0, 1)])
    assert sender.counts() == {("mail", "send", "ready"): 300}


def test_an_idle_keeper_leaves_no_row(db):
    sender = db.sender()
    sender.apply(Post("k", "keeper", b""))
    sender.apply(acknowledge(*sender.inboxes("k"), retire=True))
    for table in ("messages", "bells", "keepers", "records"):
        assert db.sql(f"select count(*) from {db.schema}.{table}") == [(0,)]


@pytest.mark.parametrize("table", ["jobs", "messages"])
def test_autovacuum_does_not_sleep_on_the_busiest_tables(db, table):
    db.sender().apply(insert(1))
    [(options,)] = db.sql(f"select reloptions from pg_class where oid = '{db.schema}.{table}'::regclass")
    assert "autovacuum_vacuum_cost_delay=0" in options


@pytest.fixture
def busy_worker(db, monkeypatch):
    """A sender with a lasting claim cursor in the lane "mail". Jobs 3 to 5 are past the cursor, and 99 is before it."""
    monkeypatch.setattr(claim_cursors, "_JOBS_IN_EXACT_ORDER", 0)
    monkeypatch.setattr(claim_cursors, "_SEARCH_INTERVAL_FACTOR", 1e9)
    monkeypatch.setattr(claim_cursors, "_LONGEST_SEARCH_INTERVAL", 1000)
    worker = db.sender()
    worker.apply(*(insert(number, rank=number) for number in range(6)))
    worker.take("mail", limit=2)
    worker.apply(insert(99, rank=-1))
    assert ids_of(worker.take("mail", limit=1)) == ids(2)
    return worker


def test_a_job_that_was_passed_over_is_found_once_the_lane_is_no_longer_busy(busy_worker):
    reply = busy_worker.apply(claim=Claim("worker", [Lane("ready", "mail")], 3))
    assert (ids_of(reply.jobs), reply.next_due) == (ids(3, 4, 5), reply.now)
    reply = busy_worker.apply(claim=Claim("worker", [Lane("ready", "mail")], 3))
    assert (reply.jobs, reply.next_due) == ([], reply.now)
    assert ids_of(busy_worker.take("mail")) == ids(99)


def test_a_job_that_was_passed_over_is_found_in_time_though_the_lane_stays_busy(busy_worker, monkeypatch):
    later = claim_cursors.time.monotonic() + 1001
    monkeypatch.setattr(claim_cursors, "time", type("Clock", (), {"monotonic": lambda: later}))
    assert ids_of(busy_worker.take("mail", limit=1)) == ids(99)


def test_a_burst_of_notifications_is_merged_and_its_last_is_sent(db, monkeypatch):
    monkeypatch.setattr("duly.store.postgres.notifier._SHORTEST_INTERVAL", 0.1)
    monkeypatch.setattr("duly.store.postgres.notifier._LONGEST_INTERVAL", 0.1)
    sender, counter = db.sender(), db.connect(autocommit=True)
    counter.execute(f'listen "{db.schema}.work"')
    with NotificationCollector(db.store().listener("work")) as collector:
        for number in range(100):
            sender.apply(wake=[f"queue {number}"])
        collector.wait_for(*(f"queue {number}" for number in range(100)))
    assert 2 <= len(list(counter.notifies(timeout=0.1))) < 50


def test_closing_sends_the_last_notification_and_leaves_no_thread(db, monkeypatch):
    monkeypatch.setattr("duly.store.postgres.notifier._SHORTEST_INTERVAL", 1000)
    sender = db.sender()
    with NotificationCollector(db.store().listener("work")) as collector:
        before = set(threading.enumerate())
        sender.apply(wake=["first"])
        collector.wait_for("first")
        sender.apply(wake=["last"])
        assert set(threading.enumerate()) - before
        sender.close()
        assert not set(threading.enumerate()) - before
        collector.wait_for("last")


def test_the_index_of_a_rare_task_forgets_deleted_jobs(db):
    sender = db.sender()

    def tidy():
        db.sql(f"select setval('{db.schema}.next_tidy', 1)")
        sender.apply(prune=1)
        return [id for (id,) in db.sql(f"select id from {db.schema}.rare_jobs order by id")]

    sender.apply(insert(1), insert(2), insert(3))
    assert tidy() == ids(1, 2, 3)
    sender.apply(Remove(sender.job(1)), insert(4))
    sender.apply(Remove(sender.job(4)))
    assert tidy() == ids(2, 3)


def test_jobs_in_many_places_leave_one_tally(db):
    sender = db.sender()
    sender.apply()  # a sender's first exchange folds the tallies
    sender.apply(*(insert(number, "held", place=f"line {number}") for number in range(100)))
    assert db.sql(f"select jobs from {db.schema}.tallies") == [(100,)]
