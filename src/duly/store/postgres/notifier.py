"""This module sends notifications after their commit. NOTIFY takes a server-wide lock, so bursts are merged."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Final

_SHORTEST_INTERVAL: Final = 0.001
_LONGEST_INTERVAL: Final = 0.008
_WORTH_MERGING: Final = 4
_PAYLOAD_BYTES: Final = 7900  # NOTIFY refuses 8,000


def pack_notifications(notifications: Iterable[str]) -> str | None:
    """Pack notifications into payloads for NOTIFY: line feeds separate notifications, and carriage returns payloads."""
    payloads: list[list[str]] = []
    room = 0
    for notification in notifications:
        size = len(notification.encode()) + 1
        if size > room:
            payloads.append([])
            room = _PAYLOAD_BYTES
        payloads[-1].append(notification)
        room -= size
    return "\r".join(map("\n".join, payloads)) if payloads else None


class Notifier:
    """The sender of one connection's notifications: at once after a quiet spell, and otherwise once in each interval.

    The interval grows only while it merges the notifications of several exchanges, so it does not slow a caller who
    waits for each result before enqueueing again.

    In a burst, the exchanges themselves do the sending, and a thread sends what is left when the burst ends. That
    thread is no daemon, so a program that enqueues and exits still wakes its workers.

    Callers of `add` and `flush` must hold `lock`. `send` is called under it, and returns whether it succeeded.
    """

    def __init__(self, lock: threading.Lock, send: Callable[[str | None, str | None], bool]) -> None:
        self._lock = lock
        self._send = send
        self._work: set[str] = set()
        self._results: set[str] = set()
        self._merged = 0
        self._interval = _SHORTEST_INTERVAL
        self._quiet_at = 0.0
        self._has_flush_thread = False
        self._thread: threading.Thread | None = None
        self._closing = threading.Event()

    def claim_quiet_interval(self) -> bool:
        """Return whether the caller may send its notifications with its exchange. If so, a new interval begins."""
        now = time.monotonic()
        if now < self._quiet_at or self._work or self._results:
            return False
        self._interval = _SHORTEST_INTERVAL
        self._quiet_at = now + self._interval
        return True

    def add(self, work: Sequence[str], results: Sequence[str]) -> None:
        """Queue the notifications of an exchange that has committed, and send all that are queued if it is time."""
        self._merged += bool(work or results)
        self._work.update(work)
        self._results.update(results)
        if (self._work or self._results) and (time.monotonic() >= self._quiet_at or not self._start_flush_thread()):
            self.flush()

    def flush(self) -> None:
        """Send the queued notifications. If that fails, they stay queued for the next try."""
        if (self._work or self._results) and self._send(
            pack_notifications(self._work), pack_notifications(self._results)
        ):
            self._work.clear()
            self._results.clear()
            worthwhile, self._merged = self._merged >= _WORTH_MERGING, 0
            self._interval = min(2 * self._interval, _LONGEST_INTERVAL) if worthwhile else _SHORTEST_INTERVAL
            self._quiet_at = time.monotonic() + self._interval

    def join(self) -> None:
        """End the thread. Call this without the lock."""
        if self._thread is not None:
            self._closing.set()
            self._thread.join()
            self._thread = None
            self._closing.clear()

    def _start_flush_thread(self) -> bool:
        """Make sure that a thread will flush after the burst. Return False if none can be started."""
        if not self._has_flush_thread:
            if self._thread is not None:
                self._thread.join()  # it has let go of the lock, and has nothing more to do
            thread = threading.Thread(target=self._flush_after_burst, name="duly-announcer", daemon=False)
            try:
                thread.start()
            except RuntimeError:  # the interpreter is shutting down
                return False
            self._thread, self._has_flush_thread = thread, True
        return True

    def _flush_after_burst(self) -> None:
        # A little after the interval ends, an exchange has either flushed and begun a new one, or is not coming.
        while (left := self._quiet_at + _SHORTEST_INTERVAL - time.monotonic()) > 0 and not self._closing.wait(left):
            pass
        with self._lock:
            self.flush()
            self._has_flush_thread = False
