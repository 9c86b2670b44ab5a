"""Backpressure with the real clock: callers that wait, and several processes."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

import duly
from duly.model.reads import Counts
from support.jobs import counts
from support.waiting import wait_until


def shop_with(project, thresholds, source="", options=""):
    return project.module(
        f"""
app = duly.App({project.url!r}, namespace={project.namespace!r}, lease=1, {options}
               backpressure={{"default": duly.Backpressure({thresholds})}})

@app.on("queue.pressure")
def changed(event):
    note(event.data["level"], to="levels")

@app.task(retry=0)
def send(fails: bool = False):
    assert not fails

@app.task
def slow():
    note(os.getpid())
    hold()
{source}"""
    )


def test_a_caller_waits_for_room(project):
    shop = shop_with(project, "critical_depth=2, cooldown=0.05")
    shop.app.enqueue_many([shop.send.bind()] * 2)
    with pytest.raises(duly.QueueFull, match=r"No room came within 0\.05 s"):
        shop.send.using(wait_for_room=0.05).enqueue()
    with pytest.raises(duly.QueueFull, match="Try again later"):
        shop.app.enqueue_many([shop.send.using(wait_for_room=60).bind(), shop.send.bind()])

    async def main():
        waiting = asyncio.gather(
            shop.send.using(wait_for_room=30).aenqueue(),
            shop.app.asend(shop.send.name, wait_for_room=30),
            shop.app.aenqueue_many([shop.send.using(wait_for_room=30).bind()] * 3),
            asyncio.to_thread(shop.send.using(wait_for_room=30).enqueue),
        )
        assert not (await asyncio.wait([waiting], timeout=0.2))[0]
        assert (await shop.app.backpressure.astatus("default")).depth == 2
        async with shop.app.worker():  # it could not start if a waiter were blocking the loop
            await waiting

    asyncio.run(main())
    assert sum(counts(shop.app).values()) == 8


def test_many_coroutines_share_their_samples_and_stop_at_the_threshold(project):
    shop, samples = shop_with(project, "critical_depth=300"), []
    store = shop.app.core.client.store
    store.interceptor = lambda exchange, send: samples.append(exchange.reads.count(Counts())) or send(exchange)

    async def main():
        return await asyncio.gather(*[shop.send.aenqueue() for _ in range(500)], return_exceptions=True)

    refused = [outcome for outcome in asyncio.run(main()) if isinstance(outcome, duly.QueueFull)]
    assert sum(samples) < 20
    assert counts(shop.app) == {"ready": 500 - len(refused)}
    assert 199 <= len(refused) <= 200
    assert project.lines("levels") == ["critical"]


@pytest.mark.stores("sqlite", "postgres")
def test_a_transaction_waits_for_room_unless_it_has_sqlites_lock(project, url, store_kind):
    shop = shop_with(project, "critical_depth=1, cooldown=0.05")
    shop.send.enqueue()
    connect = sqlite3.connect if store_kind == "sqlite" else pytest.importorskip("psycopg").connect
    with closing(connect(url.removeprefix("sqlite:///"))) as connection:
        patient = shop.send.using(wait_for_room=30).within(connection)
        if store_kind == "sqlite":
            connection.execute("begin immediate")
            with pytest.raises(duly.QueueFull, match="your transaction has SQLite's lock"):
                patient.enqueue()
            connection.rollback()
        else:
            connection.execute("set transaction isolation level repeatable read")
            connection.execute("select 1")
        assert shop.app.backpressure.status("default").level == "critical"
        project.worker()
        job = patient.enqueue()
        connection.commit()
    job.result(20)


def test_several_producers_fill_a_queue_with_one_event_for_each_level(project):
    shop = shop_with(project, "warning_depth=40, critical_depth=160, cooldown=600")
    source = """
        from shop import duly, hold, note, send
        note()
        hold()
        try:
            while True:
                send.enqueue()
        except duly.QueueFull:
            pass
    """
    producers = [project.script(source) for _ in range(3)]
    project.wait_for_lines(3)
    project.release()
    assert [producer.wait() for producer in producers] == [0, 0, 0]
    assert 160 <= counts(shop.app)["ready"] <= 160 + 2 * 20
    assert sorted(project.lines("levels")) == ["critical", "warning"]


@pytest.mark.slow
def test_all_workers_slow_down_together_and_the_level_outlives_a_kill(project):
    shop = shop_with(project, "critical_errors=0.5, min_attempts=10, window=600, cooldown=0.1")
    shop.app.pause("default")
    shop.app.enqueue_many([shop.send.bind(True)] * 10)
    later = shop.app.enqueue_many([shop.slow.using(delay=3600).bind()] * 30)
    fleet = project.worker("--processes", 2, "--concurrency", 8).ready(2)
    shop.app.resume("default")
    project.wait_for_lines(1, "levels")
    fleet.kill()
    with pytest.raises(duly.QueueFull):
        wait_until(lambda: not shop.send.using(delay=3600).enqueue())
    for job in later:
        shop.app.retry(job.id)
    project.worker("--processes", 2, "--concurrency", 8).ready(2)
    project.wait_for_lines(4)
    assert counts(shop.app)["running"] == 4
    project.release()
    wait_until(lambda: counts(shop.app).get("done") == 30)
    assert project.wait_for_lines(2, "levels") == ["critical", "normal"]


def test_a_worker_takes_up_its_slots_in_steps_while_the_queue_stays_deep(project):
    shop = shop_with(project, "warning_depth=5, cooldown=0.1")
    shop.app.enqueue_many([shop.slow.bind()] * 20)
    worker = project.worker("--concurrency", 8)
    project.wait_for_lines(8)
    assert [line.split("now use ")[1][:3] for line in worker.log.splitlines() if "now use" in line] == [
        "50%",
        "75%",
        "100",
    ]
    assert shop.app.backpressure.status("default").level == "warning"


@pytest.mark.stores("redis")
def test_an_outage_sends_jobs_to_the_offline_file_and_their_push_is_not_refused(own_server, project, monkeypatch):
    monkeypatch.setattr("duly.store.batching.request_batcher.RETRY_TIMEOUT", 0.05)
    offline = f"offline=duly.Offline({str(project.folder / 'outbox.db')!r}, auto_sync=False),"
    shop = shop_with(project, "critical_depth=2", options=offline)
    own_server.kill()
    for _ in range(5):
        shop.send.enqueue()
    own_server.start()
    assert shop.app.offline.push() == 5
    shop.send.enqueue()  # this one finds that the store is back
    with pytest.raises(duly.QueueFull):
        shop.send.enqueue()
