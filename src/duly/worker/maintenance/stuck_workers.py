"""Records that say which workers are stuck, for `duly health`. Each expires unless it is written again."""

from typing import Final

from duly.client.jobs.queries import records
from duly.model.clock import after
from duly.model.writes import Put
from duly.runtime.procedures import Procedure
from duly.worker.leases import heartbeat_interval

_KEY: Final = "stuck:"
_HEARTBEATS_TO_BE_STUCK: Final = 5
_HEARTBEATS_TO_EXPIRE: Final = 3


def stuck_after(lease: float | None) -> float:
    """Return for how many seconds a process may stand still before it counts as stuck."""
    return _HEARTBEATS_TO_BE_STUCK * heartbeat_interval(lease)


def stuck_record(worker: str, cause: str, lease: float | None) -> Put:
    return Put(_KEY + worker, cause.encode(), expires=after(_HEARTBEATS_TO_EXPIRE * heartbeat_interval(lease)))


def stuck_workers() -> Procedure[dict[str, str]]:
    """Return why each stuck worker is stuck, by its id."""
    return {record.key.removeprefix(_KEY): record.value.decode() for record in (yield from records(_KEY))}
