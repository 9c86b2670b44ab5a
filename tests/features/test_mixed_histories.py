"""Random mixes of features on one task, under random operations and crashes: every job ends, and nothing is left.

DULY_MIXES chooses the seeds: `2000` runs that many, and `417:418` repeats one. A failure prints its mix and history.
"""

import logging
import os
import random
import re
from collections import Counter, defaultdict
from contextlib import closing, suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

import duly
from support.fleet import Fleet, Killed
from support.leftovers import everything_in
from support.mixes import RATES, Mix, Program, draw_plan

START, DAY = datetime(2031, 3, 4, tzinfo=UTC), 24 * 3600
ENDED = ("done", "dead", "cancelled")
EXPECTED_ERRORS = re.compile(r"job \w+ of \w+ is dead|workflow \w+ (of play fail|is only partly undone)")
WORKFLOW_ERRORS = {"JobFailed", "JobCancelled", "JobNotFound", "UndoFailed"}
CHOSEN = os.environ.get("DULY_MIXES")
FOUND_FAULTS = [34, 163, 923]
SEEDS = range(*map(int, CHOSEN.split(":"))) if CHOSEN else [0, *FOUND_FAULTS]


class Broken(Exception):
    """A failure that a handler was told to have."""


class History:
    """One example. It plays the producers, the operator and the handlers, and remembers what the checks need."""

    def __init__(self, seed, url, namespace):
        self.rng = random.Random(seed)
        self.mix = Mix.draw(self.rng)
        print(self.mix)
        self.is_calm = False  # once true, handlers succeed and nothing is interrupted
        self.may_reopen = False  # a finished group's counts may have changed, after a retry or a cancel in its block
        self.items = {}  # of the jobs that were enqueued outside workflows, by id
        self.calls = 0
        self.groups, self.members, self.reports = {}, defaultdict(list), {}
        self.fleet = Fleet(lambda: Program(self.mix, namespace, self), url, START, self.interrupt)
        self.client, self.app = self.fleet.client, self.fleet.client.app

    def note(self, *words):
        print(f"{(self.fleet.now - START).total_seconds():7.2f}", *words)

    def play(self):
        rng = self.rng
        for _ in range(rng.randint(4, 10)):
            for _ in range(rng.randint(0, 3)):
                self.produce() if self.calls < 25 and rng.random() < 0.6 else self.operate()
            if rng.random() < 0.15:
                self.fleet.skip(rng.choice([1, 7, 40]))
            self.fleet.work(rng.choice([0, 0.5, 1, 2, 6]), rng.randrange(2))

    def settle(self):
        """Stop the faults, undo the operator's changes, and give every job time to end."""
        self.is_calm = True
        self.note("calm")
        self.app.resume("default")
        for name in self.mix.limits:
            self.app.limits.resume(name)
            self.app.limits.clear_override(name)
        self.fleet.work(3000)

    # Producers

    def draw_call(self):
        self.calls += 1
        return [self.rng.choice("aab"), f"{self.calls}" + "." * self.rng.randrange(3), self.mix.draw_options(self.rng)]

    def produce(self):
        if "groups" not in self.mix.features or self.rng.random() < 0.4:
            return self.enqueue(self.client, None)
        name, callback = f"group {len(self.groups)}", self.client.callback
        then, on_dead = (callback.using(label=f"{role} {name}").bind(f"{role} {name}") for role in ("then", "on_dead"))
        with suppress(Broken), self.app.group(then=then, on_dead=on_dead) as group:
            self.groups[name] = group.id
            self.note(name, "is", group.id)
            for _ in range(self.rng.randint(0, 4)):
                self.enqueue(self.client, group)
                if self.rng.random() < 0.15:
                    self.fleet.work(1)
            if "cancel" in self.mix.operations and self.rng.random() < 0.1:
                self.note("the block raises")
                raise Broken
        return None

    def enqueue(self, program, group):
        if "workflows" in self.mix.features and self.rng.random() < 0.4:
            arguments, options = [draw_plan(self.rng, self.draw_call)], self.mix.draw_options(self.rng)
            options.pop("retry", None)
            task, item = program.play.using(**options), None
        else:
            site, item, options = self.draw_call()
            task, arguments = program.using(options), [site, item]
        with suppress(duly.DuplicateJob):
            handle = group.add(task.bind(*arguments)) if group else task.enqueue(*arguments)
            self.note("enqueued" if handle.created else "turned away by", handle.id, arguments, options, group or "")
            if handle.created:
                self.items[handle.id] = item
                if group:
                    self.members[group.id].append(handle.id)

    # The operator, and faults

    def operate(self):
        rng, app, mix = self.rng, self.app, self.mix
        operation = rng.choice(["cancel", "cancel", "remove", "retry", "retry", "pause", "override"])
        if operation not in mix.operations:
            return
        if operation == "pause":
            name, is_paused = rng.choice([*mix.limits, "default"]), rng.random() < 0.5
            target = app if name == "default" else app.limits
            self.note("pause" if is_paused else "resume", name)
            target.pause(name) if is_paused else target.resume(name)
        elif operation == "override":
            if names := [name for name in mix.limits if name != "order"]:
                name, number = rng.choice(names), rng.choice([1, 2, 20])
                self.note("override", name, number)
                app.limits.override(name, **{"rate" if name in RATES else "concurrency": number})
        elif operation == "cancel" and self.groups and rng.random() < 0.25:
            id = rng.choice([*self.groups.values()])
            self.may_reopen |= app.groups.get(id).state == "open"
            self.note("cancel group", id, app.groups.get(id).cancel())
        else:
            jobs = sorted((job for job in app.jobs() if job.task != "callback"), key=lambda job: job.id)
            states = ("dead", "cancelled") if operation == "retry" else ("scheduled", "held", "ready", "running")
            likely = [job for job in jobs if job.state in states]
            if jobs := likely if likely and rng.random() < 0.8 else jobs:
                job = rng.choice(jobs)
                self.may_reopen |= operation == "retry"
                self.note(operation, job, job.line or job.merged_into or "", getattr(app, operation)(job.id))

    def interrupt(self, worker_id):
        rng, operations = self.rng, self.mix.operations
        if self.is_calm or (draw := rng.random()) > 0.06:
            return
        if draw < 0.008 and "kill" in operations:
            self.note("kill")
            raise Killed(worker_id)
        if 0.008 < draw < 0.016 and "freeze" in operations:
            self.note("freeze")
            self.fleet.take_jobs_from(worker_id)
            self.fleet.skip(6)  # longer than a claim on a keeper
            self.run_other_worker()
        elif 0.016 < draw < 0.024 and "second worker" in operations:
            self.run_other_worker()
        elif draw > 0.024:
            self.produce() if draw > 0.055 and self.calls < 25 else self.operate()

    def run_other_worker(self):
        self.note("another worker begins")
        self.fleet.work(0, 0)
        self.fleet.work(0, 1)
        self.note("another worker ends")

    # Handlers

    def run(self, program, items):
        """Be the handler of a job with these items, and return them unless the whole job fails or snoozes."""
        job, rng, mix = duly.current(), self.rng, self.mix
        self.note("run", job.id, items)
        if "streams" in mix.features:
            for number in range(rng.randint(0, 3)):
                job.emit(number)
        if "tokens" in mix.limits and rng.random() < 0.4:
            job.spent("tokens", rng.choice([0, 2, 11]))
        if job.group and not self.is_calm and self.calls < 35 and rng.random() < 0.4:
            self.enqueue(program, job.group)
        if rng.random() < (0.4 if mix.kind == "each" else 1) and (error := self.outcome(None)):
            raise error
        return items

    def outcome(self, value):
        rng = self.rng
        if self.is_calm or rng.random() < 0.6:
            return value
        snooze = duly.Snooze(rng.choice([0, 1, 5]), limit=rng.choice([None, *self.mix.limits]))
        error = rng.choice([Broken(), Broken(), duly.Abort("told to"), snooze])
        self.note("  ", value or "the job", "has", repr(error))
        return error

    def called_back(self, name, group):
        self.reports[name] = {count: getattr(group, count) for count in ("total", "pending", *ENDED)}
        self.note(name, self.reports[name])


