"""Races in the outbox. No worker runs here, so each test sweeps at the moment that it chooses."""

import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from live import app

# isort: split
from asgiref.sync import async_to_sync
from django.core.management import call_command
from django.db import OperationalError, connection, connections, transaction
from django.utils import translation
from probe.tasks import add, double, tell

import duly
from duly.contrib.django.models import OutboxEntry
from duly.contrib.django.outbox.sweeper import sweep
from duly.contrib.django.outbox.table import OutboxTable
from duly.model.reads import RecordsByPrefix
from duly.runtime.procedures import read

READS_PAYLOADS = 'SELECT "duly_outbox"."id" AS "id", "duly_outbox"."payload"'
after_enqueue_calls = []


class Languages(duly.Plugin):
    def before_enqueue(self, job):
        job.meta["language"] = translation.get_language()
        return job.label != "vetoed"

    def after_enqueue(self, job):
        after_enqueue_calls.append((job.id, translation.get_language(), app.get(job.id) is not None))


app.use(Languages())


def sweep_now():
    return sweep(app.core, OutboxTable("default", app.core.client.namespace))


def on_another_thread(work):
    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(work)
        thread.submit(connections.close_all)
        return outcome.result()


def after_query(start, action):
    """Runs `action` once, between a query on the outbox and the use of its result."""
    actions = [action]

    def wrapper(execute, sql, *rest):
        answer = execute(sql, *rest)
        if sql.startswith(start) and actions:
            actions.pop()()
        return answer

    return connection.execute_wrapper(wrapper)


@contextmanager
def left_in_the_outbox():
    def fail():
        raise OperationalError

    with after_query("SELECT", fail), transaction.atomic():
        yield


def overtake(job):
    """Another process sends the job, which then leaves the store, as when it has run and been pruned."""
    assert on_another_thread(sweep_now) == 1
    assert app.remove(job.id)


def test_the_migration_matches_the_model():
    call_command("makemigrations", "duly", "--check", "--dry-run")


def test_a_job_that_is_sent_at_once_leaves_no_row_and_no_receipt():
    with transaction.atomic():
        job = double.enqueue(1)
    assert app.get(job.id).state == "ready"
    assert not OutboxEntry.objects.exists()
    assert app.core.client.run(read(RecordsByPrefix(f"offline:{job.id}", 1))) == []


def test_hooks_see_the_context_of_the_call():
    with transaction.atomic():
        with translation.override("fr"):
            job, vetoed = async_to_sync(double.aenqueue)(1), double.using(label="vetoed").enqueue(1)
        assert (vetoed.vetoed, vetoed.created) == (True, False)
    assert (app.get(job.id).meta, app.get(vetoed.id)) == ({"language": "fr"}, None)
    assert after_enqueue_calls[-1] == (job.id, "fr", True)


def test_a_producer_that_a_sweeper_overtakes_does_not_store_its_job_again():
    with after_query("SELECT", lambda: overtake(job)), transaction.atomic():
        job = double.enqueue(1)
    assert app.get(job.id) is None


def test_a_sweeper_that_another_overtakes_does_not_store_the_job_again():
    with left_in_the_outbox():
        job = double.enqueue(1)
    with after_query(READS_PAYLOADS, lambda: overtake(job)):
        assert sweep_now() == 0
    assert app.get(job.id) is None


def test_a_sweeper_that_the_producer_overtakes_does_not_store_the_job_again():
    """The sweeper has read the row. Then the producer sends and deletes it, and the job leaves the store."""
    with ThreadPoolExecutor(1) as thread:
        has_read, may_send = threading.Event(), threading.Event()

        def slow_sweep():
            with after_query(READS_PAYLOADS, lambda: has_read.set() or may_send.wait(20)):
                sweep_now()
            connection.close()

        with after_query("SELECT", lambda: sweeps.append(thread.submit(slow_sweep)) or has_read.wait(20)):
            sweeps = []
            with transaction.atomic():
                job = double.enqueue(1)
        assert has_read.is_set()
        assert app.remove(job.id)
        may_send.set()
        sweeps[0].result()
    assert app.get(job.id) is None


def test_a_job_in_the_outbox_has_a_result_and_a_handle():
    with left_in_the_outbox():
        result, cancelled, awaited = add.enqueue(1, b=2), double.enqueue(1), double.enqueue(2)
    assert app.get(result.id) is None
    with transaction.atomic():
        found = add.get_result(result.id)
    assert (found.status, found.args, found.kwargs) == ("READY", [1], {"b": 2})
    assert cancelled.cancel()
    with pytest.raises(duly.ResultTimeout):
        async_to_sync(awaited.aresult)(0)
    assert [app.get(job.id).state for job in (cancelled, awaited)] == ["cancelled", "ready"]
    assert sweep_now() == 1


def test_a_reader_of_a_stream_sends_a_job_that_was_left():
    with left_in_the_outbox():
        job = double.enqueue(1)
    with pytest.raises(duly.ResultTimeout, match="no more items"):
        next(job.stream(timeout=0))
    assert app.get(job.id).state == "ready"
    job.cancel()


def test_a_call_that_was_left_does_not_replace_a_later_one():
    latest = tell.using(key=secrets.token_hex(4), on_conflict="replace", label="latest")
    with left_in_the_outbox():
        latest.enqueue("old")
    with transaction.atomic():
        new = latest.enqueue("new")
    sweep_now()
    assert [job.id for job in app.jobs(label="latest", state="ready")] == [new.id]


def test_a_damaged_row_and_one_of_another_namespace_stay_and_hold_up_nothing():
    with left_in_the_outbox():
        damaged, foreign, job = (double.enqueue(number) for number in range(3))
    OutboxEntry.objects.filter(id=damaged.id).update(payload=b"\xc1")
    OutboxEntry.objects.filter(id=foreign.id).update(namespace="another")
    assert sweep_now() == 1
    assert [app.get(each.id) is not None for each in (damaged, foreign, job)] == [False, False, True]
    assert OutboxEntry.objects.all().delete()[0] == 2
