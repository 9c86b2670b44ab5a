"""Groups: a set of jobs that can grow while it runs, with a job to enqueue once all of them have finished.

Each *member* posts its group's keeper a message in the commit that stores it, and another in the commit that ends it.
The keeper sums those, and enqueues `then` in the commit that marks the group as finished. So the counts are exact and
`then` comes once, whoever is killed.

Read `stored.py` first, then `hooks.py` (the messages) and `keeper.py`. The other files are:

- What users hold: `block` (`app.group`), `group`, `waiting` and `info`.
- Enqueueing `then` and `on_dead`: `callbacks`.
- Cancelling a group: `cancelling` (in the keeper) and `starts` (in workers, until the keeper has done so).
- Refusing the adds of a run that has lost its job: `fences`.
- `notes` has what jobs' notes say, and `producers` tells which open groups have lost their producer.
"""

from functools import partial
from typing import Any

from duly.client import checks
from duly.client.core import Core
from duly.client.extend.keepers import Turn
from duly.client.extend.stages import Stage
from duly.client.tasks.call import Call
from duly.features.groups import fences, hooks, notes, starts, stored
from duly.features.groups.block import GroupBlock
from duly.features.groups.group import Group, GroupClosed, clean_group_id, group_of
from duly.features.groups.info import GroupInfo, GroupNotFound, find_group, list_groups
from duly.features.groups.producers import ProducerLeases
from duly.runtime.procedures import Procedure

__all__ = ["Group", "GroupClosed", "GroupInfo", "GroupNotFound", "Groups"]


class Groups:
    """An app's groups, available as `app.groups`. It also provides `app.group`."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._leases = ProducerLeases(core)
        core.hooks.on_enqueue(hooks.on_enqueue, [notes.MEMBER], stage=Stage.PREPARE)
        core.hooks.on_enqueue(partial(fences.guard_add, core), [fences.ADDER], stage=Stage.PREPARE)
        core.hooks.on_claim.append(starts.CancelCheck())
        core.hooks.on_start(starts.hold_for_cancel, starts.is_stopped, stage=Stage.GATE)
        core.hooks.on_move(hooks.on_member_move, notes.MEMBER, stage=Stage.ADMITTED)
        core.hooks.on_move(hooks.on_target_move, notes.MERGED, stage=Stage.ADMITTED)
        core.hooks.holding_nothing.add(notes.CALLBACK)
        core.hooks.keepers[stored.KIND] = self._run_turn
        core.hooks.unrepeatable.append(stored.is_unrepeatable)
        core.ports.group_of = partial(group_of, core)

    def open(self, *, then: Call[Any] | None = None, on_dead: Call[Any] | None = None) -> GroupBlock:
        """Make a group, for a `with` or `async with` block to add jobs to. A block that raises cancels the group.

        `then` is enqueued once, when the block has ended and every member has finished, however it ended. `on_dead` is
        enqueued when the first member dies.
        """
        return GroupBlock(self._core, self._leases, then, on_dead)

    def get(self, id: str) -> Group | None:
        """Return the group with its counts as they are now, or None if there is no such group."""
        info = self._core.client.run(find_group(clean_group_id(id)))
        return Group(self._core, info.id, info) if info else None

    async def aget(self, id: str) -> Group | None:
        """`get`, for async code."""
        info = await self._core.client.arun(find_group(clean_group_id(id)))
        return Group(self._core, info.id, info) if info else None

    def list(self, limit: int = 50, after: str | None = None) -> list[GroupInfo]:
        """Return up to `limit` groups, newest first. To continue, pass the last one's id as `after`."""
        limit = checks.integer("limit", limit, 1, 1000)
        return self._core.client.run(list_groups(limit, clean_group_id(after) if after else ""))

    def _run_turn(self, turn: Turn) -> Procedure[None]:
        from duly.features.groups.keeper import GroupTurn  # it imports features that import this one

        return GroupTurn(self._core, turn).run()
