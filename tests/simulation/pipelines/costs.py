"""Limits that count costs, with `spent`, pauses and overrides."""

from math import inf

import duly
from duly.features.gates.controls import OVERRIDE, PAUSE
from duly.model.clock import NEVER, SECOND
from duly.model.notes import decode_notes
from duly.model.writes import Delete, Insert, Move, Put
from simulation.network import LEASE
from simulation.observer import require
from simulation.pipelines.scenario import Scenario
from simulation.shop import RETRY
from simulation.threads import work_for

_SIZES = {"pool": 5, "quota": 8}
_LIMIT_OF = {"weighted": "pool", "metered": "quota"}
_TO_LEARN = LEASE  # a worker that missed a notification has had a heartbeat by then, or has lost its jobs


class Costs(Scenario):
    """Checks that the costs stay within each limit, that no job starts in a pause, and that none is starved."""

    def __init__(self, *parts):
        super().__init__(*parts)
        self._period = self._rng.choice([0.5, 0.5, LEASE + 0.1])
        self._sizes = {name: [(-inf, size)] for name, size in _SIZES.items()}  # each with when it was set
        self._pauses = {}  # by a record's key: its limit, its start and its end
        self._snoozes = []  # each with its limit, the clock at its start, its end and its process
        self._stored_at = {}
        self._first_wait = []  # the jobs that have been held ever since they were stored
        self._starts = []
        self._counted = set()

    def declare(self, shop):
        pool = duly.Limit(concurrency=_SIZES["pool"], cost="cost", name="pool")
        quota = duly.Limit(rate=duly.Rate(_SIZES["quota"], per=self._period), cost="cost", name="quota")

        def handler(token: str, cost: int, used: int) -> int:
            limit = _LIMIT_OF[duly.current().task]
            with self._observer.running(duly.current(), ()) as number:
                work_for(shop.length())
                if limit == "quota":
                    duly.current().spent(quota, used)
                if self._rng.random() < 0.04:
                    seconds = self._rng.choice([0.2, 1, _TO_LEARN + 1])
                    self._note_snooze(self._observer.runs[number], limit, seconds)
                    raise duly.Snooze(seconds, limit=limit)
                return shop.return_or_raise(number)

        shop.weighted = shop.app.task(handler, name="weighted", retry=RETRY, limit=pool)
        shop.metered = shop.app.task(handler, name="metered", retry=RETRY, limit=quota)

    def _note_snooze(self, run, limit, seconds):
        """A pause holds at once in its own process, except for the starts that are already being recorded."""
        self._snoozes.append((limit, self._scheduler.clock(), self._scheduler.seconds + seconds, run.process))

    def actions(self):
        return [self._burst] * 3 + self._rng.choices([self._pause, self._resume, self._override, self._override], k=2)

    def call(self, shop, task=None):
        task, cost = task or self._rng.choice([shop.weighted, shop.metered]), self._rng.choice([0, 1, 1, 1, 1, 2, 3, 5])
        return task.bind(next(self._tokens), cost, self._rng.choice([0, 1, cost, cost, cost + 2]))

    def _burst(self, shop):
        task, jobs = self._rng.choice([(shop.weighted, 4), (shop.weighted, 12), (shop.metered, 5)])
        self._enqueue(shop, *(self.call(shop, task) for _ in range(jobs)))

    def _pause(self, shop):
        shop.app.limits.pause(self._rng.choice(list(_SIZES)), self._rng.choice([None, 0.5, _TO_LEARN + 1]))

    def _resume(self, shop):
        shop.app.limits.resume(self._rng.choice(list(_SIZES)))

    def _override(self, shop):
        name, option = self._rng.choice([("pool", "concurrency"), ("quota", "rate")])
        if size := self._rng.choice([0, 2, 3, 10]):
            shop.app.limits.override(name, **{option: size})
        else:
            shop.app.limits.clear_override(name)

    def before_change(self, process, writes):
        now = self._scheduler.seconds
        for write in writes:
            if type(write) in (Put, Delete) and write.key.startswith((PAUSE, OVERRIDE)):
                self._note_control(write, "pool" if "pool" in write.key else "quota", now)
            elif type(write) is Move and write.state == "running" and self._period > LEASE:
                job = self._observer.jobs[write.job.id]
                is_start = job.task == "metered" and process is job.claimed_by and decode_notes(write.notes).begun
                if is_start and (job, job.claims) not in self._counted:  # a long rate times a start by this commit
                    self._counted.add((job, job.claims))
                    self._check_rate(job)

    def _note_control(self, write, limit, now):
        if write.key.startswith(OVERRIDE):
            self._counts["overrides"] += 1
            self._sizes[limit].append((now, int(write.value) if type(write) is Put else _SIZES[limit]))
        elif type(write) is Delete:
            self._pauses.pop(write.key, None)
            self._snoozes = [each for each in self._snoozes if each[0] != limit]
        else:
            self._counts["paused limits"] += 1
            end = inf if write.expires == NEVER else now - write.expires / SECOND
            self._pauses[write.key] = limit, now, end

    def after_change(self, writes):
        for write in writes:
            if type(write) is Insert and write.task in _LIMIT_OF:
                self._stored_at[job := self._observer.jobs[write.id]] = self._scheduler.seconds
                self._first_wait.append(job)
        self._first_wait = [job for job in self._first_wait if job.state == "held" and not job.removed]

    def on_start(self, run):
        if limit := _LIMIT_OF.get(run.job.task):
            self._check_pauses(run, limit)
            self._check_none_is_starved(run.job)
        if limit == "pool":
            jobs = [each.job for each in self._observer.live_runs() if each.job.task == "weighted"]
            self._check_total(limit, [(job, job.arguments["cost"]) for job in jobs])
        elif limit and self._period <= LEASE:
            self._check_rate(run.job)

    def _check_rate(self, job):
        """A refund frees the rest of an estimate. An excess comes too late to stop jobs that have their permits."""
        self._starts.append((now := self._scheduler.seconds, job))
        recent = [each for start, each in self._starts if start > now - self._period + 1e-3]
        self._check_total("quota", [(each, min(each.arguments["cost"], each.arguments["used"])) for each in recent])

    def _check_total(self, limit, costs):
        """These jobs all had permits after the newest was stored. One alone may cost more than the limit."""
        if len(costs := [(job, cost) for job, cost in costs if cost]) > 1:
            since, sizes = max(self._stored_at[job] for job, _ in costs) - _TO_LEARN, self._sizes[limit]
            ends = [start for start, _ in sizes[1:]] + [inf]
            most = max(size for (_, size), end in zip(sizes, ends, strict=True) if end > since)
            require(sum(cost for _, cost in costs) <= most, "costs", f"{limit} allows {most}, and let in {costs}")

    def _check_pauses(self, run, limit):
        now = self._scheduler.seconds
        ends = [end for paused, start, end in self._pauses.values() if paused == limit and now > start + _TO_LEARN]
        notes = decode_notes(run.job.notes)
        for paused, start, end, process in self._snoozes:
            if paused == limit and process is run.process and not (notes.begun and notes.started <= start):
                ends.append(end)
        require(all(now > end - 1e-3 for end in ends), "pauses", f"{run} began in a pause")

    def _check_none_is_starved(self, job):
        for waiting in self._first_wait:
            is_ahead = waiting.arrival < job.arrival and waiting.id < job.id and job.claims == 1
            is_costlier = waiting.task == job.task and waiting.arguments["cost"] > job.arguments["cost"]
            is_passed = is_ahead and is_costlier and waiting.state == "held"
            require(not is_passed, "no starving", f"{job} overtook {waiting}")

    def let_work_end(self, shop):
        if any(end == inf for _, _, end in self._pauses.values()):
            self._scheduler.sleep(_TO_LEARN + 1)  # for long enough to show a worker that ignores the pause
        for name in _SIZES:
            shop.app.limits.resume(name)

    def check(self, shop):
        for name in _SIZES:
            shop.app.limits.clear_override(name)
