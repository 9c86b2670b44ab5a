"""The `duly_jobs` fixture under pytest-django."""

import pytest
from probe.tasks import acount, add
from shop.models import Order

from duly.contrib.django import app


def test_with_no_fixture_a_job_goes_to_a_private_store():
    assert app.get(add.enqueue(1, 2).id).state == "ready"


@pytest.mark.django_db
def test_the_fixture_runs_jobs_on_the_tests_connection(duly_jobs):
    Order.objects.create()
    result = acount.enqueue()
    duly_jobs.assert_enqueued(acount)
    assert duly_jobs.drain() == 1
    result.refresh()
    assert result.return_value == [1, None]
