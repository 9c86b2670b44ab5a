"""This module receives notifications from PostgreSQL."""

import os
import threading
import time
from contextlib import closing
from typing import Final

from duly.store.contract import ANYTHING, Channel, Listener
from duly.store.listener_thread import Interrupted
from duly.store.postgres.address import Address
from duly.store.postgres.schema import Schema
from duly.store.postgres.wire import Wire

_PING_AFTER: Final = 5.0
_ECHO_WITHIN: Final = 0.5
_POLL_EVERY: Final = 0.2
_POLL_FOR: Final = 600.0


class PostgresListener(Listener):
    """A listener that uses LISTEN. Where a pooler breaks that, it gives ANYTHING at short intervals instead."""

    def __init__(self, address: Address, schema: Schema, channel: Channel, waiter: str) -> None:
        self._address = address
        self._schema = schema
        self._channels = [f"{schema.name}.all", f"duly waiter {waiter}"] if waiter else [f"{schema.name}.{channel}"]
        self._wire: Wire | None = None
        self._poll_until = 0.0
        self._interrupted = threading.Event()
        self._alarm_lock = threading.RLock()  # a signal handler may interrupt
        self._alarm: tuple[int, int] | None = None

    def wait(self) -> list[str]:
        alarm = self._open_alarm()
        if self._interrupted.is_set():
            return []
        if time.monotonic() < self._poll_until:
            return [] if self._interrupted.wait(_POLL_EVERY) else [ANYTHING]
        try:
            if self._wire is not None:
                return _receive(self._wire)
            self._listen(alarm)
        except BaseException as error:
            self._disconnect()
            if isinstance(error, Interrupted):
                return []
            raise
        return [ANYTHING]

    def interrupt(self) -> None:
        with self._alarm_lock:
            if not self._interrupted.is_set():
                self._interrupted.set()
                if self._alarm is not None:
                    os.write(self._alarm[1], b"!")

    def close(self) -> None:
        self._disconnect()
        with self._alarm_lock:
            alarm, self._alarm = self._alarm, None
            for descriptor in alarm or ():
                os.close(descriptor)

    def _open_alarm(self) -> int:
        """Return the reading end of the pipe through which `interrupt` ends a wait."""
        with self._alarm_lock:
            if self._alarm is None:
                self._alarm = os.pipe()
            return self._alarm[0]

    def _listen(self, alarm: int) -> None:
        self._wire = wire = Wire(self._address, alarm)
        pooled, _ = self._schema.inspect(wire)
        if not pooled or self._can_listen_through_pooler(wire, alarm):
            for channel in self._channels:
                wire.run(f'listen "{channel}"')
        else:
            self._disconnect()
            self._poll_until = time.monotonic() + _POLL_FOR

    def _can_listen_through_pooler(self, wire: Wire, alarm: int) -> bool:
        """Test whether a notification from another connection arrives.

        A pooler in transaction mode accepts LISTEN, and then gives the session to another client. The test has a
        channel of its own, so that such a client is never sent duly's notifications.
        """
        channel = f"duly_echo_{os.urandom(8).hex()}"
        wire.run(f"listen {channel}")
        with closing(Wire(self._address, alarm)) as other:
            other.run(self._schema.statements["notify"], [channel])
        heard = wire.notifications(_ECHO_WITHIN)
        wire.run(f"unlisten {channel}")
        return bool(heard)

    def _disconnect(self) -> None:
        wire, self._wire = self._wire, None
        if wire is not None:
            wire.close()


def _receive(wire: Wire) -> list[str]:
    """Wait for notifications, and ping the server meanwhile to notice a dead connection."""
    while not (payloads := wire.notifications(_PING_AFTER)):
        wire.run("select")
    return list(dict.fromkeys(notification for payload in payloads for notification in payload.split("\n")))
