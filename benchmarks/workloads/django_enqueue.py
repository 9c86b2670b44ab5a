"""Enqueueing through Django, against the ORM's own insert of one row, and draining Django's tasks.

With the jobs in the project's database, the target is at most 1.5 times the insert's cost. With Redis, an `atomic()`
block also pays for the outbox.
"""

import subprocess
import sys
import time
from contextlib import nullcontext
from importlib.util import find_spec
from statistics import median
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

ROUNDS = 40
CALLS = 50


def measure(bench):
    """In a process of its own, since Django can be set up only once."""
    if not (find_spec("django") and find_spec("django.tasks")):
        return
    lines = subprocess.check_output([sys.executable, "-P", __file__, bench.url], text=True)
    for line in lines.splitlines():
        what, figure, unit = line.split("|")
        yield what, float(figure), unit


def handler(number: int) -> None:
    pass


def database_at(url):
    if url.startswith("sqlite"):
        name = url.removeprefix("sqlite:///")
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": name, "OPTIONS": {"transaction_mode": "IMMEDIATE"}}
    parts = urlsplit(url)
    login = {"NAME": parts.path[1:], "USER": parts.username, "HOST": parts.hostname, "PORT": parts.port}
    return {"ENGINE": "django.db.backends.postgresql", **login}


def set_up(url, folder):
    """The three calls to compare, the ORM's first. With Redis, the project's database is a SQLite file."""
    import django
    from django.conf import settings
    from django.core.management import call_command
    from django.db import connection, models
    from django.tasks import task

    options = {"url": url, "namespace": "bench_django"} if url.startswith("redis") else {}
    database = database_at(f"sqlite:///{folder}/project.db" if options else url)
    tasks = {"default": {"BACKEND": "duly.contrib.django.Backend", "OPTIONS": options}}
    settings.configure(DATABASES={"default": database}, INSTALLED_APPS=["duly.contrib.django"], TASKS=tasks)
    django.setup()
    from duly.contrib.django import app

    class Row(models.Model):
        number = models.IntegerField()

        class Meta:
            app_label = "bench"

    call_command("migrate", verbosity=0)
    with connection.schema_editor() as editor:
        editor.create_model(Row)
    return {
        "the ORM's create": lambda number: Row.objects.create(number=number),
        "django.tasks": task(handler).enqueue,
        "app.task": app.task(handler, name="own").enqueue,
    }


def cost(call, around_all, around_each):
    with around_all():
        began = time.perf_counter()
        for number in range(CALLS):
            with around_each():
                call(number)
        return (time.perf_counter() - began) / CALLS


def drain_rate(enqueue, jobs=3000):
    from django.db.transaction import atomic

    from duly.contrib.django import app

    app.work(burst=True)
    with atomic():
        for number in range(jobs):
            enqueue(number)
    began = time.perf_counter()
    app.work(burst=True)
    seconds = time.perf_counter() - began
    assert app.counts()["done"] == sum(app.counts().values())
    return jobs / seconds


def main(url, folder):
    calls = set_up(url, folder)
    from django.db.transaction import atomic

    for mode, blocks in {
        "autocommit": (nullcontext, nullcontext),
        "an atomic() each": (nullcontext, atomic),
        "inside one atomic()": (atomic, nullcontext),
    }.items():
        rounds = [[cost(call, *blocks) for call in calls.values()] for _ in range(ROUNDS)]  # in turn, to share noise
        orm, *others = map(median, zip(*rounds, strict=True))
        print(f"Django, {mode}: the ORM's create|{orm * 1e6}|us")
        for name, seconds in zip([*calls][1:], others, strict=True):
            print(f"Django, {mode}: {name}, against that|{seconds / orm}|times")
    for name in [*calls][1:]:
        print(f"Django: drain of {name}|{drain_rate(calls[name])}|jobs/s")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(sys.argv[1], folder)
