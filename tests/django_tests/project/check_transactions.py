"""Jobs follow `atomic()`, whether they are in the project's database or in another store."""

import asyncio
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta

import pytest
from live import app, finished

# isort: split
from asgiref.sync import async_to_sync
from django.conf import settings
from django.db import connection, connections, transaction
from django.test import Client
from django.utils import timezone
from probe.tasks import Declined, add, checkout, double, gather, once, order, paid
from shop.models import Order

import duly
from support.waiting import wait_until

needs_jobs_in_database = pytest.mark.skipif(not settings.JOBS_IN_DATABASE, reason="the jobs are in another store")
needs_another_store = pytest.mark.skipif(settings.JOBS_IN_DATABASE, reason="the jobs are in the project's database")


@contextmanager
def rolled_back(using="default"):
    with suppress(Declined), transaction.atomic(using):
        yield
        raise Declined


def stored(*jobs):
    """Returns whether each job is stored, as any other process would see it."""
    with ThreadPoolExecutor(1) as elsewhere:
        return [job is not None for job in elsewhere.map(app.get, [job.id for job in jobs])]


def labelled(*labels):
    """Counts the jobs with each label. Poll it: a listing can miss a job that the worker is moving."""
    return [len(list(app.jobs(label=label))) for label in labels]


def enqueue_in_every_way():
    return [
        add.enqueue(1, 2),
        double.enqueue(1),
        double.within(connection).enqueue(1),
        double.using(key=secrets.token_hex(4)).enqueue(1),
        app.send(double.name, {"number": 1}),
        *app.enqueue_many([double.bind(1), double.bind(2)]),
        async_to_sync(add.aenqueue)(1, 2),
        async_to_sync(double.aenqueue)(1),
    ]


def test_outside_a_transaction_a_job_is_stored_at_once():
    assert all(stored(*enqueue_in_every_way()))


def test_jobs_appear_with_the_commit():
    with transaction.atomic():
        jobs = enqueue_in_every_way()
        assert not any(stored(*jobs))
    assert all(stored(*jobs))
    assert (finished(jobs[0]).return_value, jobs[1].result(20)) == (3, 2)


def test_jobs_go_with_a_rollback():
    with rolled_back():
        jobs = enqueue_in_every_way()
    assert not any(stored(*jobs))


def test_a_savepoint_takes_only_its_own_jobs():
    with transaction.atomic():
        before = enqueue_in_every_way()
        with rolled_back(), transaction.atomic():
            undone = enqueue_in_every_way()
        with transaction.atomic():
            after = enqueue_in_every_way()
    assert all(stored(*before, *after))
    assert not any(stored(*undone))


def test_a_transaction_on_another_database_is_waited_for():
    with rolled_back("other"):
        undone = double.enqueue(1)
    with transaction.atomic("other"):
        kept = add.enqueue(1, 2)
        assert stored(kept) == [False]
    assert stored(kept, undone) == [True, False]


def test_code_on_an_event_loop_can_enqueue():
    async def view():
        return await add.aenqueue(1, 2), await (await double.aenqueue(2)).aresult(20)

    result, doubled = asyncio.run(view())
    assert (finished(result).return_value, doubled) == (3, 4)


def test_atomic_requests(monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    client, before = Client(raise_request_exception=False, HTTP_HOST="localhost"), app.counts(task=add.module_path)
    assert [client.get(path).status_code for path in ("/both/kept/", "/both/undone/?fail")] == [200, 500]
    wait_until(lambda: labelled("kept", "undone") == [1, 0])
    assert sum(app.counts(task=add.module_path).values()) == sum(before.values()) + 1


def test_batches_workflows_and_signals_follow_too():
    with rolled_back():
        gather.enqueue("key", 100)
        paid.send("key", "undone")
    with transaction.atomic():
        members, flow = [gather.enqueue("key", 1), gather.enqueue("key", 2)], checkout.enqueue("key")
        paid.send("key", "kept")
    assert (members[0].result(20), flow.result(20)) == (3, "kept 4")


def test_a_taken_key_gives_the_first_job():
    first = double.using(key="taken", delay=60).enqueue(1)
    with transaction.atomic():
        second = double.using(key="taken").enqueue(1)
    assert (second.id, second.created) == (first.id, False)


def test_an_id_that_was_given_before_the_commit_leads_to_the_job_that_holds_the_key():
    later = once.using(run_after=timezone.now() + timedelta(hours=1))
    first, key_owner = later.enqueue(key := secrets.token_hex(4)), double.using(key=key, delay=60).enqueue(21)
    with transaction.atomic():
        second, kept_id = later.enqueue(key), double.using(key=key).enqueue(1).id
    second.refresh()
    assert second.status == "READY"
    assert all(map(app.retry, [first.id, key_owner.id]))
    assert (finished(second).status, double.handle(kept_id).result(20)) == ("SUCCESSFUL", 42)


def test_a_callback_that_raises_loses_no_job():
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)
        jobs = enqueue_in_every_way()
    assert all(stored(*jobs))


