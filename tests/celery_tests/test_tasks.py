"""Celery's tasks, options and results, under a clock that the test moves."""

import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from celery import Task, chord, signals
from celery.exceptions import ChordError, Ignore, MaxRetriesExceededError, Reject, TaskRevokedError, TimeoutError
from kombu import Exchange, Queue

import duly
from duly.model.reads import Messages, RecordsByPrefix
from duly.runtime.procedures import read
from support.celery_tasks import task

on_sqlite = pytest.mark.stores("sqlite")


@pytest.fixture
def echo(celery):
    return task(celery, "echo", lambda value: value)


def only_job(celery, declared):
    (job,) = celery.duly.jobs(task=declared.name)
    return job


def test_a_task_is_a_job_with_its_own_name_arguments_and_id(celery, jobs):
    @celery.task(bind=True)
    def add(self, a, b):
        return [a + b, self.request.id, self.request.headers, self.request.delivery_info["routing_key"]]

    result = add.apply_async((1,), {"b": 2}, task_id="Order 17", headers={"who": "ada"}, queue="sums")
    assert result.state == "PENDING"
    job = only_job(celery, add)
    assert (job.label, job.queue) == ("Order 17", "sums")
    assert celery.duly.inspect.job(job.id).arguments == {"args": [1], "kwargs": {"b": 2}}
    jobs.drain()
    assert celery.AsyncResult("Order 17").get() == [3, "Order 17", {"who": "ada"}, "sums"]


@on_sqlite
def test_values_go_through_celerys_serializers(celery, jobs, echo):
    values = [Decimal("1.5"), datetime(2030, 1, 1, tzinfo=UTC), b"\xff", math.inf, "\ud800", 2**80]
    results = [echo.delay(value) for value in values] + [echo.apply_async(["packed"], compression="zlib")]
    jobs.drain()
    assert [result.get() for result in results] == [*values, "packed"]


@on_sqlite
@pytest.mark.parametrize("is_accepted", [True, False])
def test_pickle_is_read_only_if_the_program_accepts_it(celery, jobs, is_accepted):
    celery.conf.accept_content = ["json", "pickle"] if is_accepted else ["json"]
    size = task(celery, "size", lambda items: len(items), serializer="pickle")
    result = size.delay({1, 2})
    jobs.drain()
    assert (result.state, only_job(celery, size).state) == (("SUCCESS", "done") if is_accepted else ("FAILURE", "dead"))


@on_sqlite
def test_argsrepr_hides_the_arguments_from_the_dashboard(celery, jobs, echo):
    result = echo.apply_async(["4111 1111"], argsrepr="(a card,)")
    shown = celery.duly.inspect.job(only_job(celery, echo).id).arguments
    assert shown["args"] == "(a card,)" and "4111" not in str(shown)
    jobs.drain()
    assert result.get() == "4111 1111"


def test_a_delayed_task_waits_in_the_store_and_an_expired_one_is_revoked(celery, jobs, echo):
    later, stale = echo.apply_async([1], countdown=60), echo.apply_async([2], countdown=60, expires=30)
    jobs.advance(59)
    assert celery.duly.counts()["scheduled"] == 2
    with pytest.raises(TimeoutError, match="advance"):
        later.get()
    jobs.advance(1)
    assert (later.get(), stale.state, celery.duly.counts()["cancelled"]) == (1, "REVOKED", 1)


@on_sqlite
@pytest.mark.parametrize(("maximum", "order"), [(None, [0, 3, 9]), (10, [9, 3, 0])])
def test_priorities_keep_the_meaning_that_the_old_broker_gave_them(celery, jobs, maximum, order):
    celery.conf.task_queue_max_priority, ran = maximum, []
    note = task(celery, "note", lambda number: ran.append(number))
    for priority in (3, 0, 9):
        note.apply_async([priority], priority=priority)
    jobs.drain()
    assert ran == order


@on_sqlite
def test_a_task_follows_routes_and_bindings(celery, jobs, echo):
    media = Exchange("media", type="topic")
    celery.conf.task_queues = [Queue("celery"), Queue("video", media, "video.#")]
    celery.conf.task_routes = {"mail.*": {"queue": "mail"}}
    celery.send_task("mail.send")
    echo.apply_async([1], exchange="media", routing_key="video.encode")
    assert {job.task: job.queue for job in celery.duly.jobs()} == {"mail.send": "mail", "echo": "video"}
    with pytest.raises(duly.InvalidOption, match="would be lost"):
        echo.apply_async([1], exchange="media", routing_key="audio.encode")


