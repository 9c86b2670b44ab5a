"""The audit log: what it records, how it is read and pruned, and how tampering is found."""

import asyncio
import json
import sqlite3
import subprocess
import sys
from collections import Counter
from hashlib import sha256

import pytest

import duly
from duly.client.jobs.queries import records
from duly.features.audit import Audit, blocks, recorder
from duly.model.errors import InvalidOption, StoreError
from duly.model.writes import Delete, Put
from duly.runtime.procedures import Request
from duly.store.batching import request_batcher
from support.waiting import wait_until

on_sqlite = pytest.mark.stores("sqlite")
DAY = 24 * 3600


@pytest.fixture
def app(url, namespace):
    tenants = duly.Tenants({"free": duly.Tier()})
    with duly.App(url, namespace=namespace, audit=Audit(keep=30 * DAY), tenants=tenants) as app:
        yield app


@pytest.fixture
def add(app):
    return app.task(lambda a, b=0: a + b, name="add")


def log(app, job=None):
    """Oldest first."""
    return app.audit.entries(10_000, job=job).entries[::-1]


def actions(app, job=None):
    return [entry.action for entry in log(app, job)]


def stored(app, prefix=blocks.PREFIX):
    return app.core.client.run(records(prefix))


def commit(app, *writes):
    app.core.client.batcher.call(Request(writes))


def problems(app, head=None):
    return [(problem.number, problem.kind) for problem in app.audit.verify(head).problems]


def duly_command(*words):
    return subprocess.run([sys.executable, "-m", "duly", *words], capture_output=True, text=True, check=False)


def test_a_jobs_life_is_recorded_without_its_data(app, jobs):
    @app.task(name="charge", queue="bank", retry=1)
    def charge(card: str) -> str:
        if not duly.current().state:
            duly.current().save(card)
            raise duly.Snooze(5)
        if duly.current().attempt < 3:
            raise ValueError(card)
        return card

    job = charge.using(meta={"card": "s3cret"}, label="s3cret", key="s3cret").enqueue("s3cret")
    jobs.advance(60)
    with app.audit.acting_as("web:ada"):
        app.retry(job.id)
    jobs.drain()
    with app.audit.acting_as("cli:bo"):
        app.remove(job.id)
    entries = log(app, job.id)
    assert [(each.action.removeprefix("job."), each.actor.partition(":")[0]) for each in entries] == [
        *[(action, "process") for action in ("enqueued", "snoozed", "retrying", "dead")],
        ("revived", "web"),
        ("done", "process"),
        ("removed", "cli"),
    ]
    assert entries[3].details == {"attempt": 2, "reason": "FAILED", "error": "ValueError"}
    assert (entries[-1].task, entries[-1].queue, entries[-1].at) == ("charge", "bank", jobs.now)
    assert not any(b"s3cret" in record.value for record in stored(app))
    assert app.audit.verify().ok


@on_sqlite
def test_jobs_that_keepers_make_and_end_are_recorded(app, add, jobs):
    @app.batch(size=2, window=1)
    def gather(items: list[int]) -> None: ...

    @app.workflow
    async def flow(flow: duly.Flow) -> int:
        return await flow.run(add.bind(1))

    late = app.task(lambda: None, name="late", urgency=duly.Urgency(on_miss="dead"), queue="stopped")
    app.pause("stopped")
    late.using(deadline=5).enqueue()
    app.schedules.add("often", add.bind(2), every=50)
    flow.enqueue(), gather.enqueue(1), gather.enqueue(2)
    add.using(key="k", delay=1).enqueue(3), add.using(key="k").enqueue(4)
    add.using(key="k", on_conflict="replace").enqueue(5)
    jobs.advance(50)
    everyone = list(app.jobs())
    assert len(everyone) == 9
    for job in everyone:
        assert actions(app, job.id) == ["job.enqueued", "job.merged" if job.merged_into else f"job.{job.state}"]
    assert sum(entry.job is not None for entry in log(app)) == 18


