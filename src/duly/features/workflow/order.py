"""Stores the order in which a run's steps were given their outcomes, from the code's first fork on.

That order decides which branch runs when, and so who wins a race, and what branches see in variables that they share.
Every replay follows it. It is a list of steps' indices: full pages are records, and the rest is in the run's state, so
most steps need no write for it.
"""

from typing import Final

from msgspec import json

from duly.features.workflow.execution import Execution
from duly.features.workflow.turn import WorkflowTurn
from duly.model.reads import RecordsByKey
from duly.model.writes import Put
from duly.runtime.procedures import Procedure, read

_PAGE: Final = 64


class Diverged(Exception):
    """An execution chose an order in a turn that did not commit, and another turn has stored a different one."""


def load(workflow: WorkflowTurn, execution: Execution) -> Procedure[list[int]]:
    """Return the part of the stored order that the execution has yet to follow. Raises `Diverged`."""
    run, confirmed = workflow.run, execution.confirmed_order
    stored: list[int] = []
    if keys := [workflow.history.order_key(page) for page in range(confirmed // _PAGE, run.resumed // _PAGE)]:
        pages = {record.key: record.value for record in (yield from read(RecordsByKey(keys)))}
        stored = [index for key in keys for index in json.decode(pages[key])]
    stored = (stored + run.order)[confirmed % _PAGE :]
    own = execution.order[confirmed:]
    if own[: len(stored)] != stored[: len(own)]:
        raise Diverged
    execution.confirmed_order += min(len(own), len(stored))
    return stored[len(own) :]


def save(workflow: WorkflowTurn, execution: Execution) -> None:
    """Make the execution's order the stored one. It must have followed all of the stored order that still holds."""
    run, order = workflow.run, execution.order
    full_pages = len(order) // _PAGE
    for page in range(execution.confirmed_order // _PAGE, full_pages):
        workflow.turn.add(Put(workflow.history.order_key(page), json.encode(order[page * _PAGE : (page + 1) * _PAGE])))
    run.has_forked |= execution.scheduler.has_forked
    run.resumed, run.order, run.order_is_old = len(order), order[full_pages * _PAGE :], False
