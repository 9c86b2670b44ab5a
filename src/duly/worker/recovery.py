"""Takes back jobs that no worker is running, though the store says that one is."""

from collections.abc import Callable
from typing import Final, TypeAlias

from duly.client.core import Core
from duly.client.events import log
from duly.client.looking import places
from duly.client.plan import Cause
from duly.model.notes import Notes, decode_notes
from duly.model.reads import JobsById, JobsInLane
from duly.model.rows import Row
from duly.model.writes import Change
from duly.store.procedures import Procedure, Request, read, write
from duly.worker import verdicts
from duly.worker.endings import after_crash
from duly.worker.holder import Holder
from duly.worker.leases import leases_of, resignation, without_lease
from duly.worker.ledger import Ledger
from duly.worker.reports import Reports

_JOBS_PER_ROUND: Final = 500

Plan: TypeAlias = Callable[[Core, Row, Notes], tuple[Cause, Change]]
"""Decides where a job goes once its worker has ended."""


def lapsed_holders(me: str) -> Procedure[list[str]]:
    holders = [holder for holder in (yield from places("running")) if holder != me]
    return (yield from without_lease(holders)) if holders else []


def recover(
    core: Core, reports: Reports, holder: str, may_judge: Callable[[], bool], plan: Plan = after_crash
) -> Procedure[None]:
    """The jobs are read before the lease, so none that the holder claims after a renewal is among them.

    `may_judge` is asked after each read, since a whole outage may lie between a request and its answer.
    """
    taken = 0
    while True:
        jobs, lease = (yield Request(reads=[JobsInLane("running", holder, _JOBS_PER_ROUND), leases_of([holder])])).reads
        if lease or not jobs or not may_judge():
            break
        taken += yield from take_back(core, reports, jobs, plan)
    if taken:
        log.warning("worker %s is lost; took back its %d jobs", holder, taken)
        reports.emit("worker.lost", worker=holder, jobs=taken)


def dismiss(core: Core, holder: str, plan: Plan = after_crash) -> Procedure[None]:
    """For a worker that is known to have ended: nobody need wait for its lease to run out."""
    yield from write(resignation(holder))
    ledger = Ledger(core)
    yield from recover(core, Reports(core.events, True, ledger), holder, lambda: True, plan)
    yield from ledger.write()


class Strays:
    """A failover can undo an outcome that the store had confirmed. The job is then running again, in the name of a
    worker that is alive and has forgotten it, so only that worker can tell.
    """

    def __init__(self, holder: Holder) -> None:
        self._holder = holder
        self._seen: set[tuple[str, int]] = set()

    def hand_back(self) -> Procedure[None]:
        """A job must be found twice, unchanged: at one look, its outcome may just have been stored."""
        holder = self._holder
        jobs = yield from read(JobsInLane("running", holder.id, len(holder.runs) + _JOBS_PER_ROUND, notes=False))
        known = holder.runs.keys() | {run.id for runs in holder.settling for run in runs}
        unknown = [job for job in jobs if job.id not in known]
        seen, self._seen = self._seen, {(job.id, job.stamp) for job in unknown}
        twice = dict(seen & self._seen)
        strays = [job for job in (yield from read(JobsById([*twice]))) if job.stamp == twice[job.id]] if twice else []
        if strays and (taken := (yield from take_back(holder.core, holder.reports, strays))):
            log.warning("the store has lost the outcomes of %d jobs of worker %s", taken, holder.id)


def take_back(core: Core, reports: Reports, jobs: list[Row], plan: Plan = after_crash) -> Procedure[int]:
    notes = [decode_notes(job.notes) for job in jobs]
    endings = [plan(core, *pair) for pair in zip(jobs, notes, strict=True)]
    refusals = (yield Request([change for _, change in endings])).refusals
    for index, (cause, _) in enumerate(endings):
        if index not in refusals:
            is_dead = cause == "dead" and notes[index].reason == "WORKER_LOST"
            verdict = verdicts.of_lost_worker(notes[index].failures[-1].error) if is_dead else None
            if verdict:
                verdicts.report(core, jobs[index], verdict)
            reports.ending(cause, jobs[index], notes[index], verdict)
    return len(jobs) - len(refusals)