def test_a_retry_is_another_attempt_of_the_same_job(celery, jobs):
    @celery.task(bind=True, max_retries=2)
    def count(self, number):
        raise self.retry([number + 1], exc=KeyError(number), countdown=10)

    result = count.delay(1)
    jobs.advance(9)
    assert (result.state, only_job(celery, count).state) == ("RETRY", "scheduled")
    jobs.advance(11)
    job = only_job(celery, count)
    assert (job.state, [str(each.error) for each in job.history]) == ("dead", [f"KeyError: {n}" for n in (1, 2, 3)])
    with pytest.raises(KeyError):
        result.get()


@on_sqlite
def test_a_retry_into_another_queue_is_a_new_job(celery, jobs):
    @celery.task(bind=True, max_retries=1)
    def move(self):
        raise self.retry(countdown=0, queue="slow")

    result = move.delay()
    jobs.drain()
    assert {job.queue: job.state for job in celery.duly.jobs()} == {"celery": "done", "slow": "dead"}
    assert isinstance(result.result, MaxRetriesExceededError)


@on_sqlite
def test_a_base_class_hears_of_each_ending_and_can_read_the_result(celery, jobs):
    heard = []

    class Watched(Task):
        def on_retry(self, error, id, *rest):
            heard.append("retry")

        def on_success(self, value, id, *rest):
            heard.append(self.AsyncResult(id).state)

    @celery.task(bind=True, base=Watched, autoretry_for=[OSError], retry_backoff=2, retry_jitter=False)
    def flaky(self):
        if self.request.retries < 2:
            raise OSError

    flaky.delay()
    jobs.advance(5)
    assert heard == ["retry", "retry"]
    jobs.advance(1)
    assert heard == ["retry", "retry", "SUCCESS"]


@on_sqlite
def test_ignore_reject_and_snooze(celery, jobs):
    @celery.task(bind=True, acks_late=True)
    def end(self, how):
        if self.request.delivery_info["redelivered"]:
            return "again"
        self.update_state(state="PROGRESS", meta={"done": 1})
        raise {"ignore": Ignore(), "requeue": Reject("", True), "drop": Reject("", False), "nap": duly.Snooze(0)}[how]

    results = {how: end.apply_async([how], task_id=how) for how in ("ignore", "requeue", "drop", "nap")}
    jobs.drain()
    assert [job.label for job in celery.duly.jobs(state="dead")] == ["drop"]
    assert (results["ignore"].state, results["ignore"].info) == ("PROGRESS", {"done": 1})
    assert results["requeue"].get() == results["nap"].get() == "again"


def test_a_task_can_be_revoked_before_or_after_it_is_sent(celery, jobs, echo):
    revoked = []
    receiver = signals.task_revoked.connect(lambda request, **rest: revoked.append(request.id))
    waiting, chained = echo.apply_async([1], countdown=5), (echo.s(2) | echo.s()).delay()
    waiting.revoke()
    chained.revoke()
    jobs.advance(5)
    signals.task_revoked.disconnect(receiver)
    assert sorted(revoked) == sorted([waiting.id, chained.id])
    assert (chained.parent.get(), celery.duly.counts()["cancelled"]) == (2, 2)
    with pytest.raises(TaskRevokedError):
        chained.get()


@on_sqlite
def test_tasks_are_revoked_by_their_stamps(celery, jobs, echo):
    signatures = [echo.s(order) for order in (1, 2)]
    for order, signature in enumerate(signatures):
        signature.stamp(order=order)
    results = [signature.delay() for signature in signatures]
    celery.control.revoke_by_stamped_headers({"order": 1})
    jobs.drain()
    assert [result.state for result in results] == ["SUCCESS", "REVOKED"]


def test_an_operators_cancel_fails_the_chord_and_a_retry_completes_it(celery, jobs, echo):
    result = chord([echo.s(1), echo.s(2).set(task_id="second")])(echo.s())
    (job,) = celery.duly.jobs(label="second")
    celery.duly.cancel(job.id)
    jobs.drain()
    with pytest.raises(ChordError, match="second"):
        celery.AsyncResult(result.id).get()
    celery.duly.retry(job.id)
    jobs.drain()
    assert celery.AsyncResult(result.id).get() == [1, 2]


@on_sqlite
def test_a_chord_leaves_nothing_behind_even_if_it_never_ends(celery, jobs, echo):
    @celery.task
    def vanish():
        raise Ignore

    large = chord([echo.s(number) for number in range(12)])(echo.s())
    chord([echo.s(1), vanish.s()])(echo.s())
    jobs.drain()
    assert large.get() == list(range(12))
    jobs.advance(timedelta(days=70))
    run = celery.duly.core.client.run
    assert run(read(RecordsByPrefix("celery:", 10))) == run(read(Messages(10))) == []


