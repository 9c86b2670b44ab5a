"""This module keeps new jobs away from a Redis that would lose them in a crash."""

import logging
from typing import Final

from duly.store.durability import NotDurable
from duly.store.redis.address import Address
from duly.store.redis.failures import checked
from duly.store.redis.layout import meta_key
from duly.store.redis.transport.handshake import read_info
from duly.store.redis.transport.wire import Wire

_PASSED_FIELD: Final = "durable"
"""The field of the `meta` hash that says that the namespace has once passed the check."""
REMEDIES: Final = "Set `appendonly yes` in redis.conf, or add ?volatile=true to the URL to accept the risk."

log: Final = logging.getLogger("duly")


def is_volatile(info: dict[str, str]) -> bool:
    """Return whether the server says that it has neither an append-only file nor a replica."""
    return info.get("aof_enabled") == "0" and info.get("connected_slaves") == "0"


class DurabilityCheck:
    """The check that a namespace's server is durable. It is repeated until it passes once.

    A pass is stored in Redis, so a replica that is away later stops no process.
    """

    def __init__(self, address: Address, namespace: str) -> None:
        self.is_pending = not address.volatile
        self._meta = meta_key(namespace)
        self._has_warned = False

    def require(self, wire: Wire) -> None:
        """Raise `NotDurable` unless the server passes, or once did."""
        if self._fails(wire):
            raise NotDurable(f"{_risk(wire)}, and duly takes no new ones for it. {REMEDIES}")
        # A full server refuses this, and the next process tries again.
        wire.call(("HSET", self._meta, _PASSED_FIELD, 1))
        self.is_pending = False

    def warn_once(self, wire: Wire) -> None:
        """Log the risk to jobs that workers make. With schedules alone, no enqueue would ever report it."""
        if not self._has_warned:
            fails = self._fails(wire)
            was_warned, self._has_warned = self._has_warned, True  # another connection may have asked meanwhile
            if fails and not was_warned:
                log.warning("%s, such as those that this worker makes. %s", _risk(wire), REMEDIES)

    def _fails(self, wire: Wire) -> bool:
        return is_volatile(read_info(wire)) and not checked(wire.call(("HGET", self._meta, _PASSED_FIELD)), wire.node)


def _risk(wire: Wire) -> str:
    return f"Redis at {wire.node} has neither an append-only file nor a replica, so a crash would lose its jobs"
