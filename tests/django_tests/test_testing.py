"""Users' tests, under Django's runner and under pytest-django."""

import pytest


@pytest.mark.parametrize("flags", [[], ["--parallel", "2"]], ids=["serial", "parallel"])
def test_djangos_runner_never_reaches_the_real_store(shop, flags):
    (shop.folder / "temporary").mkdir()
    shop.configure("OPTIONS |= {'url': 'sqlite:///real.db', 'database': 'default'}" if flags else "")
    log = shop.run("manage.py", "test", "shop", "probe", *flags, env={"TMPDIR": str(shop.folder / "temporary")})
    assert "Ran 12 tests" in log
    assert not [*shop.folder.glob("real.db*"), *shop.folder.glob("db.sqlite3*"), *shop.folder.glob("temporary/duly*")]


def test_pytest_django_never_reaches_the_real_store(shop, on_postgres):
    shop.configure(on_postgres)
    assert "5 passed" in shop.pytest(
        "-p", "pytest_django.plugin", "-p", "duly.contrib.pytest", "shop/tests.py", "check_fixture.py"
    )
    assert "there is no store at" in shop.run("manage.py", "duly", "jobs", code=3)


OWN_APP = """
import duly

own = duly.App("sqlite:///own.db")
cleanup = own.task(lambda: None, name="cleanup")
own.schedules.add("nightly", "0 2 * * *", cleanup.bind())
"""
AT_IMPORT = """
from own import cleanup
from duly.contrib.django import app

cleanup.enqueue()
app.signal("ready").send("key")
"""
OWN_TESTS = """
from django.test import SimpleTestCase
from own import cleanup, own

class Own(SimpleTestCase):
    def test_it(self):
        first = cleanup.enqueue()
        with own.testing() as jobs:
            cleanup.enqueue()
            self.assertEqual(jobs.drain(), 1)
        self.assertEqual(own.get(first.id).state, "ready")

class Another(Own):
    pass
"""


@pytest.mark.parametrize("runner", ["django", "pytest"])
@pytest.mark.slow
def test_the_projects_own_app_and_enqueues_on_import_never_reach_the_real_store(shop, runner):
    shop.write("own", OWN_APP)
    shop.write("own_tests", OWN_TESTS)
    with open(shop.folder / "probe" / "tasks.py", "a") as tasks:
        tasks.write(AT_IMPORT)
    if runner == "django":
        assert "Ran 2 tests" in shop.run("manage.py", "test", "own_tests", "--parallel", 2)
    else:
        assert "2 passed" in shop.pytest("-p", "pytest_django.plugin", "-p", "duly.contrib.pytest", "own_tests.py")
    assert not [*shop.folder.glob("own.db*"), *shop.folder.glob("db.sqlite3*")]
    shop.run("manage.py", "check")
    assert (shop.folder / "own.db").exists()


LEAKS = """
import unittest
from django.db import transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase
from own import cleanup, own
from probe.tasks import app, double

class Twice:
    from_the_class = 0

    def test_one(self):
        double.using(key="the same").enqueue(1), cleanup.enqueue()
        self.assertEqual((app.counts()["ready"], own.counts()["ready"]), (1 + self.from_the_class, 1))
        self.assertEqual([each.name for each in own.schedules.list()], ["nightly"])  # added as `own` was imported
        double.enqueue(2)

    test_two = test_one

class WithData(Twice, TestCase):
    from_the_class = 1

    @classmethod
    def setUpTestData(cls):
        with transaction.atomic():
            double.enqueue(3)

class WithNone(Twice, TestCase): ...
class Transactional(Twice, TransactionTestCase): ...
class Simple(Twice, SimpleTestCase): ...
class Plain(Twice, unittest.TestCase): ...
class TestForPytest(Twice):
    assertEqual = unittest.TestCase().assertEqual
"""


@pytest.mark.parametrize("runner", ["serial", "parallel", "pytest"])
def test_no_test_sees_the_jobs_of_another(shop, runner):
    shop.write("own", OWN_APP)
    shop.write("leaks", LEAKS)
    if runner == "pytest":
        assert "12 passed" in shop.pytest("-p", "pytest_django.plugin", "-p", "duly.contrib.pytest", "leaks.py")
    else:
        assert "Ran 10 tests" in shop.run("manage.py", "test", "leaks", "--parallel", 1 + (runner == "parallel"))
