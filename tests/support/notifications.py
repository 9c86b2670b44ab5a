"""Collects the notifications that a store's listener receives, on a thread of its own."""

import threading

from duly.store.contract import ANYTHING
from support.waiting import wait_until


class NotificationCollector:
    """A context manager that is listening once it is entered, and keeps every notification that it receives."""

    def __init__(self, listener):
        self.listener = listener
        self.words = set()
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

    def wait_for(self, *words):
        self._wait_for(words, lambda: self.words.issuperset(words))

    def wait_for_or_gap(self, *words):
        self._wait_for(words, lambda: ANYTHING in self.words or self.words.issuperset(words))

    def _wait_for(self, words, heard):
        wait_until(lambda: self._error or heard(), what=f"{len(words)} notifications such as {words[0][:50]!r}")
        self._raise_error()

    def _raise_error(self):
        if self._error:
            raise self._error

    def _listen(self):
        try:
            while words := self.listener.wait():
                self.words.update(words)
        except Exception as error:
            self._error = error
