"""The threads on which `def` handlers run."""

import threading
from collections import deque
from collections.abc import Callable

from duly.runtime.threads import Wakeup
from duly.worker.execution.job_threads import JobThread
from duly.worker.run import Run


class ThreadPool:
    """Calls `execute` for each run, on threads that are started as needed. The slots bound how many there are.

    Only one thread is woken at a time, and if it finds more work it wakes the next before it starts. That next one
    needs the GIL, which it gets as soon as a handler blocks. So jobs that block spread over many threads at once, while
    quick jobs stay on one or two and do not fight for the GIL.
    """

    def __init__(self, execute: Callable[[Run], None], job_threads: set[JobThread]) -> None:
        self.queue: deque[Run] = deque()
        """The runs that wait for a thread. `execute` may append one without a wake-up, since its own thread is next."""
        self._execute = execute
        self._job_threads = job_threads
        self._idle: list[tuple[Wakeup, threading.Thread]] = []
        self._waking = False
        self._closed = False

    def submit(self, run: Run) -> None:
        self.queue.append(run)
        if not self._waking:
            self._wake_one()

    def close(self) -> None:
        """End the idle threads. A thread that is still in a handler ends when the handler does."""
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
        queue, execute, wakeup = self.queue, self._execute, Wakeup()
        self._job_threads.add(this_thread := JobThread())
        while not self._closed:
            self._waking = False
            while queue:
                try:
                    run = queue.popleft()
                except IndexError:
                    break
                if queue and not self._waking:
                    self._wake_one()
                this_thread.run = run
                execute(run)
                this_thread.run = None
                del run  # or an idle thread would keep its last job's data
            self._idle.append((wakeup, threading.current_thread()))
            if not self._closed:
                wakeup.wait()
