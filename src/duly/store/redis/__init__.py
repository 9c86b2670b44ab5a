"""This package is the Redis store: one server, Sentinel or Cluster. Each exchange is one Lua script, from `lua/`.

Read `connection.py` first. It has `encoding/` pack the exchange, and `transport/` carry it to the right server.

The Lua says `holder` for a worker id, `spot` for a `SearchHit`, and `letter` for an `AddressedMessage`.
"""

from typing import TYPE_CHECKING

from duly.model.errors import InvalidOption
from duly.store.contract import Channel, Connection, Listener, Store, Transaction
from duly.store.credentials import Credentials
from duly.store.redis.address import parse_url
from duly.store.redis.connection import RedisConnection
from duly.store.redis.transport.listener import RedisListener
from duly.store.redis.transport.primary import NodeList

if TYPE_CHECKING:
    from duly.store.admin import StoreAdmin


class RedisStore(Store):
    """One namespace in Redis."""

    has_memory_limit = True

    def __init__(self, node_list: NodeList) -> None:
        self._node_list = node_list
        self.description = str(node_list.address)

    def connection(self) -> Connection:
        return RedisConnection(self._node_list, self._note_memory)

    def may_be_volatile(self) -> bool:
        return self._node_list.durability.is_pending

    def listener(self, channel: Channel, waiter: str = "") -> Listener:
        return RedisListener(self._node_list, channel, waiter)

    def admin(self) -> "StoreAdmin":
        from duly.store.redis.admin import RedisAdmin

        return RedisAdmin(self._node_list)

    def within(self, transaction: object) -> Transaction:
        raise InvalidOption(
            "this app keeps its jobs in Redis, which cannot take part in your database's transaction. Enqueue after "
            "the commit, or keep the jobs in that database with a postgresql:// or sqlite:// URL."
        )

    def _note_memory(self, info: dict[str, str]) -> None:
        """Take the share of `maxmemory` that is in use, as Redis counts it, from the fields of INFO."""
        used = int(info.get("used_memory", 0)) - int(info.get("mem_not_counted_for_evict", 0))
        self.memory_used = used / limit if (limit := int(info.get("maxmemory", 0))) else None
        self.is_also_a_cache = info.get("maxmemory_policy", "").startswith("volatile")


def from_url(url: str, namespace: str, credentials: Credentials | None = None) -> Store:
    return RedisStore(NodeList(parse_url(url, credentials), namespace))
