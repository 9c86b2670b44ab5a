"""Finds the runs that have been cancelled or removed, which their own keepers may not have heard yet."""

from duly.features.unique import keys as unique
from duly.features.workflow.addresses import addresses_in
from duly.features.workflow.history import History
from duly.features.workflow.names import STEP_NOTE
from duly.model.notes import decode_notes
from duly.model.reads import JobsById, RecordsByKey
from duly.runtime.procedures import Procedure, Request


def stopped_among(runs: set[str]) -> Procedure[set[str]]:
    """Return those of these runs that were ended from outside, or that a stopped parent is about to cancel."""
    if not runs:
        return set()
    by_key = {History(run).stop_key: run for run in runs}
    records, jobs = (yield Request(reads=(RecordsByKey(list(by_key)), JobsById(list(runs))))).reads
    parents = {}
    for job in jobs:
        notes = decode_notes(job.notes)
        addresses = addresses_in(notes, STEP_NOTE)
        # An undo outlasts its parent's cancel, and so may a run with a key, since others can need it.
        if len(addresses) == 1 and not addresses[0].is_undo and unique.FEATURE not in notes.features:
            parents[job.id] = addresses[0].flow
    above = yield from stopped_among(set(parents.values()))
    return {by_key[record.key] for record in records} | {run for run, parent in parents.items() if parent in above}
