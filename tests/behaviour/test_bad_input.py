"""Each mistake raises where it is written, names the cause and the fix, and does not touch the store."""

import math
import os
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

import duly


def add(a: int, b: int) -> int: ...
def unresolved(x: "Missing"): ...  # noqa: F821
def untyped(x: 5): ...


def generator():
    yield


def declare(**options):
    return lambda app, task: app.task(lambda: None, **{"name": "other"} | options)


def using(**options):
    return lambda app, task: task.using(**options)


def app_with(*url, **options):
    return lambda app, task: duly.App(*url, **options)


NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
MISTAKES = [
    (app_with("jobs.db"), "does not start with a scheme. Write it like sqlite:///jobs.db"),
    (app_with(""), "does not start with a scheme"),
    (app_with("ada:secret@localhost"), "does not start with a scheme"),
    (app_with("mysql://ada:secret@localhost/shop"), "duly has no store for mysql:// URLs"),
    (app_with(Path("jobs.db")), "URL must be a string"),
    (app_with(namespace="My Shop"), "namespace must be a lower-case letter"),
    (app_with(lease=0), "lease must be above 0"),
    (app_with(keep="1d"), "keep must be a number of seconds or a timedelta; got a string."),
    (app_with(max_size=0), "max_size must be a whole number from 1 to"),
    (declare(retrys=3), "@app.task has no option 'retrys'. Did you mean retry?"),
    (declare(zzz=3), "It takes: "),
    (declare(name="add"), "already has a task named 'add'. Give one of them a name=."),
    (declare(name=""), "name must be 1 to 255 bytes of text"),
    (declare(queue=["mail"]), "queue must be a string; got a list."),
    (declare(priority=1001), "priority must be a whole number from -1000 to 1000; got 1001."),
    (declare(order="random"), "order must be one of 'fifo', 'lifo'; got 'random'."),
    (declare(retry=-1), "retry must be a whole number of 0 or more; got -1."),
    (declare(retry=True), "retry must be a whole number of 0 or more; got True."),
    (declare(retry=10**10), "from 0 to 2147483648; got 10000000000."),
    (declare(timeout=0), "timeout must be above 0"),
    (declare(on_crash="ignore"), "on_crash must be one of 'retry', 'dead'"),
    (declare(version=0), "version must be a whole number of 1 or more"),
    (lambda app, task: app.task("mail.send"), "takes its options by name"),
    (lambda app, task: app.task(lambda: None), "has no name of its own"),
    (lambda app, task: app.task(generator), "a generator cannot be a task"),
    (lambda app, task: app.task(unresolved).enqueue(duly.Rate(1, per=1)), "outside `if TYPE_CHECKING`"),
    (lambda app, task: app.task(untyped).enqueue(1), "`x` cannot be stored by its annotation"),
    (lambda app, task: duly.Retry(jitter=2), "jitter must be a number from 0 to 1"),
    (lambda app, task: duly.Retry(on=OSError()), "must be an exception class"),
    (lambda app, task: duly.Retry(delay=5), "For a fixed pause, set base = cap."),
    (using(dely=1), ".using() has no option 'dely'. Did you mean delay?"),
    (using(delay=1, at=NOON), "either delay or at"),
    (using(delay=NOON), "delay must be a number of seconds or a timedelta; got a datetime."),
    (using(delay=math.nan), "delay must be a number of seconds"),
    *((using(delay=bad), "from 0, up to 50 years") for bad in (-1, timedelta(seconds=-1), math.inf, 10**5000)),
    (using(at=datetime(2030, 1, 1)), "at is a naive datetime, which names no one instant. Give it a time zone"),
    (using(at=date(2030, 1, 1)), "at must be a datetime with a time zone; got a date."),
    (using(at=datetime.max.replace(tzinfo=UTC)), "before the year 2110"),
    (using(priority=1.5), "priority must be a whole number"),
    (using(queue=None), "queue must be a string; got None."),
    *((using(label=bad), "label must be 1 to 255 bytes") for bad in ("", "secret\0", "secret\ud800", "é" * 128)),
    (using(meta=["secret"]), "meta must be a dict"),
    (using(meta={"secret": object()}), "meta cannot be stored"),
    (using(meta={"secret": "x" * 70_000}), "over its limit of 64 KiB"),
    (lambda app, task: task.enqueue(1), "cannot enqueue add: missing `b`. It takes (a, b)."),
    (lambda app, task: task.enqueue(1, 2, "secret"), "too many positional arguments. It takes (a, b)."),
    (lambda app, task: task.enqueue(1, a=2), "multiple values for argument 'a'"),
    (lambda app, task: task.enqueue(1, 2, delay=5), "options for a job go in .using(...)"),
    (lambda app, task: task.within(None), "within() needs the connection"),
    (lambda app, task: app.enqueue_many([(1, 2)]), "takes calls made with task.bind(...); got a tuple."),
    (lambda app, task: app.enqueue_many(task.bind(1, 2)), "takes a list or an iterator of calls; got a Call."),
    (lambda app, task: app.enqueue_many([duly.App().task(add).bind(1, 2)]), "belongs to another app"),
    (lambda app, task: app.send(task, {}), "the task's name must be a string; got a Task."),
    (lambda app, task: app.send("add", [1, 2]), "must be a dict by parameter name"),
    (lambda app, task: app.send("add", {"a": 1, "b": "secret"}), "`b` does not fit its annotation"),
    (lambda app, task: app.send("add", a=1, b=2), "app.send has no option 'a'"),
    (lambda app, task: app.send("other", {"rate": duly.Rate(1, per=1)}), "Pass its fields or its value"),
    (lambda app, task: app.get(17), "a job's id is a string, such as handle.id; got an int."),
    (lambda app, task: app.handle("0" * 24).result("5s"), "timeout must be a number of seconds"),
    (lambda app, task: app.jobs(state="failed"), "state must be one of 'scheduled', 'held', 'ready'"),
    (lambda app, task: app.jobs(task=task), "task must be a string; got a Task."),
    (lambda app, task: app.counts(task=task), "task must be a string; got a Task."),
    (lambda app, task: app.pause(None), "queue must be a string"),
    (lambda app, task: app.on(print), "pattern must be a string"),
    (lambda app, task: app.middleware(print), "with a `yield` where the handler runs"),
    (lambda app, task: app.work(concurrency=0), "concurrency must be a whole number"),
    (lambda app, task: app.work(queues=[]), "queues is empty"),
    (lambda app, task: app.testing(now=datetime(2030, 1, 1)).__enter__(), "now is a naive datetime"),
    (lambda app, task: duly.current(), "works only while a worker runs a handler"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_explained(tmp_path, mistake, message):
    with duly.App(f"sqlite:///{tmp_path}/jobs.db") as app, pytest.raises(duly.DulyError) as caught:
        mistake(app, app.task(add, name="add"))
    assert message in str(caught.value)
    assert "secret" not in str(caught.value)
    assert os.listdir(tmp_path) == []