@on_sqlite
def test_an_entry_commits_or_rolls_back_with_the_callers_transaction(app, add, url):
    app.counts()
    connection = sqlite3.connect(url.removeprefix("sqlite:///"))
    ids = {}
    for finish in ("rollback", "commit"):
        connection.execute("BEGIN IMMEDIATE")
        ids[finish] = [job.id for job in app.enqueue_many(add.within(connection).bind(n) for n in range(10))]
        getattr(connection, finish)()
    connection.close()
    assert [entry.job for entry in log(app)] == ids["commit"]


@on_sqlite
@pytest.mark.slow
def test_an_offline_job_is_recorded_when_it_is_pushed(url, tmp_path):
    offline = duly.Offline(tmp_path / "outbox.db", auto_sync=False)
    with duly.App(url, audit=True, offline=offline) as app:
        outage = sqlite3.connect(url.removeprefix("sqlite:///"))
        outage.execute("BEGIN EXCLUSIVE")
        with app.audit.acting_as("till:4"):
            kept, dropped = app.send("add"), app.send("add")
        dropped.cancel()
        outage.close()
        assert log(app) == []
        app.offline.push()
        assert [(entry.action, entry.actor) for entry in log(app, kept.id)] == [("job.enqueued", "till:4")]
        assert actions(app, dropped.id) == ["job.enqueued", "job.cancelled"]


@on_sqlite
def test_operators_actions_are_recorded(app, add, tmp_path):
    app.task(lambda: None, name="guarded", breaker=duly.Breaker("bank"))
    with app.audit.acting_as("web:ada"):
        app.pause("mail"), app.resume("mail"), app.dismiss("gone")
        app.schedules.add("daily", add.bind("s3cret"), every=DAY)
        app.schedules.pause("daily"), app.schedules.resume("daily"), app.schedules.run_now("daily")
        app.schedules.remove("daily"), app.schedules.remove("daily"), app.cancel("0" * 24)
        app.breakers.reset("bank")
        app.tenants.set_tier("pro", duly.Tier(weight=5)), app.tenants.override("acme", tier="pro")
        app.inspect.cancel_all(task="add"), app.inspect.retry_all(state="cancelled")
        app.inspect.remove_all(queue="default")
        add.enqueue(1)
        app.transfer.move(other := f"sqlite:///{tmp_path}/other.db")
    assert Counter(actions(app)) == Counter(
        "queue.paused queue.resumed worker.dismissed schedule.added schedule.paused schedule.resumed schedule.run_now "  # noqa: SIM905
        "job.enqueued schedule.removed breaker.reset tenant.tier_set tenant.overridden jobs.cancel_all job.cancelled "
        "jobs.retry_all job.revived jobs.remove_all job.removed job.enqueued store.exported".split()
    )
    assert {entry.actor for entry in log(app)} == {"web:ada"}
    assert log(app)[0].details == {"queue": "mail"}
    assert not any(b"s3cret" in record.value for record in stored(app))
    with duly.App(other, namespace=app.core.client.namespace) as target:
        assert [(each.action, each.actor) for each in log(target)] == [("store.imported", "web:ada")]


@on_sqlite
def test_each_async_task_has_its_own_actor(app, add):
    async def act(name):
        with app.audit.acting_as(name):
            await asyncio.sleep(0)
            return (await add.aenqueue(1)).id, name

    async def main():
        return await asyncio.gather(*[act(f'web:{n}\n"é') for n in range(20)])

    expected = dict(asyncio.run(main()))
    assert {entry.job: entry.actor for entry in log(app)} == expected


def test_pages_cover_the_log_once_newest_first(app, add, jobs):
    handles = app.enqueue_many(add.bind(n) for n in range(600))
    for handle in handles[:5]:
        handle.cancel()
        app.audit.entries(1)
    numbers, page = [], app.audit.entries(101)
    while numbers.extend(entry.number for entry in page.entries) or page.next:
        page = app.audit.entries(101, page.next)
    assert numbers == list(range(605, 0, -1))
    first = app.audit.entries(1, job=handles[3].id)
    second = app.audit.entries(1, first.next, job=handles[3].id)
    assert (first.entries[0].number, second.entries[0].number, second.next) == (604, 4, None)
    assert log(app, 'no"such\x00job') == []


