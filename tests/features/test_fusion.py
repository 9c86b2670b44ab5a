"""Batch tasks: when members go out, what the fused job gets from them, and what happens when they fail."""

import asyncio
import json
import sys
import threading
from collections import Counter
from dataclasses import dataclass
from datetime import date
from operator import attrgetter

import pytest

import duly
from duly.client.jobs.control import change_job
from duly.model.writes import Move
from support.leftovers import callers_transaction, leftovers


@dataclass
class Click:
    page: str
    day: date


@pytest.fixture
def sent():
    return []


@pytest.fixture
def notify(app, sent):
    @app.batch(size=3, window=5, name="notify")
    def notify(user: str, messages: list[str]) -> int:
        sent.append((user, "".join(messages)))
        return len(messages)

    return notify


@pytest.fixture
def other_app(url, namespace, jobs):
    """Another process's app on the same store, whose clock starts at the same time."""
    with duly.App(url, namespace=namespace) as other, other.testing(url, now=jobs.now) as other.jobs_:
        yield other


def test_a_batch_goes_out_when_its_window_ends(app, jobs, notify, sent):
    first = notify.enqueue("ada", "a")
    jobs.advance(4)
    notify.enqueue("ada", "b")
    lone = asyncio.run(notify.aenqueue("bob", "c"))
    jobs.assert_enqueued(notify, "bob", "c")
    jobs.drain()
    assert (sent, app.counts()["held"]) == ([], 3)
    jobs.advance(1)
    assert sent == [("ada", "ab")]
    jobs.advance(4)
    assert sent == [("ada", "ab"), ("bob", "c")]
    assert (first.result(), lone.result(), leftovers(app)) == (2, 1, [])
    assert notify("eve", ["x", "y"]) == 2


def test_a_full_batch_goes_at_once_and_the_next_has_its_own_window(app, jobs, notify, sent):
    notify.enqueue("ada", "a")
    jobs.advance(4)
    for text in "bcdefg":
        notify.enqueue("ada", text)
    jobs.drain()
    assert sent == [("ada", "abc"), ("ada", "def")]
    jobs.advance(4)
    assert len(sent) == 2
    jobs.advance(1)
    assert (sent[2:], leftovers(app)) == ([("ada", "g")], [])


@pytest.mark.parametrize("size", [7, 1100])
def test_a_backlog_keeps_its_order(app, jobs, size):
    batches = []

    @app.batch(size=size, window=5)
    async def gather(numbers: list[int]) -> None:
        batches.append(numbers)

    app.enqueue_many(gather.using(priority=0).bind(n) for n in range(1200))
    jobs.drain()
    assert len(batches) == 1200 // size
    jobs.advance(5)
    assert batches == [list(range(1200))[start : start + size] for start in range(0, 1200, size)]
    assert leftovers(app) == []


def test_a_member_can_be_cancelled_until_it_is_fused_and_retried_after(app, jobs, notify, sent):
    a, b = notify.enqueue("ada", "a"), notify.enqueue("ada", "b")
    jobs.drain()
    assert a.cancel()
    app.remove(notify.enqueue("bob", "x").id)
    notify.enqueue("ada", "c")
    jobs.drain()
    assert sent == []
    app.retry(a.id)
    jobs.advance(5)
    assert not b.cancel()
    assert (sent, a.result(), leftovers(app)) == ([("ada", "bca")], 3, [])


def test_a_delayed_member_joins_when_it_is_due(app, jobs, notify, sent):
    late = notify.using(delay=60).enqueue("ada", "a")
    notify.using(delay=60).enqueue("ada", "x").cancel()
    notify.enqueue("ada", "b")
    assert app.get(late.id).state == "scheduled"
    jobs.advance(62)
    notify.enqueue("ada", "c")
    jobs.advance(2)
    assert sent == [("ada", "b")]
    jobs.advance(1)
    assert (sent[1:], leftovers(app)) == ([("ada", "ac")], [])


