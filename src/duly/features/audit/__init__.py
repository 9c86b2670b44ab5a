"""The audit log: a hash chain of what happened to jobs, and of what operators did.

Each change posts an *event* to the log's keeper in its own commit, so none can go unrecorded. The keeper numbers the
events and appends them to the chain, where they are *entries*.

Read `blocks.py` first, for the stored format. `recorder.py` posts the events, `keeper.py` chains them, `sections.py`
indexes them, and `reading.py` and `verifying.py` read the result. Most apps have no log, so all but the first two are
imported on first use.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from math import inf
from typing import TYPE_CHECKING, Final

from msgspec import Struct

from duly.client import checks
from duly.client.checks import Duration
from duly.client.core import Core
from duly.client.jobs.audit import named_actor
from duly.client.jobs.control import clean_id
from duly.client.search.filters import Moment, instant_of
from duly.features.audit import blocks, recorder
from duly.model.clock import NEVER, SECOND
from duly.model.errors import InvalidOption

if TYPE_CHECKING:
    from duly.features.audit.reading import AuditPage
    from duly.features.audit.verifying import AuditReport

__all__ = ["Audit", "AuditLog"]

_LONGEST_ACTOR: Final = 200


class Audit(Struct, frozen=True):
    """The audit log's settings. Entries stay for `keep`, or for ever if that is None."""

    keep: Duration | None = 90 * 24 * 3600

    def __post_init__(self) -> None:
        checks.duration_or_none("keep", self.keep, zero=False)


class AuditLog:
    """`app.audit`, which reads and verifies the log of the app's store, whether or not this app writes one."""

    def __init__(self, core: Core, audit: bool | Audit) -> None:
        self._core = core
        self._optional_recorder: recorder.Recorder | None = None
        if not isinstance(audit, bool | Audit):
            raise InvalidOption(f"audit must be True, False or duly.Audit(keep=...); got {checks.kind_of(audit)}.")
        core.hooks.unrepeatable.append(lambda message: message.kind == blocks.KIND)
        if audit:
            from duly.features.audit import keeper

            keep = checks.duration_or_none("keep", (Audit() if audit is True else audit).keep)
            retention = None if keep is None else round(keep * SECOND)
            core.hooks.keepers[blocks.KIND] = lambda turn: keeper.run_turn(retention, turn)
            recorder.Recorder(core, always=True)

    @contextmanager
    def acting_as(self, actor: str) -> Iterator[None]:
        """Name the actor, such as "web:ada", of what this thread or async task does inside the block."""
        token = named_actor.set(_clean_actor(actor))
        try:
            yield
        finally:
            named_actor.reset(token)

    @asynccontextmanager
    async def aacting_as(self, actor: str) -> AsyncIterator[None]:
        """`acting_as`, for async code. After `follow_store` it asks the store first, so that nothing inside blocks."""
        if self._optional_recorder:
            await self._core.client.arun(self._optional_recorder.check_for_log())
        token = recorder.log_is_checked.set(True)
        try:
            with self.acting_as(actor):
                yield
        finally:
            recorder.log_is_checked.reset(token)

    def follow_store(self) -> None:
        """Record what is done inside `acting_as`, if the store has a log, as operators' tools must. Does no I/O."""
        if self._core.ports.audit is None:
            self._optional_recorder = recorder.Recorder(self._core, always=False)

    def entries(
        self,
        limit: int = 50,
        after: str | None = None,
        *,
        job: str | None = None,
        actor: str | None = None,
        action: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        patience: Duration | None = None,
    ) -> "AuditPage":
        """Return a page of the entries that match every filter, newest first. `after` is the last page's `next`.

        `actor` is a whole one ("web:ada"), a name ("ada") or a kind ("web:"). `action` is a whole one ("queue.paused")
        or its first word ("queue"). An entry may be at `since`, but must be before `until`: each is a time with its
        zone, or how long ago ("2h").

        After `patience`, if that is given, a long search returns what it has, and a `next` to continue from.
        A first page chains a few thousand waiting entries itself, so it is up to date even if no worker runs.
        """
        from duly.features.audit import keeper, reading
        from duly.features.audit.filters import Filters

        limit, seconds = checks.integer("limit", limit, 1, 10_000), checks.duration_or_none("patience", patience)
        now = self._core.client.clock()
        filters = Filters(
            None if job is None else clean_id(job),
            None if actor is None else _clean_actor(actor),
            None if action is None else checks.name("action", action),
            0 if since is None else instant_of("since", since, now),
            NEVER if until is None else instant_of("until", until, now),
        )
        if filters.since > filters.until:
            raise InvalidOption("since is later than until, so no entry can match. Swap them.")
        if after is None:
            self._core.client.run(keeper.catch_up())
        elif not (isinstance(after, str) and after.isascii() and after.isdigit() and len(after) < 18):
            raise InvalidOption("`after` must be the `next` of an earlier page, which is an entry's number as text.")
        before = NEVER if after is None else int(after)
        return reading.page(self._core.client, limit, before, filters, inf if seconds is None else seconds)

    def verify(self, head: str | None = None, *, progress: Callable[[int], object] | None = None) -> "AuditReport":
        """Check every entry, and that the log still leads through `head`, which an earlier report gave.

        It writes nothing. `progress` is called with the number of entries just checked.
        """
        from duly.features.audit.verifying import verify

        return verify(self._core.client, head, progress or (lambda entries: None))


def _clean_actor(actor: object) -> str:
    if not isinstance(actor, str) or not actor.strip():
        raise InvalidOption(f'an actor is a name, such as "web:ada"; got {checks.kind_of(actor)}.')
    return actor[:_LONGEST_ACTOR].encode(errors="replace").decode()
