"""Watches the jobs of remote workers that are alive: for timeouts, and for jobs that their worker does not have."""

from collections.abc import Iterator
from typing import Final

from msgspec import json

from duly.client.events import log
from duly.client.looking import places
from duly.client.steering import rewritten
from duly.features.remote.attempts import HOLDER, is_late, run_of
from duly.features.remote.leasing import ROLL, Roll
from duly.features.remote.reporting import Clerk
from duly.model.clock import SECOND
from duly.model.notes import decode_notes
from duly.model.reads import JobsById, JobsInLane, RecordsByKey
from duly.model.rows import Row
from duly.store.procedures import Procedure, Request, read, together, write
from duly.worker import verdicts
from duly.worker.contact import Contact
from duly.worker.endings import record_failure
from duly.worker.leases import leases_of
from duly.worker.recovery import take_back
from duly.worker.reports import Reports
from duly.worker.run import Run

_PAGE: Final = 500
_TIME_TO_NAME_A_JOB: Final = 10.0  # where there are no leases


class Warden:
    def __init__(self, clerk: Clerk, reports: Reports, contact: Contact) -> None:
        self._core = clerk.core
        self._clerk = clerk
        self._reports = reports
        self._contact = contact
        self._grace = round((self._core.lease or _TIME_TO_NAME_A_JOB) * SECOND)
        self._unstarted: set[tuple[str, int]] = set()

    def patrol(self) -> Procedure[None]:
        seen, self._unstarted = self._unstarted, set()
        yield from together([self._visit(holder, seen) for holder in (yield from places("running", HOLDER))])

    def _visit(self, holder: str, seen: set[tuple[str, int]]) -> Procedure[None]:
        after = None
        while True:
            # By id, the notes of a job that has not changed need not be read again.
            listed = yield from read(JobsInLane("running", holder, _PAGE, after, notes=False))
            reads = [JobsById([job.id for job in listed]), RecordsByKey([ROLL + holder]), leases_of([holder])]
            answer = yield Request(reads=reads)  # type: ignore[arg-type]
            found, rolls, lease = answer.reads
            jobs = [job for job in found if (job.state, job.place) == ("running", holder)]
            runs = [run_of(self._core, job, decode_notes(job.notes), answer.now) for job in jobs]
            roll = json.decode(rolls[0].value, type=Roll) if rolls else Roll(0, set())
            # The jobs of a worker with no lease are left to the recovery that every worker does.
            strays = list(self._strays(runs, roll, answer.now, seen)) if lease else []
            if strays and (taken := (yield from take_back(self._core, self._reports, strays))):
                log.warning("worker %s has not renewed %d of its jobs; took them back", holder, taken)
            elif lease:
                yield from together([self._time_out(run) for run in runs if _has_just_timed_out(run)])
            if len(listed) < _PAGE:
                return
            after = listed[-1].cursor

    def _strays(self, runs: list[Run], roll: Roll, now: int, seen: set[tuple[str, int]]) -> Iterator[Row]:
        """One that has no start was claimed by a server that then failed; but at one look, it may only be starting."""
        may_judge = self._contact.may_judge or not self._core.lease
        started_before = (now if self._core.lease else roll.at) - self._grace
        for run in runs:
            if not run.started:
                self._unstarted.add(mark := (run.id, run.row.stamp))
                if mark in seen:
                    yield run.row
            elif may_judge and run.started < started_before and run.id not in roll.jobs:
                yield run.row

    def _time_out(self, run: Run) -> Procedure[object]:
        """The timeout is recorded now. Whatever must not overlap the attempt waits until its worker lets go of it."""
        verdict = run.verdict = verdicts.of_timeout(run, None)
        if verdict.retry_in is None and not run.notes.features:
            return self._clerk.end(run)
        run.notes.overdue = True
        record_failure(run.notes, run, verdict)
        return write(rewritten(run.row, run.notes))


def _has_just_timed_out(run: Run) -> bool:
    return bool(run.started) and not run.notes.overdue and not run.notes.cancel and is_late(run)