def test_the_fused_job_takes_the_highest_priority_earliest_deadline_and_longest_timeout(app, jobs):
    events, seen = [], []
    app.on("job.fused")(events.append)

    @app.batch(size=3, window=5, timeout=20, urgency=duly.Urgency(threshold=0.01))
    def ship(depot: str, orders: list[int]) -> None:
        job = duly.current()
        seen.append((orders, job.meta, job.features["deadline"]["at"] - jobs.instant, job.notes.timeout))

    members = [
        ship.using(priority=-1, deadline=900).enqueue("north", 1),
        ship.using(priority=7, timeout=60).enqueue("north", 2),
        ship.using(timeout=10, deadline=600).enqueue("north", 3),
    ]
    jobs.drain()
    about = {"members": [member.id for member in members], "key": "north", "count": 3}
    fused = app.get(app.get(members[0].id).merged_into)
    assert seen == [([1, 2, 3], about, 600_000_000, 60)]
    assert fused.priority == 7
    assert [event.data for event in events] == [{"id": fused.id, "task": ship.name, "queue": "default", **about}]


def test_tenants_and_queues_are_never_mixed(app, jobs):
    seen = []

    @app.batch(size=9, window=1)
    def gather(items: list[int]) -> None:
        seen.append((duly.current().queue, duly.current().tenant or "", items))

    for n, options in enumerate([{}, {"tenant": "acme"}, {"queue": "slow"}] * 2):
        gather.using(**options).enqueue(n)
    jobs.advance(1)
    assert sorted(seen) == [("default", "", [0, 3]), ("default", "acme", [1, 4]), ("slow", "", [2, 5])]


def test_a_batch_retries_whole_and_takes_one_permit(app, jobs):
    runs = []

    limit = duly.Limit(rate=duly.Rate(1, per=10), by="user")

    @app.batch(size=2, window=5, retry=duly.Retry(1, base=0), limit=limit, split=False)
    def flaky(user: str, items: list[int]) -> None:
        runs.append(items)
        raise ValueError("refused")

    members = [flaky.enqueue("ada", 1), app.send(flaky.name, {"user": "ada", "items": 2})]
    jobs.advance(9)
    assert runs == [[1, 2]]
    jobs.advance(20)
    assert (runs, leftovers(app)) == ([[1, 2]] * 2, [])
    with pytest.raises(duly.JobFailed, match="refused"):
        members[1].result()


def test_by_chooses_the_key_and_fuse_the_payload(app, jobs):
    seen = []

    def count_days(clicks: list[Click]) -> dict[date, int]:
        return dict(Counter(click.day for click in clicks))

    @app.batch(size=9, window=1, by=attrgetter("page"), fuse=count_days)
    def count_items(page: str, days: dict[date, int]) -> None:
        seen.append((page, days))

    @app.batch(size=9, window=2, by=lambda click: click.day)
    def store(clicks: "list[Click]") -> None:
        seen.append(clicks)

    @app.batch(size=9, window=3, fuse=sum)
    def add(account: str, total: int) -> None:
        seen.append((account, total))

    day = date(2027, 1, 4)
    clicks = [Click("/", day), Click("/buy", day), Click("/", day)]
    for click in clicks:
        count_items.enqueue(click), store.enqueue(click), add.enqueue("ada", 2)
    jobs.advance(3)
    assert sorted(seen[:2]) == [("/", {day: 2}), ("/buy", {day: 1})]
    assert seen[2:] == [clicks, ("ada", 6)]


