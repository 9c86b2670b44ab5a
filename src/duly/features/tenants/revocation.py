"""Takes back released jobs that will not start soon, because their queue is paused or its jobs have slowed."""

from typing import Final

from duly.client.extend.keepers import Turn
from duly.features.gates.line import Line
from duly.features.tenants.lines import KIND, SCHEDULER_KEY, queue_of, split_line
from duly.features.tenants.pools import Pool
from duly.model.clock import SECOND
from duly.model.reads import JobsInLane
from duly.model.writes import Post
from duly.runtime.procedures import Procedure, read

_JOBS_PER_READ: Final = 1000
_PAUSE_AFTER_NONE_FOUND: Final = SECOND // 2


def revoke_surplus(line: Line, pools: dict[str, Pool], turn: Turn) -> Procedure[None]:
    """Return one pool's surplus of ready jobs to their lines.

    A search that finds none is not soon repeated, since the surplus may all be running.
    """
    for name, pool in pools.items():
        if pool.in_use > 2 * pool.window and not 0 <= turn.now - pool.revoked_at < _PAUSE_AFTER_NONE_FOUND:
            ready = yield from read(JobsInLane("ready", queue_of(name), _JOBS_PER_READ))
            surplus = [
                (passed, index)
                for passed in map(line.examine, ready)
                for index, gate in enumerate(passed.route[: len(passed.permit_ids)])
                if gate.scheduler == SCHEDULER_KEY and split_line(gate.key)[1] == name
            ][pool.window :]
            for passed, index in surplus:
                line.revoke(passed, index)
            if not surplus:
                pool.revoked_at = turn.now
                turn.add(Post(KIND, SCHEDULER_KEY, b""))  # for the other pools
            return
