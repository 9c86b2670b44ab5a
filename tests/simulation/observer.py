"""Tracks every job from the exchanges that the store applied, and checks each write and run against that record.

The observer goes by who wrote what and when, never by stamps, so it does not rely on the guard that it checks.
"""

from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import count

from greenlet import getcurrent
from msgspec import json

from duly.model.notes import decode_notes
from duly.model.rows import FINISHED
from duly.model.writes import Insert, Move, Remove, writes_of
from simulation.shop import BRISK, FREE_TIER, RATES, SHARED, WORKFLOWS


class Violation(Exception):
    """A broken guarantee, which `rule` names."""

    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


def require(holds, rule, detail):
    if not holds:
        raise Violation(rule, detail)


@dataclass(eq=False)
class Job:
    """The observer's own record of one job."""

    id: str
    task: str
    tenant: str
    arguments: dict = field(repr=False)
    state: str
    place: str
    notes: bytes = field(repr=False)
    arrival: int
    claims: int = 0
    claimed_by: object = field(default=None, repr=False)  # a process
    started: bool = False  # under that claim
    times_ended: int = 0
    removed: bool = False
    was_split: bool = False

    @property
    def token(self):
        return self.arguments.get("token", "")

    @property
    def is_running(self):
        return self.state == "running" and not self.removed

    @property
    def is_over(self):
        return self.removed or self.state in FINISHED

    @property
    def awaits_its_run(self):
        """A step that was retried joins an ordered line only when its workflow lets it go on."""
        return self.state == "held" and self.place.startswith("retried step of ")

    @property
    def limits(self):
        """The most jobs that may run at once, for each limit that this one is under."""
        limits = {("shared", ""): SHARED} if self.task in ("mixed", "fragile", "hurried", "undo") else {}
        if self.task == "brisk":
            limits["brisk", ""] = BRISK
        if self.task in ("mixed", "ordered", "notify"):
            limits[self.task, self.arguments["account"]] = 1
        if self.tenant.startswith("free") and self.task not in WORKFLOWS:
            limits["tenant", self.tenant] = FREE_TIER
        return limits


@dataclass(eq=False)
class Run:
    """One call of a handler."""

    job: Job
    claim: int
    process: object
    items: list
    succeeded: bool = False
    abandoned: bool = False  # its job was taken from its worker, which nothing can stop from going on

    @property
    def holds_its_job(self):
        return self.job.is_running and self.job.claims == self.claim and self.job.claimed_by is self.process


