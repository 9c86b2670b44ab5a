"""The exchange of a lone enqueue: one small job, and at most one new record.

Each commit's wait for the disk leaves the processor's caches cold, so every step here costs three times what it does in
a batch. This takes the fewest, and leaves whatever is out of the ordinary to `Commit`.
"""

import sqlite3
from contextlib import suppress

from duly.model.clock import resolve
from duly.model.writes import ABSENT, ARRIVAL, Insert, Put, Refusal
from duly.store.contract import Exchange
from duly.store.sqlite.exchange.commit import LARGEST_INLINE_BODY, MOST_UNCOUNTED, row_of
from duly.store.sqlite.exchange.reads import records_by_key
from duly.store.sqlite.exchange.sql import Sql


def single_insert_of(exchange: Exchange) -> tuple[Insert, Put | None] | None:
    if len(exchange.changes) != 1 or exchange.claim or exchange.prune or exchange.reads:
        return None
    job, put = exchange.changes[0], None
    if type(job) is tuple:
        if len(job) == 2 and type(second := job[1]) is Put and second.expect == ABSENT:
            put = second
        elif len(job) != 1:
            return None
        job = job[0]
    return (job, put) if type(job) is Insert and len(job.body) <= LARGEST_INLINE_BODY and job.rank != ARRIVAL else None


def insert_job(sql: Sql, job: Insert, stamp: int, now: int) -> bool:
    """False if its id is taken. It is one statement, which needs no transaction around it."""
    if not sql.run("insert_job", row_of(job, job.rank, stamp, now)):
        return False
    if not (sql.cursor.lastrowid or 0) % MOST_UNCOUNTED:
        _count(sql)
    return True


def insert_with_record(sql: Sql, job: Insert, put: Put, stamp: int, now: int) -> dict[int, Refusal] | None:
    """In a transaction of its own. None, with nothing written, if the id is taken or an expired record is there."""
    sql.execute("BEGIN IMMEDIATE")
    found = None
    if insert_job(sql, job, stamp, now):
        if sql.run("put_new_record", (put.key, stamp, resolve(put.expires, now), 0, bytearray(put.value))):
            sql.execute("COMMIT")
            return {}
        found = records_by_key(sql, [put.key], now)
    sql.execute("ROLLBACK")
    return {0: Refusal(1, record=found[0])} if found else None


def _count(sql: Sql) -> None:
    if sql.connection.in_transaction:
        sql.run("count_new_jobs")
        return
    with suppress(sqlite3.Error):  # the job is stored, and counting can wait
        sql.run("count_new_jobs")
