"""A batch handler that returns `duly.Each` gives every member an outcome of its own."""

import asyncio
import logging
from dataclasses import dataclass
from datetime import date, timedelta

import pydantic
import pytest

import duly
from support.flows import DAY, assert_nothing_is_left
from support.leftovers import callers_transaction, leftovers


class Service:
    """Answers each item with ten times itself, after first giving whatever `answers` lists for that item."""

    def __init__(self, app, answers=(), size=3, **options):
        self.answers, self.calls, self.ids = {item: list(some) for item, some in dict(answers).items()}, [], []
        self.during = lambda items: None
        options.setdefault("retry", duly.Retry(2, base=10, jitter=0))

        @app.batch(size=size, window=5, name="ingest", **options)
        def ingest(key: str, items: list[int]) -> duly.Each[int]:
            self.calls.append(items)
            self.ids.append(duly.current().id)
            self.during(items)
            return duly.Each(self.answers[item].pop(0) if self.answers.get(item) else item * 10 for item in items)

        self.ingest = ingest
        self.enqueue = lambda items, **using: app.enqueue_many(ingest.using(**using).bind("k", n) for n in items)


def states(app, members):
    return [(job.state, job.attempts) for job in map(app.get, (member.id for member in members))]


@pytest.fixture
def before_settling(app, jobs):
    """Run what is due, but stop where a handler's outcome is stored and no keeper has acted on it."""

    def run(service):
        keepers, kind = app.core.hooks.keepers, "batch of ingest"
        keeper = keepers[kind]
        service.during = lambda items: keepers.pop(kind)
        jobs.drain()
        service.during, keepers[kind] = lambda items: None, keeper
        assert app.get(service.ids[-1]).state == "held"
        return service.ids[-1]

    return run


@dataclass
class Invoice:
    due: date


def test_each_member_has_its_own_typed_result(app, jobs):
    @app.batch(size=3, window=5)
    async def bill(days: list[int]) -> "duly.Each[Invoice | ValueError]":
        async def one(day):
            return Invoice(date(2030, 1, day))

        return duly.Each(await asyncio.gather(*map(one, days), return_exceptions=True))

    members = [bill.using(retry=0).enqueue(day) for day in (1, 40, 3)]
    jobs.drain()
    assert [members[0].result(), bill.handle(members[2].id).result()] == [Invoice(date(2030, 1, n)) for n in (1, 3)]
    with pytest.raises(duly.JobFailed, match="day") as raised:
        members[1].result()
    assert (raised.value.type, "in one" in raised.value.traceback) == ("ValueError", True)
    assert states(app, members) == [("done", 1), ("dead", 1), ("done", 1)]
    details = app.inspect.job(members[0].id)
    assert (details.result, details.job.merged_into, details.job.started_at) == ({"due": "2030-01-01"}, None, jobs.now)
    assert len(list(app.jobs())) == 3  # the fused job is gone
    assert_nothing_is_left(app, jobs)


def test_a_handler_without_annotations_may_return_it_only_sometimes(app, jobs):
    @app.batch(size=2, window=5)
    def echo(items):
        return "whole" if items[0] is None else duly.Each(items)

    members = [echo.enqueue(item) for item in (None, 1, (2, b"3"), None)]
    jobs.drain()
    assert [member.result() for member in members] == ["whole", "whole", (2, b"3"), None]


def test_only_failed_members_are_retried_and_they_join_later_batches(app, jobs, caplog):
    events = []
    app.on("job.*")(events.append)
    service = Service(app, {1: [OSError("hunter2")], 2: [OSError("hunter2")] * 3})
    members = service.enqueue(range(3))
    jobs.drain()
    assert states(app, members) == [("done", 1), ("scheduled", 1), ("scheduled", 1)]
    jobs.advance(9)
    members += service.enqueue([3])
    jobs.advance(1)
    assert [sorted(call) for call in service.calls] == [[0, 1, 2], [1, 2, 3]]
    jobs.advance(24)  # the second pause, and most of a window
    assert len(service.calls) == 2
    jobs.advance(1000)
    assert (service.calls[2:], states(app, members)) == ([[2]], [("done", 1), ("done", 2), ("dead", 3), ("done", 1)])
    dead = app.get(members[2].id)
    assert (dead.reason, [(each.number, each.error.message) for each in dead.history]) == (
        "FAILED",
        [(n, "hunter2") for n in (1, 2, 3)],
    )
    own = [event.name for event in events if event.data["id"] == dead.id]
    assert own == ["job.enqueued", "job.retrying", "job.retrying", "job.dead"]
    assert "2 of its 3 items failed, the first with OSError" in caplog.messages[0]
    assert "hunter2" not in " ".join(caplog.messages)

    service.answers[2] = [OSError(), OSError()]
    assert app.retry(dead.id)
    jobs.advance(1000)
    assert ([member.result() for member in members], app.get(dead.id).attempts) == ([0, 10, 20, 30], 6)
    assert leftovers(app) == []


