"""This module keeps a store's `Listener` running in the background."""

import threading
from collections.abc import Callable
from contextlib import closing
from time import monotonic
from typing import Final

from duly.model.errors import StoreError
from duly.runtime.threads import start_thread
from duly.store.contract import Channel, Store

_LONGEST_PAUSE: Final = 1.0
_SHORTEST_GAP: Final = 0.001


class Interrupted(Exception):
    """Ends a wait on a listener's wire, once the listener has been interrupted."""


class ListenerThread:
    """A thread that passes a channel's notifications to `on_notifications`, and reconnects after any failure."""

    def __init__(
        self, store: Store, channel: Channel, on_notifications: Callable[[list[str]], None], waiter: str = ""
    ) -> None:
        self._listener = store.listener(channel, waiter)
        self._on_notifications = on_notifications
        self._stopped = threading.Event()
        self._thread = start_thread(f"listen-{channel}", self._run)

    def stop(self) -> None:
        self._stopped.set()
        self._listener.interrupt()
        self._thread.join(1)  # it may be waiting to connect; it then ends by itself

    def _run(self) -> None:
        pause = received_at = 0.0
        with closing(self._listener):
            while not self._stopped.is_set():
                try:
                    notifications = self._listener.wait()
                except StoreError:  # the thread's owner also polls the store, and reports the outage
                    pause = min(pause * 2 or 0.01, _LONGEST_PAUSE)
                    self._stopped.wait(pause)
                    continue
                self._on_notifications(notifications)
                pause, before, received_at = 0.0, received_at, monotonic()
                if received_at - before < _SHORTEST_GAP / 4:  # in a flood, let notifications gather
                    self._stopped.wait(_SHORTEST_GAP)
