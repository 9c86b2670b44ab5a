"""Unique jobs: when a key is taken and freed, and what keep, raise, replace and debounce do."""

import asyncio
import pickle
from copy import copy
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pydantic
import pytest

import duly
from duly.client.enqueue.pipeline import build_job, enqueue, plan_job
from duly.client.jobs.control import change_job
from duly.model.writes import Move
from support.leftovers import callers_transaction, leftovers


@pytest.fixture
def ran():
    return []


@pytest.fixture
def work(app, ran):
    @app.task(name="work", retry=0)
    def work(n: int, then: str = "") -> int:
        ran.append(n)
        if then == "fail":
            raise ValueError
        if then == "abort":
            raise duly.Abort
        return n

    return work


@pytest.mark.parametrize("delay", [None, 60])
def test_a_second_call_gets_the_first_job_and_a_later_one_its_own(app, jobs, work, ran, delay):
    keyed = work.using(key="order-17", delay=delay)
    first, second = keyed.enqueue(1), keyed.enqueue(2)
    assert (first.created, second.created, second.id) == (True, False, first.id)
    jobs.advance(60)
    third = keyed.enqueue(3)
    jobs.advance(60)
    assert (third.created, second.result(), third.result(), ran) == (True, 1, 3, [1, 3])
    assert leftovers(app) == []


def test_a_key_belongs_to_one_task_and_one_tenant(app, jobs, work):
    handles = [
        work.using(key="k").enqueue(1),
        work.using(key="k", tenant="acme").enqueue(1),
        app.send("other", key="k"),
        work.using(key="k\0\n" + "é" * 5000).enqueue(1),
        work.using(key="k", queue="elsewhere").enqueue(1),
        app.send("work", {"n": 1}, key="k"),
        asyncio.run(work.using(key="k").aenqueue(1)),
    ]
    assert [handle.created for handle in handles] == [True] * 4 + [False] * 3


def test_raise_names_the_owner_and_not_the_key(app, jobs, work):
    first = work.using(key="secret", on_conflict="raise").enqueue(1)
    with pytest.raises(duly.DuplicateJob) as caught:
        work.using(key="secret", on_conflict="raise").enqueue(2)
    assert isinstance(caught.value, duly.DulyError)
    assert pickle.loads(pickle.dumps(caught.value)).id == first.id
    assert "secret" not in str(caught.value)
    assert app.counts()["ready"] == 1


@pytest.mark.parametrize("until", ["finished", "started", 3600])
def test_no_way_of_failing_leaves_a_key_taken(app, jobs, work, until):
    keyed = work.using(key="k", until=until)

    @app.task(urgency=duly.Urgency(on_miss="dead"))
    def late() -> None: ...

    def ends(then, end):
        handle = keyed.enqueue(1, then)
        assert handle.created
        assert not keyed.enqueue(2).created
        end(handle)
        following = keyed.enqueue(3)
        jobs.drain()
        assert (following.created, following.result(0)) == (True, 3)
        jobs.advance(3601)  # a success keeps a key that has a duration

    for then in ("fail", "abort"):
        ends(then, lambda handle: jobs.drain())
    ends("", lambda handle: handle.cancel())
    ends("", lambda handle: app.remove(handle.id))
    late.using(key="k", until=until, delay=10, deadline=5).enqueue()
    jobs.advance(6)
    assert late.using(key="k", until=until).enqueue().created
    jobs.advance(3601)
    assert app.counts()["dead"] == 3
    assert leftovers(app) == []


@pytest.mark.parametrize("how", ["cancel", "remove"])
def test_a_job_that_is_stopped_while_it_runs_holds_its_key_until_it_returns(app, jobs, how):
    during = []

    @app.task(unique=True)
    def stopped() -> None:
        getattr(app, how)(duly.current().id)
        during.append(stopped.enqueue().created)

    stopped.enqueue()
    jobs.drain()
    assert during == [False]
    assert leftovers(app) == []


def test_a_key_is_held_through_retries_and_snoozes(app, jobs):
    errors = [duly.Snooze(10), ValueError()]

    @app.task(unique=True, retry=duly.Retry(base=10, jitter=0))
    def flaky() -> None:
        if errors:
            raise errors.pop()

    flaky.enqueue()
    created = []
    for seconds in (0, 10, 10):
        jobs.advance(seconds)
        created.append(flaky.enqueue().created)
    assert created == [False, False, True]


