"""A server that goes away, and comes back."""

import asyncio
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import duly
from support.jobs import counts, reasons
from support.proxy import Proxy
from support.redis_servers import ask
from support.servers import HOST
from support.waiting import wait_until

SHOP = """
    @app.task(retry=0)
    def pack(n):
        note(n)
        hold()
        note(n, to="ended")
        return os.getpid()

    @app.task(retry=0)
    def tick():
        note("tick")
        return time.time()

    @app.task(retry=0)
    async def ship():
        note("began")
        try:
            await ahold()
        finally:
            note("unwound", to="ended")
"""


def test_outcomes_and_delayed_jobs_outlast_a_restart(project, own_server):
    shop = project.module(SHOP)
    worker = project.worker().ready()
    pids = worker.children
    handles = [shop.pack.enqueue(n) for n in range(3)]
    project.wait_for_lines(3)
    later = shop.tick.using(delay=1.5).enqueue()
    due = shop.app.get(later.id).due_at

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(handles[0].result, 60)
        own_server.kill()
        project.release()
        project.wait_for_lines(3, of="ended")
        worker.wait_for_log("waiting for")
        own_server.start()
        assert [waiting.result()] == pids
    assert later.result(20) >= due.timestamp()
    wait_until(lambda: counts(shop.app) == {"done": 4})
    assert (sorted(project.lines()), worker.children) == (["0", "1", "2", "tick"], pids)
    assert worker.log.count("waiting for") == worker.log.count("is back") == 1


@pytest.mark.slow
def test_after_an_outage_longer_than_the_lease_a_live_worker_has_time_to_renew(project, own_server):
    shop = project.module(SHOP, lease=0.8)
    slow = project.work(queues=["slow"])
    kept = shop.pack.using(queue="slow").enqueue(1)
    project.wait_for_lines(1)
    judge = project.work(queues=["default"]).ready()
    shop.tick.using(delay=1.2).enqueue().result(20)  # a new worker recovers no jobs for a lease

    own_server.kill()
    judge.wait_for_log("waiting for")
    slow.freeze()
    time.sleep(0.8)  # the outage must outlast the lease
    own_server.start()
    shop.tick.using(delay=0.5).enqueue().result(20)
    assert [worker.pid for worker in shop.app.workers()] == [judge.pid]
    assert counts(shop.app)["running"] == 1

    slow.thaw()
    project.release()
    assert (kept.result(20), reasons(shop.app, kept)) == (slow.pid, [])


@pytest.mark.slow
@pytest.mark.stores("redis", "postgres")
def test_producers_get_an_error_and_never_hang(project, server):
    async def produce(task):
        return await asyncio.gather(*(task.aenqueue() for _ in range(50)), return_exceptions=True)

    with ThreadPoolExecutor(18) as pool, Proxy(server) as silent:
        with Proxy(server) as closed:
            tasks = [project.module(SHOP, url=proxy.url).tick for proxy in (silent, closed)]
            for task in tasks:
                task.enqueue()
        silent.delay = 3600
        with socket.socket() as refusing:  # so that nothing else is given the port
            refusing.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            refusing.bind((HOST, closed.port))
            threads = [pool.submit(task.enqueue) for task in tasks * 8]
            loops = [pool.submit(asyncio.run, produce(task)) for task in tasks]
            errors = [each.exception(15) for each in threads] + [error for each in loops for error in each.result(15)]
        assert {type(error) for error in errors} == {duly.StoreUnavailable}

        silent.delay = 0
        assert tasks[0].enqueue().created


@pytest.mark.slow
@pytest.mark.stores("redis")
def test_a_worker_that_starts_in_an_outage_waits_for_the_store(project, own_server):
    shop = project.module(SHOP)
    handle = shop.tick.enqueue()
    own_server.stop()
    worker = project.worker("--burst")
    worker.wait_for_log("waiting for")
    own_server.start()
    assert worker.wait() == 0
    assert shop.app.get(handle.id).state == "done"


@pytest.mark.stores("redis")
def test_a_worker_told_to_stop_in_an_outage_delivers_what_it_has_and_starts_nothing(project, own_server):
    shop = project.module(SHOP, lease=60)
    shop.app.enqueue_many(shop.pack.bind(n) for n in range(2))
    worker = project.work(concurrency=1)
    project.wait_for_lines(1)
    own_server.kill()
    project.release()
    worker.wait_for_log("waiting for")
    worker.signal(signal.SIGTERM)
    own_server.start()
    assert worker.wait() == 0
    assert (counts(shop.app), project.lines()) == ({"done": 1, "ready": 1}, ["0"])


@pytest.mark.slow
@pytest.mark.stores("redis")
def test_a_worker_stops_within_its_grace_though_the_store_stays_away(project, own_server):
    shop = project.module(SHOP, lease=0.8)
    shop.ship.enqueue()
    worker = project.work(grace=0.1)
    project.wait_for_lines(1)
    own_server.kill()
    worker.wait_for_log("waiting for")
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0
    assert project.lines("ended") == ["unwound"]
    assert "stopped without reaching the store" in worker.log
    assert "Traceback" not in worker.log


@pytest.mark.stores("redis")
def test_a_job_whose_confirmed_outcome_the_server_loses_runs_again(project, own_server):
    shop = project.module(SHOP, lease=0.8)
    handle = shop.pack.enqueue(1)
    worker = project.work()
    project.wait_for_lines(1)
    (log,) = own_server.folder.glob("appendonlydir/*.incr.aof")
    on_disk = log.stat().st_size
    project.release()
    handle.result(20)

    own_server.kill()
    with log.open("r+b") as file:  # as a power cut would, or a failover to a replica that is behind
        file.truncate(on_disk)
    own_server.start()
    assert project.wait_for_lines(2) == ["1", "1"]
    assert (handle.result(20), reasons(shop.app, handle)) == (worker.pid, ["WORKER_LOST"])


@pytest.mark.stores("redis")
def test_a_store_that_refuses_stops_the_command_and_an_embedded_worker(project, own_server):
    ask(own_server, "CONFIG", "SET", "requirepass", "right")
    shop = project.module(SHOP, url=own_server.url.replace("//", "//:swordfish@"))
    worker = project.worker()
    assert worker.wait() == 3
    assert worker.log.startswith("Error: ")
    assert "swordfish" not in worker.log

    async def serve():
        async with shop.app.worker():
            pytest.fail("the block ran with no worker")

    with pytest.raises(duly.StoreError):
        asyncio.run(serve())
