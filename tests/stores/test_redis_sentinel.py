"""The store finds its primary through Sentinel, and follows a failover."""

import signal

import pytest

from duly.model.errors import StoreError, StoreUnavailable
from support.redis_clients import clients_fixture, deliver  # noqa: F401
from support.redis_servers import Sentinel, ask, primary_and_replica
from support.sender import claim, ids, ids_of, insert, move
from support.servers import HOST, RedisServer
from support.waiting import wait_until


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.slow
def test_senders_and_listeners_follow_a_failover(clients, fate):
    with primary_and_replica() as (primary, replica), Sentinel(primary) as sentinel:
        sentinel.hurry()
        confirmed, collector = (
            clients.sender(f"{sentinel.url}?replicas=1"),
            clients.reconnecting_collector(sentinel.url),
        )
        sender = clients.sender(sentinel.url)
        sender.apply(insert(1), insert(2))
        (job,) = deliver(confirmed, claim=claim("mail", limit=1)).jobs

        primary.process.send_signal(fate)
        deliver(sender, move(job, "done"), insert(3))
        collector.wait_until_listening_again(sender)

        survivor = clients.sender(replica.url)
        assert survivor.connection.exchange(confirmed.last).jobs == []  # its receipt was replicated, so no second claim
        assert survivor.lane("done", "mail") == ids(1)
        assert survivor.lane("ready", "mail") == ids(2, 3)


@pytest.mark.slow
def test_a_primary_that_was_replaced_is_left_though_it_still_takes_writes(clients):
    with primary_and_replica() as (primary, replica), Sentinel(primary) as sentinel:
        sentinel.hurry()
        ask(sentinel, "SENTINEL", "DEBUG", "publish-period", 60_000)  # it demotes the old primary after four of these
        sender, collector = clients.sender(sentinel.url), clients.reconnecting_collector(sentinel.url)
        sender.apply()
        ask(sentinel, "SENTINEL", "FAILOVER", "jobs")
        wait_until(lambda: sentinel.primary_port == replica.port)

        collector.wait_until_listening_again(sender)
        deliver(sender, insert(1))
        assert ask(primary, "ROLE")[0] == "master"
        assert clients.sender(replica.url).lane("ready", "mail") == ids(1)


def test_sentinels_that_are_dead_or_silent_are_passed_over(clients):
    with RedisServer() as server, Sentinel(server) as dead, Sentinel(server) as silent, Sentinel(server) as alive:
        dead.kill()
        silent.process.send_signal(signal.SIGSTOP)
        nodes = ",".join(f"{HOST}:{sentinel.port}" for sentinel in (dead, silent, alive))
        deliver(clients.sender(f"redis+sentinel://{nodes}/jobs/3"), insert(1))
        assert clients.sender(f"redis://{HOST}:{server.port}/3").lane("ready", "mail") == ids(1)


def test_work_goes_on_without_sentinels_until_the_connection_is_lost(clients, monkeypatch):
    monkeypatch.setattr("duly.store.redis.transport.primary._CONFIRM_EVERY", 0)
    with RedisServer() as server, Sentinel(server) as sentinel:
        sender = clients.sender(sentinel.url)
        sender.apply(insert(1))
        sentinel.kill()
        assert ids_of(sender.take("mail")) == ids(1)
        sender.close()
        with pytest.raises(StoreUnavailable, match=f"{HOST}:{sentinel.port}"):
            sender.apply()


@pytest.mark.parametrize(("password", "query"), [("", ""), ("data", ""), ("own", "?sentinel_password=own")])
def test_sentinels_have_no_password_or_the_servers_or_their_own(clients, password, query):
    lines = ["sentinel auth-pass jobs data", f'requirepass "{password}"']
    with RedisServer("--requirepass", "data") as server, Sentinel(server, *lines) as sentinel:
        sender = clients.sender(f"redis+sentinel://:data@{HOST}:{sentinel.port}/jobs{query}")
        assert sender.stored(insert(1)).state == "ready"


def test_mistakes_in_a_sentinel_url_are_no_outage(clients):
    with RedisServer() as server, Sentinel(server) as sentinel, Sentinel(server, "requirepass own") as locked:
        for url, complaint in [
            (sentinel.url.replace("jobs", "typo"), "no service named 'typo'"),
            (f"redis://{HOST}:{sentinel.port}", r"is a Sentinel. Write the URL like redis\+sentinel://"),
            (locked.url, "sentinel_password"),
        ]:
            with pytest.raises(StoreError, match=complaint) as raised:
                clients.sender(url).apply()
            assert not isinstance(raised.value, StoreUnavailable)
