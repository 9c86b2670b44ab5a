"""A job that times out must give up its query and its locks."""

import pytest
from live import app

# isort: split
from django.db import transaction
from probe import slow
from probe.tasks import count, files
from shop.models import Order

import duly
from support.waiting import wait_until


def take_the_lock():
    """Waits for the job's lock, and checks that the job's write was undone."""
    with transaction.atomic():
        assert Order.objects.select_for_update().get(item="locked").email == ""


def start(task):
    Order.objects.get_or_create(item="locked")
    locks, job = len(files.lines()), task.enqueue()
    wait_until(lambda: len(files.lines()) > locks)
    return job


@pytest.mark.parametrize("task", [slow.in_a_query, slow.in_an_async_query], ids=lambda task: task.name)
def test_a_timeout_cancels_the_query_and_lets_the_handler_clean_up(task):
    cleanups, job = len(files.lines("cleanups")), start(task.using(timeout=1))
    take_the_lock()
    with pytest.raises(duly.JobFailed, match="TIMEOUT"):
        job.result(20)
    wait_until(lambda: len(files.lines("cleanups")) > cleanups)
    assert app.handle(count.enqueue().id).result(20)[0] == 1


def test_a_handler_that_cannot_be_interrupted_loses_its_transaction():
    neighbour = slow.export.enqueue("gate")  # it keeps the worker's process from being replaced
    wait_until(lambda: files.lines("gate"))
    start(slow.in_a_c_call.using(timeout=1))
    take_the_lock()
    files.release()
    neighbour.result(20)