def check_all_ended(app):
    unfinished = [f"{job} in {job.line}: {job.error}" for job in app.jobs() if job.state not in ENDED]
    assert not unfinished, "\n".join(unfinished)


def check_jobs(history):
    """Every job has ended, for a cause that the history gave it, with its own result and a stream that has no gap."""
    app, jobs = history.app, list(history.app.jobs())
    check_all_ended(app)
    for job in jobs:
        causes = {each.error.type for each in job.history if each.reason in ("FAILED", "SCHEMA_MISMATCH")}
        assert causes <= (WORKFLOW_ERRORS if job.task == "play" else {"Broken", "LeaseLost"}), (job, job.history)
        if job.state == "done" and not job.merged_into and (item := history.items.get(job.id)):
            assert app.handle(job.id).result(0) == item
        stream, last = app.handle(job.id).stream(), -1
        with suppress(duly.JobFailed, duly.JobCancelled, duly.JobNotFound):
            for number in stream if "streams" in history.mix.features else ():
                assert number == (0 if stream.restarted else last + 1), job
                last = number


def check_groups(history):
    """Each group has finished and called back once, and its counts agree with its members."""
    app = history.app
    for name, id in history.groups.items():
        group, members = app.groups.get(id).info(), history.members[id]
        assert (group.state in ENDED, group.pending, group.total) == (True, 0, len(members)), group
        assert [job.id for job in app.jobs(label=f"then {name}")] == [group.then_job], group
        assert [job.id for job in app.jobs(label=f"on_dead {name}")] == [group.on_dead_job][: bool(group.on_dead_job)]
        counts, known = (
            {state: getattr(group, state) for state in ENDED},
            Counter(final_state(app, id) for id in members),
        )
        assert all(known[state] <= counts[state] <= known[state] + known[None] for state in ENDED), (group, known)
        report = history.reports.get(f"then {name}")  # crashes may have killed that job
        assert report is None or (report["pending"], report["total"]) == (0, sum(report[state] for state in ENDED))
        if not history.may_reopen:
            assert report in (None, counts | {"total": group.total, "pending": 0}), group
            assert bool(group.on_dead_job) == bool(group.dead), group


