"""Replacements for the locks, threads, clocks and entropy that duly uses, so that its code runs on the scheduler."""

import asyncio
import os
import random
import re
import sys
import threading
import time
from concurrent import futures
from contextlib import ExitStack, contextmanager
from functools import partial
from math import inf
from types import SimpleNamespace
from unittest.mock import patch

from greenlet import getcurrent

from duly.runtime.gil import local_workers
from duly.worker.execution import event_loop
from duly.worker.timeouts import thread_interrupts

_ABOVE_THE_DRIVERS = re.compile(r"duly\.(?!store\.(sqlite|redis|postgres))")

scheduler = None


class Event:
    """A `threading.Event` on the scheduler."""

    def __init__(self):
        self._set = False
        self._waiting = []

    def is_set(self):
        return self._set

    def set(self):
        self._set = True
        for thread in self._waiting:
            scheduler.wake(thread)

    def clear(self):
        self._set = False

    def wait(self, timeout=None):
        until = inf if timeout is None else scheduler.seconds + timeout
        while not self._set and scheduler.seconds < until:
            self._waiting.append(thread := getcurrent())
            try:
                scheduler.sleep(until - scheduler.seconds)
            finally:
                self._waiting.remove(thread)
        return self._set


class Lock:
    """A `threading.Lock` on the scheduler."""

    def __init__(self):
        self._free = Event()
        self._free.set()

    def acquire(self, blocking=True, timeout=-1):
        if blocking and timeout == 0:  # a loop that polls must let time pass
            scheduler.sleep(0)
        got = self._free.wait((None if timeout < 0 else timeout) if blocking else 0)
        self._free.clear()
        return got

    def release(self, *exception):
        if not self.locked():
            raise RuntimeError("this lock is not held")
        self._free.set()

    def locked(self):
        return not self._free.is_set()

    __enter__, __exit__ = acquire, release


class RLock:
    """A `threading.RLock` on the scheduler."""

    def __init__(self):
        self._lock, self._owner, self._depth = Lock(), None, 0

    def acquire(self, blocking=True):
        if got := self._is_owned() or self._lock.acquire(blocking):
            self._owner, self._depth = getcurrent(), self._depth + 1
        return got

    def release(self, *exception):
        if not self._is_owned():
            raise RuntimeError("this lock is not held")
        self._depth -= 1
        if not self._depth:
            self._owner = None
            self._lock.release()

    def _is_owned(self):
        return self._owner is getcurrent()

    __enter__, __exit__ = acquire, release


class Thread:
    """A `threading.Thread` on the scheduler."""

    def __init__(self, target, args=(), name=None, daemon=None):
        self._target, self._ended = partial(target, *args), Event()
        self.name = name or ""

    def start(self):
        scheduler.spawn(self._run).thread = self

    def join(self, timeout=None):
        self._ended.wait(timeout)

    def is_alive(self):
        return not self._ended.is_set()

    def _run(self):
        self._target()
        self._ended.set()


class Future(futures.Future):
    """A `concurrent.futures.Future` that waits on the scheduler."""

    def result(self):
        ended = Event()
        self.add_done_callback(lambda future: ended.set())
        ended.wait()
        return super().result()


class EventLoop(asyncio.BaseEventLoop):
    """An asyncio loop on the scheduler. It is its own selector, and has no sockets to wait for."""

    def __init__(self):
        super().__init__()
        self._selector, self._woken = self, Event()

    def time(self):
        return scheduler.seconds

    def select(self, timeout):
        asyncio._set_running_loop(None)  # all the scheduler's threads share one real one
        try:
            self._woken.wait(timeout)
        finally:
            asyncio._set_running_loop(self)
        self._woken.clear()

    def _write_to_self(self):
        self._woken.set()

    def _process_events(self, events):
        pass


def work_for(seconds):
    """Take simulated time in a handler. Like Python code on a real thread, this can be interrupted."""
    thread = getcurrent()
    thread.interruption = interrupted = Event()
    if interrupted.wait(seconds):
        raise thread_interrupts.Interrupted


def _interrupt(run, ident):
    if not run.interrupted and (interruption := _threads[ident].interruption):
        run.interrupted = True
        interruption.set()


def _get_ident():
    _threads[id(getcurrent())] = getcurrent()
    return id(getcurrent())


_threads = {}


@contextmanager
def running_on(given, seed):
    """Replaces what each loaded module of duly's has imported from `threading`, `time` and `concurrent.futures`."""
    global scheduler
    scheduler = given
    threads = {"Event": Event, "Lock": Lock, "RLock": RLock, "Thread": Thread, "get_ident": _get_ident}
    times = {"monotonic": given.monotonic, "perf_counter": given.monotonic, "sleep": given.sleep}
    times |= {"process_time": float, "thread_time": float}  # simulated work uses no CPU
    replacements = {
        id(threading): SimpleNamespace(**threads, current_thread=lambda: getcurrent().thread, TIMEOUT_MAX=inf),
        id(time): SimpleNamespace(**times, time_ns=lambda: given.clock() * 1000),
        id(futures.Future): Future,
        id(thread_interrupts.interrupt): _interrupt,
        id(threading.get_ident): _get_ident,
        **{id(getattr(time, name)): replacement for name, replacement in times.items()},
    }
    random.seed(seed)
    with ExitStack() as stack:
        stack.callback(_threads.clear)
        stack.enter_context(patch.object(local_workers, "may_run_handlers", lambda: False))  # no real process helps
        stack.enter_context(patch.object(os, "urandom", random.Random(seed).randbytes))
        stack.enter_context(
            patch.object(event_loop, "import_module", lambda _: SimpleNamespace(new_event_loop=EventLoop))
        )
        for module in [vars(module) for name, module in sys.modules.items() if _ABOVE_THE_DRIVERS.match(name)]:
            for key, value in [pair for pair in module.items() if id(pair[1]) in replacements]:
                module[key] = replacements[id(value)]
                stack.callback(module.__setitem__, key, value)
        yield