@on_sqlite
def test_nothing_is_stored_when_it_is_off(url, namespace):
    with duly.App(url, namespace=namespace) as app:
        assert not (app.core.hooks.plans_every_enqueue or app.core.hooks.plans_every_move)
        app.audit.follow_store()
        with app.audit.acting_as("cli:ada"):
            app.send("add").cancel(), app.pause("mail")
        assert (log(app), app.audit.verify().waiting, stored(app)) == ([], 0, [])


@on_sqlite
def test_bad_options_are_refused(app):
    for wrong in (
        lambda: duly.App(audit="yes"),
        lambda: Audit(keep=0),
        lambda: app.audit.entries(0),
        lambda: app.audit.entries(after="x"),
        lambda: app.audit.verify("abc"),
        lambda: app.audit.acting_as("").__enter__(),
    ):
        with pytest.raises(InvalidOption):
            wrong()


@pytest.fixture
def chain(app):
    """Three blocks, oldest first, of entries 1 to 5, 6 to 10 and 11 to 15."""
    for _ in range(3):
        for _ in range(5):
            app.send("add")
        app.audit.entries()
    return stored(app, blocks.BLOCK)[::-1]


def rewritten(block, edit):
    return Put(block.key, b"\n".join(edit(block.value.split(b"\n"))))


def changed(line):
    return line.replace(b"process:", b"someone:")


@on_sqlite
def test_verify_names_what_was_tampered_with(app, chain):
    oldest, middle, newest = chain
    for write, expected in [
        (rewritten(middle, lambda at: [*at[:2], changed(at[2]), *at[3:]]), (7, "edited")),
        (rewritten(newest, lambda at: [*at[:5], changed(at[5])]), (15, "edited")),
        (rewritten(middle, lambda at: [*at[:3], b"\xff", *at[4:]]), (8, "edited")),
        (rewritten(middle, lambda at: [*at, at[5]]), (11, "edited")),
        (rewritten(middle, lambda at: [*at[:3], *at[4:]]), (8, "removed")),
        (rewritten(middle, lambda at: at[:5]), (10, "removed")),
        (rewritten(oldest, lambda at: [at[0], *at[2:]]), (1, "removed")),
        (rewritten(middle, lambda at: [at[0], at[1], at[3], at[2], *at[4:]]), (7, "reordered")),
        (rewritten(newest, lambda at: at[:4]), (14, "truncated")),
        (
            rewritten(middle, lambda at: [*at[:5], *blocks.numbered(10, [changed(blocks.event_of(at[5]))])]),
            (6, "edited"),
        ),
        (Delete(oldest.key), (1, "removed")),
        (Delete(middle.key), (6, "removed")),
        (Delete(newest.key), (11, "truncated")),
        (Delete(blocks.HEAD), (1, "truncated")),
    ]:
        before = stored(app)
        commit(app, write)
        assert problems(app) == [expected]
        commit(app, *[Put(record.key, record.value) for record in before])
    assert problems(app) == []
    commit(app, rewritten(newest, lambda at: [*at[:5], b"15 ?"]))
    with pytest.raises(StoreError, match="duly audit verify"):
        app.audit.entries()


@on_sqlite
def test_a_head_that_is_kept_elsewhere_shows_a_log_that_was_rehashed_or_rolled_back(app, chain):
    kept, newest = app.audit.verify().head, chain[-1]
    assert kept == f"15:{sha256(newest.value).hexdigest()}"
    app.send("add"), app.audit.entries()
    assert problems(app, kept) == []

    back = blocks.Head(10, newest.value[:64].decode())
    commit(app, Delete(newest.key), Delete(blocks.block_key(16)), Put(blocks.HEAD, blocks.encode(back)))
    assert (problems(app), problems(app, kept)) == ([], [(11, "truncated")])
    app.enqueue_many(map(app.task(lambda n: None, name="other").bind, range(9))), app.audit.entries()
    assert (problems(app), problems(app, kept)) == ([], [(15, "differs")])


