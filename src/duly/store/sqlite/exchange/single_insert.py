"""This module is a quick route for the exchange of a single enqueue: one small job, and at most one new record.

It exists only for speed, and can be skipped. It writes the same rows as `Commit` in fewer steps, and leaves anything
out of the ordinary to `Commit`.
"""

import sqlite3
from contextlib import suppress

from duly.model.writes import Insert, Put, Refusal
from duly.store.sqlite.exchange.commit import check_guards, job_values, must_count, record_values
from duly.store.sqlite.exchange.reads import records_by_key
from duly.store.sqlite.exchange.sql import Sql


def insert_job(sql: Sql, job: Insert, stamp: int, now: int) -> bool:
    """Store a job, or return False if its id is taken. That is one statement, which needs no transaction."""
    if not sql.run("insert_job", job_values(job, job.rank, stamp, now)):
        return False
    if must_count(sql, 1):
        if sql.connection.in_transaction:
            sql.run("count_new_jobs")
        else:
            with suppress(sqlite3.Error):  # the job has been committed, and counting can wait
                sql.run("count_new_jobs")
    return True


def insert_with_record(sql: Sql, job: Insert, put: Put, stamp: int, now: int) -> dict[int, Refusal] | None:
    """Store a job and a new record in a transaction of their own, and return the refusals.

    Return None, with nothing written, if the job's id is taken or an expired record is in the way.
    """
    sql.execute("BEGIN IMMEDIATE")
    refusals = None
    if insert_job(sql, job, stamp, now):
        if sql.run("put_new_record", record_values(put, stamp, now)):
            sql.execute("COMMIT")
            return {}
        found = {record.key: record for record in records_by_key(sql, [put.key], now)}
        refusals = check_guards([(job, put)], found, None)
    sql.execute("ROLLBACK")
    return refusals or None
