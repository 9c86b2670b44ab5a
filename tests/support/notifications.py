"""Collects the notifications that a store's listener receives, on a thread of its own."""

import threading

from duly.store.contract import ANYTHING
from support.waiting import wait_until


class NotificationCollector:
    """A context manager that is listening once it is entered, and keeps every notification that it receives."""

    def __init__(self, listener):
        self.listener = listener
        self.notifications = set()
        self._error = None
        self._thread = threading.Thread(target=self._listen, name="collector", daemon=True)

    def __enter__(self):
        assert self.listener.wait() == [ANYTHING]
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.listener.interrupt()
        wait_until(lambda: not self._thread.is_alive())
        self.listener.close()
        self._raise_error()

    def wait_for(self, *notifications):
        self._wait_for(notifications, lambda: self.notifications.issuperset(notifications))

    def wait_for_or_gap(self, *notifications):
        self._wait_for(
            notifications, lambda: ANYTHING in self.notifications or self.notifications.issuperset(notifications)
        )

    def _wait_for(self, notifications, heard):
        wait_until(
            lambda: self._error or heard(), what=f"{len(notifications)} notifications such as {notifications[0][:50]!r}"
        )
        self._raise_error()

    def _raise_error(self):
        if self._error:
            raise self._error

    def _listen(self):
        try:
            while notifications := self.listener.wait():
                self.notifications.update(notifications)
        except Exception as error:
            self._error = error
