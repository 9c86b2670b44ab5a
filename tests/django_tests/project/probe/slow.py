"""Tasks that hold a connection, or a lock, for longer than they should."""

import ctypes

from asgiref.sync import sync_to_async
from django.db import connection, transaction
from shop.models import Order

import duly
from duly.contrib.django import app
from probe.tasks import files
from support.waiting import wait_until

ENDLESS = {
    "postgresql": "select pg_sleep(90)",
    "sqlite": "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n",
}


def lock_and(wait):
    try:
        with transaction.atomic():
            Order.objects.filter(item="locked").update(email="undone@example.com")
            files.note("locked")
            wait()
    finally:
        files.note(Order.objects.count(), to="cleanups")


def query():
    with connection.cursor() as cursor:
        cursor.execute(ENDLESS[connection.vendor])


@app.task(retry=0)
def in_a_query() -> None:
    lock_and(query)


@app.task(retry=0)
async def in_an_async_query() -> None:
    await sync_to_async(lock_and)(query)


@app.task(retry=0)
def in_a_c_call() -> None:
    lock_and(lambda: ctypes.CDLL(None).sleep(90))


def hold_a_connection(gate):
    Order.objects.count()
    files.note(gate, to=gate)
    files.hold(gate)


@app.task(retry=0)
def export(gate: str) -> None:
    hold_a_connection(gate)


@app.task(retry=0)
async def aexport(gate: str) -> None:
    await sync_to_async(hold_a_connection)(gate)


@app.task(retry=0)
def quick() -> None:
    Order.objects.count()


@app.task(retry=0)
def parent() -> str | None:
    Order.objects.count()
    files.note("parent", to="parents")
    wait_until(lambda: len(files.lines("parents")) == 2)
    try:
        return quick.enqueue().result()
    except duly.JobFailed as error:
        return "PoolTimeout" if "couldn't get a connection" in error.message else error.type