def test_a_job_with_damaged_notes_does_not_keep_its_key(app, jobs, work, ran):
    handle = work.using(key="k").enqueue(1)
    app.core.client.run(change_job(handle.id, lambda job, _: Move(job, job.state, job.place, job.rank, job.due, b"{")))
    jobs.drain()
    assert work.using(key="k").enqueue(2).created
    jobs.drain()
    assert (ran, leftovers(app)) == ([2], [])


def test_until_started_lets_a_run_queue_another_and_does_not_free_that_ones_key(app, jobs):
    queued = []

    @app.task
    def index() -> None:
        queued.extend(index.using(key="k", until="started", delay=60).enqueue().created for _ in range(2))

    index.using(key="k", until="started").enqueue()
    jobs.drain()
    assert queued == [True, False]
    assert not index.using(key="k").enqueue().created


def test_a_job_and_its_result_last_as_long_as_its_key(app, jobs, work):
    keyed = work.using(key="k", until=timedelta(days=3))
    first = keyed.enqueue(1)
    jobs.advance(timedelta(days=3, seconds=-1))
    repeat = keyed.enqueue(2)
    assert (repeat.id, repeat.result(0)) == (first.id, 1)
    jobs.advance(1)
    assert (app.get(first.id), keyed.enqueue(3).created) == (None, True)


@pytest.mark.parametrize("then", ["", "fail"])
def test_a_job_that_outlasts_its_duration_leaves_the_next_owner_alone(jobs, work, then):
    work.using(key="k", until=10, delay=20).enqueue(1, then)
    jobs.advance(10)
    second = work.using(key="k", delay=60).enqueue(2)
    jobs.advance(10)
    assert second.created
    assert work.using(key="k").enqueue(3).id == second.id


@pytest.mark.parametrize("until", ["finished", "started", 3600])
def test_a_retried_job_runs_without_a_key_that_another_has_taken(app, jobs, work, ran, until):
    dead = work.using(key="k", until=until).enqueue(1, "fail")
    jobs.drain()
    owner = work.using(key="k", until=until, delay=60).enqueue(2)
    assert app.retry(dead.id)
    jobs.drain()
    assert ran == [1, 1]
    assert work.using(key="k").enqueue(3).id == owner.id


@pytest.mark.parametrize("until", ["finished", 3600])
def test_a_retried_job_takes_back_a_key_that_is_free(app, jobs, work, until):
    handle = work.using(key="k", until=until, priority=7).enqueue(1)
    handle.cancel()
    app.pause("default")
    app.retry(handle.id)
    jobs.drain()
    assert work.using(key="k").enqueue(2).id == handle.id
    assert (app.get(handle.id).state, app.get(handle.id).priority) == ("ready", 7)


def test_replace_takes_effect_before_enqueue_returns(app, jobs, work, ran):
    events = []
    app.on("job.replaced")(events.append)
    first = work.using(key="k").enqueue(1)
    second = work.using(key="k", on_conflict="replace", delay=30).enqueue(2)
    third = work.using(key="k", on_conflict="replace", priority=9, queue="fast").enqueue(3)
    assert [(job.id, job.queue, job.priority) for job in app.jobs(state="ready")] == [(third.id, "fast", 9)]
    assert [(event.data["id"], event.data["by"]) for event in events] == [(first.id, second.id), (second.id, third.id)]
    assert third.created
    assert work.using(key="k").enqueue(4).id == third.id
    jobs.advance(60)
    assert (ran, first.result(), leftovers(app)) == ([3], 3, [])


def test_a_replacement_keeps_the_queue_position_of_the_job_it_replaced(jobs, app, work, ran):
    app.pause("default")
    work.using(key="k", on_conflict="replace").enqueue(1)
    jobs.advance(1)
    work.enqueue(2)
    work.using(key="k", on_conflict="replace").enqueue(3)
    app.resume("default")
    jobs.drain()
    assert ran == [3, 2]


@pytest.mark.parametrize("until", ["finished", 3600])
@pytest.mark.parametrize("mode", ["replace", "debounce"])
@pytest.mark.parametrize("fails", [False, True])
def test_a_running_job_gets_one_replacement(app, jobs, mode, until, fails):
    seen = []

    @app.task(retry=0)
    def sync(n: int) -> None:
        if n == 0:
            for later in (1, 2, 3):
                sync.using(key="k", on_conflict=mode, delay=5).enqueue(later)
        seen.append((n, app.counts()["held"]))
        assert not fails

    sync.using(key="k", until=until).enqueue(0)
    jobs.advance(4)
    assert seen == [(0, 1)]
    assert not sync.using(key="k").enqueue(9).created
    jobs.advance(1)
    assert seen == [(0, 1), (3, 0)]
    jobs.advance(3600)
    assert leftovers(app) == []