@needs_another_store
def test_a_job_that_is_refused_at_the_commit_does_not_affect_the_others():
    keyed = double.using(key=secrets.token_hex(4), delay=60, on_conflict="raise")
    keyed.enqueue(1)
    with pytest.raises(duly.DuplicateJob) as caught, transaction.atomic():
        with rolled_back():
            undone = double.enqueue(1)
        refused, kept = keyed.enqueue(2), add.enqueue(1, 2)
    assert (stored(undone, refused, kept), refused.created) == ([False, False, True], False)
    assert caught.value.__notes__ == [
        f"Your transaction has committed, but storing this has failed: job {refused.id} of {double.name}."
    ]


@needs_jobs_in_database
def test_a_commit_elsewhere_does_not_wait_for_this_threads_lock():
    with transaction.atomic(), transaction.atomic("other"):
        job = double.within(connections["other"]).enqueue(1)
    assert stored(job) == [True]


@pytest.mark.skipif(connection.vendor != "postgresql", reason="a failed statement spoils no transaction here")
def test_a_failed_enqueue_spoils_the_block_as_a_failed_query_does():
    committed = []
    with transaction.atomic():
        transaction.on_commit(lambda: committed.append(True))
        connection.cursor().execute("set transaction read only")
        with pytest.raises(duly.StoreError):
            double.enqueue(1)
    assert committed == []


def test_a_cancel_inside_a_transaction_does_not_wait_for_its_lock():
    job = double.using(delay=60).enqueue(1)
    with transaction.atomic():
        Order.objects.create()
        assert job.cancel()
    assert app.get(job.id).state == "cancelled"


def test_a_result_can_be_read_before_the_commit():
    with rolled_back():
        assert add.get_result(add.enqueue(1, 2).id).status == "READY"


@needs_jobs_in_database
def test_a_transaction_that_is_managed_by_hand():
    transaction.set_autocommit(False)
    try:
        undone = double.enqueue(1)
        transaction.rollback()
        kept = double.enqueue(1)
        transaction.commit()
    finally:
        transaction.set_autocommit(True)
    assert stored(kept, undone) == [True, False]


@needs_jobs_in_database
def test_complete_commits_with_the_handlers_rows():
    assert order.enqueue("tea", False).result(20) == "committed"
    with pytest.raises(duly.JobFailed, match="Declined"):
        order.enqueue("gold", True).result(20)
    assert [Order.objects.filter(item=item).count() for item in ("tea", "gold")] == [1, 0]
    wait_until(lambda: labelled("tea", "gold") == [1, 0])


@needs_another_store
def test_complete_is_refused_if_the_jobs_are_in_another_store():
    with pytest.raises(duly.JobFailed, match="the jobs are not kept in the database 'default'"):
        order.enqueue("tea", False).result(20)


@needs_another_store
def test_a_job_waits_for_every_open_transaction():
    with rolled_back("other"), transaction.atomic():
        outer_undone = double.enqueue(1)
    with transaction.atomic(), rolled_back("other"):
        inner_undone = double.enqueue(1)
    with transaction.atomic(), transaction.atomic("other"):
        kept = double.enqueue(1)
    assert stored(outer_undone, inner_undone, kept) == [False, False, True]


@needs_another_store
@pytest.mark.parametrize(("outer", "inner"), [("default", "other"), ("other", "default")])
def test_a_savepoint_of_the_database_that_commits_last_takes_its_jobs(outer, inner):
    with transaction.atomic(outer), transaction.atomic(inner):
        with rolled_back(outer):
            undone = double.enqueue(1)
        kept = double.enqueue(1)
    assert stored(undone, kept) == [False, True]


def test_a_savepoint_that_is_managed_by_hand_takes_its_jobs():
    with transaction.atomic():
        kept, savepoint = double.enqueue(1), connection.savepoint()
        undone = double.enqueue(1)
        connection.savepoint_rollback(savepoint)
    assert stored(undone, kept) == [False, True]


@needs_jobs_in_database
def test_a_commit_elsewhere_keeps_its_job_when_the_stores_database_rolls_back():
    with rolled_back(), transaction.atomic("other"):
        job = double.within(connections["other"]).enqueue(1)
    wait_until(lambda: stored(job) == [True])


def test_many_jobs_of_one_transaction_keep_their_order():
    with transaction.atomic():
        jobs = app.enqueue_many(double.using(queue="bulk", delay=600).bind(number) for number in range(1200))
    assert [job.id for job in app.jobs(queue="bulk", state="scheduled")] == [job.id for job in jobs]
