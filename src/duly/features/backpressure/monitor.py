"""All that one process knows of the pressure in one store."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from duly.client.core import Core
from duly.client.extend.events import Event
from duly.client.extend.plan import MovePlan
from duly.client.extend.ports import Sent
from duly.client.tasks.call import Call
from duly.features.backpressure.admission import AdmissionControl
from duly.features.backpressure.levels import SHARE_STEP
from duly.features.backpressure.sampler import QueueSampler, sample_queues
from duly.features.backpressure.settings import OPTION, Backpressure
from duly.model.errors import StoreUnavailable
from duly.runtime.procedures import Procedure
from duly.runtime.threads import start_thread


class PressureMonitor:
    def __init__(self, core: Core, queues: Mapping[str, Backpressure]) -> None:
        self.client = core.client
        self.samplers = {queue: QueueSampler(queue, rules) for queue, rules in queues.items()}
        self._core = core
        self._controls = {queue: AdmissionControl(core, sampler) for queue, sampler in self.samplers.items()}
        self._slowed = dict.fromkeys(queues, SHARE_STEP)  # until the first look, which goes with a worker's first claim

    def admit(self, calls: Sequence[Call[Any]], sent: Sent) -> Procedure[None] | None:
        controls, arriving = self._controls, dict[str, int]()
        for _, job, _ in sent:
            if job.queue in controls:
                arriving[job.queue] = arriving.get(job.queue, 0) + 1
        doubtful = {queue: jobs for queue, jobs in arriving.items() if not controls[queue].lets_in(jobs)}
        return self._ask(doubtful, sent, calls[0].transaction) if doubtful else None

    def _ask(self, arriving: dict[str, int], sent: Sent, transaction: object) -> Procedure[None]:
        offline = self._core.ports.offline
        may_be_kept = offline is not None and transaction is None
        if may_be_kept and offline and offline.is_spooling:
            return
        try:
            for queue, jobs in arriving.items():
                plans = [planned for _, job, planned in sent if job.queue == queue]
                timeout = min(planned.call.options.extra.get(OPTION, 0) if planned else 0 for planned in plans)
                yield from self._controls[queue].wait_for_room(jobs, transaction, timeout)
        except StoreUnavailable:
            if not may_be_kept:
                raise

    def note(self, plan: MovePlan) -> None:
        job, cause = plan.job, plan.cause
        attempts = self.samplers[job.queue].attempts
        if attempts and job.state == "running" and cause in ("done", "retry", "dead"):
            attempts.note(job.id, plan.notes.attempts, cause != "done", self.client.clock())

    def share(self, served: Collection[str]) -> float:
        if not (slowed := self._slowed):
            return 1.0
        return min([share for queue, share in slowed.items() if queue in served], default=1.0)

    def tend(self) -> Procedure[None]:
        """A worker's look. Listeners get a thread, since this one sends the heartbeats."""
        events, news = self._core.events, list[Event]()
        pressures = yield from sample_queues(self._core, list(self.samplers.values()), news.append)
        self._slowed = {pressure.queue: pressure.share for pressure in pressures if pressure.share < 1}

        def deliver() -> None:
            for event in news:
                events.deliver(event)

        if news and events.observed:
            deliver() if self.client.test_clock else start_thread("pressure", deliver)