@on_sqlite
def test_a_group_too_large_for_one_commit_still_joins_once(celery, jobs, echo, monkeypatch):
    monkeypatch.setattr("duly.contrib.celery.commit._MOST_WRITES", 3)
    monkeypatch.setattr("duly.contrib.celery.chords._DELETES_PER_TURN", 3)
    result = (echo.s(0) | chord([echo.si(number) for number in range(10)], echo.s())).delay()
    jobs.drain()
    assert (result.get(), celery.duly.counts(task="echo")["done"]) == (list(range(10)), 12)
    assert celery.duly.core.client.run(read(RecordsByPrefix("celery:chord", 10))) == []


@on_sqlite
def test_another_backend_has_the_results_and_its_chords_do_not_poll(celery, jobs, echo, tmp_path):
    (folder := tmp_path / "results").mkdir()
    celery.conf.result_backend = f"file://{folder}"
    result = chord([echo.s(1), echo.s(2)])(echo.s())
    jobs.drain()
    assert (result.get(), len(list(folder.iterdir()))) == ([1, 2], 3)
    assert {job.task for job in celery.duly.jobs()} == {"echo", "celery.join_chord"}


@on_sqlite
def test_results_expire_and_groups_can_be_saved(celery, jobs, echo):
    celery.conf.result_expires = 60
    saved = celery.GroupResult("pair", [echo.delay(1), echo.delay(2)])
    saved.save()
    jobs.drain()
    assert celery.GroupResult.restore("pair").get() == [1, 2]
    jobs.advance(61)
    assert celery.AsyncResult(saved[0].id).state == celery.AsyncResult("\0" * 5000).state == "PENDING"


def test_a_rate_limit_spreads_tasks_evenly(celery, jobs):
    ran = []
    ping = task(celery, "ping", lambda: ran.append(jobs.now), rate_limit="6/m")
    for _ in range(3):
        ping.delay()
    jobs.advance(60)
    assert [round((each - ran[0]).total_seconds()) for each in ran] == [0, 10, 20]


def test_a_task_takes_dulys_limits_and_keys(celery, jobs):
    @celery.task(duly={"unique": True, "limit": duly.Limit(rate=duly.Rate(1, per=10), by="customer")})
    def sync(customer, part=0):
        return customer

    first, same, second, other = sync.delay("ada"), sync.delay(customer="ada"), sync.delay("ada", 1), sync.delay("bob")
    assert same.id == first.id
    jobs.drain()
    assert [each.state for each in (first, second, other)] == ["SUCCESS", "PENDING", "SUCCESS"]
    replaced, kept = (
        sync.apply_async(["eve", part], countdown=5, duly={"key": "eve", "on_conflict": "replace"}) for part in (1, 2)
    )
    jobs.advance(10)
    assert [each.state for each in (second, replaced, kept)] == ["SUCCESS", "REVOKED", "SUCCESS"]


@on_sqlite
def test_native_tasks_and_dulys_producers_work_beside_celerys(celery, jobs):
    seen = []
    greet = task(celery, "greet", lambda who, how="hello": seen.append(f"{how} {who}"))

    @celery.duly.task
    def native(who: str) -> None:
        greet.delay(who)

    native.enqueue("ada")
    celery.duly.send("greet", {"who": "bob"})
    jobs.drain()
    assert sorted(seen) == ["hello ada", "hello bob"]


def test_a_test_can_assert_that_a_task_is_enqueued(celery, jobs):
    @celery.task(name="add")
    def add(a, b=2):
        return a + b

    jobs.assert_not_enqueued(add)
    result = add.delay(1, b=2)
    assert jobs.assert_enqueued(add, a=1).label == result.id
    with pytest.raises(AssertionError, match="is not enqueued"):
        jobs.assert_enqueued(add, 1, 3)


def test_a_task_can_be_sent_through_the_apps_pools(celery, jobs, echo):
    with celery.producer_pool.acquire(block=True) as producer, celery.pool.acquire(block=True) as connection:
        results = [echo.apply_async([1], producer=producer), echo.apply_async([2], connection=connection)]
    jobs.drain()
    assert [result.get() for result in results] == [1, 2]


def test_a_chord_that_fails_while_it_is_awaited_raises_its_parts_error(celery, jobs, echo, monkeypatch):
    result = chord([task(celery, "divide", lambda: 1 / 0).s()])(echo.s())
    get_many = celery.backend.get_many
    monkeypatch.setattr(celery.backend, "get_many", lambda *ids, **how: jobs.drain() and get_many(*ids, **how))
    with pytest.raises(ZeroDivisionError):
        result.get()
