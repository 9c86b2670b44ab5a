"""The thread that sends a buffer's batches, one at a time and in order."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic, sleep
from typing import Any, Final

from msgspec import Struct

from duly.client.error_text import describe, locate
from duly.client.extend.events import Events, log
from duly.client.retry import pause_after
from duly.client.tasks.task import Producer
from duly.features.backpressure import QueueFull
from duly.features.bisection import Bisection
from duly.features.buffer.contents import Contents
from duly.features.buffer.item import Item
from duly.features.buffer.sender import Send, Sender
from duly.features.buffer.settings import Settings
from duly.features.tenants import RateLimited
from duly.model.errors import StoreError
from duly.runtime.threads import Wakeup, start_thread

_FOREVER: Final = float("inf")
_ADOPTION_GAP: Final = 5.0  # seconds between searches for items that other buffers have left in the file
_PAUSES_AT_CLOSE: Final = (0.1, 0.2, 0.4)
_WAIT_FOR_ROOM: Final = 0.05
_ERRORS_NOT_FROM_ITEMS: Final = (StoreError, QueueFull, RateLimited)  # so smaller batches would fail too


class FlushRequest(Struct):
    """A request to send all that is waiting."""

    trigger: str  # "manual", "exit" or "close"
    sent: int = 0
    done: bool = False


class Flusher:
    """Sends a buffer's batches, on a thread that it starts when it is first woken.

    `lock` guards the whole buffer. It is never held while the user's code runs, which includes log handlers.
    """

    def __init__(self, send: Send | Producer[Any, Any], settings: Settings, contents: Contents, events: Events) -> None:
        self.settings = settings
        self.lock = threading.RLock()  # re-entrant, so that a signal handler may close the buffer
        self.changed = threading.Condition(self.lock)
        self.requests: list[FlushRequest] = []
        self.thread: threading.Thread | None = None
        self._sender = Sender(send)
        self._contents = contents
        self._events = events
        self._wakeup = Wakeup()
        self._failures = 0  # batches in a row
        self._is_likely_down = False  # the last search for bad items found that everything fails
        self._retry_at = self._adopt_at = 0.0
        self._began: float | None = None  # when the send under way began

    @property
    def is_current_thread(self) -> bool:
        """Whether this is the flusher's own thread, which must not wait for itself."""
        return self.thread is threading.current_thread()

    def wake(self) -> None:
        if self.thread is None:
            self.thread = start_thread("buffer", self._run)
        self._wakeup.set()

    def time_to_wait_for_room(self) -> float:
        """Return how long `add` should wait when the buffer is full, whatever `when_full` says.

        A tight loop of adds can fill the buffer before this thread has had a chance to run.
        """
        if self._failures or len(self._contents) < (self.settings.size or _FOREVER):
            return 0.0
        return _WAIT_FOR_ROOM if self._began is None else self._began + _WAIT_FOR_ROOM - monotonic()

    def adopt(self) -> None:
        """Take over the items that other buffers have left in the file."""
        with self.lock:
            adopted = self._contents.adopt()
        if adopted:
            self._wakeup.set()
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
                self._wakeup.wait(min(due, self._adopt_at if contents.journal else _FOREVER) - monotonic())

    def _next(self) -> tuple[str, float]:
        """Return why the next batch will be sent, and when."""
        waiting, settings = self._contents.waiting, self.settings
        if not waiting:
            return "", _FOREVER
        if self._failures and next(iter(waiting.values())).retries:
            return "retry", self._retry_at
        if settings.size and len(waiting) >= settings.size:
            return "size", self._retry_at
        return "interval", max(self._retry_at, self._contents.since + (settings.interval or _FOREVER))

    def _flush(self, request: FlushRequest, is_last_try: bool = False) -> None:
        """Send what is waiting, up to the first batch that must wait for a retry. Newer items do not prolong this."""
        left = len(self._contents.waiting)
        while left > 0:
            taken, sent, set_aside = self._send(request.trigger, is_last_try)
            request.sent += sent
            if not taken or sent + set_aside < taken or (is_last_try and not sent and taken > 1):
                return
            left -= taken

    def _close(self, request: FlushRequest) -> None:
        """Send what can be sent. Without a file this is the items' last chance, so it retries a few times, quickly."""
        contents = self._contents
        self._flush(request)
        pauses = () if contents.journal else _PAUSES_AT_CLOSE[: self.settings.retries.times]
        for pause in pauses:
            if contents.waiting:
                sleep(pause)
                self._flush(request, is_last_try=pause == pauses[-1])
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
            self._sender.close()
        finally:
            self._finish(request)

    def _finish(self, request: FlushRequest) -> None:
        with self.lock:
            request.done = True
            self.changed.notify_all()

    def _send(self, trigger: str, is_last_try: bool = False) -> tuple[int, int, int]:
        """Send one batch. Return how many items it had, how many were sent, and how many were set aside."""
        contents, retry = self._contents, self.settings.retries
        with self.lock:
            items = contents.take(self.settings.size or len(contents.waiting))
            if not (count := len(items)):
                return 0, 0, 0
            groups = self._sender.groups(items, contents.tenants)
            self._began = began = monotonic()
        sent, error = 0, None

        def may_retry(failures: int, error: BaseException) -> bool:
            return not is_last_try and retry.allows(failures, error)

        for tenant, group in groups:
            if (failure := self._try(group, tenant)) is None:
                sent += len(group)
                continue
            error = failure
            is_spent = not may_retry(max(item.retries for item in group) + 1, error)
            if is_spent and len(group) > 1 and not isinstance(error, _ERRORS_NOT_FROM_ITEMS):
                sent += self._send_in_parts(group, tenant)
        error, duration = error if sent < count else None, monotonic() - began
        with self._recording():
            before = len(contents.failed)
            try:
                if error is not None:
                    contents.not_sent(partial(may_retry, error=error), self.settings.capacity)
            finally:
                set_aside = len(contents.failed) - before
                is_clear = error is None or (sent > 0 and sent + set_aside == count)  # no item waits for a retry
                self._began, self._failures = None, 0 if is_clear else self._failures + 1
        pause = 0.0 if is_clear or error is None else pause_after(retry, self._failures, error, "a buffer")
        self._retry_at = monotonic() + pause if pause else 0.0
        self._report(trigger, duration, sent, count - sent, set_aside, error)
        return count, sent, set_aside

    def _report(
        self, trigger: str, duration: float, sent: int, unsent: int, set_aside: int, error: BaseException | None
    ) -> None:
        """Log and emit what became of a batch."""
        if sent:
            level = logging.INFO if trigger == "manual" else logging.DEBUG
            log.log(level, "buffer sent %d items in %.1f ms (%s)", sent, duration * 1000, trigger)
            self._emit("buffer.flushed", trigger=trigger, count=sent, duration=duration)
        if error is not None:
            text = "buffer could not send %d items in %.1f ms (%s), and has set %d aside: %s"
            log.error(text, unsent, duration * 1000, trigger, set_aside, locate(error), exc_info=error)
            about = {"count": unsent, "duration": duration, "set_aside": set_aside, "error": describe(error)}
            self._emit("buffer.error", trigger=trigger, **about)

    def _send_in_parts(self, items: list[Item], tenant: str) -> int:
        """Send what can be sent of a batch that has failed, in order, and return how many items that was."""
        search, start, sent = Bisection(is_likely_down=self._is_likely_down), 0, 0
        search.failed(len(items))
        while start < len(items) and not search.is_hopeless and self._contents.sending:  # `clear` empties that
            part = items[start : start + search.size]
            if self._try(part, tenant) is None:
                search.succeeded()
                start, sent = start + len(part), sent + len(part)
            else:
                search.failed(len(part))
                if len(part) == 1:  # this item is at fault, so go on past it
                    start += 1
        self._is_likely_down = search.is_hopeless
        return sent

    def _try(self, items: list[Item], tenant: str) -> BaseException | None:
        """Make one call of the send function, and forget its items if it succeeds. Return its error otherwise."""
        if (error := self._sender.attempt(items, tenant)) is None:
            self._is_likely_down = False
            with self._recording():
                self._contents.sent(items)
        return error

    @contextmanager
    def _recording(self) -> Iterator[None]:
        """Hold the lock for a change to the contents. If the file lags behind, an item is at worst sent again."""
        try:
            with self.lock:
                self.changed.notify_all()
                yield
        except StoreError as fault:
            log.error("buffer could not update its file: %s", fault)

    def _emit(self, name: str, **data: object) -> None:
        if self._events.observed:
            with suppress(BaseException):  # a listener's sys.exit() would end this thread, and strand every item
                self._events.emit(name, **data)
