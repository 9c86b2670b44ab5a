"""The columns of the matrix: each interface, timed on one app that holds a backlog of one case's jobs."""

import asyncio
import itertools
import sqlite3
import time
from contextlib import closing
from functools import cached_property
from importlib.util import find_spec

import psycopg
from click.testing import CliRunner
from msgspec import json
from workloads.django_enqueue import database_at

import duly.web
from duly.cli import main

_PRODUCERS = 100
_SECONDS = 0.1

served = None
"""The app that the command line is pointed at."""


class Trial:
    """Times one case. Each public method returns a rate, or None where the store lacks that interface.

    HTTP, the command line and the dashboard are called in this process, so their figures have no socket and no
    start-up in them. The `http` workload has those.
    """

    def __init__(self, bench, case, app):
        self._bench, self._case, self._app = bench, case, app
        self._size = bench.size(case.size)
        self._task = case.declare(app)
        self._numbers = itertools.count()

    def bulk(self):
        self._enqueue(self._task)  # opens the connection, and compiles the task's types
        with self._bench.stopwatch() as seconds:
            self._app.enqueue_many(self._bound(number) for number in self._next(self._size))
        return self._size / seconds()

    def sync(self):
        return self._one_by_one(lambda: self._enqueue(self._task))

    def concurrent(self):
        jobs = self._size // 2 + 1
        numbers = self._next(jobs)

        async def produce():
            for number in numbers:
                await self._producer(self._task, number).aenqueue(**self._case.arguments(number))

        async def produce_all():
            with self._bench.stopwatch() as seconds:
                await asyncio.gather(*(produce() for _ in range(_PRODUCERS)))
            return jobs / seconds()

        return asyncio.run(produce_all())

    def transaction(self):
        kind, url = self._bench.kind, self._bench.url
        if kind.startswith("redis"):
            return None
        connection = sqlite3.connect(url.removeprefix("sqlite:///")) if kind == "sqlite" else psycopg.connect(url)

        def commit_one():
            self._enqueue(self._task.within(connection))
            connection.commit()

        with closing(connection):
            return self._one_by_one(commit_one)

    def django(self):
        """An `atomic()` for each job. With Redis, the project's database is SQLite in memory."""
        if not (find_spec("django") and find_spec("django.tasks")):
            return None
        import django
        from django.conf import settings
        from django.db import connections, transaction

        from duly.contrib.django.config import Config
        from duly.contrib.django.project_app import ProjectApp

        if not settings.configured:
            settings.configure()
            django.setup()
        url, namespace = self._bench.url, self._app.core.client.namespace
        database = database_at("sqlite:///:memory:" if url.startswith("redis") else url)
        connections.settings.update(connections.configure_settings({"default": database}))
        connections["default"] = connections.create_connection("default")
        config = Config({"url": url, "namespace": namespace, **self._case.app}, [])
        with closing(connections["default"]), ProjectApp(config) as app:
            task = self._case.declare(app)
            return self._one_by_one(transaction.atomic(lambda: self._enqueue(task)))

    def http(self):
        return self._requests("POST", "/api/jobs", lambda: self._described(next(self._numbers)))

    def cli(self):
        global served
        served, jobs = self._app, self._size // 4 + 1
        for size in (1, jobs):  # the first pass imports the command
            lines = b"\n".join(map(self._described, self._next(size)))
            with self._bench.stopwatch() as seconds:
                result = CliRunner().invoke(main, ["enqueue", f"{__name__}:served", "--file", "-"], input=lines)
            assert result.exit_code == 0, result.output
        return jobs / seconds()

    def dashboard(self):
        """Return the rate of the slowest of three pages."""
        job = self._app.inspect.page(limit=1).jobs[0]
        return min(self._requests("GET", path, bytes, _SECONDS / 5) for path in ("/", "/jobs", f"/jobs/{job.id}"))

    def drain(self):
        """Run everything that the other ways have enqueued. The time includes the worker's start and stop."""
        jobs, seconds = next(self._numbers), self._bench.drain(self._app)
        counts = self._app.counts()
        assert not any(counts[state] for state in ("ready", "running", "scheduled", "held")), counts
        assert counts["dead"] <= jobs // 5 + 1, counts
        return jobs * self._case.runs / seconds

    def _next(self, count):
        return itertools.islice(self._numbers, count)

    def _producer(self, task, number):
        return task.using(**options) if (options := self._case.using(number)) else task

    def _bound(self, number):
        return self._producer(self._task, number).bind(**self._case.arguments(number))

    def _enqueue(self, task):
        number = next(self._numbers)
        self._producer(task, number).enqueue(**self._case.arguments(number))

    def _described(self, number):
        job = {"task": "job", "arguments": self._case.arguments(number), **self._case.using(number)}
        return json.encode(job, enc_hook=lambda model: model.model_dump())

    def _one_by_one(self, call, seconds=_SECONDS):
        """Return the rate of the median call, which an outlier does not move. It adds little to the backlog."""
        times, until = [], time.perf_counter() + seconds
        while len(times) < 3 or (len(times) < self._size // 10 and time.perf_counter() < until):
            began = time.perf_counter()
            call()
            times.append(time.perf_counter() - began)
        return 1 / sorted(times)[len(times) // 2]

    @cached_property
    def _site(self):
        return duly.web.create(self._app, auth=duly.web.OPEN)

    def _requests(self, method, path, body, seconds=_SECONDS):
        headers = [(b"host", b"localhost"), (b"content-type", b"application/json")]
        scope = {"type": "http", "scheme": "http", "method": method, "path": path, "query_string": b""}

        async def receive():
            return {"type": "http.request", "body": body()}

        async def send(message):
            assert message.get("status", 200) < 300, (path, message)

        with asyncio.Runner() as runner:
            return self._one_by_one(
                lambda: runner.run(self._site(scope | {"headers": headers}, receive, send)), seconds
            )


WAYS = ["bulk", "sync", "concurrent", "transaction", "django", "http", "cli", "dashboard", "drain"]
"""In the order in which they run: the first makes the backlog, and the last uses it up."""