@pytest.mark.parametrize("mode", ["keep", "replace"])
def test_no_call_slips_in_between_a_job_and_its_replacement(app, jobs, mode):
    ran, between = [], []

    @app.task
    def sync(n: int) -> None:
        ran.append(n)
        if n == 0:
            sync.using(key="k", on_conflict="replace").enqueue(1)

    @app.on("job.done")
    def call_again(event):
        if not between:
            between.append(sync.using(key="k", on_conflict=mode).enqueue(2).created)

    sync.using(key="k").enqueue(0)
    jobs.advance(1)
    assert (ran, between, leftovers(app)) == ([0, 1 if mode == "keep" else 2], [mode == "replace"], [])


def test_a_cancelled_replacement_leaves_the_key_with_the_running_job(app, jobs):
    during = []

    @app.task(unique=True)
    def sync() -> None:
        sync.using(on_conflict="replace").enqueue().cancel()
        during.append(sync.enqueue().created)

    sync.enqueue()
    jobs.advance(1)
    assert (during, leftovers(app)) == ([False], [])


def test_debounce_runs_the_last_of_a_burst(app, jobs, work, ran):
    for n in range(4):
        work.using(key="k", on_conflict="debounce", delay=10).enqueue(n)
        jobs.advance(9)
    assert ran == []
    jobs.advance(1)
    assert (ran, leftovers(app)) == ([3], [])


def test_max_wait_cuts_an_endless_burst_into_pieces(jobs, work, ran):
    for n in range(10):
        work.using(key="k", on_conflict="debounce", delay=10, max_wait=20).enqueue(n)
        jobs.advance(6)
    assert ran == [3, 7]
    work.using(key="short", on_conflict="debounce", delay=10, max_wait=2).enqueue(99)
    jobs.advance(2)
    assert ran == [3, 7, 99]


def test_replacements_pass_their_limit_once(app, jobs, ran):
    @app.task(limit=duly.Limit(rate=duly.Rate(1, per=10), ordered=True))
    def slow(n: int) -> None:
        ran.append(n)

    slow.enqueue(0)
    for n in (1, 2, 3):
        slow.using(key="k", on_conflict="replace").enqueue(n)
        jobs.advance(3)
    assert ran == [0]
    jobs.advance(11)
    assert (ran, leftovers(app)) == ([0, 3], [])


@pytest.mark.parametrize(("mode", "expected"), [("keep", [0, 1]), ("replace", [598, 599])])
def test_many_repeats_in_one_call(app, jobs, work, ran, mode, expected):
    keyed = [work.using(key=key, on_conflict=mode) for key in "aab"]
    handles = app.enqueue_many(keyed[2 * (n == 1 or n == 599)].bind(n) for n in range(600))
    assert app.counts()["ready"] == 2
    assert sum(handle.created for handle in handles) == (2 if mode == "keep" else 600)
    jobs.advance(1)
    assert (sorted(ran), handles[0].result(), leftovers(app)) == (expected, expected[0], [])


@pytest.mark.stores("sqlite", "postgres")
@pytest.mark.parametrize(("mode", "expected"), [("keep", [2]), ("replace", [4]), ("debounce", [4])])
def test_within_a_transaction(app, jobs, url, work, ran, mode, expected):
    app.counts()
    keyed = work.using(key="k", on_conflict=mode, delay=5 if mode == "debounce" else None)
    with callers_transaction(url) as connection:
        keyed.within(connection).enqueue(1)
        connection.rollback()
    assert keyed.enqueue(2).created
    with callers_transaction(url) as connection:
        app.enqueue_many(keyed.within(connection).bind(n) for n in (3, 4))
    with callers_transaction(url) as connection:
        keyed.within(connection).enqueue(5)
        connection.rollback()
    jobs.advance(5)
    assert (ran, leftovers(app)) == (expected, [])


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("mode", ["keep", "replace"])
def test_an_open_transaction_does_not_hold_up_the_keys_owner(jobs, url, work, ran, mode):
    work.using(key="k").enqueue(1)
    with callers_transaction(url) as connection:
        work.using(key="k", on_conflict=mode).within(connection).enqueue(2)
        jobs.drain()
        assert work.using(key="k").enqueue(3).created
        jobs.drain()
    assert ran == [1, 3]


