"""Enqueueing from forked processes."""

import multiprocessing

import pytest
from live import finished

# isort: split
from django.db import connections, transaction
from probe.tasks import add
from shop.models import Order


def use_both():
    for number in range(5):
        with transaction.atomic():
            Order.objects.create(item="forked")
            inside = add.enqueue(number, 1)
        outside = add.enqueue(number, 2)
    assert (finished(inside).return_value, finished(outside).return_value) == (5, 6)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_five_processes_share_nothing():
    use_both()
    connections.close_all()  # Django's rule for its own connections; duly's need no such care
    children = [multiprocessing.get_context("fork").Process(target=use_both) for _ in range(4)]
    for child in children:
        child.start()
    use_both()
    assert [child.join(30) or child.exitcode for child in children] == [0] * 4
    use_both()
    assert Order.objects.filter(item="forked").count() == 35
