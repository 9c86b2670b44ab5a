"""How namespaces spread over a Redis Cluster of three nodes, and whether the rates that the nodes can carry add up.

Three nodes and their clients need more cores than a small machine has. So a node's rate is not timed: it is the node's
jobs divided by the node's own CPU time, which includes whatever the other nodes' jobs cost it.
"""

import stores  # noqa: F401  # puts `support` on the path
from workloads.capacity import SHAPES, carry

import duly
from support.redis_servers import Cluster, ask

_NAMESPACES = 90


def measure(bench):
    if bench.kind != "redis":
        return
    with Cluster("any", "--appendfsync", "everysec") as cluster:
        homes = _spread(cluster)
        for which, pick in {"emptiest": min, "fullest": max}.items():
            yield f"of {_NAMESPACES} namespaces, on the {which} node", pick(map(len, homes)), "namespaces"
        namespaces = [names[0] for names in homes]
        for shape in SHAPES:
            # The namespaces take turns, so each turn also shows what one namespace costs the nodes that lack it.
            turns = [_cpu_for_each_job(bench, cluster, namespace, shape) for namespace in namespaces]
            alone = sum(1 / turn[node] for node, turn in enumerate(turns)) / len(turns)
            together = sum(1 / sum(of_node) for of_node in zip(*turns, strict=True))
            yield f"{shape}: one namespace", alone, "jobs/s"
            yield f"{shape}: one on each node", together, "jobs/s"
            yield f"{shape}: three against one", together / alone, "times"


def _spread(cluster):
    """Store a job in each of many namespaces, through one URL. Return the namespaces that each node then has."""
    for number in range(_NAMESPACES):
        with duly.App(cluster.owner.url, namespace=f"part_{number}") as app:
            app.send("any").cancel()
            app.inspect.remove_all()
    return [sorted(key.split("{")[1].split("}")[0] for key in ask(node, "KEYS", "*:meta")) for node in cluster.nodes]


def _cpu_for_each_job(bench, cluster, namespace, shape):
    """Return the seconds of CPU that each node spends on a job of this namespace."""
    with duly.App(cluster.owner.url, namespace=namespace, keep=0.5) as app:
        before = list(map(_cpu, cluster.nodes))
        jobs = carry(bench, shape, app)
        return [(_cpu(node) - used) / jobs for node, used in zip(cluster.nodes, before, strict=True)]


def _cpu(node):
    fields = dict(line.split(":") for line in ask(node, "INFO", "cpu").split()[2:])
    return sum(float(fields[f"used_cpu_{kind}"]) for kind in ("sys", "user", "sys_children", "user_children"))
