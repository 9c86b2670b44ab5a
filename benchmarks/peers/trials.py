"""One measurement of one entry, on an empty store. It fails unless the store shows that the work was done."""

import json
import select
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile

import psycopg
import redis
from peers.install import command_for

import duly

_TIMEOUT = 30
_METHOD = {"batch": 1000, "passes": [0.2, 0.5], "gap": 0.02}  # the first pass warms up
_WORKFLOWS = {"steps": (300, 10), "sequence": (1, 1500)}  # how many runs, and how many steps in each
_WARM_UP, _TIMED = 40, 60


class Failed(Exception):
    """A trial gave no answer, or the store shows that its work was not done."""


def query(url, text):
    if url.startswith("redis"):
        with redis.from_url(url) as client:
            return client.eval(text, 0)
    path = url.removeprefix("sqlite:///")
    with closing(psycopg.connect(url, autocommit=True) if path == url else sqlite3.connect(path)) as connection:
        cursor = connection.execute(text)
        return cursor.description and cursor.fetchone()[0]


@contextmanager
def emptied(url):
    """Yield the URL of an empty store on this throw-away server."""
    if url.startswith("sqlite"):
        with TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/jobs.db"
    elif url.startswith("redis"):
        query(url, "redis.call('flushall')")
        yield url
    else:
        query(url, "drop database if exists jobs with (force)")
        query(url, "create database jobs")
        yield f"{url.rpartition('/')[0]}/jobs"


class Trial:
    """One workload, measured on one queue in child processes."""

    def __init__(self, entry, workload, url):
        self._entry, self._workload, self._url = entry, workload, url

    def figure(self):
        if self._workload == "psyqueue":
            return self._run_role("psyqueue", 5000)
        if self._workload in _WORKFLOWS:
            runs, steps = _WORKFLOWS[self._workload]
            return self._run_role("steps", runs, steps=steps)
        if self._workload == "latency":
            return self._latency()
        return self._drain() if self._workload.startswith("drain") else self._enqueue()

    def _enqueue(self):
        report = self._run_role("enqueue", 0)
        self._expect(report["sent"])
        return report["rate"]

    def _drain(self):
        jobs = self._entry.backlog
        self._run_role("load", jobs)
        self._expect(jobs)
        if self._url.startswith("postgres"):
            query(self._url, "analyze")
        with self._role_process("work", jobs) as answer:
            started = answer()
            self._expect(0)
        return jobs / (max(started) - min(started))

    def _latency(self):
        self._run_role("load", 0)  # makes the schema
        with self._role_process("work", _WARM_UP + _TIMED) as answer:
            sent = self._run_role("trickle", _WARM_UP + _TIMED)
            waits = [start - call for call, start in zip(sent, answer(), strict=True)]
            self._expect(0)
        return 1000 * median(waits[_WARM_UP:])

    def _run_role(self, role, jobs, **more):
        with self._role_process(role, jobs, **more) as answer:
            return answer()

    @contextmanager
    def _role_process(self, role, jobs, **more):
        entry = self._entry
        trial = {"adapter": entry.adapter, "settings": entry.settings, "url": self._url, "role": role, "jobs": jobs}
        trial |= {"workload": self._workload, "producers": 100 if self._workload == "concurrent" else 1, **_METHOD}
        command = [*command_for(entry.adapter), json.dumps(trial | more)]

        def answer():
            if select.select([child.stdout], [], [], _TIMEOUT)[0] and (line := child.stdout.readline()):
                return json.loads(line)
            log.seek(0)
            raise Failed(f"its {role} role gave no answer.\n{log.read()[-1500:]}")

        with TemporaryFile("w+") as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as child:
            try:
                yield answer
            finally:
                child.kill()

    def _expect(self, jobs):
        until = time.monotonic() + 10
        while (found := self._unfinished()) != jobs:
            if time.monotonic() > until:
                raise Failed(f"the store has {found:,} unfinished jobs, and should have {jobs:,}.")
            time.sleep(0.02)

    def _unfinished(self):
        if self._entry.adapter != "duly":
            return query(self._url, self._entry.unfinished)
        with duly.App(self._url) as app:
            return sum(jobs for state, jobs in app.counts().items() if state != "done")
