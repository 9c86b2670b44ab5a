"""Jobs that are enqueued inside `atomic()` for a store elsewhere, through real kills and outages."""

import sqlite3
from contextlib import closing

import pytest

import duly
from support.servers import RedisServer
from support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("redis_server")  # it skips them where Redis is not installed

IMPORTS = """
import os, signal, time
import duly
from django.db import connection, connections, transaction
from probe.tasks import *
"""


def use_store(shop, url, *lines, namespace="duly"):
    shop.configure(f"OPTIONS |= {{'url': {url!r}, 'namespace': {namespace!r}}}", *lines)


def rows_left(shop, file="db.sqlite3"):
    with closing(sqlite3.connect(shop.folder / file)) as connection:
        return connection.execute("select count(*) from duly_outbox").fetchall()[0][0]


KILLS = """
def die_at(statement):
    def wrapper(execute, sql, *rest):
        if sql.startswith(statement):
            os.kill(os.getpid(), signal.SIGKILL)
        return execute(sql, *rest)
    return wrapper

def before_the_commit():
    with transaction.atomic():
        tell.enqueue("uncommitted")
        os.kill(os.getpid(), signal.SIGKILL)

def after_the_commit():
    with connection.execute_wrapper(die_at("SELECT")), transaction.atomic():
        tell.enqueue("unsent")

def after_the_store():
    with connection.execute_wrapper(die_at("DELETE")), transaction.atomic():
        tell.enqueue("sent")

def between_two_commits():
    with transaction.atomic("other"):
        with transaction.atomic():
            tell.enqueue("half-committed")
        os.kill(os.getpid(), signal.SIGKILL)

def after_two_commits():
    with connections["other"].execute_wrapper(die_at("SELECT")), transaction.atomic("other"), transaction.atomic():
        tell.enqueue("twice-committed")

for story in before_the_commit, after_the_commit, after_the_store, between_two_commits, after_two_commits:
    if not os.fork():
        story()
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL
"""


@pytest.mark.slow
def test_a_kill_at_any_point_neither_loses_nor_repeats_a_job(shop, redis_server, namespace):
    use_store(shop, redis_server.url, namespace=namespace)
    shop.migrate()
    shop.shell(IMPORTS + KILLS)
    assert (rows_left(shop), rows_left(shop, "other.sqlite3")) == (2, 1)
    with duly.App(redis_server.url, namespace=namespace) as no_sweeper:
        no_sweeper.task(lambda text: shop.note(text), name="probe.tasks.tell")
        no_sweeper.work(burst=True)
        [done] = no_sweeper.jobs()
        assert no_sweeper.remove(done.id)
    assert [worker.wait(60) for worker in [shop.manage("duly_worker", "--burst") for _ in range(2)]] == [0, 0]
    assert sorted(shop.lines()) == ["sent", "twice-committed", "unsent"]
    assert (rows_left(shop), rows_left(shop, "other.sqlite3")) == (0, 0)


OUTAGE = """
from asgiref.sync import async_to_sync

with transaction.atomic():
    tell.using(key="held", delay=600).enqueue("key owner")
files.note("connected", to="steps")
files.hold("down")

with transaction.atomic():
    transaction.on_commit(lambda: files.note("callback", to="steps"))
    first, result = tell.enqueue("private"), tell_once.enqueue("once")
    tell_once.enqueue("once")
    async_to_sync(tell.aenqueue)("async")
    tell.using(key="held").enqueue("duplicate")
    refused = tell.using(key="held", on_conflict="raise").enqueue("refused")
    members, flow = app.enqueue_many([gather.bind("key", 1), gather.bind("key", 2)]), checkout.enqueue("key")
    paid.send("key", "paid")
began = time.monotonic()
with transaction.atomic():
    last = tell.enqueue("later")
assert time.monotonic() - began < 3, "it has waited for the store again"
files.note("committed", to="steps")
files.hold("swept")

assert [each.result(30) for each in (first, members[0], flow, last)] == ["private", 3, "paid 4", "later"]
assert app.get(refused.id).error.type.endswith("DuplicateJob")
result.refresh()
"""


