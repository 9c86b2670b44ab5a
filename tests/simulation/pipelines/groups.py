"""Groups that their members grow, and whose members use every other feature."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import json

import duly
from duly.features.groups.producers import abandoned_groups
from duly.features.groups.stored import CANCELLED
from duly.model.rows import FINISHED
from duly.model.writes import Insert, Put
from simulation.network import LEASE
from simulation.observer import require
from simulation.pipelines.scenario import Scenario
from simulation.shop import RETRY


@dataclass(eq=False)
class Group:
    """The scenario's own record of one group."""

    token: str
    id: str = ""
    is_closed: bool = False  # its block has ended, or someone has asked to cancel it
    is_cancelled: bool = False  # or may be
    members: list = field(default_factory=list, repr=False)
    awaited: set = field(default_factory=set, repr=False)  # the members that `then` must still wait for
    is_exact: bool = True  # no member has been retried or has come late, which `then` need not wait for
    has_had_death: bool = False
    must_report_death: bool = False
    must_be_cancelled: bool = False  # its block has raised, or a cancel has succeeded
    claims_at_cancel: dict | None = field(default=None, repr=False)  # of each member, once a cancel is stored
    callbacks: dict = field(default_factory=dict, repr=False)


class Groups(Scenario):
    """Checks that each callback comes once and never early, that counts are exact, and that a cancel stops members."""

    def __init__(self, *parts):
        super().__init__(*parts)
        self._groups = {}
        self._adders = {}  # by a member's token: its group, and the run that adds it or None for the block
        self._group_of = {}  # by a member's job
        self._seen_counts = []

    def declare(self, shop):
        def crawl(token: str, depth: int) -> int:
            with self._observer.running(duly.current(), ()) as number:
                for calls in self._children(shop, number, depth):
                    self._work_or_hang(shop.length() / 2)
                    duly.current().group.add_many(calls)
                return shop.return_or_raise(number)

        async def async_crawl(token: str, depth: int) -> int:
            with self._observer.running(duly.current(), ()) as number:
                for calls in self._children(shop, number, depth):
                    await asyncio.sleep(shop.length() / 2)
                    await duly.current().group.aadd_many(calls)
                return shop.return_or_raise(number)

        def then(token: str) -> int:
            self._seen_counts.append((self._groups[token], _counts_of(duly.current().group)))
            return shop.handle()

        def on_dead(token: str) -> int:
            return shop.handle()

        shop.crawl = shop.app.task(self._rng.choice([crawl, async_crawl]), name="crawl", retry=RETRY, timeout=1)
        shop.then = shop.app.task(then, name="then", retry=RETRY)
        shop.on_dead = shop.app.task(on_dead, name="on_dead", retry=RETRY)

    def actions(self):
        return [self._open] * 4 + [self._cancel] * self._rng.randrange(2)

    def call(self, shop):
        return shop.plain.bind(next(self._tokens))

    def _open(self, shop):
        token = next(self._tokens)
        group = self._groups[token] = Group(token)
        with suppress(KeyError), shop.app.group(then=shop.then.bind(token), on_dead=shop.on_dead.bind(token)) as block:
            group.id = block.id
            try:
                for _ in range(self._rng.randrange(3)):
                    block.add_many(self._members(shop, group, None, depth=2))
                    self._scheduler.sleep(self._rng.choice([0, 0, 0.3]))
                if self._rng.random() < 0.05:
                    raise KeyError
            except Exception:
                group.is_cancelled = group.must_be_cancelled = True
                raise
            finally:
                group.is_closed = True

    def _cancel(self, shop):
        if groups := [group for group in self._groups.values() if group.id]:
            group = self._rng.choice(groups[-3:])
            group.is_closed = group.is_cancelled = True
            if shop.app.groups.get(group.id).cancel():
                group.must_be_cancelled = True

    def _children(self, shop, number, depth):
        run = self._observer.runs[number]
        for _ in range(self._rng.randint(0, depth)):
            yield self._members(shop, self._group_of[run.job], run, depth - 1)

    def _members(self, shop, group, run, depth):
        calls = [self._any_call(shop, depth) for _ in range(self._rng.randint(1, 2))]
        self._adders |= {_token_in(json.decode(call.body).values()): (group, run) for call in calls}
        return calls

    def _any_call(self, shop, depth):
        token, chance, account = next(self._tokens), self._rng.random(), self._rng.choice("ab")
        if chance < 0.45:
            return shop.crawl.bind(token, depth)
        if chance < 0.55:
            return shop.notify.bind(account, token)
        if chance < 0.65:
            conflict = self._rng.choice(["keep", "replace"])
            return shop.mixed.using(key="x", on_conflict=conflict, deadline=2).bind(token, account, "x")
        return self._rng.choice(self._observer.scenarios).call(shop)

    def before_change(self, process, writes):
        keys = [write.key for write in writes if type(write) is Put]
        for group in self._groups.values() if keys else ():
            if CANCELLED + group.id in keys and group.claims_at_cancel is None:
                group.claims_at_cancel = {job: job.claims for job in group.members}

    def on_start(self, run):
        job, group = run.job, self._group_of.get(run.job)
        if group and group.claims_at_cancel is not None and job.id not in self._observer.retried:
            was_claimed = job.claims == group.claims_at_cancel.get(job)
            require(was_claimed, "cancelled groups", f"{job} began, and was claimed after the cancel of {group}")

    def after_change(self, writes):
        for job in [self._observer.jobs[write.id] for write in writes if type(write) is Insert]:
            if job.task in ("then", "on_dead"):
                self._check_callback(self._groups[job.token], job)
            elif adder := self._adders.pop(_token_in(job.arguments.values()), None):
                self._add_member(job, *adder)
        for group in self._groups.values():
            for job in group.members:
                standing = self._standing(job)
                group.has_had_death |= standing == "dead"
                group.must_report_death |= standing == "dead" and job in group.awaited
                if standing != "pending":
                    group.awaited.discard(job)
                elif job not in group.awaited:
                    group.is_exact = False

    def _add_member(self, job, group, run):
        self._counts["group members"] += 1
        require(run is None or run.holds_its_job, "no late member", f"{job} joined its group after {run} had ended")
        group.members.append(job)
        self._group_of[job] = group
        if run.job in group.awaited if run else not group.is_closed:
            group.awaited.add(job)
        else:
            group.is_exact = False

    def _check_callback(self, group, job):
        require(job.task not in group.callbacks, "one callback", f"{group} has a second {job.task}")
        group.callbacks[job.task] = job
        if job.task == "then":
            require(group.is_closed and not group.awaited, "then waits", f"{group} had {list(group.awaited)} to come")
        else:
            require(group.has_had_death, "one callback", f"{group} reported a death, and had none")

    def _standing(self, member):
        job = self._observer.merge_target(member)
        return job.state if job.state in FINISHED else "cancelled" if job.removed else "pending"

    def let_work_end(self, shop):
        """Cancel the groups whose producers were killed, or did not reach the store."""
        if left_open := [info.id for info in shop.app.groups.list(1000) if info.state == "open"]:
            self._scheduler.sleep(LEASE)
            reported = shop.app.core.client.run(abandoned_groups(shop.app.core))
            require(sorted(reported) == sorted(left_open), "abandoned groups", f"{reported} of {left_open} are found")
            for group in [group for group in self._groups.values() if group.id in ["", *left_open]]:
                group.is_closed = group.is_cancelled = True
        for id in left_open:
            shop.app.groups.get(id).cancel()

    def is_busy(self, shop):
        return any(group.id and "then" not in group.callbacks for group in self._groups.values())

    def check(self, shop):
        stored = {info.then_job: info for info in shop.app.groups.list(1000)}
        require(None not in stored, "one callback", f"{stored.get(None)} has no `then`")
        for group in [group for group in self._groups.values() if group.id]:
            self._counts["groups"] += 1
            expected = Counter(map(self._standing, group.members))
            found = _counts_of(info := stored[group.callbacks["then"].id])
            may_be = group.is_cancelled if info.state == "cancelled" else not group.must_be_cancelled
            require(may_be, "cancelled groups", f"{group} is {info.state}")
            require(found == expected, "group counts", f"{group} has {found}, and its members are {expected}")
            for seen in [counts for each, counts in self._seen_counts if each is group and group.is_exact]:
                require(seen == expected, "group counts", f"the `then` of {group} saw {seen}, and not {expected}")
            require("on_dead" in group.callbacks or not group.must_report_death, "one callback", f"{group} had a death")
            for job in group.members if group.is_cancelled else ():
                self._observer.ended_by_operator |= {job.id, self._observer.merge_target(job).id}


def _counts_of(group):
    return Counter(pending=group.pending, done=group.done, dead=group.dead, cancelled=group.cancelled)


def _token_in(arguments):
    """Return a call's token, which is its first text that is no account."""
    return next((each for each in arguments if isinstance(each, str) and len(each) > 1), None)
