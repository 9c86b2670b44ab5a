"""This module has the tools that duly's threads are built with: starting them, waking them, and surviving a fork."""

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
    """A flag that wakes one waiting thread, and is cleared by the wait.

    It is far cheaper than a `threading.Event`, and safe to set from a signal handler. It is a lock that is held while
    the flag is clear.
    """

    __slots__ = ("_lock",)

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def set(self) -> None:
        if self._lock.locked():
            try:  # noqa: SIM105 - this runs for every job
                self._lock.release()
            except RuntimeError:  # another thread set it first
                pass

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until the flag is set, and clear it. Return False if the timeout came first."""
        return self._lock.acquire(timeout=-1 if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX))

    def renew(self) -> None:
        """Switch to the kind of lock that `threading` makes after gevent's patch. A waiting thread wakes."""
        old = self._lock
        self._lock = threading.Lock()
        with suppress(RuntimeError):
            old.release()


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    """Start a daemon thread, which never keeps the process from exiting."""
    thread = threading.Thread(target=target, name=f"duly-{name}", daemon=True)
    thread.start()
    return thread


class ForkAware:
    """A base for objects with state that a forked child must not share with its parent.

    A subclass makes that state in `_reset`, and calls `watch_forks` at the end of `__init__`. One that has more to do
    overrides `before_fork` or `after_fork`. If gevent patches the process later, the locks and wakeups in the object
    and in its parts are replaced with gevent's.
    """

    def watch_forks(self) -> None:
        self._reset()
        with _forking:
            _watchers.add(self)

    def _reset(self) -> None:
        """Make the state that belongs to one process. This is called at the start, and again in each forked child."""

    def before_fork(self) -> None:
        pass

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._reset()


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
    """Replace the native locks of every `ForkAware` object, once gevent has patched `threading`.

    A greenlet that waits for a native lock blocks the greenlet that holds it, and a native RLock lets both in.
    """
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
