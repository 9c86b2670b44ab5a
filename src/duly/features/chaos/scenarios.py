"""The kinds of fault that users can ask for."""

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from duly.client import checks
from duly.client.checks import Duration
from duly.client.error_text import storable
from duly.client.tasks.task import Producer
from duly.model.errors import DulyError, InvalidOption

Tasks: TypeAlias = Iterable[str | Producer[..., Any]] | None
Side: TypeAlias = Literal["producer", "worker", "both"]

Fault: TypeAlias = dict[str, Any]
"""What a scenario does to one job, as it is recorded: `scenario`, `run` (0 is the enqueue), and the details."""


class ChaosError(DulyError):
    """The error with which `Crash` fails an attempt."""


class Scenario:
    """A kind of fault, which strikes each run of a job with this probability. `tasks` limits it to their jobs."""

    side: Side = "worker"

    def __init__(self, probability: float, *, tasks: Tasks = None) -> None:
        self.probability = checks.fraction(f"{type(self).__name__}'s probability", probability)
        self.tasks = None if tasks is None else _names(tasks)

    def details(self, chance: float) -> Fault:
        """Return the details of one fault. `chance` is a further draw from 0 to 1."""
        return {}


class Slow(Scenario):
    """The handler starts late, by a delay that counts towards its timeout."""

    def __init__(
        self, probability: float, *, min_delay: Duration = 0.5, max_delay: Duration = 5, tasks: Tasks = None
    ) -> None:
        super().__init__(probability, tasks=tasks)
        self.min_delay = checks.duration("min_delay", min_delay)
        self.max_delay = checks.duration("max_delay", max_delay)
        if self.min_delay > self.max_delay:
            raise InvalidOption(
                f"min_delay ({self.min_delay:g} s) is above max_delay ({self.max_delay:g} s). Give both, in order."
            )

    def details(self, chance: float) -> Fault:
        return {"delay": self.min_delay + chance * (self.max_delay - self.min_delay)}


class Crash(Scenario):
    """The attempt fails with a `ChaosError`, and the handler does not run."""

    def __init__(self, probability: float, *, message: str = "chaos crashed this attempt", tasks: Tasks = None) -> None:
        super().__init__(probability, tasks=tasks)
        if not isinstance(message, str):
            raise InvalidOption(f"message must be a string; got {checks.kind_of(message)}.")
        self.message = storable(message, 1000)

    def details(self, chance: float) -> Fault:
        return {"message": self.message}


class Duplicate(Scenario):
    """The handler runs again after it has succeeded. The last run gives the outcome."""

    def __init__(self, probability: float, *, extra_runs: int = 1, tasks: Tasks = None) -> None:
        super().__init__(probability, tasks=tasks)
        self.extra_runs = checks.integer("extra_runs", extra_runs, 1)

    def details(self, chance: float) -> Fault:
        return {"extra_runs": self.extra_runs}


class Kill(Scenario):
    """The worker's process gets SIGKILL while it has the job: "after" its handler has run, or just "before"."""

    def __init__(self, probability: float, *, when: Literal["before", "after"] = "after", tasks: Tasks = None) -> None:
        super().__init__(probability, tasks=tasks)
        self.when = checks.choice("when", when, ("before", "after"))

    def details(self, chance: float) -> Fault:
        return {"when": self.when}


class StoreScenario(Scenario):
    """A fault that strikes as a "producer" stores the job, as a "worker" stores a run's outcome, or at "both"."""

    def __init__(self, probability: float, *, side: Side = "both", tasks: Tasks = None) -> None:
        super().__init__(probability, tasks=tasks)
        self.side = checks.choice("side", side, ("producer", "worker", "both"))


class Outage(StoreScenario):
    """This process cannot reach the store for `duration`."""

    def __init__(self, probability: float, *, duration: Duration = 1, side: Side = "both", tasks: Tasks = None) -> None:
        super().__init__(probability, side=side, tasks=tasks)
        self.duration = checks.duration("duration", duration, zero=False)

    def details(self, chance: float) -> Fault:
        return {"duration": self.duration}


class LostReply(StoreScenario):
    """The write commits, and its answer never arrives."""


def _names(tasks: object) -> frozenset[str]:
    if isinstance(tasks, str) or not isinstance(tasks, Iterable) or not (listed := list(tasks)):
        raise InvalidOption('tasks must list tasks or their names, as in tasks=["mail.send"]. Leave it out for all.')
    return frozenset(task.name if isinstance(task, Producer) else checks.name("a task's name", task) for task in listed)
