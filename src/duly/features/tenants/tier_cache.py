"""Calls the user's `tier_of` on background threads and caches the answers, so that a slow one holds nobody up."""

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
_MOST_CACHED: Final = 100_000


class CachedTier:
    """What is known of one tenant's tier. `tier` is None until `tier_of` answers, and "" if it named no tier."""

    __slots__ = ("answered", "expires", "give_up_at", "tier")

    def __init__(self) -> None:
        self.tier: str | None = None
        self.expires = 0
        self.give_up_at = monotonic() + _ANSWER_TIMEOUT
        self.answered: threading.Event | None = None  # while a call of `tier_of` is pending

    @property
    def is_awaited(self) -> bool:
        """Whether the first answer may still be expected soon."""
        return not self.expires and monotonic() < self.give_up_at


class TierCache(ForkAware):
    """One process's cache of the answers of `tier_of`. Thread-safe."""

    def __init__(self, core: Core, tenants: Tenants) -> None:
        self._core = core
        self._tier_of = tenants.tier_of
        self._refresh = round(checks.duration("refresh", tenants.refresh) * SECOND)
        self.watch_forks()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._client: object = None
        self._entries: dict[str, CachedTier] = {}
        self._requests: deque[tuple[str, CachedTier]] = deque()
        self._threads = 0

    def look_up(self, tenant: str) -> CachedTier | None:
        """Return what is known so far, and refresh it in the background if it is stale. None if there is no `tier_of`.

        Only under a test's clock does this wait for the answer.
        """
        if self._tier_of is None:
            return None
        client = self._core.client
        with self._lock:
            if client is not self._client:
                self._client, self._entries = client, {}
            if (entry := self._entries.get(tenant)) is None:
                if len(self._entries) >= _MOST_CACHED:
                    self._entries = dict(list(self._entries.items())[_MOST_CACHED // 2 :])
                entry = self._entries[tenant] = CachedTier()
            if entry.answered is None and entry.expires <= client.clock():
                entry.answered = threading.Event()
                self._requests.append((tenant, entry))
                if self._threads < _THREADS:
                    start_thread("tiers", self._answer_requests)
                    self._threads += 1
        if client.test_clock and (answered := entry.answered):
            answered.wait(_ANSWER_TIMEOUT)
        return entry

    def wait_for(self, entries: Iterable[CachedTier]) -> None:
        """Block until each of these entries has its first answer, or has timed out."""
        for entry in entries:
            if entry.is_awaited and (answered := entry.answered):
                answered.wait(entry.give_up_at - monotonic())

    def _answer_requests(self) -> None:
        while True:
            with self._lock:
                if not self._requests:
                    self._threads -= 1
                    return
                tenant, entry = self._requests.popleft()
            try:
                entry.tier, lasts = self._call_tier_of(tenant), self._refresh
            except BaseException as error:
                log.error("tier_of raised %s; the tenant keeps its last tier, or gets the default", locate(error))
                lasts = min(self._refresh, _PAUSE_AFTER_ERROR)
            with self._lock:
                answered, entry.answered, entry.expires = entry.answered, None, self._core.client.clock() + lasts
            if answered:
                answered.set()

    def _call_tier_of(self, tenant: str) -> str:
        assert self._tier_of is not None
        answer = self._tier_of(tenant)
        tier = self._core.events.background_loop.run(answer) if isinstance(answer, Awaitable) else answer
        return "" if tier is None else checks.name("what tier_of returns", tier)