@pytest.mark.slow
def test_jobs_wait_out_an_outage_and_workers_send_each_once(shop):
    with RedisServer() as server:
        use_store(shop, server.url)
        shop.migrate()
        workers = [shop.manage("duly_worker") for _ in range(2)]
        producer = shop.manage("shell", "-c", IMPORTS + OUTAGE)
        shop.wait_for_lines(1, of="steps")
        assert all(worker.ready() for worker in workers)
        server.kill()
        shop.release("down")
        assert shop.wait_for_lines(3, of="steps") == ["connected", "callback", "committed"]
        assert rows_left(shop) == 11
        server.start()
        wait_until(lambda: rows_left(shop) == 0, 30)
        shop.release("swept")
        assert producer.wait(60) == 0
        shop.wait_for_lines(4)
        assert [worker.stop() for worker in workers] == [0, 0]
    assert sorted(shop.lines()) == ["async", "later", "once", "private"]
    assert "a worker will send what stays in the outbox (job " in producer.log
    assert not any("private" in each.log for each in (producer, *workers))


def test_the_outbox_scenarios_with_no_worker_running(shop, on_postgres, redis_server, namespace):
    use_store(shop, redis_server.url, on_postgres, namespace=namespace)
    shop.migrate()
    shop.pytest("check_outbox.py")


REFUSED = """
try:
    with transaction.atomic():
        Order.objects.create()
        tell.enqueue("kept")
except duly.StoreError as error:
    print(Order.objects.count(), "order.", error, *error.__notes__)
"""


@pytest.mark.slow
def test_a_store_that_refuses_jobs_tells_the_caller_and_gets_them_once_it_accepts(shop):
    with RedisServer("--appendonly", "no") as server:
        use_store(shop, server.url)
        shop.migrate()
        log = shop.shell(IMPORTS + REFUSED)
        assert "1 order." in log
        assert "appendonly yes" in log
        assert "Your transaction has committed. This waits in the outbox" in log
        use_store(shop, f"{server.url}?volatile=true")
        shop.run("manage.py", "duly_worker", "--burst")
    assert shop.lines() == ["kept"]


UNMIGRATED = """
for alias in "default", "other":
    try:
        with transaction.atomic(alias):
            tell.enqueue("private")
    except duly.DulyError as error:
        print(error)
tell.enqueue("outside")
"""
ROUTER = """
class OnlyDefault:
    def allow_migrate(self, db, app_label, **hints):
        return db == "default"
DATABASE_ROUTERS = [OnlyDefault()]
"""


@pytest.mark.slow
def test_a_database_with_no_outbox_says_how_to_get_one(shop, on_postgres, redis_server, namespace):
    use_store(shop, redis_server.url, on_postgres, ROUTER, namespace=namespace)
    log = shop.shell(IMPORTS + UNMIGRATED)
    assert "cannot enqueue probe.tasks.tell inside atomic()" in log
    assert "Run `manage.py migrate --database default`" in log
    assert 'allow_migrate accept the app "duly"' in log
    assert "private" not in log
    assert shop.run("manage.py", "duly_worker", "--burst").count("has no table duly_outbox") == 1
    assert shop.lines() == ["outside"]


CANCELS = """
import pytest
from asgiref.sync import async_to_sync

with transaction.atomic("other"):
    with transaction.atomic():
        unwritten = tell.enqueue("unwritten")
        assert unwritten.cancel()
with transaction.atomic():
    plain, awaited, restored = tell.enqueue("plain"), tell.enqueue("awaited"), tell.enqueue("restored")
    with pytest.raises(duly.JobNotFound, match="transaction that enqueued it is still open"):
        plain.result(1)
    assert [plain.cancel(), plain.cancel(), async_to_sync(awaited.acancel)()] == [True, False, True]
    with transaction.atomic():
        assert restored.cancel()
        transaction.set_rollback(True)
states = [app.get(each.id).state for each in (unwritten, plain, awaited, restored)]
assert states == ["cancelled", "cancelled", "cancelled", "ready"], states
assert restored.cancel()
"""


def test_a_job_can_be_cancelled_in_the_block_that_enqueued_it(shop, redis_server, namespace):
    use_store(shop, redis_server.url, namespace=namespace)
    shop.migrate()
    shop.shell(IMPORTS + CANCELS)
    assert rows_left(shop) == 0
