"""Two senders make random exchanges over a few names, so that they collide. A model store checks every reply."""

import itertools
from collections import defaultdict

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from duly.model.clock import NEVER, NOW
from duly.model.reads import Counts, JobsById, JobsInLane, Places, RecordsByKey, RecordsByPrefix
from duly.model.rows import FINISHED, STATES
from duly.model.writes import ABSENT, ANY, ARRIVAL, Add, Check, Delete, Post, Put, Remove
from duly.store.contract import Claim, Lane
from duly.store.urls import open_store
from support.oracle import Oracle
from support.sender import START, Sender, acknowledge, ids, insert, job_id, move, tagged

NUMBERS = range(10)
QUEUES = ["q", "Q:\U0001f600"]
KEEPERS = {"k": "one", "k_": "one", "K": "two"}
KEYS = [*KEEPERS, "pause", "k%"]
LANES = [*(("ready", queue) for queue in QUEUES), ("held", "q"), ("held", "line")]
BYTES = [b"", b"\0\xff", b"text", bytes(3000)]
# The clock moves in tens. The contract does not say whether a job is pruned exactly at its due, so none is due then.
WAITS = [NOW, NOW, -10, -20, START + 30, START - 10]
KEEPS = [-5, -25, NEVER]
EXPIRIES = [NEVER, NEVER, -10, -30]


