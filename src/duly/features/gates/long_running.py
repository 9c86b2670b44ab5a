"""Long-running jobs, such as workflows, keep their permits but take no slot while they wait for other jobs."""

from collections.abc import Callable
from typing import Any, Final

from duly.client.extend.plan import MovePlan
from duly.client.tasks.definition import Definition
from duly.features.gates.gate import SPENT, read_route, spend_permits
from duly.model.notes import Notes

_MARK: Final = "__duly_lasts__"


def mark_long_running(function: Callable[..., Any]) -> None:
    """Mark a function's jobs as long-running. Call this before the function is declared as a task."""
    setattr(function, _MARK, True)


def is_long_running(definition: Definition) -> bool:
    return hasattr(definition.function, _MARK)


def return_scheduler_permits(plan: MovePlan) -> None:
    """Give back the permit of a tenant's share, for a job that gives up its slot: that permit stands for a slot."""
    plan.writes += spend_permits(lambda gate: gate.scheduler, plan.notes)


def gates_held(notes: Notes) -> list[str]:
    """Return the keys of the gates whose permits a job holds."""
    return [gate.key for gate, permit_id in zip(*read_route(notes), strict=False) if permit_id > SPENT]
