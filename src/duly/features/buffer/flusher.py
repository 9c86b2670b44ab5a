"""The thread that sends a buffer's batches, one at a time and in order."""

import logging
import threading
from contextlib import suppress
from time import monotonic, sleep
from typing import Final

from duly.client.errors import describe, locate
from duly.client.events import Events, log
from duly.client.retry import pause_after
from duly.features.buffer.contents import Contents
from duly.features.buffer.sending import Send, Sending
from duly.features.buffer.settings import Settings
from duly.model.errors import StoreError
from duly.store.threads import Bell, start_thread

_FOREVER: Final = float("inf")
_ADOPTION_GAP: Final = 5.0
_PAUSES_AT_CLOSE: Final = (0.1, 0.2, 0.4)
_HEAD_START: Final = 0.05


class Flush:
    """A request to send all that is waiting. Its `trigger` is "manual", "exit" or "close"."""

    def __init__(self, trigger: str) -> None:
        self.trigger = trigger
        self.sent = 0
        self.done = False


class Flusher:
    """`lock` guards the whole buffer. It is never held while the user's code runs, and a log handler is that too."""

    def __init__(self, send: Send, settings: Settings, contents: Contents, events: Events) -> None:
        self.settings = settings
        self.lock = threading.RLock()  # re-entrant, so that a signal handler may close the buffer
        self.changed = threading.Condition(self.lock)
        self.requests: list[Flush] = []
        self.thread: threading.Thread | None = None
        self._sending = Sending(send)
        self._contents = contents
        self._events = events
        self._bell = Bell()
        self._failures = 0
        self._retry_at = self._adopt_at = 0.0
        self._began: float | None = None

    @property
    def is_calling(self) -> bool:
        """Whether this is the flusher's own thread, which must not wait for itself."""
        return self.thread is threading.current_thread()

    def rouse(self) -> None:
        if self.thread is None:
            self.thread = start_thread("buffer", self._run)
        self._bell.ring()

    def head_start(self) -> float:
        """How long a full buffer should wait for room: a tight loop of adds can fill it before this thread has run."""
        if self._failures or len(self._contents) < (self.settings.size or _FOREVER):
            return 0.0
        return _HEAD_START if self._began is None else self._began + _HEAD_START - monotonic()

    def adopt(self) -> None:
        with self.lock:
            adopted = self._contents.adopt()
        if adopted:
            self._bell.ring()
            log.info("buffer took over %d items that an earlier one had left in its file", adopted)

    def _run(self) -> None:
        contents = self._contents
        while True:
            with self.lock:
                request = self.requests.pop(0) if self.requests else None
                trigger, due = self._next()
            if contents.journal and (request or monotonic() >= self._adopt_at):
                self._adopt_at = monotonic() + _ADOPTION_GAP
                try:
                    self.adopt()
                except StoreError as fault:
                    log.error("buffer could not look for items that others have left: %s", fault)
            if request and request.trigger == "close":
                return self._close(request)
            if request:
                self._flush(request)
                self._finish(request)
            elif due <= monotonic():
                self._send(trigger)
            else:
                self._bell.wait(min(due, self._adopt_at if contents.journal else _FOREVER) - monotonic())

    def _next(self) -> tuple[str, float]:
        """Why the next batch will go, and when."""
        waiting, settings = self._contents.waiting, self.settings
        if not waiting:
            return "", _FOREVER
        if self._failures and next(iter(waiting.values())).retries:
            return "retry", self._retry_at
        if settings.size and len(waiting) >= settings.size:
            return "size", self._retry_at
        return "interval", max(self._retry_at, self._contents.since + (settings.interval or _FOREVER))

    def _flush(self, request: Flush) -> None:
        """It ends at the first batch that must wait for a retry. Items that come meanwhile do not prolong it."""
        left = len(self._contents.waiting)
        while left > 0:
            taken, sent, set_aside = self._send(request.trigger)
            if not taken or sent + set_aside < taken:
                return
            request.sent += sent
            left -= taken

    def _close(self, request: Flush) -> None:
        contents = self._contents
        self._flush(request)
        for pause in () if contents.journal else _PAUSES_AT_CLOSE[: self.settings.retries.times]:
            if contents.waiting:
                sleep(pause)
                self._flush(request)
        with self.lock:
            unsent = len(contents.waiting) + len(contents.failed)
            if contents.journal:
                contents.journal.close()
            else:
                contents.failed |= contents.waiting
            contents.waiting.clear()
        if unsent and contents.journal:
            log.warning("buffer closed with %d items unsent; they stay in its file", unsent)
        elif unsent:
            log.error("buffer closed with %d items unsent; they are only in failed() now", unsent)
        try:
            self._sending.close()
        finally:
            self._finish(request)

    def _finish(self, request: Flush) -> None:
        with self.lock:
            request.done = True
            self.changed.notify_all()

    def _send(self, trigger: str) -> tuple[int, int, int]:
        """How many items the batch had, how many were sent, and how many set aside."""
        contents = self._contents
        with self.lock:
            items = contents.take(self.settings.size or len(contents.waiting))
            if not (count := len(items)):
                return 0, 0, 0
            self._began = began = monotonic()
        error = self._sending.attempt(items)
        duration, unrecorded = monotonic() - began, None
        with self.lock:
            before, retry = len(contents.failed), self.settings.retries
            try:
                if error is None:
                    contents.sent()
                else:
                    contents.not_sent(lambda failures: retry.allows(failures, error), self.settings.capacity)
            except StoreError as fault:  # the file then lags behind, which at worst has an item sent again
                unrecorded = fault
            set_aside = len(contents.failed) - before
            self._began, self._failures = None, 0 if error is None else self._failures + 1
            self.changed.notify_all()
        if unrecorded:
            log.error("buffer could not update its file: %s", unrecorded)
        if error is None:
            self._retry_at = 0.0
            level = logging.INFO if trigger == "manual" else logging.DEBUG
            log.log(level, "buffer sent %d items in %.1f ms (%s)", count, duration * 1000, trigger)
            self._emit("buffer.flushed", trigger=trigger, count=count, duration=duration)
            return count, count, 0
        self._retry_at = monotonic() + pause_after(self.settings.retries, self._failures, error, "a buffer")
        text = "buffer could not send %d items in %.1f ms (%s), and has set %d aside: %s"
        log.error(text, count, duration * 1000, trigger, set_aside, locate(error))
        about = {"count": count, "duration": duration, "set_aside": set_aside, "error": describe(error)}
        self._emit("buffer.error", trigger=trigger, **about)
        return count, 0, set_aside

    def _emit(self, name: str, **data: object) -> None:
        if self._events.observed:
            with suppress(BaseException):  # a listener's sys.exit() would end this thread, and strand every item
                self._events.emit(name, **data)