@pytest.mark.stores("sqlite", "postgres")
@pytest.mark.parametrize("key_is_free", [False, True])
def test_a_replacement_from_a_transaction_does_not_undo_a_later_one(app, jobs, url, work, ran, key_is_free):
    keyed = work.using(key="k", on_conflict="debounce", delay=5)
    first = keyed.enqueue(0)
    with callers_transaction(url) as connection:
        keyed.within(connection).enqueue(1)
    if key_is_free:
        first.cancel()
    keyed.enqueue(2)
    jobs.advance(5)
    assert ran == [2]


@dataclass
class Filter:
    tags: set[int]
    weights: dict[int, str]


class Model(pydantic.BaseModel):
    tags: frozenset[int]


def test_equal_arguments_are_one_key_however_they_are_written(app, jobs):
    @app.task(unique=True, name="search")
    def search(filter: Filter, model: Model | None = None, page: int = 1, scale: float = 1, **more) -> None: ...

    one, other = Filter({0, 1024}, {1: "a", 2: "b"}), Filter({1024, 0}, {2: "b", 1: "a"})
    assert list(one.tags) != list(other.tags)
    assert search.enqueue(one).created
    assert not search.enqueue(other).created
    assert not search.enqueue(scale=1, page=1, filter=one, model=None).created
    assert not app.send("search", {"filter": {"weights": {"1": "a", "2": "b"}, "tags": [1024, 0]}}).created
    assert search.enqueue(one, Model(tags=[0, 8]), a=1, b={"x": 1, "y": 2}).created
    assert not search.enqueue(one, Model(tags=[8, 0]), b={"y": 2, "x": 1}, a=1).created
    unlike = [1, True, "1", [1], [1, 2], [2, 1], {"1": 2}, [["1", 2]], {"dict": [["1", 2]]}, None]
    assert all(search.enqueue(one, a=value).created for value in unlike)
    assert search.using(key="mine").enqueue(one).created


@pytest.mark.slow
def test_jobs_that_differ_in_one_nested_uuid_are_all_accepted(app, jobs):
    @app.task(unique=True)
    def sync(change: dict[str, dict[str, UUID]]) -> None: ...

    def change(n, order):
        return {"row": dict([("id", UUID(int=n)), ("table", UUID(int=0))][::order])}

    first = app.enqueue_many(sync.bind(change(n, 1)) for n in range(100_000))
    again = app.enqueue_many(sync.bind(change(n, -1)) for n in range(0, 100_000, 100))
    assert all(handle.created for handle in first)
    assert [(handle.id, handle.created) for handle in again] == [(handle.id, False) for handle in first[::100]]


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"key": 17}, "must be a string"),
        ({"key": ""}, "is empty"),
        ({"key": "\ud800"}, "surrogate"),
        ({"key": "k", "on_conflict": "ignore"}, "'debounce'"),
        ({"key": "k", "until": "done"}, "'finished'"),
        ({"key": "k", "until": 0}, "above 0"),
        ({"key": "k", "max_wait": 5}, "only with"),
        ({"on_conflict": "replace"}, "needs a key"),
    ],
)
def test_wrong_options_say_what_to_write(app, work, options, says):
    with pytest.raises(duly.InvalidOption, match=says):
        work.using(**options).enqueue(1)
    with pytest.raises(duly.InvalidOption, match="True or False"):
        app.task(name="other", unique="n")(lambda n: n)


@pytest.mark.slow
@pytest.mark.stores("sqlite")
def test_a_handle_follows_any_number_of_replacements(jobs, work):
    handles = [work.using(key="k", on_conflict="replace").enqueue(number) for number in range(1200)]
    jobs.drain()
    assert handles[0].result() == asyncio.run(handles[0].aresult()) == 1199


def test_a_replaced_jobs_handle_outlives_keep_while_its_replacement_waits(app, jobs):
    @app.task(keep=60)
    def save(n: int) -> int:
        return n

    first = save.using(key="k", delay=600).enqueue(1)
    save.using(key="k", on_conflict="replace", delay=600).enqueue(2)
    jobs.advance(601)
    assert first.result(0) == 2


def test_a_chain_of_replaced_jobs_is_pruned_with_its_last(app, jobs):
    @app.task(keep=60)
    def save(n: int) -> None: ...

    for n in range(5):
        save.using(key="k", on_conflict="debounce", delay=600).enqueue(n)
    jobs.advance(659)
    assert app.counts()["done"] == 5
    jobs.advance(2)
    assert (list(app.jobs()), leftovers(app)) == ([], [])


