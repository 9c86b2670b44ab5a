"""The store follows its namespace around a Redis Cluster."""

import pytest

from duly.model.errors import StoreError, StoreUnavailable
from duly.model.writes import Post, Put
from support.redis_clients import clients_fixture, deliver  # noqa: F401
from support.redis_servers import Cluster, ask
from support.sender import claim, ids, ids_of, insert, keys_of, move
from support.servers import HOST
from support.waiting import wait_until


@pytest.mark.slow
def test_any_node_leads_to_the_namespace_and_a_move_of_its_slot_is_waited_out(clients, namespace):
    with Cluster(f"{{{namespace}}}") as cluster:
        source, target = cluster.owner, cluster.other
        with pytest.raises(StoreError, match="only database 0"):
            clients.sender(f"redis://{HOST}:{source.port}/1").apply()

        sender, idle = clients.sender(cluster.third.url), clients.sender(source.url)
        collector = clients.reconnecting_collector(cluster.third.url)
        sender.apply(insert(1, label="a"), insert(2), Put("key", b""), Post("kind", "keeper", b""), wake=["mail"])
        (job,) = idle.take("mail", limit=1)
        wait_until(lambda: "mail" in collector.notifications)
        assert "publish" not in ask(source, "CLUSTER", "INFO")  # no other node was sent the notification

        ask(target, "CLUSTER", "SETSLOT", cluster.slot, "IMPORTING", cluster.id_of(source))
        ask(source, "CLUSTER", "SETSLOT", cluster.slot, "MIGRATING", cluster.id_of(target))
        exchange = sender.prepare(move(job, "done"), insert(3, queue="new"))
        for key in [None, *ask(source, "CLUSTER", "GETKEYSINSLOT", cluster.slot, 100)]:
            if key:
                ask(source, "MIGRATE", HOST, target.port, key, 0, 5000)
            with pytest.raises(StoreUnavailable, match="moving this namespace"):
                sender.connection.exchange(exchange)
        for node in (target, source, cluster.third):
            ask(node, "CLUSTER", "SETSLOT", cluster.slot, "NODE", cluster.id_of(target))

        assert sender.connection.exchange(exchange).refusals == {}
        assert ids_of(idle.take("mail", "new")) == ids(2, 3)  # follows MOVED on an open connection, with no error
        assert keys_of(idle.inboxes("kind")) == ["keeper"]
        assert ask(source, "DBSIZE") == 0
        collector.wait_until_listening_again(sender)


@pytest.mark.slow
def test_a_failover_is_followed_even_when_the_url_names_the_dead_node(clients, namespace):
    with Cluster(f"{{{namespace}}}", replica=True) as cluster:
        sender, collector = clients.sender(cluster.owner.url), clients.reconnecting_collector(cluster.owner.url)
        sender.apply(insert(1), insert(2))
        (job,) = deliver(clients.sender(f"{cluster.replica.url}?replicas=1"), claim=claim("mail", limit=1)).jobs

        cluster.owner.kill()
        deliver(sender, move(job, "done"), insert(3))
        collector.wait_until_listening_again(sender)
        assert ask(cluster.replica, "ROLE")[0] == "master"
        assert sender.lane("done", "mail") == ids(1)
        assert sender.lane("ready", "mail") == ids(2, 3)

        cluster.third.kill()
        wait_until(lambda: "cluster_state:fail" in ask(cluster.replica, "CLUSTER", "INFO"))
        with pytest.raises(StoreUnavailable, match="CLUSTERDOWN"):
            sender.apply()