def test_exceptions_mean_what_they_do_when_a_job_raises_them(app, jobs):
    answers = {
        0: [duly.Abort("no")],
        1: [duly.Snooze(100)] * 3,
        2: [KeyError()],
        3: [ExceptionGroup("", [duly.Snooze()])],
        4: [OSError],
        5: [ExceptionGroup("", [OSError(), duly.Abort()])],
    }
    service = Service(app, answers, size=6, retry=duly.Retry(1, on=OSError, delay=lambda attempt, error: 50))
    members = service.enqueue(range(6))
    jobs.drain()
    waits = [(app.get(members[n].id).due_at - jobs.now).total_seconds() for n in (1, 3, 4)]
    jobs.advance(1000)
    assert waits == [100, 0, 50]
    assert states(app, members) == [("dead", 1), ("done", 1), ("dead", 1), ("done", 1), ("done", 2), ("dead", 1)]
    assert [app.get(members[n].id).reason for n in (0, 2, 5)] == ["ABORTED", "FAILED", "ABORTED"]


def test_a_member_has_its_own_retries(app, jobs):
    service = Service(app, {n: [OSError()] * 9 for n in range(3)})
    members = [service.enqueue([n], retry=retry)[0] for n, retry in enumerate([0, None, 4])]
    jobs.advance(1000)
    assert states(app, members) == [("dead", 1), ("dead", 3), ("dead", 5)]


@pytest.mark.parametrize("values", [[1], [1, 2, 3]])
def test_a_wrong_length_makes_every_member_dead_and_repeats_nothing(app, jobs, values):
    calls = []

    @app.batch(size=2, window=5)
    def gather(items: list[int]) -> duly.Each[int]:
        calls.append(items)
        return duly.Each(values if len(calls) == 1 else items)

    members = [gather.enqueue(n) for n in (7, 8)]
    jobs.advance(1000)
    assert (calls, states(app, members)) == ([[7, 8]], [("dead", 1)] * 2)
    assert f"an Each of {len(values)} values for 2 items" in app.get(members[0].id).error.message
    assert all(app.retry(member.id) for member in members)
    jobs.drain()
    assert [member.result() for member in members] == [7, 8]


def test_values_without_an_order_are_refused(app, jobs):
    for values in ({1: 2}, {1}, "ab", None):
        with pytest.raises(duly.InvalidValue, match="a value for each item"):
            duly.Each(values)

    @app.batch(size=1, window=5)
    def unannotated(items: set[int]):
        return duly.Each(list(items))

    member = unannotated.enqueue(1)
    jobs.drain()
    assert "has no order" in app.get(member.id).error.message

    @app.batch(size=2, window=5)
    def annotated(items: frozenset[int]) -> duly.Each[int]: ...

    @app.batch(size=2, window=5, remote=True)
    def remote(items: list[int]) -> duly.Each[int]: ...

    for task, text in ((annotated, "cannot be a set"), (remote, "is remote")):
        with pytest.raises(duly.InvalidOption, match=text):
            task.enqueue(1)


def test_with_fuse_the_values_follow_the_items_that_it_was_given(app, jobs):
    def join(words: list[str]) -> str:
        return " ".join(words)

    @app.batch(size=3, window=5, fuse=join, by=len)
    def shout(text: str) -> duly.Each[str]:
        return duly.Each(text.upper().split())

    words = ["to", "one", "be", "two", "or"]
    members = [shout.enqueue(word) for word in words]
    jobs.advance(5)
    assert [member.result() for member in members] == [word.upper() for word in words]


def test_a_result_that_cannot_be_stored_spoils_no_other(url, namespace):
    with duly.App(url, namespace=namespace, max_size=1000) as app, app.testing(url) as jobs:

        @app.batch(size=4, window=5)
        def pad(sizes: list[int]) -> duly.Each[str]:
            return duly.Each("x" * size if size else 0 for size in sizes)

        members = [pad.enqueue(size) for size in (600, 0, 600, 3)]
        jobs.drain()
        assert (members[0].result(), members[3].result()) == ("x" * 600, "xxx")
        for member, text in ((members[1], "result"), (members[2], "1,000 bytes together")):
            with pytest.raises(duly.InvalidValue, match=text):
                member.result()