_EAST = timezone(timedelta(hours=2))


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("kind", "one", "equal", "other"),
    [
        (datetime, *(datetime(2030, 1, 1, hour, tzinfo=zone) for hour, zone in [(0, UTC), (2, _EAST), (0, _EAST)])),
        (time, time(1, tzinfo=UTC), time(3, tzinfo=_EAST), time(1)),
        (Decimal, Decimal("1.5"), Decimal("1.50"), Decimal("1.5" + "0" * 40 + "1")),
        (Decimal, Decimal("100"), Decimal("1E+2"), Decimal("10")),
        (Decimal, Decimal("0"), Decimal("-0.0"), Decimal("-1")),
        (object, 1, 1.0, True),
        (dict[str, list], {"a": [0]}, {"a": [-0.0]}, {"a": [0.5]}),
        (float, 1e300, 1e300, 1e301),
    ],
)
def test_equal_arguments_are_one_key(app, jobs, kind, one, equal, other):
    @app.task(unique=True)
    def bill(value: kind): ...

    assert [bill.enqueue(value).created for value in (one, equal, other)] == [True, False, True]


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("wrong", [{"until": 5}, {"on_conflict": "replace"}, {"key": "k", "max_wait": 5}])
def test_options_that_do_not_go_together_are_refused_before_anything_is_stored(app, jobs, wrong):
    @app.task
    def save(n: int): ...

    with pytest.raises(duly.InvalidOption):
        app.enqueue_many([*(save.bind(n) for n in range(1000)), save.using(**wrong).bind(0)])
    with pytest.raises(duly.InvalidOption):
        app.cron(save.using(**wrong).bind(0), every=5)
    assert app.counts()["ready"] == 0


def test_a_replacement_whose_producer_died_in_line_does_not_run_after_a_later_one(app, jobs, work, ran):
    replacing = work.using(key="k", on_conflict="replace")
    replacing.enqueue(1)
    dying, batcher = enqueue(app.core, [replacing.bind(2)]), app.core.client.batcher
    batcher.call(dying.send(batcher.call(next(dying))))  # it meets the taken key, joins the line, and gets no further
    jobs.drain()
    replacing.enqueue(3)
    jobs.advance(60)
    assert (ran, leftovers(app)) == ([1, 3], [])


def test_a_replacement_waits_for_a_workflow_that_has_begun(app, jobs, work, ran):
    @app.workflow
    async def story(flow: duly.Flow, number: int) -> None:
        await flow.run(work.bind(number), undo=work.bind(-number))
        await flow.sleep(5)
        await flow.run(work.bind(10 * number))

    story.using(key="k", on_conflict="replace").enqueue(1)
    jobs.drain()
    story.using(key="k", on_conflict="replace").enqueue(2)
    jobs.advance(20)
    assert ran == [1, 10, 2, 20]


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("options", [{}, {"key": "k"}, {"tenant": "acme", "delay": 5}])
def test_the_shortcut_gives_the_change_that_the_plan_would(app, options):
    @app.task(unique=True)
    def save(n: int): ...

    call = save.using(**options).bind(1)
    job = build_job(app.core, call)
    assert app.core.hooks.shortcut_for(call.options)(call, copy(job)) == plan_job(app.core, call, job).change()


@pytest.mark.stores("sqlite")
def test_a_keyed_job_keeps_its_other_notes_and_meets_a_hook_that_comes_later(app, jobs, work):
    assert app.get(work.using(key="a", meta={"by": "ada"}).enqueue(1).id).meta == {"by": "ada"}
    work.using(key="b").enqueue(2)
    plans = []
    app.core.hooks.on_enqueue(plans.append, ["key"])
    assert [work.using(key="c").enqueue(3).id] == [planned.job.id for planned in plans]


@pytest.mark.stores("sqlite")
def test_a_new_parameter_with_a_default_changes_no_key(app, url):
    @app.task(name="send", unique=True)
    def before(to: str, copies: int, urgent: bool): ...

    with duly.App(url, namespace=app.core.client.namespace) as later:

        @later.task(name="send", unique=True)
        def after(urgent: bool, to: str, copies: int, weight: float = 1.5): ...

        assert before.enqueue("ada", 2, True).id == after.enqueue(True, copies=2, to="ada").id


@pytest.mark.parametrize(("mode", "expected"), [("keep", 2), ("debounce", 3)])
def test_a_repeat_takes_few_exchanges(app, jobs, work, ran, mode, expected):
    keyed, made = work.using(key="k", on_conflict=mode, delay=5), []
    keyed.enqueue(1)
    app.core.client.store.interceptor = lambda exchange, send: made.append(exchange) or send(exchange)
    keyed.enqueue(2)
    assert len(made) == expected
    jobs.advance(5)
    assert (ran, leftovers(app)) == ([1 if mode == "keep" else 2], [])
