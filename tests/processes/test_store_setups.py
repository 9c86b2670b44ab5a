"""Workers and producers on Sentinel, Cluster, PgBouncer and a SQLite file that many share."""

import sqlite3
from contextlib import closing, suppress

import pytest

import duly
from support.jobs import counts
from support.pgbouncer import pgbouncer  # noqa: F401
from support.redis_servers import Cluster, Sentinel, ask, primary_and_replica
from support.waiting import wait_until

SHOP = """
    @app.task(retry=0)
    def pack():
        note(duly.current().id)
        hold()
"""
PRODUCER = """
    from shop import *
    accepted = 0
    while accepted < 100:
        if accepted == 50:
            hold("second half")
        try:
            note(pack.enqueue().id, to="accepted")
            accepted += 1
        except duly.StoreUnavailable:
            pass
"""


def survives_a_failover(project, url, primary):
    shop = project.module(SHOP, url=url)
    worker = project.work(concurrency=5)
    handles = shop.app.enqueue_many([shop.pack.bind()] * 20)
    project.wait_for_lines(5)
    wait_until(lambda: replicated(primary))

    primary.kill()
    project.release()

    def enqueued():
        with suppress(duly.StoreUnavailable):
            return shop.pack.enqueue()

    handles.append(wait_until(enqueued))
    for handle in handles:
        handle.result(30)
    assert sorted(project.lines()) == sorted(handle.id for handle in handles)
    assert worker.stop() == 0


def replicated(primary):
    _, offset, ((_, _, confirmed),) = ask(primary, "ROLE")
    return int(confirmed) >= offset


@pytest.mark.slow
@pytest.mark.stores("redis")
def test_a_sentinel_failover_loses_and_repeats_nothing_that_the_replica_has(project):
    with primary_and_replica() as (primary, _), Sentinel(primary) as sentinel:
        sentinel.hurry()
        ask(sentinel, "SENTINEL", "DEBUG", "ping-period", 400)  # it promotes no replica unheard for five of these
        try:
            survives_a_failover(project, sentinel.url, primary)
        finally:
            print(sentinel.log)


@pytest.mark.slow
@pytest.mark.stores("redis")
def test_a_cluster_failover_loses_and_repeats_nothing_that_the_replica_has(project):
    with Cluster(f"{{{project.namespace}}}", replica=True) as cluster:
        survives_a_failover(project, cluster.third.url, cluster.owner)


def every_accepted_job_ran_once(project, app, producers):
    assert [producer.wait(60) for producer in producers] == [0] * len(producers)
    wait_until(lambda: counts(app) == {"done": 100 * len(producers)})
    assert sorted(project.lines()) == sorted(project.lines("accepted"))


@pytest.mark.slow
@pytest.mark.stores("postgres")
def test_every_job_runs_once_through_pgbouncer(pgbouncer, project):  # noqa: F811
    shop = project.module(SHOP, url=pgbouncer.url)
    project.release()
    project.release("second half")
    worker = project.worker("--processes", 2)
    every_accepted_job_ran_once(project, shop.app, [project.script(PRODUCER) for _ in range(2)])
    shop.pack.using(delay=0.1).enqueue().result(20)
    assert (worker.stop(), shop.app.workers()) == (0, [])


@pytest.mark.slow
@pytest.mark.stores("sqlite")
def test_workers_and_producers_wait_out_a_long_write_lock(project):
    shop = project.module(SHOP, lease=2)
    worker = project.worker("--processes", 4).ready(4)
    producers = [project.script(PRODUCER) for _ in range(4)]
    project.wait_for_lines(200, of="accepted")
    project.wait_for_lines(4 * 32)
    with closing(sqlite3.connect(project.folder / "jobs.db", timeout=20)) as other:
        other.execute("begin immediate")
        project.release()
        project.release("second half")
        worker.wait_for_log("waiting for", times=4)
    every_accepted_job_ran_once(project, shop.app, producers)
