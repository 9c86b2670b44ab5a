"""Connects a step to a job that was not made for it, but does its work.

That happens when another job has the step's unique key, when the step is fused into a batch, and after a retry. The
step then gets the outcome "follows" with that job's id, and the keeper adds the step's address to that job's notes.
"""

from collections import defaultdict

from duly.client.jobs.control import find_merge_target, rewrite_notes
from duly.features.workflow import fanout, results, retries
from duly.features.workflow.addresses import Address, addresses_in, set_addresses
from duly.features.workflow.history import Outcome, outcome_of, step_index
from duly.features.workflow.names import FAILED_STEP_NOTE, STEP_NOTE
from duly.features.workflow.turn import WorkflowTurn
from duly.model.notes import decode_notes
from duly.model.reads import JobsById
from duly.model.rows import FINISHED, Row
from duly.runtime.procedures import Procedure, read, together


def follow(workflow: WorkflowTurn, following: dict[str, Outcome]) -> Procedure[None]:
    """Ask each followed job to report to its steps, or report for it if it has ended. `following` is by outcome key."""
    turn, by_job = workflow.turn, defaultdict(list)
    for key, outcome in following.items():
        by_job[outcome.job].append(workflow.address(key))
    jobs: dict[str, Row] = {job.id: job for job in (yield from read(JobsById(list(by_job))))}
    for id, job in jobs.items():
        _attach(workflow, job, by_job[id], any(following[address.key].revive for address in by_job[id]))
    if lost := [(id, address) for id in by_job if id not in jobs for address in by_job[id]]:
        # A batch that has been split is gone. Each step's first job, a member, leads to the batch that has it now.
        steps = dict((yield from workflow.history.load([step_index(address.key) for _, address in lost])))
        first_jobs = [
            workflow.run.undoing if to.is_undo else getattr(steps.get(step_index(to.key)), "job", "") for _, to in lost
        ]
        for (id, address), last in zip(lost, (yield from together(map(find_merge_target, first_jobs))), strict=True):
            outcome = Outcome("follows", turn.now, last.id) if last else Outcome("removed", turn.now, id)
            turn.writes += address.deliver(outcome)


def _attach(workflow: WorkflowTurn, job: Row, addresses: list[Address], revive: bool) -> None:
    """Make a job report to these addresses. With `revive`, a job that has failed is retried first."""
    core, turn, notes = workflow.core, workflow.turn, decode_notes(job.notes)
    has_failed = job.state in ("dead", "cancelled")
    is_wanted = workflow.run.phase == "running" or any(address.is_undo for address in addresses)
    if job.state in FINISHED and not (has_failed and revive and is_wanted):
        turn.writes += results.deliver(addresses, outcome_of(job.id, job.state, notes, turn.now, bool(notes.started)))
        if has_failed:
            retries.note_failure(notes, addresses)
            undos = [address for address in addresses if address.is_undo]  # a retry or a removal must reach their runs
            set_addresses(notes, STEP_NOTE, [*addresses_in(notes, STEP_NOTE), *undos])
            turn.add(rewrite_notes(job, notes))
        return
    steps = {(address.flow, step_index(address.key)) for address in addresses}
    failed = addresses_in(notes, FAILED_STEP_NOTE)
    set_addresses(notes, FAILED_STEP_NOTE, [each for each in failed if (each.flow, step_index(each.key)) not in steps])
    set_addresses(notes, STEP_NOTE, [*addresses_in(notes, STEP_NOTE), *addresses])
    if has_failed or retries.is_held(job):
        turn.add(retries.restart(core, job, notes))
        if has_failed:
            turn.emit_for_job("job.revived", job)
    else:
        turn.add(fanout.exempt(core, job, notes) if job.place == fanout.LINE else rewrite_notes(job, notes))
