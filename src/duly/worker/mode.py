"""The ways in which a test's worker differs from a real one."""

from typing import Final

from msgspec import Struct


class EngineMode(Struct, frozen=True):
    """The parts of an `Engine` that are switched on. A real worker has them all, and `app.testing()` has none."""

    own_thread: bool
    """The worker's thread sends all requests. Otherwise, whoever makes a request sends it."""
    timers: bool
    """The worker looks again when the next job or keeper is due. Otherwise, it waits to be asked."""
    listed_waiter: bool
    """The worker is notified only while it is first in its group of waiters. Otherwise, it must hear everything."""
    expiring_lease: bool
    """The lease can lapse, and the jobs of workers whose leases have lapsed are recovered."""
    prefetch: bool
    """More jobs are claimed than there are free slots."""
    permit_handoff: bool
    """A limit's permits pass from job to job inside the worker. This needs `prefetch`."""
    read_ahead: bool
    """A keeper's line is read in advance, so that its next turn can be an inline turn."""
    reads_without_claims: bool
    """An exchange that only reads leaves out a claim that would find nothing."""
    slow_code_monitor: bool
    """Another thread renews the lease while a workflow's code blocks the worker's thread."""
    event_thread: bool
    """Listeners run on a thread of their own. Otherwise, they run as each event is emitted."""
    paced_progress: bool
    """Progress is stored a few times a second. Otherwise, it is stored at the next step."""
    periodic_stats: bool
    """Metrics are stored every few seconds. Otherwise, the engine's owner stores them."""


LIVE: Final = EngineMode(**dict.fromkeys(EngineMode.__struct_fields__, True))
"""A real worker."""

STEPPED: Final = EngineMode(**dict.fromkeys(EngineMode.__struct_fields__, False))
"""The worker of `app.testing()`, which does only what the test's thread asks, under a clock that stands still."""
