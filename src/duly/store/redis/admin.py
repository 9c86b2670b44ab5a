"""This module checks how the Redis primary keeps its data."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Final

from duly.model.errors import InvalidOption
from duly.store.admin import StoreAdmin
from duly.store.caretaker import Finding
from duly.store.redis.durability import REMEDIES, is_volatile
from duly.store.redis.failures import checked
from duly.store.redis.layout import meta_key
from duly.store.redis.transport.handshake import read_info
from duly.store.redis.transport.primary import NodeList, Primary

_MIB: Final = 2**20
_MAKE_PERMANENT: Final = "and put the same in redis.conf."


class RedisAdmin(StoreAdmin):
    """The format and health checks of a Redis store."""

    def __init__(self, node_list: NodeList) -> None:
        self._node_list = node_list

    def stored_format(self) -> int:
        with closing(Primary(self._node_list)) as primary:
            wire = primary.wire()
            return int(checked(wire.call(("HGET", meta_key(self._node_list.namespace), "format")), wire.node) or 0)

    def migration_sql(self, stored: int, roles: Sequence[str] | None) -> str:
        raise InvalidOption("this app keeps its jobs in Redis, which has no schema and takes no SQL.")

    def examine(self) -> list[Finding]:
        with closing(Primary(self._node_list)) as primary:
            wire = primary.wire()
            info = read_info(wire)
            reply = wire.call(("CONFIG", "GET", "appendfsync"))  # hosted servers often forbid this
        if not info:
            text = "The server does not let this user run INFO, so duly cannot tell whether it can lose or evict jobs."
            fix = "Allow INFO, or make sure that appendonly is yes and maxmemory-policy is noeviction."
            return [Finding("warning", "durability", text, fix)]
        sync = reply[1].decode() if isinstance(reply, list) and reply else None
        return [
            _durability(info, sync, self._node_list.address.volatile),
            *_disk(info),
            _memory(info),
            *self._failover(info),
        ]

    def _failover(self, info: dict[str, str]) -> Iterator[Finding]:
        replicas, awaited = int(info.get("connected_slaves", 0)), self._node_list.address.replicas
        if replicas < awaited:
            text = f"The URL waits for {awaited} replicas and the server has {replicas}, so no write is confirmed."
            yield Finding("problem", "failover", text, "Bring the replicas back, or lower ?replicas= in the URL.")
        elif replicas > awaited:
            text = f"Writes wait for {awaited} of {replicas} replicas, so a failover can lose the last jobs."
            yield Finding("warning", "failover", text, f"Put ?replicas={replicas} in the URL.")
        elif replicas:
            yield Finding("ok", "failover", "Each write waits for every replica.")


def _durability(info: dict[str, str], sync: str | None, is_accepted: bool) -> Finding:
    fix = f"Run CONFIG SET appendonly yes, {_MAKE_PERMANENT}"
    if is_volatile(info):
        text = "appendonly is off and there is no replica, so a crash of Redis loses every job since its last snapshot."
        if is_accepted:
            return Finding("warning", "durability", f"{text} The URL accepts that.", fix)
        return Finding("problem", "durability", text, REMEDIES)
    if info.get("aof_enabled") == "0":
        text = "appendonly is off, so jobs outlast a crash of Redis only if a replica takes over."
        return Finding("warning", "durability", text, fix)
    if "aof_enabled" not in info:
        return Finding("warning", "durability", "The server does not say how it keeps its data.", "Ask its provider.")
    if sync == "always":
        return Finding("ok", "durability", "Each write is synced to the disk.")
    if sync == "everysec":
        return Finding("ok", "durability", "Writes are synced each second, so a power cut can lose about that much.")
    if sync is None:
        text = "appendonly is on, but the server does not let this user see how often it is synced."
        return Finding("warning", "durability", text, "Make sure that appendfsync is everysec or always.")
    text = "appendfsync is no, so a power cut can lose about 30 s of jobs."
    return Finding("warning", "durability", text, f"Run CONFIG SET appendfsync everysec, {_MAKE_PERMANENT}")


def _disk(info: dict[str, str]) -> Iterator[Finding]:
    statuses = ("aof_last_write_status", "aof_last_bgrewrite_status", "rdb_last_bgsave_status")
    if failed := [name for name in statuses if info.get(name, "ok") != "ok"]:
        text = f"Redis failed to write to its disk ({', '.join(failed)})."
        yield Finding("problem", "disk", text, "See its log for why. Most often the disk is full.")


def _memory(info: dict[str, str]) -> Finding:
    used, most = int(info.get("used_memory", 0)), int(info.get("maxmemory", 0))
    if not most:
        text = f"Redis uses {used / _MIB:,.0f} MiB and has no maxmemory, so a backlog can grow until it is killed."
        return Finding("warning", "memory", text, "Set maxmemory to about half of the memory that it may use.")
    text = f"Redis uses {used / _MIB:,.0f} of its {most / _MIB:,.0f} MiB."
    if used < 0.8 * most:
        return Finding("ok", "memory", text)
    fix = "Raise maxmemory, run more workers, or keep finished jobs for less time."
    text += " Near the limit, finished jobs are deleted early. When none is left, it takes no new jobs."
    return Finding("warning" if used < most else "problem", "memory", text, fix)