def final_state(app, id):
    """Return the state of the job that did this one's work, or None if that is gone."""
    while (job := app.get(id)) and job.merged_into:
        id = job.merged_into
    return job and job.state


def check_nothing_is_left(history):
    """Only dead jobs need removing by hand. Some are retried first, long after all else of theirs was pruned."""
    app, fleet = history.app, history.fleet
    fleet.work(2 * DAY)
    for job in list(app.jobs(state="dead")):
        if history.rng.random() < 0.3:
            history.note("retry", job, app.retry(job.id))
    fleet.work(3000)
    check_all_ended(app)
    while dead := list(app.jobs(state="dead")):
        for job in dead:
            history.note("remove", job, app.remove(job.id))
        fleet.work(3000)
    fleet.work(30 * DAY)
    fleet.work(2 * DAY)
    left = everything_in(app)
    assert not left, "\n".join(map(str, left))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_job_ends_and_nothing_is_left(url, namespace, seed, caplog, monkeypatch):
    ids = SimpleNamespace(urandom=random.Random(seed).randbytes)
    monkeypatch.setattr("duly.model.ids.os", ids)  # ids break ties in the order of jobs
    monkeypatch.setattr("duly.worker.claiming.dispatch.CRASHES_TO_RUN_ALONE", 1000)  # test mode starts no process
    history = History(seed, url + "?synchronous=normal" * url.startswith("sqlite"), namespace)
    with closing(history.fleet):
        history.play()
        history.settle()
        check_jobs(history)
        check_groups(history)
        check_nothing_is_left(history)
    errors = [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]
    assert [text for text in errors if not EXPECTED_ERRORS.match(text)] == []
