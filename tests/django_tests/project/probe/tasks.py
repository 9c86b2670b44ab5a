"""The tasks of the scenarios, both Django's and duly's."""

import asyncio
import os
import time
from contextvars import ContextVar
from pathlib import Path

from django.conf import settings
from django.db import connection, transaction
from django.dispatch import receiver
from django.tasks import task
from django.tasks.signals import task_finished, task_started
from shop.models import Order

import duly
from duly.contrib.django import app, options
from support.shared_files import SharedFiles

files = SharedFiles(Path(settings.BASE_DIR))
mark = ContextVar("mark", default=None)
paid = app.signal("paid", str)


class Declined(Exception):
    pass


@receiver([task_started, task_finished])
def record_signal(sender, task_result, **_):
    files.note(task_result.id, sender.__name__, task_result.status, len(task_result.errors), to="signals")


@task
def add(a, b):
    return a + b


@task(backend="inline")
@options(retry=1)
def usually_inline():
    return 1


@task
def echo(first: int, second=2, *rest, **more):
    return [first, second, rest, more]


@task(takes_context=True)
@options(retry=duly.Retry(2, base=0))
def flaky(context, failures):
    if context.attempt <= failures:
        raise Declined(f"attempt {context.attempt}")
    return [context.attempt, context.task_result.id, context.task_result.status]


@task
async def fail():
    raise KeyError("tea")


@task
@options(retry=duly.Retry(1, base=0))
def unstorable():
    return object()


@task
@options(timeout=0.05)
async def overrun():
    await asyncio.sleep(60)


@task(takes_context=True)
def crash_once(context):
    if context.attempt == 1:
        os._exit(1)


@task
def wait_for(path):
    while not Path(path).exists():
        time.sleep(0.01)


@task
@options(unique=True)
def once(key):
    pass


@task
def backend_pid():
    with connection.cursor() as cursor:
        return cursor.execute("select pg_backend_pid()").fetchone()[0]


@task
def count():
    before = mark.get()
    mark.set("left by a def")
    return [Order.objects.count(), before]


@task
async def acount():
    before = mark.get()
    mark.set("left by an async def")
    return [await Order.objects.acount(), before]


@app.task
def double(number: int) -> int:
    return 2 * number


@app.task(retry=0)
def order(item: str, roll_back: bool) -> str:
    with transaction.atomic():
        Order.objects.create(item=item)
        double.using(label=item).enqueue(1)
        duly.current().complete(connection, "committed")
        if roll_back:
            raise Declined
    return "returned"


@app.batch(size=2, window=60)
def gather(key: str, items: list[int]) -> int:
    return sum(items)


@app.workflow
async def checkout(flow: duly.Flow, key: str) -> str:
    return f"{await flow.wait(paid, key=key)} {await flow.run(double.bind(2))}"


@app.task
def tell(text: str) -> str:
    files.note(text)
    return text


@task
@options(unique=True)
def tell_once(text):
    files.note(text)
