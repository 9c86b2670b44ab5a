"""Threads for `def` handlers."""

import threading
from collections import deque
from collections.abc import Callable

from duly.runtime.threads import Wakeup
from duly.worker.execution.job_threads import JobThread
from duly.worker.run import Run


class ThreadPool:
    """Wakes one thread at a time, and each that finds more work wakes the next before it starts.

    That next one needs the GIL, which it gets as soon as a handler blocks. So jobs that block spread over many threads
    at once, and quick ones stay on one or two, with no fight for the GIL.
    """

    def __init__(self, perform: Callable[[Run], None], listed: set[JobThread]) -> None:
        self.inbox: deque[Run] = deque()
        """A thread that is about to come back for more may append to this without waking another."""
        self._perform = perform
        self._listed = listed
        self._idle: list[tuple[Wakeup, threading.Thread]] = []
        self._waking = False
        self._closed = False

    def submit(self, run: Run) -> None:
        self.inbox.append(run)
        if not self._waking:
            self._wake_one()

    def close(self) -> None:
        """A thread that is still in a handler ends when that does."""
        self._closed = True
        while self._idle:
            wakeup, thread = self._idle.pop()
            wakeup.set()
            thread.join()

    def _wake_one(self) -> None:
        self._waking = True
        try:
            self._idle.pop()[0].set()
        except IndexError:
            threading.Thread(target=self._serve, name="duly-handler", daemon=True).start()

    def _serve(self) -> None:
        inbox, perform, wakeup = self.inbox, self._perform, Wakeup()
        self._listed.add(this := JobThread())
        while True:
            self._waking = False
            while inbox:
                try:
                    run = inbox.popleft()
                except IndexError:
                    break
                if inbox and not self._waking:
                    self._wake_one()
                this.run = run
                perform(run)
                this.run = None
                del run  # or an idle thread would keep its last job's data
            self._idle.append((wakeup, threading.current_thread()))
            if self._closed:
                return
            wakeup.wait()
            if self._closed:
                return