def test_old_entries_are_pruned_and_the_rest_still_verify(app, add, jobs):
    old = app.enqueue_many(add.using(delay=100 * DAY).bind(n) for n in range(2600))
    jobs.advance(20 * DAY)
    kept = app.audit.verify().head
    app.pause("young")
    jobs.advance(11 * DAY)
    app.pause("new")
    jobs.advance(1)
    report = app.audit.verify(kept)
    assert (report.ok, report.first, report.waiting) == (True, 2601, 0)
    assert actions(app) == ["queue.paused", "queue.paused", "audit.pruned", "audit.pruned"]
    assert log(app, old[0].id) == stored(app, blocks.index_prefix(old[0].id)) == []

    head = blocks.decode_head(stored(app, blocks.HEAD)[0].value)
    head.first += 1
    commit(app, Delete(blocks.block_key(2601)), Put(blocks.HEAD, blocks.encode(head)))
    assert problems(app) == [(2601, "removed")]


def test_workers_that_are_killed_lose_and_repeat_no_entry(project):
    shop = project.module("@app.task\ndef pack(n): time.sleep(0.002)", audit=True, lease=0.5)
    app, workers = shop.app, [project.work(concurrency=4) for _ in range(2)]
    for worker in workers:
        worker.ready()
    ids = [job.id for job in app.enqueue_many(shop.pack.bind(n) for n in range(1500))]
    wait_until(lambda: app.audit.verify().last > 1500)
    workers[0].kill()
    wait_until(lambda: app.audit.entries(1) and app.counts()["done"] == 1500)
    entries = log(app)
    for action in ("job.enqueued", "job.done"):
        assert sorted(entry.job for entry in entries if entry.action == action) == ids
    assert app.audit.verify().ok


@on_sqlite
def test_cancelling_a_running_job_names_who_asked(app, jobs):
    @app.task
    def long() -> None:
        with app.audit.acting_as("web:ada"):
            app.cancel(duly.current().id)

    long.enqueue()
    jobs.drain()
    assert actions(app) == ["job.enqueued", "job.cancel_requested", "job.cancelled"]
    assert log(app)[1].actor == "web:ada"


@on_sqlite
def test_the_commands_and_an_operator_with_only_a_url(app, add, url, namespace):
    store, job = ["--url", url, "--namespace", namespace], add.enqueue(1)
    assert duly_command("cancel", job.id, *store).returncode == 0
    assert "waiting to be chained: 2" in duly_command("audit", "verify", *store).stdout
    newest = json.loads(duly_command("audit", "list", "--json", "--limit", "1", *store).stdout)
    assert (newest["action"], newest["actor"][:4]) == ("job.cancelled", "cli:")
    (block,) = stored(app, blocks.BLOCK)
    commit(app, rewritten(block, lambda at: [at[0], changed(at[1]), at[2]]))
    failed = duly_command("audit", "verify", *store)
    assert (failed.returncode, failed.stdout.splitlines()[0]) == (1, "EDITED: entry 1 has been changed.")


@pytest.mark.stores("redis")
def test_an_outage_starts_no_log_in_a_store_that_has_none(own_server, monkeypatch):
    monkeypatch.setattr(recorder, "_ASK_AGAIN", 0)
    monkeypatch.setattr(request_batcher, "RETRY_TIMEOUT", 0.05)
    with duly.App(own_server.url) as tool, tool.audit.acting_as("cli:ada"):
        tool.audit.follow_store()
        tool.pause("mail")
        own_server.stop()
        assert tool.core.ports.audit("queue.resumed", None, {}) == ()


@on_sqlite
def test_a_record_that_duly_did_not_write_is_named(url):
    with duly.App(url, audit=True) as app:
        app.core.client.batcher.call(Request([Put("~audit:block:0zz", b"")]))
        with pytest.raises(duly.StoreError, match=r"tampered with.*0zz"):
            app.audit.verify()