def test_the_parts_of_a_split_batch_may_return_it(app, jobs):
    service = Service(app, {2: [OSError()]}, size=8, limit=duly.Limit(ordered=True, by="key"))
    service.during = lambda items: 5 in items and 1 / 0
    members = service.enqueue(range(8))
    jobs.advance(DAY / 2)
    assert [member.result() for member in members if member is not members[5]] == [0, 10, 20, 30, 40, 60, 70]
    with pytest.raises(duly.JobFailed, match="ZeroDivisionError"):
        members[5].result()
    assert_nothing_is_left(app, jobs)


def test_a_member_can_be_cancelled_while_it_waits_for_a_retry_or_removed_while_it_runs(app, jobs):
    service = Service(app, {0: [OSError()], 1: [OSError()]})
    members = service.enqueue(range(3))
    service.during = lambda items: app.remove(members[1].id)
    jobs.drain()
    assert members[0].cancel()
    jobs.advance(1000)
    assert (service.calls, app.get(members[1].id), members[2].result()) == ([[0, 1, 2]], None, 20)
    assert app.retry(members[0].id)
    jobs.advance(5)
    assert (members[0].result(), leftovers(app)) == (0, [])


@pytest.mark.parametrize("when", ["running", "held"])
def test_a_late_cancel_of_the_batch_keeps_its_work_and_stops_its_retries(app, jobs, before_settling, when):
    service = Service(app, {1: [OSError()], 2: [duly.Abort()]})
    members = service.enqueue(range(3))
    if when == "held":
        assert app.cancel(before_settling(service))
    else:
        service.during = lambda items: app.cancel(duly.current().id)
    jobs.advance(1000)
    assert (members[0].result(), states(app, members)) == (0, [("done", 1), ("cancelled", 1), ("dead", 1)])
    assert_nothing_is_left(app, jobs)


def test_a_batch_that_waits_to_be_settled_says_so_and_hides_secrets(app, jobs, before_settling):
    service = Service(app, urgency=duly.Urgency(on_miss="dead"))
    members = service.enqueue(range(3), deadline=60)
    details = app.inspect.job(before_settling(service))
    assert ("get their own outcomes" in details.waiting.text, details.result) == (True, None)
    keeper = app.core.hooks.keepers.pop("batch of ingest")
    jobs.advance(100)  # its deadline no longer counts
    app.core.hooks.keepers["batch of ingest"] = keeper
    jobs.drain()
    assert [member.result() for member in members] == [0, 10, 20]

    @app.batch(size=1, window=5)
    def reset(users: list[str]) -> duly.Each[pydantic.SecretStr]:
        return duly.Each([pydantic.SecretStr("hunter2")])

    member = reset.enqueue("ada")
    jobs.drain()
    assert (member.result().get_secret_value(), app.inspect.job(member.id).result) == ("hunter2", "**********")


def test_a_batch_is_settled_after_a_deploy_that_makes_its_task_plain(app, jobs, before_settling, url, namespace):
    service = Service(app, {1: [OSError()]})
    members = service.enqueue(range(3))
    before_settling(service)
    with duly.App(url, namespace=namespace) as new, new.testing(url, now=jobs.now) as later:
        new.task(name="ingest")(lambda key, items: -items)
        later.advance(200)
        later.advance(200)
    assert [member.result() for member in members] == [0, -1, 20]


def test_members_are_pruned_each_by_itself(app, jobs):
    service = Service(app, {1: [duly.Snooze(50)], 2: [duly.Abort()]}, keep=100)
    replaced = service.ingest.using(key="a", delay=1).enqueue("k", 9)
    members = [service.ingest.using(key="a", on_conflict="replace").enqueue("k", 0), *service.enqueue([1, 2])]
    jobs.advance(20)
    assert replaced.result() == 0
    jobs.advance(110)
    assert {job.id for job in app.jobs()} == {members[1].id, members[2].id}
    jobs.advance(1000)
    assert [job.id for job in app.jobs()] == [members[2].id]


def test_members_outlive_a_batch_that_was_cancelled_and_then_retried(app, jobs):
    service = Service(app, {1: [duly.Abort()]}, keep=100)
    app.pause("default")
    members = service.enqueue(range(3))
    jobs.drain()
    app.cancel(app.get(members[0].id).merged_into)
    app.retry(members[0].id)
    app.resume("default")
    jobs.advance(1000)
    assert [job.id for job in app.jobs()] == [members[1].id]


