"""Runs threads one at a time, in an order that a seed decides, on a clock that moves only when all of them wait."""

from heapq import heappop, heappush
from itertools import count
from math import inf

from greenlet import GreenletExit, getcurrent, greenlet

_START = 1_900_000_000 * 1_000_000


class Process:
    """A simulated process: a group of threads that are frozen or killed together."""

    def __init__(self, name):
        self.name = name
        self.killed = False
        self.frozen_until = 0.0


class SimulatedThread(greenlet):
    """One thread of a simulated process."""

    def __init__(self, process, target, parent):
        super().__init__(target, parent)
        self.process = process
        self.alarm = None  # the one entry in the scheduler's heap that still counts
        self.interruption = None


class Scheduler:
    """Decides which simulated thread runs next, and keeps the simulated clock."""

    def __init__(self, rng):
        self.seconds = 1.0
        self._rng = rng
        self._alarms = []
        self._numbers = count()
        self._threads = []
        self._main_greenlet = getcurrent()
        self._closed = False

    def clock(self):
        return _START + round(self.seconds * 1_000_000)

    def monotonic(self):
        return self.seconds

    def spawn(self, target, process=None):
        thread = SimulatedThread(process or getcurrent().process, target, self._main_greenlet)
        self._threads.append(thread)
        self.wake(thread)
        return thread

    def wake(self, thread, delay=0.0):
        """Schedule a thread. A few random microseconds are added, which shuffles threads that are ready together."""
        thread.alarm = next(self._numbers)
        if delay < inf:
            heappush(self._alarms, (self.seconds + delay + self._rng.random() * 2e-5, thread.alarm, thread))

    def sleep(self, seconds):
        """Suspend the current thread until the time has passed, or another thread calls `wake`."""
        if self._closed:
            raise GreenletExit
        thread = getcurrent()
        self.wake(thread, max(seconds, 0))
        self._main_greenlet.switch()

    def run(self, main):
        """Run threads until `main` returns. An exception in any thread is raised here."""
        thread = self.spawn(main, Process("main"))
        while not thread.dead:
            due, alarm, following = heappop(self._alarms)
            if alarm != following.alarm or following.process.killed or following.dead:
                continue
            self.seconds = max(self.seconds, due)
            if following.process.frozen_until > self.seconds:
                self.wake(following, following.process.frozen_until - self.seconds)
            else:
                following.switch()

    def close(self):
        """Unwinds the threads that were killed, or are still waiting."""
        self._closed = True
        for thread in self._threads:
            if thread:
                try:  # noqa: SIM105
                    thread.throw()
                except Exception:  # a killed process never runs its clean-up, which may find anything half done
                    pass
