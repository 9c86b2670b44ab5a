"""Backpressure: a queue that is too deep, or fails too often, slows its workers and then rejects new jobs.

There is no keeper. Producers and workers each sample a queue now and then, work out its level, and store that in one
shared record. A worker then uses only the level's share of its slots, and a producer raises `QueueFull` at the critical
level.

Read `levels.py` first, which is the rule. `sampler.py` measures queues, `admission.py` is the producer's check, and
`monitor.py` holds one process's part of both.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from duly.client import checks
from duly.client.core import Core
from duly.client.extend.stages import AdmitStage
from duly.features.backpressure.settings import OPTION, Backpressure, Pressure, QueueFull
from duly.model.errors import InvalidOption
from duly.runtime.procedures import Procedure
from duly.runtime.threads import ForkAware

if TYPE_CHECKING:
    from duly.features.backpressure.monitor import PressureMonitor

__all__ = ["Backpressure", "Pressure", "Pressures", "QueueFull"]

_EXAMPLE = 'backpressure={"mail": duly.Backpressure(critical_depth=100_000)}'


class Pressures(ForkAware):
    """`app.backpressure`, which measures the queues that have thresholds.

    For an app without thresholds, it installs no hook and imports nothing more.
    """

    def __init__(self, core: Core, queues: Mapping[str, Backpressure] | None) -> None:
        self._core = core
        queues = {} if queues is None else queues
        if not isinstance(queues, Mapping) or not all(isinstance(rules, Backpressure) for rules in queues.values()):
            raise InvalidOption(f"backpressure must give each queue's name its thresholds, as in {_EXAMPLE}.")
        self._queues = {checks.name("a queue's name", queue): rules for queue, rules in queues.items()}
        core.hooks.job_options[OPTION] = checks.duration
        if not self._queues:
            return
        core.hooks.on_admit(lambda pending: self._current_monitor().admit(pending), stage=AdmitStage.BACKPRESSURE)
        core.hooks.on_worker.append(lambda: self._maintain)
        core.ports.throttle = lambda served: self._current_monitor().slot_share(served)
        if with_error_thresholds := [queue for queue, rules in self._queues.items() if any(rules.thresholds("errors"))]:
            core.hooks.on_move_in(with_error_thresholds, lambda plan: self._current_monitor().count_attempt(plan))
        self.watch_forks()

    def status(self, queue: str) -> Pressure:
        """Measure a queue now."""
        return self._core.client.run(self._sample(queue))[0]

    async def astatus(self, queue: str) -> Pressure:
        """`status`, for async code."""
        return (await self._core.client.arun(self._sample(queue)))[0]

    def _reset(self) -> None:
        self._monitor: PressureMonitor | None = None

    def _current_monitor(self) -> "PressureMonitor":
        """Return the monitor of the store in use, which `app.testing()` may have replaced."""
        if (monitor := self._monitor) is None or monitor.client is not self._core.client:
            from duly.features.backpressure.monitor import PressureMonitor

            monitor = self._monitor = PressureMonitor(self._core, self._queues)
        return monitor

    def _sample(self, queue: str) -> Procedure[list[Pressure]]:
        from duly.features.backpressure.sampler import sample_queues

        if (queue := checks.name("queue", queue)) not in self._queues:
            raise InvalidOption(f"the queue {queue} has no thresholds. Give the app some, as in {_EXAMPLE}.")
        return sample_queues(self._core, [self._current_monitor().samplers[queue]], self._core.events.deliver)

    def _maintain(self) -> Procedure[None]:
        return self._current_monitor().maintain()
