"""Finished jobs are pruned after `keep`, and leave nothing behind."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

import duly
from support.jobs import counts
from support.rows import record_keys


def rows_stored(store_kind, url, namespace):
    """Everything in the namespace that could grow with the number of jobs."""
    if store_kind == "redis":
        import redis

        with redis.Redis.from_url(url) as client:
            sizes = {b"hash": client.hlen, b"zset": client.zcard, b"set": client.scard, b"list": client.llen}
            keys = client.keys(f"*{namespace}*")
            return sum(sizes.get(client.type(key), lambda key: 1)(key) for key in keys)
    if store_kind == "postgres":
        import psycopg

        connection = psycopg.connect(url)
        tables = f"select schemaname || '.' || tablename from pg_tables where schemaname = 'duly_{namespace}'"
        # These are tidied by the server's clock.
        tables += " and tablename not in ('tallies', 'counts', 'rare_jobs', 'prunable', 'receipts')"
    else:
        connection = sqlite3.connect(url.removeprefix("sqlite:///"))
        tables = "select name from sqlite_master where type = 'table'"
    with closing(connection):
        names = connection.execute(tables).fetchall()
        return sum(connection.execute(f"select count(*) from {name}").fetchone()[0] for (name,) in names)


def test_done_and_cancelled_jobs_stay_a_day_and_dead_ones_until_removed(app, jobs):
    @app.task(retry=0)
    def invert(number):
        return 1 / number

    done, dead = invert.enqueue(1), invert.enqueue(0)
    invert.enqueue(1).cancel()
    jobs.advance(timedelta(hours=24, seconds=-1))
    assert counts(app) == {"done": 1, "dead": 1, "cancelled": 1}
    jobs.advance(1)
    assert counts(app) == {"dead": 1}
    with pytest.raises(duly.JobNotFound, match="keep"):
        done.result()
    jobs.advance(timedelta(days=3650))
    assert app.remove(dead.id)


def test_keep_is_set_for_an_app_or_a_task_and_counts_from_the_end(url, namespace):
    with duly.App(url, namespace=namespace, keep=100) as app, app.testing(url) as jobs:
        for name, options in {"usual": {}, "none": {"keep": 0}, "short": {"keep": 10}, "ever": {"keep": None}}.items():
            app.task(lambda: None, name=name, **options).using(delay=1000).enqueue()
        left = []
        for seconds in (1001, 10, 90, 10**9):
            jobs.advance(seconds)
            left.append(sorted(job.task for job in app.jobs()))
        assert left == [["ever", "short", "usual"], ["ever", "usual"], ["ever"], ["ever"]]


def test_after_each_wave_the_store_returns_to_its_baseline(app, jobs, store_kind, url, namespace):
    @app.task(keep=10, retry=0)
    def work(number: int, text: str):
        duly.current().save(number)
        assert number % 10

    def wave():
        handles = app.enqueue_many(
            work.using(label=f"job {n}", delay=n % 3).bind(n, "x" * 5000 * (n % 2)) for n in range(60)
        )
        handles[1].cancel()
        jobs.advance(5)
        peak = rows_stored(store_kind, url, namespace)
        for job in app.jobs(state="dead"):
            app.remove(job.id)
        jobs.advance(timedelta(days=2))  # past the last day's charts
        jobs.advance(2 * 3600)
        assert (counts(app), record_keys(app), list(app.jobs(label="job 7"))) == ({}, [], [])
        return peak, rows_stored(store_kind, url, namespace)

    (peak, first), (_, second) = wave(), wave()
    assert second <= first <= peak - 60
