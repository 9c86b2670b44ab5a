"""The store copes with a Redis server that fills up, loads, blocks, loses scripts or becomes a replica."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hiredis import ReplyError

from duly.model.errors import StoreError, StoreFull, StoreUnavailable
from duly.model.writes import Put, Remove
from duly.store.contract import ANYTHING
from support.proxy import Proxy
from support.redis_clients import clients_fixture, deliver  # noqa: F401
from support.redis_servers import ask, primary_and_replica
from support.sender import claim, ids, ids_of, insert, move
from support.servers import HOST, RedisServer
from support.waiting import wait_until


@pytest.fixture
def server(clients):
    with RedisServer("--enable-debug-command", "yes", "--busy-reply-threshold", 10) as server:
        yield server


@pytest.fixture
def sender(clients, server):
    return clients.sender(server.url)


@pytest.mark.parametrize("policy", ["allkeys-lru", "allkeys-lfu", "allkeys-random"])
def test_a_server_that_would_evict_jobs_is_refused_until_it_is_mended(server, sender, policy):
    ask(server, "CONFIG", "SET", "maxmemory-policy", policy)
    with pytest.raises(StoreError, match=f"{policy}.*Set maxmemory-policy to noeviction") as raised:
        sender.apply(insert(1))
    assert not isinstance(raised.value, StoreUnavailable)
    assert ask(server, "DBSIZE") == 0
    ask(server, "CONFIG", "SET", "maxmemory-policy", "noeviction")
    sender.apply(insert(1))


@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru"])
def test_a_full_server_takes_no_new_jobs_but_can_be_drained(server, sender, policy):
    ask(server, "CONFIG", "SET", "maxmemory-policy", policy)
    sender.apply(*(insert(number, body=b"x" * 100_000) for number in range(100)))
    ask(server, "CONFIG", "SET", "maxmemory", "5mb")

    with pytest.raises(StoreFull, match="maxmemory"):
        sender.apply(insert(100), Put("beside", b""))
    assert (sender.job(100), sender.record("beside")) == (None, None)

    first, *rest = sender.take("mail")
    assert len(rest) == 99
    sender.apply(Put("lease", b""), Remove(first), *(move(job, "done") for job in rest))
    sender.apply(insert(101, "scheduled", due=-1000), claim=claim("mail"))
    assert sender.apply(prune=100).pruned == 99
    sender.apply(insert(100))


def test_a_resend_of_the_exchange_that_filled_the_server_is_not_called_unstored(server, sender):
    ask(server, "CONFIG", "SET", "maxmemory", "8mb")
    sender.apply(*(insert(number, body=b"x" * 100_000) for number in range(20)))
    ask(server, "CONFIG", "SET", "maxmemory", "2mb")
    assert sender.connection.exchange(sender.last).refusals == {}
    with pytest.raises(StoreFull):
        sender.apply(insert(20))


def test_a_full_server_is_not_also_flooded_with_connections(server, sender):
    ask(server, "CONFIG", "SET", "maxmemory", 1)
    sender.apply()
    ask(server, "CONFIG", "RESETSTAT")
    for _ in range(5):
        with pytest.raises(StoreFull):
            sender.apply(insert(1))
    assert "total_connections_received:1\r" in ask(server, "INFO", "stats")  # the one that asks


def test_a_server_that_is_not_redis_is_no_outage(clients):
    def greet():
        with listening.accept()[0] as link:
            link.recv(100)
            link.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server((HOST, 0)) as listening, ThreadPoolExecutor() as pool:
        pool.submit(greet)
        with pytest.raises(StoreError, match="Check the port") as raised:
            clients.sender(f"redis://{HOST}:{listening.getsockname()[1]}").apply()
    assert not isinstance(raised.value, StoreUnavailable)


@pytest.mark.slow
def test_a_frozen_server_is_an_outage_even_in_the_middle_of_a_large_request(server, sender):
    sender.apply()
    server.process.send_signal(signal.SIGSTOP)
    with pytest.raises(StoreUnavailable, match="did not answer for 3 s"):
        sender.apply(insert(1, body=b"x" * 2**25))
    server.process.send_signal(signal.SIGCONT)
    assert sender.connection.exchange(sender.last).refusals == {}
    assert len(sender.job(1).body) == 2**25


def test_flushed_scripts_go_unnoticed(server, sender):
    sender.apply(insert(1))
    ask(server, "SCRIPT", "FLUSH")
    sender.apply(insert(2))
    assert ids_of(sender.take("mail")) == ids(1, 2)


def error_of(server):
    try:
        ask(server, "PING")
    except ReplyError as error:
        return str(error)
    return ""


def test_someone_elses_long_script_is_an_outage(server, sender):
    sender.apply(insert(1))
    with socket.create_connection((HOST, server.port)) as other:
        other.sendall(b'EVAL "while true do end" 0\r\n')
        wait_until(lambda: error_of(server).startswith("BUSY"))
        for _ in ("on the old connection", "on a new one"):
            with pytest.raises(StoreUnavailable, match="BUSY"):
                sender.apply(insert(2))
        ask(server, "SCRIPT", "KILL")
    deliver(sender, insert(2))


def test_a_server_that_is_loading_is_an_outage(server, sender):
    sender.apply(insert(1))
    ask(server, "DEBUG", "POPULATE", 20_000)
    ask(server, "CONFIG", "SET", "key-load-delay", 2000, "loading-process-events-interval-bytes", 1024)
    with socket.create_connection((HOST, server.port)) as other:
        other.sendall(b"DEBUG RELOAD\r\n")
        wait_until(lambda: error_of(server).startswith("LOADING"))
        for _ in ("on the old connection", "on a new one"):
            with pytest.raises(StoreUnavailable, match="LOADING"):
                sender.apply(insert(2))
        server.kill()
    server.start()
    deliver(sender, insert(2))
    assert sender.lane("ready", "mail") == ids(1, 2)


@pytest.mark.parametrize(
    ("setting", "complaint"), [(("min-replicas-to-write", 1), "NOREPLICAS"), (("maxclients", 1), "maxclients|reach")]
)
def test_a_server_that_rejects_writers_for_now_is_an_outage(server, sender, setting, complaint):
    with socket.create_connection((HOST, server.port)) as other:
        other.sendall("CONFIG SET {} {}\r\n".format(*setting).encode())
        assert other.recv(100) == b"+OK\r\n"
        with pytest.raises(StoreUnavailable, match=complaint):
            sender.apply(insert(1))


@pytest.mark.slow
def test_a_demoted_server_is_an_outage_to_senders_and_listeners(clients):
    with primary_and_replica() as (primary, replica):
        sender, listener = clients.sender(primary.url), clients.listener(primary.url)
        sender.apply(insert(1))
        assert listener.wait() == [ANYTHING]
        ask(primary, "FAILOVER")
        wait_until(lambda: ask(replica, "ROLE")[0] == "master")

        with pytest.raises(StoreUnavailable, match="READONLY"):
            sender.take("mail")
        for _ in ("on the old connection", "on a new one"):
            with pytest.raises(StoreUnavailable, match="READONLY"):
                listener.wait()
        assert ids_of(clients.sender(f"redis://{HOST}:{primary.port},{HOST}:{replica.port}").take("mail")) == ids(1)


@pytest.mark.slow
def test_a_listener_notices_a_connection_that_died_silently(clients, server, sender):
    with Proxy(server) as proxy:
        collector = clients.reconnecting_collector(proxy.url)
        proxy.silence()
        collector.wait_until_listening_again(sender)


@pytest.mark.slow
def test_a_write_is_not_confirmed_until_the_replicas_asked_for_have_it(clients):
    with primary_and_replica() as (primary, replica):
        sender = clients.sender(f"{primary.url}?replicas=1")
        deliver(sender, insert(1))
        replica.process.send_signal(signal.SIGSTOP)
        exchange = sender.prepare(insert(2))
        for _ in ("first", "resent"):
            with pytest.raises(StoreUnavailable, match="only 0 replicas"):
                sender.connection.exchange(exchange)
        replica.process.send_signal(signal.SIGCONT)

        def confirmed():
            with suppress(StoreUnavailable):
                return sender.connection.exchange(exchange)

        assert wait_until(confirmed).refusals == {}
        primary.kill()
        ask(replica, "REPLICAOF", "NO", "ONE")
        assert clients.sender(replica.url).lane("ready", "mail") == ids(1, 2)
