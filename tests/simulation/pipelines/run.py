"""One run of the simulation of pipelines."""

from simulation.network import LEASE
from simulation.pipelines.costs import Costs
from simulation.pipelines.groups import Groups
from simulation.pipelines.items import Items
from simulation.pipelines.streams import Streams
from simulation.pipelines.workflows import Workflows
from simulation.run import Simulation


class PipelineSimulation(Simulation):
    """The main simulation, with all its checks, in which producers mostly act out one to three scenarios."""

    def __init__(self, scheduler, rng, url, namespace, stack, trace):
        super().__init__(scheduler, rng, url, namespace, stack, trace)
        parts = rng, self.observer, scheduler, self.counts
        scenarios = self.observer.scenarios
        kinds = rng.sample([Costs, Groups, Items, Streams, Workflows], rng.randint(1, 3))
        scenarios += [kind(*parts) for kind in kinds]
        self._actions.favour([action for scenario in scenarios for action in scenario.actions()])

    def _shop(self):
        shop = super()._shop()
        for scenario in self.observer.scenarios:
            scenario.declare(shop)
        return shop

    def _let_work_end(self, shop):
        super()._let_work_end(shop)  # it waits out any outage
        for scenario in self.observer.scenarios:
            scenario.let_work_end(shop)
        self._wait(lambda: not self._unfinished())
        deadline = self._scheduler.seconds + 10 * LEASE  # after that, `check` says what has not ended
        self._wait(lambda: self._scheduler.seconds > deadline or not self._is_busy(shop))

    def _is_busy(self, shop):
        return any(scenario.is_busy(shop) for scenario in self.observer.scenarios)

    def _check_final_state(self, shop):
        for scenario in self.observer.scenarios:
            scenario.check(shop)
        super()._check_final_state(shop)
