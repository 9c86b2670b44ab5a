"""Joins backpressure's parts for one process: the producer's check, and the worker's sampling and slowing."""

from collections.abc import Collection, Mapping

from duly.client.core import Core
from duly.client.extend.events import Event
from duly.client.extend.plan import MovePlan, PendingJob
from duly.features.backpressure.admission import AdmissionControl
from duly.features.backpressure.levels import SHARE_STEP
from duly.features.backpressure.sampler import QueueSampler, sample_queues
from duly.features.backpressure.settings import OPTION, Backpressure
from duly.model.errors import StoreUnavailable
from duly.runtime.procedures import Procedure
from duly.runtime.threads import start_thread


class PressureMonitor:
    """All that one process knows of the pressure in one store."""

    def __init__(self, core: Core, queues: Mapping[str, Backpressure]) -> None:
        self.client = core.client
        self.samplers = {queue: QueueSampler(queue, rules) for queue, rules in queues.items()}
        self._core = core
        self._controls = {queue: AdmissionControl(core, sampler) for queue, sampler in self.samplers.items()}
        self._slowed = dict.fromkeys(queues, SHARE_STEP)  # until the sample that goes with a worker's first claim

    def admit(self, pending: list[PendingJob]) -> Procedure[None] | None:
        """Return None if these jobs may be stored at once, or else a procedure that waits for room or raises."""
        controls, arriving = self._controls, dict[str, int]()
        for each in pending:
            if (queue := each.job.queue) in controls:
                arriving[queue] = arriving.get(queue, 0) + 1
        doubtful = {queue: jobs for queue, jobs in arriving.items() if not controls[queue].admits_at_once(jobs)}
        return self._wait_for_room(doubtful, pending) if doubtful else None

    def _wait_for_room(self, arriving: dict[str, int], pending: list[PendingJob]) -> Procedure[None]:
        """Ask the store about each queue. Jobs that can go to the offline spool are not held up by an outage."""
        transaction = pending[0].call.transaction
        offline = self._core.ports.offline if transaction is None else None
        if offline and offline.is_spooling:
            return
        try:
            for queue, jobs in arriving.items():
                plans = [each.plan for each in pending if each.job.queue == queue]
                timeout = min(plan.call.options.extra.get(OPTION, 0) if plan else 0 for plan in plans)
                yield from self._controls[queue].wait_for_room(jobs, transaction, timeout)
        except StoreUnavailable:
            if offline is None:
                raise

    def count_attempt(self, plan: MovePlan) -> None:
        job, cause = plan.job, plan.cause
        attempts = self.samplers[job.queue].attempts
        if attempts and job.state == "running" and cause in ("done", "retry", "dead"):
            attempts.count(job.id, plan.notes.attempts, cause != "done", self.client.clock())

    def slot_share(self, served: Collection[str]) -> float:
        """Return the share of its slots that a worker of these queues may use."""
        return min([share for queue, share in self._slowed.items() if queue in served], default=1.0)

    def maintain(self) -> Procedure[None]:
        """A worker's maintenance step: sample every queue. Listeners get a thread, since this one sends heartbeats."""
        events, changes = self._core.events, list[Event]()
        pressures = yield from sample_queues(self._core, list(self.samplers.values()), changes.append)
        self._slowed = {pressure.queue: pressure.share for pressure in pressures if pressure.share < 1}

        def deliver() -> None:
            for event in changes:
                events.deliver(event)

        if self.client.test_clock:
            deliver()
        elif changes and events.observed:
            start_thread("pressure", deliver)
