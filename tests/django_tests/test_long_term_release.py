"""Django 5.2 with no usable backport of `django.tasks`. The other tests run there with the backport.

Mark none of these `slow`: on Django 5.2, CI leaves out the slow tests of this folder.
"""

import django
import pytest

pytestmark = pytest.mark.skipif(django.VERSION >= (6,), reason="Django 6 has django.tasks")

SETTINGS = """
from mysite.settings import *

ROOT_URLCONF = "plain_urls"
ALLOWED_HOSTS = ["testserver"]
"""
URLS = """
from django.urls import path
from duly.contrib.django import dashboard

urlpatterns = [path("jobs/", dashboard())]
"""
TASKS = """
from duly.contrib.django import app
from shop.models import Order

@app.task
def item_of(order_id: int) -> str:
    return Order.objects.get(id=order_id).item
"""
TESTS = """
from django.contrib.auth.models import User
from django.test import TestCase
from shop.tasks import Order, app, item_of

class Tests(TestCase):
    def test_a_job_and_the_dashboard(self):
        jobs = self.enterContext(app.testing(raises=True))
        order = Order.objects.create(item="tea")
        handle = item_of.enqueue(order.id)
        jobs.assert_enqueued(item_of, order.id)
        jobs.drain()
        jobs.assert_not_enqueued(item_of)
        self.assertEqual(handle.result(0), "tea")
        self.client.force_login(User.objects.create(username="ada", is_staff=True, is_superuser=True))
        self.assertContains(self.client.get(f"/jobs/api/jobs/{handle.id}"), "shop.tasks.item_of")
"""
ONE_OF_TWO_COMMITS = """
from django.core.management import call_command
from django.db import transaction
from shop.tasks import Order, app, item_of

call_command("migrate")
for item in "tea", "coffee":
    with transaction.atomic():
        item_of.enqueue(Order.objects.create(item=item).id)
        transaction.set_rollback(item == "coffee")
call_command("duly_worker", "--burst")
assert [app.handle(job.id).result(0) for job in app.jobs()] == ["tea"]
"""
HIDE_THE_BACKPORT = "import sys; sys.modules['django_tasks'] = None"


@pytest.fixture
def shop(shop):
    shop.write("plain_urls", URLS)
    shop.write("shop/tasks", TASKS)
    shop.write("shop/tests", TESTS)
    return shop


def test_all_but_the_backend_works_with_no_backport_and_no_tasks_setting(shop):
    shop.write("probe_settings", f"{SETTINGS}del TASKS\n{HIDE_THE_BACKPORT}")
    shop.shell(ONE_OF_TWO_COMMITS)
    assert "Ran 1 test" in shop.run("manage.py", "test", "shop")


@pytest.mark.parametrize(("backport", "found"), [(None, "it is not installed"), ("0.9.0", "0.9.0 is installed")])
def test_the_options_apply_and_the_backend_says_what_it_lacks(shop, backport, found):
    shop.write("django_tasks", f"__version__ = {backport!r}")
    options = "TASKS['default']['OPTIONS'] = {'url': 'sqlite:///elsewhere.db'}"
    shop.write("probe_settings", f"{SETTINGS}{options}\n{'' if backport else HIDE_THE_BACKPORT}")
    log = shop.shell("from shop.tasks import *; item_of.enqueue(1); from duly.contrib.django import Backend", code=1)
    assert f"needs django-tasks 0.12 or later for it, but {found}" in log
    assert (shop.folder / "elsewhere.db").exists()


def test_an_older_django_is_refused_by_name(shop):
    log = shop.run("-c", "import django; django.__version__ = '4.2.20'; import duly.contrib.django", code=1)
    assert "needs Django 5.2 or later, but 4.2.20 is installed" in log