class History(RuleBasedStateMachine):
    """A random sequence of exchanges, and the rows, stamps and inboxes that they have seen."""

    def __init__(self, store):
        super().__init__()
        self.senders = [Sender(store), Sender(store)]
        self.oracle = Oracle()
        self.now = START
        self.rows = defaultdict(list)
        self.stamps = defaultdict(list)
        self.inboxes = {}

    def teardown(self):
        for sender in self.senders:
            sender.close()

    @rule()
    def time_passes(self):
        self.now += 10

    @rule(rng=st.randoms(use_true_random=True), changes=st.booleans())
    def claim(self, rng, changes):
        lanes = [Lane(*lane, rng.choice(["", "", "pause"])) for lane in rng.sample(LANES, rng.randint(0, 4))]
        kinds = rng.sample(["one", "two"], rng.randint(0, 2))
        claim = Claim(rng.choice("hH"), lanes, rng.randint(0, 4), kinds, rng.randint(0, 3), rng.choice([10, 30]))
        self.exchange(rng, self.changes(rng, 4 if changes else 0), claim=claim)

    @rule(rng=st.randoms(use_true_random=True), names=st.integers(1, 12), prune=st.sampled_from([0, 100]))
    def write(self, rng, names, prune):
        self.exchange(rng, self.changes(rng, names), prune=prune)

    def exchange(self, rng, changes, **fields):
        sender = rng.choice(self.senders)
        everything = [JobsById(ids(*NUMBERS), bodies=True), RecordsByKey(KEYS), Counts()]
        reply = sender.exchange(*changes, reads=[*everything, *self.reads(rng)], now=self.now, **fields)
        jobs, records, *_ = reply.reads
        self.oracle.check(sender.last, reply, {job.id: job.rank for job in jobs})
        if rng.random() < 0.2:
            again = sender.connection.exchange(sender.last)
            assert (again.refusals, again.jobs) == (reply.refusals, reply.jobs)
        for job in jobs:
            _remember(self.rows[job.id], job)
        for record in records:
            _remember(self.stamps[record.key], record.stamp)
        self.inboxes |= {inbox.record.key: inbox for inbox in reply.keepers}

    def changes(self, rng, names):
        """Return writes to `names` different jobs and records, and some messages, joined into changes at random."""
        parts = []
        for name in rng.sample([*NUMBERS, *KEYS], names):
            parts.append(self.record_writes(rng, name) if name in KEYS else [self.job_write(rng, name)])
            if rng.random() < 0.25:
                key = rng.choice(list(KEEPERS))
                parts.append([Post(KEEPERS[key], key, rng.randbytes(2), rng.choice(WAITS))])
        changes = []
        for part in parts:
            if changes and rng.random() < 0.25:
                changes[-1] += part
            else:
                changes.append(list(part))
        return [writes[0] if len(writes) == 1 else tuple(writes) for writes in changes]

    def job_write(self, rng, number):
        seen = self.rows[job_id(number)]
        exists = job_id(number) in self.oracle.jobs
        if not seen or rng.random() < (0.1 if exists else 0.9):
            queue = rng.choice(QUEUES)
            names = {"task": rng.choice("st"), "label": rng.choice(["", "a", "b"]), "tenant": rng.choice(["", "a"])}
            state = rng.choice(["ready", "ready", "ready", "held", "scheduled", "scheduled", "dead"])
            return insert(
                number, state, queue=queue, body=rng.choice(BYTES), **names, **_random_fields(rng, state, queue)
            )
        job = _usually_last(rng, seen)
        if rng.random() < 0.15:
            return Remove(job)
        state = rng.choice([*STATES, "ready", "scheduled"])
        return move(job, state, body=rng.choice([None, None, *BYTES]), **_random_fields(rng, state, job.queue))

    def record_writes(self, rng, key):
        if key in self.inboxes and rng.random() < 0.7:
            inbox = self.inboxes.pop(key)
            inbox.messages = inbox.messages[rng.choice([0, 0, 1]) :]
            return acknowledge(inbox, rng.choice(BYTES), retire=rng.random() < 0.3)
        expect = rng.choice([ANY, ABSENT, _usually_last(rng, self.stamps[key] or [1])])
        expires = rng.choice(EXPIRIES)
        return rng.choice(
            [
                [Put(key, rng.choice(BYTES), expect, expires)],
                [Add(key, rng.randint(-1, 3), rng.randint(1, 4), expires)],
                [Add(key, rng.randint(-1, 3), None, expires)] * rng.randint(1, 2),
                [Delete(key, expect)],
                [Check(key, expect)],
            ]
        )

    def reads(self, rng):
        limit = rng.randint(1, 4)
        yield tagged(rng.choice(["label", "tenant"]), "a", limit, rng.choice(["", job_id(rng.choice(NUMBERS))]))
        yield Places(rng.choice(STATES), rng.choice(["", "", "q", "Q"]), limit, rng.choice([None, None, "", "h"]))
        yield RecordsByPrefix(rng.choice(["", "k", "k_"]), limit, rng.choice(["", "", *KEYS]))
        for job in rng.sample(list(self.oracle.jobs.values()), min(2, len(self.oracle.jobs))):
            yield JobsInLane(job.state, job.place, limit, rng.choice([None, job.cursor]), rng.random() < 0.5)


def _random_fields(rng, state, queue):
    places = {"scheduled": ["", "", "keeper"], "held": ["q", "line"], "running": ["h", "H"]}.get(state, [queue])
    ranks = [-(2**62), -1, 0, 0, 2**62, 2**62 + 1] + ([] if state in FINISHED else [ARRIVAL] * 2)
    due = rng.choice(KEEPS if state in FINISHED else WAITS)
    return {"place": rng.choice(places), "rank": rng.choice(ranks), "due": due, "notes": rng.choice(BYTES)}


def _remember(versions, version):
    if versions[-1:] != [version]:
        versions.append(version)


def _usually_last(rng, versions):
    return versions[-1] if rng.random() < 0.8 else rng.choice(versions)


@pytest.mark.slow
def test_a_store_agrees_with_the_oracle(url, namespace):
    namespaces = (f"{namespace}_{number}" for number in itertools.count())
    run_state_machine_as_test(
        lambda: History(open_store(url, next(namespaces))),
        settings=settings(
            max_examples=40,
            stateful_step_count=50,
            derandomize=True,
            deadline=None,
            phases=[Phase.generate],  # shrinking against a real store takes minutes
            suppress_health_check=list(HealthCheck),
        ),
    )