class Observer:
    """Sees every exchange and every run. It keeps the first violation, and a digest of all that happened."""

    def __init__(self, scheduler, trace=None):
        self.jobs = {}
        self.runs = []
        self.scenarios = []
        self.accepted = set()
        self.standby_claims = 0
        self.ended_by_operator = set()
        self.retried = Counter()
        self.digest = sha256()
        self.violation = None
        self._scheduler = scheduler
        self._trace = trace
        self._seen = defaultdict(int)
        self._arrivals = count()
        self._under_way = []
        self._starts = defaultdict(list)

    def observe(self, process, exchange, reply):
        if exchange.sequence <= self._seen[exchange.sender]:  # a resend, which must have written nothing
            return
        self._seen[exchange.sender] = exchange.sequence
        with self.keeping_violations():
            applied = [change for index, change in enumerate(exchange.changes) if index not in reply.refusals]
            for change in applied:
                self._apply(process, writes_of(change))
            for row in reply.jobs:
                self._record(process, f"claims {row.id}")
                self._claim(process, self.jobs[row.id], row.place)
            if applied or reply.jobs:
                self._check_keys()

    def live_runs(self):
        """Return the runs that are under way, and whose workers still hold their jobs."""
        return [run for run in self._under_way if not (run.abandoned or run.process.killed)]

    def merge_target(self, job):
        """Return the job that does this one's work: itself, or the one that it has been merged into."""
        while target := decode_notes(job.notes).merged_into:
            job = self.jobs[target]
        return job

    @contextmanager
    def running(self, current, items):
        job, process = self.jobs[current.id], getcurrent().process
        holds = job.state == "running" and job.claimed_by is process and not job.removed
        self.runs.append(run := Run(job, job.claims, process, list(items)))
        self._under_way.append(run)
        self._record(process, f"runs {job.id} as {len(self.runs) - 1}")
        with self.keeping_violations():
            require(holds, "no stale start", f"{process.name} began {job}, which it had lost")
            self._check_limits([each.job for each in self.live_runs()])
            if job.task == "ordered":
                self._check_order(job)
            if job.task == "rated":
                self._check_rate(job)
            for scenario in self.scenarios:
                scenario.on_start(run)
        try:
            yield len(self.runs) - 1
            run.succeeded = True
        finally:
            self._under_way.remove(run)

    @contextmanager
    def keeping_violations(self):
        """Keep an exception for the main thread to raise, since duly would catch it here."""
        try:
            yield
        except Exception as violation:
            self.violation = self.violation or violation

    def _apply(self, process, writes):
        for write in writes:
            self._record(process, write)
        for scenario in self.scenarios:
            scenario.before_change(process, writes)
        for write in writes:
            if type(write) is Insert:
                self._insert(write)
            elif type(write) in (Move, Remove):
                self._move(process, write)
        for scenario in self.scenarios:
            scenario.after_change(writes)

    def _record(self, process, what):
        line = f"{self._scheduler.seconds:.6f} {process.name}"
        self.digest.update(f"{line} {type(what).__name__}".encode())
        if self._trace and not self.violation:
            self._trace(f"{line} {what}")

    def _insert(self, new):
        require(new.id not in self.jobs, "ends once", f"job {new.id} was stored twice")
        fields = new.id, new.task, new.tenant, json.decode(new.body), new.state, new.place, new.notes
        self.jobs[new.id] = Job(*fields, next(self._arrivals), times_ended=int(new.state in FINISHED))

    def _claim(self, process, job, worker_id):
        require(not job.is_over and job.state != "running", "ends once", f"{job} was claimed")
        self.standby_claims += job.state == "held" and job.task == "brisk"
        job.state, job.place, job.claimed_by, job.started = "running", worker_id, process, False
        job.claims += 1

    def _move(self, process, write):
        job, seen = self.jobs[write.job.id], write.job
        fell_due = (job.state, job.place, seen.state) == ("scheduled", "", "ready")
        current = job.notes == seen.notes and (fell_due or (job.state, job.place) == (seen.state, seen.place))
        require(current and not job.removed, "no stale write", f"{process.name} wrote to {job}, seen as {seen.state}")
        was_over, was_running, awaited_its_run = job.is_over, job.state == "running", job.awaits_its_run
        if type(write) is Remove:
            job.removed = True
            job.was_split |= job.place.endswith("-settling")
        else:
            if write.state == "done" and job.state != "done":
                self._check_result(process, job, decode_notes(write.notes))
            if write.state == "running" and job.task == "slowly_rated" and process is job.claimed_by:
                self._note_start(job, decode_notes(write.notes))
            if job.state == "done" and write.state != "done":  # only a member may be, as its batch is taken apart
                require(batch := self.jobs.get(decode_notes(job.notes).merged_into), "ends once", f"{job} came back")
                is_split = write.state == "held" and batch.place.endswith("-failed")
                require(is_split or batch.place.endswith("-settling"), "ends once", f"{job} came back")
                batch.was_split, job.times_ended, was_over = True, job.times_ended - 1, False
            job.state, job.place, job.notes = write.state, write.place, write.notes
            job.arguments = job.arguments if write.body is None else json.decode(write.body)
        if was_running and (job.removed or job.state != "running") and process is not job.claimed_by:
            for run in self._under_way:
                run.abandoned |= run.job is job
        if (was_over and not job.is_over) or (awaited_its_run and not job.awaits_its_run):
            job.arrival = next(self._arrivals)
        job.times_ended += job.is_over and not was_over

    def _check_result(self, process, job, notes):
        if not notes.merged_into and job.task not in WORKFLOWS:
            run = self.runs[json.decode(notes.result)]
            holds = job.state == "running" and job.claimed_by is process and run.claim == job.claims
            require(run.job is job and run.succeeded and holds, "no stale write", f"{job} got the result of {run}")

    def _note_start(self, job, notes):
        """A long rate times a start by the commit that comes before the handler."""
        if notes.begun and not job.started:
            job.started = True
            self._check_rate(job)

    def _check_rate(self, job):
        rate, starts = RATES[job.task], self._starts[job.task]
        starts.append(now := self._scheduler.seconds)
        recent = [start for start in starts if start > now - rate.per + 1e-5]
        require(len(recent) <= rate.count, "limits", f"jobs under the rate of {job.task} started at {recent}")

    def _check_limits(self, jobs):
        using = Counter(limit for job in jobs for limit in job.limits.items())
        for (limit, most), jobs_at_once in using.items():
            require(jobs_at_once <= most, "limits", f"{jobs_at_once} handlers ran at once under {limit}")

    def _check_order(self, job):
        line = [each for each in self.jobs.values() if each.task == "ordered" and not each.is_over]
        line = [each for each in line if not each.awaits_its_run]
        head = min((each for each in line if each.arguments["account"] == job.arguments["account"]), key=_arrival)
        require(head is job, "order", f"{job} ran before {head}")

    def _check_keys(self):
        """A replacement waits in its key's line, and one that is retried may run without its key."""
        keyed = [job for job in self.jobs.values() if job.task == "mixed" and not job.is_over]
        owners = [job for job in keyed if not job.place.startswith("unique ") and job.id not in self.retried]
        for key, jobs in Counter((job.tenant, job.arguments["key"]) for job in owners).items():
            require(jobs == 1 or "/" in key[1], "unique", f"{jobs} jobs hold the key {key}")


def _arrival(job):
    return job.arrival
