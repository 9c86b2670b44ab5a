"""Runs Django's tests on one store, whose URL is the argument. With none, the store is the project's SQLite file."""

import logging
import sys
import unittest
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.core.management import call_command
from django.test import SimpleTestCase
from django_tests.upstream.exclusions import EXCLUSIONS


def set_up(url):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "db", "OPTIONS": {"transaction_mode": "IMMEDIATE"}}
    if (parts := urlsplit(url)).scheme == "postgresql":
        login = {"NAME": parts.path[1:], "USER": parts.username, "HOST": parts.hostname, "PORT": parts.port}
        database = {"ENGINE": "django.db.backends.postgresql", **login}
    entry = {"BACKEND": "duly.contrib.django.Backend", "OPTIONS": {"url": url} if parts.scheme == "redis" else {}}
    tasks = {"default": entry, "immediate": entry}  # the aliases under which the tests enqueue
    settings.configure(INSTALLED_APPS=["duly.contrib.django"], DATABASES={"default": database}, TASKS=tasks)
    django.setup()
    call_command("migrate", verbosity=0)
    logging.getLogger("duly").setLevel(logging.CRITICAL)  # many of the tests' jobs are meant to fail
    SimpleTestCase.databases = {"default"}  # with Redis, `get_result` also looks in the outbox


def each_test(suite):
    for member in suite:
        yield from each_test(member) if isinstance(member, unittest.TestSuite) else [member]


def main(url):
    set_up(url)
    from django_tests.upstream import stand_ins

    stand_ins.install()
    suite, excluded = unittest.TestSuite(), dict.fromkeys(EXCLUSIONS, 0)
    for test in each_test(unittest.defaultTestLoader.discover("tasks")):
        if name := next((name for name in EXCLUSIONS if f"{test.id()}.".startswith(f"tasks.{name}.")), None):
            excluded[name] += 1
        else:
            test.addCleanup(stand_ins.remove_jobs)
            suite.addTest(test)
    for name, count in excluded.items():
        print(f"excluded {count}: {name}\n    {EXCLUSIONS[name]}", flush=True)
    result = unittest.TextTestRunner().run(suite)
    if unknown := [name for name, count in excluded.items() if not count]:
        sys.exit(f"These exclusions name no test: {', '.join(unknown)}")
    sys.exit(not result.wasSuccessful())


main(sys.argv[1])
