"""Offline sync across processes that share a file, fork, or are killed."""

import signal

import pytest

import duly
from support.waiting import wait_until

SHOP = """
    from duly.store.batching import request_batcher

    request_batcher.RETRY_TIMEOUT = float(os.environ.get("RETRY_TIMEOUT", request_batcher.RETRY_TIMEOUT))
    offline = duly.Offline({outbox!r}, interval=0.05, auto_sync={auto_sync})
    app = duly.App({url!r}, namespace={namespace!r}, keep={keep}, offline=offline)

    @app.task
    def record(who: str, n: int):
        note(who, n)
"""
SHORT_TIMEOUT = {"RETRY_TIMEOUT": "0.1"}


def make_shop(project, auto_sync, keep=3600):
    outbox = str(project.folder / "outbox.db")
    return project.module(
        SHOP.format(outbox=outbox, auto_sync=auto_sync, url=project.url, namespace=project.namespace, keep=keep)
    )


def test_a_push_that_is_killed_at_any_exchange_repeats_no_job_even_one_that_has_run_and_gone(project, own_server):
    shop = make_shop(project, auto_sync=False, keep=0)
    own_server.stop()
    filling = "import shop\nshop.app.enqueue_many(shop.record.bind('a', n) for n in range(1300))"
    assert project.script(filling, env=SHORT_TIMEOUT).wait() == 0
    own_server.start()
    pushing = """
        import os, signal, shop

        def die(exchange, send, left=[int(os.environ["EXCHANGES"])]):
            reply = send(exchange)
            left[0] -= 1
            return reply if left[0] else os.kill(os.getpid(), signal.SIGKILL)

        shop.app.core.client.store.interceptor = die
        shop.app.offline.push()
    """
    for exchanges, waiting in [(1, 1300), (2, 800), (3, 300)]:
        assert project.script(pushing, env={"EXCHANGES": str(exchanges)}).wait() == -signal.SIGKILL
        assert shop.app.offline.count() == waiting
        shop.app.work(burst=True, concurrency=1)
        wait_until(lambda: shop.app.work(burst=True) or not any(shop.app.counts().values()))  # they are pruned
    shop.app.offline.push()
    shop.app.work(burst=True, concurrency=1)
    assert project.lines() == [f"a {n}" for n in range(1300)]


@pytest.mark.slow
def test_processes_that_share_a_file_keep_their_order_through_a_crash_of_the_server(project, own_server):
    shop = make_shop(project, auto_sync=True)
    producing = """
        import itertools, os, shop
        for n in itertools.count():
            shop.record.enqueue(os.environ["WHO"], n)
            shop.note(os.environ["WHO"], n, to="sent")
            if shop.lines("enough"):
                break
            shop.time.sleep(0.005)
        shop.app.close()
    """
    producers = {who: project.script(producing, env={"WHO": who} | SHORT_TIMEOUT) for who in "abc"}

    def each_sends_more():
        before = len(project.lines("sent"))
        wait_until(lambda: all(sum(line[0] == who for line in project.lines("sent")[before:]) > 10 for who in "abc"))

    each_sends_more()
    own_server.kill()
    each_sends_more()
    assert shop.app.offline.count() >= 30
    shop.app.close()
    producers.pop("c").kill()
    own_server.start()
    wait_until(lambda: "now in the store" in producers["a"].log + producers["b"].log)
    project.note("yes", to="enough")
    assert [producer.wait() for producer in producers.values()] == [0, 0]
    shop.app.work(burst=True, concurrency=1)
    for who in "abc":
        ran, sent = ([line for line in project.lines(of) if line[0] == who] for of in ("notes", "sent"))
        assert ran == sent or (who == "c" and ran == [*sent, f"c {len(sent)}"])


@pytest.mark.stores("redis")
def test_a_worker_pushes_what_a_killed_producer_and_its_forked_child_left(project, own_server):
    make_shop(project, auto_sync=True)
    own_server.stop()
    producing = """
        import os, shop
        shop.record.enqueue("parent", 1)
        if child := os.fork():
            os.waitpid(child, 0)
        shop.record.enqueue("parent" if child else "child", 2)
        os.kill(os.getpid(), 9)
    """
    assert project.script(producing, env=SHORT_TIMEOUT).wait() == -signal.SIGKILL
    own_server.start()
    project.worker("--concurrency", 1)
    assert project.wait_for_lines(3) == ["parent 1", "child 2", "parent 2"]


@pytest.mark.stores("redis")
@pytest.mark.slow
def test_a_job_in_the_offline_file_can_be_cancelled_by_its_id(own_server, url, tmp_path):
    with duly.App(url, offline=duly.Offline(str(tmp_path / "outbox.db"), auto_sync=False)) as app:
        own_server.stop()
        handle = app.send("mail.send")
        own_server.start()
        assert app.cancel(handle.id)
