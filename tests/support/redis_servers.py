"""Real Redis servers in the arrangements that production uses: replicas, Sentinel, Cluster and TLS."""

import socket
import subprocess
from contextlib import ExitStack, contextmanager

import hiredis

from support.servers import HOST, RedisServer, reserve_port
from support.waiting import wait_until

# Redis otherwise waits for more replicas before it syncs one, and for replicas and their first AOF before it stops.
NO_DELAYS = ("--repl-diskless-sync-delay", 0, "--shutdown-on-sigterm", "now", "force")
_SLOTS = 2**14


def ask(server, *command, password=None):
    """One command's reply as text, on a connection of its own. An error is raised."""
    commands = [("AUTH", password), command] if password else [command]
    reader = hiredis.Reader(encoding="utf-8", errors="replace")
    with socket.create_connection((HOST, server.port), timeout=20) as link:
        for each in commands:
            link.sendall(hiredis.pack_command(each))
            while (reply := reader.gets()) is False:
                data = link.recv(2**16)
                assert data, "the server closed the connection"
                reader.feed(data)
            if isinstance(reply, hiredis.ReplyError):
                raise reply
    return reply


def wait_for_sync(replica, password=None):
    wait_until(lambda: "master_link_status:up" in ask(replica, "INFO", "replication", password=password))


@contextmanager
def primary_and_replica(password=None):
    options = (*NO_DELAYS, *(("--requirepass", password, "--masterauth", password) if password else ()))
    with RedisServer(*options) as primary, RedisServer(*options, "--replicaof", HOST, primary.port) as replica:
        wait_for_sync(replica, password)
        yield primary, replica


class Sentinel(RedisServer):
    """A Redis Sentinel that watches `primary` as the service "jobs", with a quorum of one."""

    def __init__(self, primary, *lines):
        self._lines = [f"sentinel monitor jobs {HOST} {primary.port} 1", *lines]

    @property
    def url(self):
        return f"redis+sentinel://{HOST}:{self.port}/jobs/0"

    def _launch(self, log):
        config = self.folder / "sentinel.conf"
        if not config.exists():
            config.write_text("\n".join([f"bind {HOST}", f"port {self.port}", f"dir {self.folder}", *self._lines, ""]))
        return subprocess.Popen(
            [self.program(), config, "--sentinel"], stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )

    def hurry(self):
        """Shorten Sentinel's own periods, and return once it knows a replica that it could promote."""
        ask(self, "SENTINEL", "SET", "jobs", "down-after-milliseconds", 1000, "failover-timeout", 3000)
        ask(self, "SENTINEL", "DEBUG", "info-period", 200, "ping-period", 400)
        wait_until(lambda: any("ok" in fields for fields in ask(self, "SENTINEL", "REPLICAS", "jobs")))

    @property
    def primary_port(self):
        return int(ask(self, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", "jobs")[1])


class Cluster:
    """A Redis Cluster of three primaries. `owner` has the slot of `key`; `replica`, if asked for, follows it."""

    def __init__(self, key, *options, replica=False):
        self._key = key
        self._options = options
        self._size = 4 if replica else 3

    def __enter__(self):
        with ExitStack() as stack:
            buses = [stack.enter_context(reserve_port()).getsockname()[1] for _ in range(self._size)]
            options = (*NO_DELAYS, "--cluster-enabled", "yes", "--cluster-node-timeout", 1000, *self._options)
            self.nodes = [stack.enter_context(RedisServer(*options, "--cluster-port", bus)) for bus in buses]
            self.slot = ask(self.nodes[0], "CLUSTER", "KEYSLOT", self._key)
            thirds = [range(n * _SLOTS // 3, (n + 1) * _SLOTS // 3) for n in range(3)]
            self.owner, self.other, self.third, *replicas = self.nodes
            for node, slots in zip(self.nodes, sorted(thirds, key=lambda slots: self.slot not in slots), strict=False):
                ask(node, "CLUSTER", "ADDSLOTSRANGE", slots[0], slots[-1])
            for number, (node, bus) in enumerate(zip(self.nodes, buses, strict=True)):
                ask(node, "CLUSTER", "SET-CONFIG-EPOCH", number + 1)
                for earlier in self.nodes[:number]:
                    ask(earlier, "CLUSTER", "MEET", HOST, node.port, bus)
            wait_until(lambda: all("cluster_state:ok" in ask(node, "CLUSTER", "INFO") for node in self.nodes))
            if replicas:
                (self.replica,) = replicas
                ask(self.replica, "CLUSTER", "REPLICATE", self.id_of(self.owner))
                wait_for_sync(self.replica)
                wait_until(lambda: all("slave" in ask(node, "CLUSTER", "NODES") for node in self.nodes))
            else:  # nothing is to fail over, so a node that is slow for a second must not take the cluster down
                for node in self.nodes:
                    ask(node, "CONFIG", "SET", "cluster-node-timeout", 60_000)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @staticmethod
    def id_of(node):
        return ask(node, "CLUSTER", "MYID")


def make_certificate(folder, name):
    """A certificate for this machine's loopback address that is its own authority. Returns it and its key."""
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    subject = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{HOST}", "-days", "2"]
    subprocess.run([*command, *subject, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


@contextmanager
def tls_server(certificate, key, *options):
    """Yields a server, whose `port` is not encrypted, and the URL of its port that is."""
    with reserve_port() as holder:
        port = holder.getsockname()[1]
        files = ("--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", certificate)
        with RedisServer("--tls-port", port, *files, *options) as server:
            yield server, f"rediss://{HOST}:{port}/0"
