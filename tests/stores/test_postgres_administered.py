"""The store works in databases as administrators set them up: with few privileges, publications and timeouts."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import duly
from duly.model.errors import StoreError, StoreUnavailable
from duly.model.writes import ARRIVAL, Post, Put
from formats.dumps import FOLDER, PostgresDump
from formats.sample import NAMESPACE
from support.future import future_duly
from support.postgres import Database
from support.sender import acknowledge, insert, move
from support.servers import PostgresServer
from support.waiting import wait_until

pytestmark = pytest.mark.stores("postgres")

MANUAL = Path(__file__).parents[2] / "docs" / "postgres.md"
NO_EXECUTE = "alter default privileges revoke execute on functions from public"


def grant_as_documented(db, url, schema, role):
    db.sql(f"create role {role} login")
    for grant in re.findall(r"(?m)^GRANT .* TO web;", MANUAL.read_text()):
        db.sql(grant.replace("duly", schema).replace("web", role), url)


def use_every_table(sender):
    sender.apply(insert(1, rank=ARRIVAL), Put("key", b"", expires=-1), Post("kind", "keeper", b""))
    sender.apply(*(move(job, "done") for job in sender.take("mail")), acknowledge(*sender.inboxes("kind"), retire=True))
    sender.now += 5
    assert sender.apply(prune=10).pruned >= 2


def migrate_to_the_future(url, namespace, folder, migration):
    command = [sys.executable, "-m", "duly", "migrate", url, "--namespace", namespace]
    subprocess.run(command, env={"PYTHONPATH": str(future_duly(folder, "postgres", migration))}, check=True)


def needs_version_17(db):
    if int(db.sql("show server_version_num")[0][0]) < 170_000:
        pytest.skip("needs PostgreSQL 17")


def test_the_documented_grants_suffice_where_public_may_execute_nothing(db):
    url = db.create()
    db.sql(NO_EXECUTE, url)
    db.sender(url).apply()
    grant_as_documented(db, url, db.schema, db.namespace)
    use_every_table(db.sender(f"{url}?user={db.namespace}"))


def test_an_upgrade_from_format_1_keeps_the_owner_and_grants_and_works_under_a_publication(db, server):
    url, schema, owner, web = db.create(), f"duly_{NAMESPACE}", f"{db.namespace}_owner", f"{db.namespace}_web"
    db.sql(f"create role {owner} login")
    db.sql(f"grant create on database {url.rpartition('/')[2]} to {owner}")
    PostgresDump(f"{url}?user={owner}").restore((FOLDER / "1" / "postgres.sql").read_text(encoding="utf-8"))
    db.sql(f"revoke execute on all functions in schema {schema} from public", url)
    grant_as_documented(db, url, schema, web)
    db.sql("create publication everything for all tables", url)

    with Database(server, NAMESPACE) as stored:
        with pytest.raises(StoreError, match="duly migrate --sql"):
            stored.sender(f"{url}?user={web}").apply()
        stored.sender(url).apply()  # as the superuser
        use_every_table(stored.sender(f"{url}?user={web}"))
    routines = f"from pg_proc where pronamespace = '{schema}'::regnamespace"
    public = "has_function_privilege('public', oid, 'execute')"
    assert db.sql(f"select distinct proowner::regrole::text, {public} {routines}", url) == [(owner, False)]
    tables = f"from pg_class where relnamespace = '{schema}'::regnamespace"
    assert db.sql(f"select distinct relowner::regrole::text {tables}", url) == [(owner,)]


@pytest.mark.slow
def test_a_migration_outlasts_the_timeouts_grants_its_new_tables_and_drops_old_routines(db, tmp_path):
    url = db.create()
    db.sender(url).apply()
    grant_as_documented(db, url, db.schema, db.namespace)
    db.sql(f"create function {db.schema}.exchange(older integer) returns integer return older", url)
    timeouts = db.sql("select name from pg_settings where name in ('statement_timeout', 'transaction_timeout')")
    options = "%20".join(f"-c{name}%3D1s" for (name,) in timeouts)
    migration = "create table $ns.added (id serial primary key); select pg_sleep(1.2);"
    migrate_to_the_future(f"{url}?options={options}", db.namespace, tmp_path, migration)
    assert db.sql(f"insert into {db.schema}.added default values returning id", f"{url}?user={db.namespace}") == [(1,)]
    assert db.sql(f"select to_regprocedure('{db.schema}.exchange(integer)')", url) == [(None,)]


def test_every_change_can_be_captured(store_kind):
    with PostgresServer(wal_level="logical") as server, Database(server, "captured") as db:
        db.sql("create publication everything for all tables")
        db.sql("select pg_create_logical_replication_slot('capture', 'pgoutput')")
        use_every_table(db.sender())
        db.sql("checkpoint")  # commits that did not wait for the disk are not decoded until they are on it
        options = "'proto_version', '1', 'publication_names', 'everything'"
        changes = f"pg_logical_slot_get_binary_changes('capture', null, null, {options})"
        assert {b"I", b"U", b"D"} <= {data[:1] for (data,) in db.sql(f"select data from {changes}")}
        keyless = (
            "relreplident = 'd' and not exists (select from pg_index where indrelid = pg_class.oid and indisprimary)"
        )
        tables = f"pg_class where relnamespace = '{db.schema}'::regnamespace and relkind = 'r'"
        assert db.sql(f"select relname from {tables} and {keyless}") == []


@pytest.mark.parametrize("setting", ["statement_timeout", "transaction_timeout"])
@pytest.mark.slow
def test_a_timeout_that_cuts_an_exchange_short_is_named_and_can_be_waited_out(db, namespace, setting):
    if setting == "transaction_timeout":
        needs_version_17(db)
    url = db.create()
    db.sender(url).apply()
    limited = f"{url}?options=-c{setting}%3D1s"
    sender, other = db.sender(limited), db.connect(url)
    sender.apply()
    other.execute(f"lock {db.schema}.receipts")
    with pytest.raises(StoreUnavailable, match=f"{setting} ran out.*ALTER ROLE"):
        sender.exchange(insert(1), insert(2))
    other.rollback()
    assert sender.connection.exchange(sender.last).refusals == {}
    with duly.App(limited, namespace=namespace) as app:
        assert [setting in each.text for each in app.checkup.doctor() if each.check == "timeouts"] == [True]


@pytest.mark.parametrize("setting", ["lock_timeout", "statement_timeout"])
def test_a_timeout_of_the_callers_transaction_is_named(db, app, setting):
    task = app.task(lambda: None, name="work").using(key="k")
    task.within(db.connect()).enqueue()
    with pytest.raises(StoreUnavailable, match=f"{setting} ran out"):
        task.within(db.connect(options=f"-c{setting}=500")).enqueue()


@pytest.mark.parametrize("setting", ["idle_session_timeout", "idle_in_transaction_session_timeout"])
@pytest.mark.slow
def test_an_idle_timeout_is_named_and_costs_an_enqueue_on_dulys_own_connection_nothing(db, namespace, setting):
    url = f"{db.url}?application_name={namespace}&options=-c{setting}%3D700"
    sessions = f"select pid from pg_stat_activity where application_name = '{namespace}'"
    with duly.App(url, namespace=namespace) as app:
        task = app.task(lambda: None, name="work")
        task.enqueue()
        if setting == "idle_session_timeout":
            sender = db.sender(url)
            sender.apply()
            wait_until(lambda: not db.sql(sessions))
            attempt = sender.apply
        else:
            task.within(caller := db.connect(url)).enqueue()
            wait_until(lambda: not db.sql(f"{sessions} and pid = {caller.info.backend_pid}"))
            attempt = task.within(caller).enqueue
        with pytest.raises(StoreUnavailable, match=f"{setting} ran out"):
            attempt()
        task.enqueue()
        assert app.counts()["ready"] == 2


def test_a_full_notification_queue_is_named_and_fails_no_enqueue_and_no_commit(db, caplog):
    needs_version_17(db)
    with PostgresServer(max_notify_queue_pages=64) as server, Database(server, "duly") as db, duly.App(db.url) as app:
        stuck = db.connect(autocommit=True)
        stuck.execute("listen elsewhere")
        stuck.execute("begin")
        for size in (7900, 1):
            with pytest.raises(Exception, match="too many notifications"):
                wait_until(lambda size=size: db.sql(f"notify elsewhere, '{'x' * size}'"))
        task, caller = app.task(lambda: 7, name="work"), db.connect()
        handles = [task.enqueue(), task.within(caller).enqueue()]
        caller.commit()
        app.work(burst=True)
        assert [handle.result(0) for handle in handles] == [7, 7]
        assert "notification queue of" in caplog.text
        assert [each.level for each in app.checkup.doctor() if each.check == "notifications"] == ["warning"]