def test_an_error_in_fuse_kills_the_member_that_causes_it(app, jobs, caplog):
    totals, dead = [], []
    app.on("job.dead")(dead.append)

    @app.batch(size=2, window=5, fuse=lambda numbers: sum(12 // number for number in numbers))
    def divide(quotient: int) -> None:
        totals.append(quotient)

    members = [divide.enqueue(n) for n in (1, 0, 6, 2)]
    jobs.advance(5)
    assert (totals, len(dead), leftovers(app)) == ([12, 8], 1, [])
    assert "ZeroDivisionError" in caplog.text
    with pytest.raises(duly.JobFailed, match="ZeroDivisionError"):
        members[1].result()


@pytest.mark.parametrize("part", ["body", "notes"])
def test_a_damaged_member_dies_alone(app, jobs, notify, sent, part):
    def damage(job, _):
        notes, body = (job.notes, b"\xff") if part == "body" else (b"{", None)
        return Move(job, job.state, job.place, job.rank, job.due, notes, body)

    members = [notify.enqueue("ada", text) for text in "abc"]
    app.core.client.run(change_job(members[1].id, damage))
    jobs.advance(5)
    assert (sent, app.get(members[1].id).reason, leftovers(app)) == ([("ada", "ac")], "SCHEMA_MISMATCH", [])


@pytest.mark.parametrize(("fuse", "expected"), [(None, [2, 2, 1, 1]), (lambda texts: texts * 2, [2] * 5)])
def test_a_batch_goes_early_rather_than_grow_too_large(url, namespace, fuse, expected):
    app, counts = duly.App(url, namespace=namespace, max_size=1_000_000), []

    @app.batch(size=50, window=5, fuse=fuse)
    def upload(texts: list[str]) -> None:
        counts.append(len(texts))

    with app.testing(url) as jobs:
        app.enqueue_many(upload.bind("x" * 400_000) for _ in range(5))
        upload.enqueue("x" * (1_000_000 - len('{"texts":[""]}')))
        with pytest.raises(duly.InvalidValue, match="over the limit"):
            upload.enqueue("x" * (1_000_001 - len('{"texts":[""]}')))
        jobs.advance(5)
        assert (counts, app.counts()["dead"], leftovers(app)) == (expected, 1 if fuse else 0, [])


def test_members_from_a_process_that_does_not_know_the_task(app, jobs, other_app, notify, sent):
    for text in "abcd":
        other_app.send("notify", {"user": "ada", "messages": text})
    wrong = other_app.send("notify", {"user": "ada", "messages": ["a", "list"]})
    other_app.jobs_.drain()
    jobs.advance(5)
    assert sent == [("ada", "abc"), ("ada", "d")]
    assert (app.get(wrong.id).reason, leftovers(app)) == ("SCHEMA_MISMATCH", [])


def test_newer_members_wait_for_a_worker_that_upgrades_older_ones(app, jobs, other_app, notify, sent):
    @other_app.batch(size=3, window=5, name="notify", version=2)
    def newer(user: str, texts: list[str]) -> None:
        sent.append((user, texts))

    def upgrade(body, version):
        return json.dumps({"user": "ada", "texts": json.loads(body)["messages"].upper()}).encode()

    other_app.core.tasks["notify"].upgrade = upgrade
    notify.enqueue("ada", "a"), newer.enqueue("ada", "b"), notify.enqueue("ada", "c")
    jobs.advance(60)
    assert sent == [("ada", "a")]
    other_app.jobs_.advance(120)
    assert (sent[1:], leftovers(other_app)) == ([("ada", ["b", "C"])], [])


def test_members_can_be_unique_or_replaced(app, jobs):
    seen = []

    @app.batch(size=9, window=5, unique=True)
    def index(ids: list[int]) -> None:
        seen.append(ids)

    assert [index.enqueue(n).created for n in (1, 2, 1)] == [True, True, False]
    for n in (3, 4):
        index.using(key="latest", on_conflict="replace").enqueue(n)
    jobs.advance(5)
    assert (seen, leftovers(app)) == ([[1, 2, 4]], [])


@pytest.mark.stores("sqlite", "postgres")
def test_members_commit_with_the_callers_transaction(app, jobs, url, notify, sent):
    notify.enqueue("ada", "a")
    with callers_transaction(url) as connection:
        notify.within(connection).enqueue("ada", "x")
        connection.rollback()
    with callers_transaction(url) as connection:
        app.enqueue_many(notify.within(connection).bind("ada", text) for text in "bc")
    jobs.drain()
    assert sent == [("ada", "abc")]


@pytest.mark.stores("sqlite")
def test_mistakes_say_what_to_write(app, notify):
    def fine(items: list[int]) -> None: ...
    def no_list(user: str, text: str) -> None: ...
    def starred(*items: int) -> None: ...
    def two_keys(a: str, b: str, items: list[int]) -> None: ...

    mistakes = {
        "needs a size": lambda: app.batch(fine),
        "from 1 to": lambda: app.batch(size=0, window=1),
        "window must be": lambda: app.batch(size=1, window="5s"),
        "Did you mean queue": lambda: app.batch(size=1, window=1, queu="a"),
        "by must be a plain function": lambda: app.batch(size=1, window=1, by="user"),
        r"no \*args": lambda: app.batch(size=1, window=1)(starred),
        "gives one key": lambda: app.batch(size=1, window=1, by=str)(two_keys),
        "annotate it as a list": lambda: app.batch(size=1, window=1)(no_list).enqueue("ada", "a"),
        "`messages` does not fit": lambda: notify.enqueue("ada", ["a"]),
    }
    for says, mistake in mistakes.items():
        with pytest.raises(duly.DulyError, match=says):
            mistake()


def test_a_members_handle_resolves_however_long_the_fused_job_waits(app, jobs):
    @app.batch(size=2, window=1, keep=60)
    def total(numbers: list[int]) -> int:
        return sum(numbers)

    app.pause("default")
    member = total.enqueue(1)
    jobs.advance(600)
    app.resume("default")
    jobs.drain()
    assert member.result(0) == 1


def test_a_members_missed_deadline_is_reported_once(app, jobs):
    missed = []
    app.on("job.deadline_missed")(missed.append)

    @app.batch(size=5, window=10)
    def total(numbers: list[int]): ...

    app.pause("default")
    total.using(deadline=2).enqueue(1), total.using(deadline=0).enqueue(1)
    jobs.advance(20)
    app.resume("default")
    jobs.drain()
    assert len(missed) == 1


@pytest.mark.parametrize("end", ["done", "cancelled", "removed"])
def test_members_are_pruned_with_their_fused_job(app, jobs, end):
    @app.batch(size=250, window=1, keep=60, retry=0, split=False)
    def total(numbers: list[int]) -> None:
        if duly.current().attempt == 1:
            raise ValueError

    members = app.enqueue_many(total.bind(n) for n in range(250))
    jobs.advance(600)
    fused = app.get(members[0].id).merged_into
    assert (app.get(fused).state, app.counts()["done"]) == ("dead", 250)
    if end == "removed":
        app.remove(fused)
    else:
        app.pause("default")
        app.retry(fused), app.cancel(fused), app.retry(fused)
        jobs.advance(600)
        if end == "cancelled":
            app.cancel(fused)
        app.resume("default")
        jobs.advance(59)
        assert app.get(members[0].id)
    jobs.advance(2)
    assert (list(app.jobs()), leftovers(app)) == ([], [])


def test_a_failed_batch_frees_its_members_idempotency_keys_until_it_is_retried(app, jobs):
    @app.batch(size=2, window=0, retry=0, split=False)
    def deliver(numbers: list[int]):
        if duly.current().attempt == 1:
            raise ValueError

    first, _ = (deliver.using(key=key, until=3600).enqueue(1) for key in "ab")
    jobs.advance(5)
    assert deliver.using(key="a", until=3600).enqueue(1).created
    app.retry(app.get(first.id).merged_into)
    jobs.drain()
    assert not deliver.using(key="b", until=3600).enqueue(1).created


def test_members_run_after_their_task_stops_being_a_batch(app, jobs, other_app, notify):
    @other_app.task(name="notify")
    def plain(user: str, messages: str) -> int:
        return ord(messages)

    members = [notify.enqueue("ada", "a"), notify.using(delay=30).enqueue("bob", "b")]
    other_app.jobs_.advance(60)
    assert app.counts()["done"] == 0  # the deploy may be adding @app.batch, so a worker that fuses may yet come
    other_app.jobs_.advance(60)
    assert [member.result(0) for member in members] == [97, 98]


@pytest.mark.stores("sqlite")
def test_a_users_functions_stay_off_the_workers_thread_and_cannot_end_it(app, jobs, other_app):
    threads = set()

    def watched(value):
        threads.add(threading.current_thread())
        return sys.exit(1) if value == 13 else value

    @app.batch(size=1, window=0, name="gather", version=2, by=watched, fuse=watched)
    def gather(numbers: list[int]) -> int:
        return len(numbers)

    gather.migrate(from_version=1)(watched)
    good, bad = (other_app.send("gather", {"numbers": n}) for n in (1, 13))
    app.cron(gather.bind(2), every=10)
    app.cron(gather.bind(13), every=10)
    jobs.advance(11)
    assert (good.result(0), app.get(bad.id).reason, app.counts()["done"]) == (1, "SCHEMA_MISMATCH", 4)
    assert threading.current_thread() not in threads
