"""This module receives notifications from Redis, on sharded channels: a cluster sends the others to every node."""

import socket
import threading
from time import monotonic
from typing import Any, Final

from duly.model.errors import StoreUnavailable
from duly.store.contract import ANYTHING, BROADCAST, Channel, Listener
from duly.store.listener_thread import Interrupted
from duly.store.redis.failures import checked
from duly.store.redis.layout import channel_name, meta_key
from duly.store.redis.transport.primary import NodeList, Primary
from duly.store.redis.transport.wire import Command, Wire

_PROBE_EVERY: Final = 3.0


class RedisListener(Listener):
    """A listener that subscribes on the primary, and probes it to notice a dead connection or a failover."""

    def __init__(self, node_list: NodeList, channel: Channel, waiter: str) -> None:
        self._node_list = node_list
        name = channel_name(node_list.namespace, node_list.address.database, channel)
        self._channels = [f"{name}:{BROADCAST}", f"{name}:{waiter}"] if waiter else [name]
        # A write that changes nothing. Unlike PING, it fails on a server that is no longer the primary.
        self._probe = ("HDEL", meta_key(node_list.namespace), "absent")
        self._probe_at = 0.0
        self._interrupted = False
        self._lock = threading.RLock()  # keeps `interrupt` off an alarm that is being closed; reentrant for signals
        self._alarm: tuple[socket.socket, socket.socket] | None = None
        self._primary: Primary | None = None
        self._subscribed: Wire | None = None

    def wait(self) -> list[str]:
        with self._lock:
            if self._primary is None and not self._interrupted:
                self._alarm = socket.socketpair()
                self._primary = Primary(self._node_list, alarm=self._alarm[0])
            primary = self._primary
        if primary is None or self._interrupted:
            return []
        try:
            return self._listen(primary)
        except BaseException as error:
            primary.drop(error)
            if isinstance(error, Interrupted):
                return []
            raise

    def interrupt(self) -> None:
        with self._lock:
            already, self._interrupted = self._interrupted, True
            if self._alarm is not None and not already:
                self._alarm[1].send(b"!")

    def close(self) -> None:
        with self._lock:
            primary, alarm, self._primary, self._alarm = self._primary, self._alarm, None, None
        if primary is not None:
            primary.close()
        for end in alarm or ():
            end.close()

    def _listen(self, primary: Primary) -> list[str]:
        notifications: dict[str, None] = {}
        while not notifications:
            wire = self._subscribed
            if wire is None or not wire.is_open or monotonic() >= self._probe_at:
                wire = primary.wire()
                if wire is self._subscribed:
                    self._ask(wire, self._probe, notifications)
                else:
                    self._subscribe(wire, notifications)
                self._probe_at = monotonic() + _PROBE_EVERY
            reply = wire.receive_within(0 if notifications else max(0, self._probe_at - monotonic()))
            while reply is not None:
                _collect(checked(reply, wire.node), notifications)
                reply = wire.next_buffered()
        return list(notifications)

    def _subscribe(self, wire: Wire, notifications: dict[str, None]) -> None:
        checked(wire.call(("HELLO", 3)), wire.node)  # the older protocol allows a subscriber no probe
        notifications[ANYTHING] = None
        for channel in self._channels:
            self._ask(wire, ("SSUBSCRIBE", channel), notifications)
        self._subscribed = wire

    def _ask(self, wire: Wire, command: Command, notifications: dict[str, None]) -> None:
        """Send a command and wait for its reply, collecting any notifications that come first."""
        wire.send(command)
        while _collect(checked(wire.receive(), wire.node), notifications):
            pass


def _collect(reply: Any, notifications: dict[str, None]) -> bool:
    """Add the notifications in a reply, and return whether it was a published message."""
    kind = reply[0] if isinstance(reply, list) else None
    if kind == b"sunsubscribe":
        raise StoreUnavailable("the Redis cluster has moved this namespace to another node.")
    if is_message := kind == b"smessage":
        notifications.update(dict.fromkeys(reply[2].decode(errors="replace").split("\n")))
    return is_message
