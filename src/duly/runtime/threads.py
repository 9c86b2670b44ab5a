"""The small pieces that duly's threads are made with."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final
from weakref import WeakSet

from duly.runtime.gevent_support import on_patch

_NATIVE_LOCKS: Final = (type(threading.Lock()), type(threading.RLock()))
_RENEW_TIMEOUT: Final = 5.0


class Wakeup:
    """Wakes one thread. Far cheaper than an Event, and safe to ring from a signal handler."""

    __slots__ = ("_lock",)

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def set(self) -> None:
        if self._lock.locked():
            try:  # noqa: SIM105 - this runs for every job
                self._lock.release()
            except RuntimeError:  # another thread rang first
                pass

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it has rung since the last wait."""
        return self._lock.acquire(timeout=-1 if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX))

    def renew(self) -> None:
        """Move to the kind of lock that `threading` makes now. A thread that is waiting wakes."""
        old = self._lock
        self._lock = threading.Lock()
        with suppress(RuntimeError):
            old.release()


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    """A daemon, so that it never keeps the process from exiting."""
    thread = threading.Thread(target=target, name=f"duly-{name}", daemon=True)
    thread.start()
    return thread


class ForkAware:
    """State that a forked child must not share with its parent. Call `watch_forks` once it is whole.

    If gevent patches the process later, the locks and bells in it and in its parts are replaced with gevent's.
    """

    def watch_forks(self) -> None:
        with _forking:
            _watchers.add(self)

    def before_fork(self) -> None:
        pass

    def after_fork(self, in_child: bool) -> None:
        pass


_watchers: WeakSet[ForkAware] = WeakSet()
_forking = threading.Lock()
_prepared: list[ForkAware] = []


def _before_fork() -> None:
    _forking.acquire()
    for each in list(_watchers):
        _prepared.append(each)
        each.before_fork()


def _after_fork(in_child: bool) -> None:
    while _prepared:
        _prepared.pop().after_fork(in_child)
    _forking.release()


def _renew_locks(patched: str) -> None:
    """A greenlet that waits for a native lock blocks the greenlet that holds it, and a native RLock lets both in."""
    global _forking
    if patched != "threading":
        return
    _forking = threading.Lock()
    seen: set[int] = set()
    for each in list(_watchers):
        _renew_locks_of(each, seen)


def _renew_locks_of(owner: object, seen: set[int]) -> None:
    seen.add(id(owner))
    attributes: dict[str, Any] = getattr(owner, "__dict__", {})
    renewed = {}
    for name, old in list(attributes.items()):
        kind = type(old)
        if kind is Wakeup:
            old.renew()
        elif kind in _NATIVE_LOCKS and old.acquire(timeout=_RENEW_TIMEOUT):
            attributes[name] = renewed[old] = threading.Lock() if kind is _NATIVE_LOCKS[0] else threading.RLock()
            old.release()
        elif kind is threading.Condition and old._lock in renewed:
            attributes[name] = threading.Condition(renewed[old._lock])
        elif kind.__module__.startswith("duly.") and id(old) not in seen:
            _renew_locks_of(old, seen)


on_patch(_renew_locks)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: _after_fork(False), after_in_child=lambda: _after_fork(True)
    )
