"""Asks `tier_of` on threads of its own, and remembers the answers. No caller is harmed if it is slow, or raises."""

import threading
from collections import deque
from collections.abc import Awaitable, Iterable
from time import monotonic
from typing import Final

from duly.client import checks
from duly.client.core import Core
from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.features.tenants.options import Tenants
from duly.model.clock import SECOND
from duly.runtime.threads import ForkAware, start_thread

_THREADS: Final = 4
_ANSWER_TIMEOUT: Final = 2.0
_PAUSE_AFTER_ERROR: Final = 5 * SECOND
_MOST_REMEMBERED: Final = 100_000


class CachedTier:
    """`tier` is the last answer: "" if that named no tier, and None if there has been none."""

    __slots__ = ("answered", "expires", "give_up_at", "tier")

    def __init__(self) -> None:
        self.tier: str | None = None
        self.expires = 0
        self.give_up_at = monotonic() + _ANSWER_TIMEOUT
        self.answered: threading.Event | None = None  # while a question is open

    @property
    def is_awaited(self) -> bool:
        """Whether the first answer may still be expected soon."""
        return not self.expires and monotonic() < self.give_up_at


class TierCache(ForkAware):
    def __init__(self, core: Core, tenants: Tenants) -> None:
        self._core = core
        self._tier_of = tenants.tier_of
        self._refresh = round(checks.duration("refresh", tenants.refresh) * SECOND)
        self.after_fork(in_child=True)
        self.watch_forks()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._lock = threading.Lock()
            self._client: object = None
            self._entries: dict[str, CachedTier] = {}
            self._questions: deque[tuple[str, CachedTier]] = deque()
            self._threads = 0

    def look_up(self, tenant: str) -> CachedTier | None:
        """At once, with what is known so far; only a test waits for the answer. None if there is no `tier_of`."""
        if self._tier_of is None:
            return None
        client = self._core.client
        with self._lock:
            if client is not self._client:
                self._client, self._entries = client, {}
            if (entry := self._entries.get(tenant)) is None:
                if len(self._entries) >= _MOST_REMEMBERED:
                    self._entries = dict(list(self._entries.items())[_MOST_REMEMBERED // 2 :])
                entry = self._entries[tenant] = CachedTier()
            if entry.answered is None and entry.expires <= client.clock():
                entry.answered = threading.Event()
                self._questions.append((tenant, entry))
                if self._threads < _THREADS:
                    start_thread("tiers", self._serve)
                    self._threads += 1
        if client.test_clock and (answered := entry.answered):
            answered.wait(_ANSWER_TIMEOUT)
        return entry

    def wait_for(self, entries: Iterable[CachedTier]) -> None:
        for entry in entries:
            if entry.is_awaited and (answered := entry.answered):
                answered.wait(entry.give_up_at - monotonic())

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._questions:
                    self._threads -= 1
                    return
                tenant, entry = self._questions.popleft()
            try:
                entry.tier, lasts = self._ask(tenant), self._refresh
            except BaseException as error:
                log.error("tier_of raised %s; the tenant keeps its last tier, or gets the default", locate(error))
                lasts = min(self._refresh, _PAUSE_AFTER_ERROR)
            with self._lock:
                answered, entry.answered, entry.expires = entry.answered, None, self._core.client.clock() + lasts
            if answered:
                answered.set()

    def _ask(self, tenant: str) -> str:
        assert self._tier_of is not None
        answer = self._tier_of(tenant)
        tier = self._core.events.background_loop.run(answer) if isinstance(answer, Awaitable) else answer
        return "" if tier is None else checks.name("what tier_of returns", tier)
