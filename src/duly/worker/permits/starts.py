"""Gives a rate's permit back just after its job has started, so that the handler need not wait for a commit.

The permit id stays in the job's stored notes meanwhile, and whichever commit takes the job from its worker gives it
back: the outcome, or the recovery after a crash. That is soon enough for a quick job. This module does it earlier for a
job that is still running. A permit that comes back twice counts once.
"""

from typing import Final

from msgspec.structs import replace

from duly.client.extend.ports import Ports
from duly.runtime.procedures import Procedure, Request
from duly.worker.run import Run

REPORT_GAP: Final = 0.001
"""The longest that the worker's thread may sleep while `StartReporter.watched` has runs."""


class StartReporter:
    """Watches claimed runs until they start. Only the worker's thread may use it."""

    def __init__(self, ports: Ports) -> None:
        self.watched: list[Run] = []
        self._ports = ports

    def watch(self, runs: list[Run]) -> None:
        if self._ports.spend_rate_permits:
            self.watched += [run for run in runs if run.notes.features]

    def report(self) -> Procedure[None]:
        """Give back the rates' permits of the runs that have started since the last call, and have not ended."""
        spend, runs = self._ports.spend_rate_permits, self.watched
        assert spend is not None
        running: list[Run] = []
        self.watched = []
        for run in runs:
            if not (run.ended or run.cause or run.is_closed):
                (running if run.started else self.watched).append(run)
        if messages := [message for run in running for message in spend(replace(run.notes))]:
            yield Request(messages)
            for run in running:  # not before the commit, or an outcome that overtook it could lose the permit
                spend(run.notes)