def test_a_key_with_a_duration_is_freed_only_for_a_member_that_dies(app, jobs):
    service = Service(app, {1: [duly.Abort()]}, size=2)

    def enqueue():
        return [service.ingest.using(key=str(n), until=600).enqueue("k", n).created for n in range(2)]

    enqueue()
    jobs.drain()
    assert enqueue() == [False, True]


@pytest.mark.parametrize("keep", [0, DAY])
def test_steps_get_their_own_members_outcomes(app, jobs, keep):
    service = Service(app, {1: [OSError()], 2: [duly.Abort("no")], 7: [OSError()]}, keep=keep)

    @app.workflow
    async def run(flow: duly.Flow) -> list[int]:
        undo = service.ingest.bind("undo", 7)
        first = await flow.all([flow.start(service.ingest.bind("k", 0), undo=undo), service.ingest.bind("k", 1)])
        return [*first, await flow.run(service.ingest.bind("k", 2))]

    handle = run.enqueue()
    jobs.advance(1000)
    assert (app.get(handle.id).state, service.calls) == ("dead", [[0, 1], [1], [2], [7], [7]])
    assert app.retry(handle.id)
    jobs.advance(1000)
    assert handle.result() == [0, 10, 20]
    assert_nothing_is_left(app, jobs)


def test_tenants_members_are_retried_in_their_own_batches(url, namespace):
    with duly.App(url, namespace=namespace, tenants=duly.Tenants()) as app, app.testing(url) as jobs:
        service = Service(app, {0: [OSError()], 1: [OSError()]}, limit=duly.Limit(concurrency=1))
        members = [service.enqueue([n], tenant=tenant)[0] for n, tenant in enumerate("ab")]
        jobs.advance(1000)
        assert ([member.result() for member in members], sorted(service.calls)) == ([0, 10], [[0], [0], [1], [1]])
        assert_nothing_is_left(app, jobs)


@pytest.mark.stores("sqlite", "postgres")
def test_it_can_be_committed_in_the_handlers_transaction(app, jobs, url):
    events = []
    app.on("job.done")(events.append)

    @app.batch(size=2, window=5)
    def save(items: list[int]) -> duly.Each[int]:
        with callers_transaction(url) as connection:
            duly.current().complete(connection, duly.Each([1, duly.Abort()]))
        return duly.Each([5, 6])

    members = [save.enqueue(n) for n in range(2)]
    jobs.drain()
    assert (members[0].result(), states(app, members)) == (1, [("done", 1), ("dead", 1)])
    assert len(events) == 2  # the batch, and the member


@pytest.mark.slow
def test_the_largest_batch_can_fail_with_long_errors(app, jobs, caplog):
    caplog.set_level(logging.CRITICAL, "duly")
    service = Service(app, {n: [OSError(str(n) * 1000)] for n in range(1, 10_000)}, size=10_000, retry=0)
    members = service.enqueue(range(10_000))
    jobs.drain()
    assert (members[0].result(), app.counts()["dead"]) == (0, 9999)
    error = app.get(members[9999].id).error
    assert error.message.startswith("9999") and len(error.message + error.traceback) < 1000


def test_an_items_snooze_can_name_a_moment_and_pause_a_limit(app, jobs):
    limit = duly.Limit(concurrency=5)
    service = Service(app, {0: [duly.Snooze(jobs.now + timedelta(seconds=100), limit=limit)]}, size=2, limit=limit)
    members = service.enqueue(range(2))
    jobs.drain()
    members += service.enqueue([2, 3])
    jobs.advance(99)
    assert service.calls == [[0, 1]]
    jobs.advance(10)
    assert [member.result() for member in members] == [0, 10, 20, 30]


def test_a_group_counts_each_member_by_its_own_outcome_and_waits_for_its_retries(app, jobs):
    service, seen = Service(app, {1: [OSError()], 2: [duly.Abort()]}), []

    @app.task
    def finish():
        group = duly.current().group
        seen.append((group.total, group.done, group.dead, group.cancelled))

    with app.group(then=finish.bind()) as group:
        group.add_many(service.ingest.bind("k", n) for n in range(3))
    jobs.advance(5)
    assert (service.calls, seen) == ([[0, 1, 2]], [])
    jobs.advance(100)
    assert seen == [(3, 2, 1, 0)]
