"""Guards hold when many connections race.

The clock stands still, so no keeper's claim runs out. Any error, including a deadlock, fails the test.
"""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from duly.model.reads import JobsById, RecordsByKey, RecordsByPrefix
from duly.model.writes import ABSENT, ARRIVAL, Add, Check, Delete, Post, Put, Remove
from support.sender import START, acknowledge, bodies_of, claim, claim_keepers, ids, ids_of, insert, move

SENDERS = 6
ROUNDS = 30


@pytest.fixture
def rivals(connect):
    senders = [connect() for _ in range(SENDERS)]
    for sender in senders:
        sender.exchange(reads=[RecordsByKey(["connect first"])])
    return senders


def together(senders, act):
    """Call `act(number, sender)` for all the senders at once, and return the results."""
    start = threading.Barrier(len(senders))

    def run(number, sender):
        start.wait()
        return act(number, sender)

    with ThreadPoolExecutor(len(senders)) as pool:
        return list(pool.map(run, range(len(senders)), senders))


def try_changes(sender, *changes):
    """Return whether each change was applied. Changes that are refused as busy are sent again."""
    applied = {}
    deadline = time.monotonic() + 30
    while pending := [index for index in range(len(changes)) if index not in applied]:
        assert time.monotonic() < deadline, "refused as busy for 30 s"
        refusals = sender.exchange(*(changes[index] for index in pending)).refusals
        for position, index in enumerate(pending):
            if position not in refusals or not refusals[position].busy:
                applied[index] = position not in refusals
    return [applied[index] for index in range(len(changes))]


def test_no_job_is_claimed_twice_or_lost(rivals, sender):
    jobs = [insert(n, "scheduled" if n % 2 else "ready", queue="abc"[n % 3], rank=n % 7) for n in range(3000)]
    sender.apply(*jobs)

    def work(number, worker):
        taken, holding = [], []
        lanes = random.Random(number).sample("abc", 3)
        while holding := worker.apply(*(move(job, "done") for job in holding), claim=claim(*lanes, limit=20)).jobs:
            taken += holding
        return taken

    taken = [job for jobs in together(rivals, work) for job in jobs] + work(0, sender)
    assert sorted(ids_of(taken)) == ids_of(jobs)
    assert sender.counts() == {(queue, "send", "done"): 1000 for queue in "abc"}


def test_a_job_is_either_cancelled_or_claimed(rivals, sender):
    waiting = sender.apply(*map(insert, range(300)), reads=[JobsById(ids(*range(300)))]).reads[0]
    waiting.sort(key=lambda job: job.id)

    def compete(number, rival):
        if number % 2:
            return [job for _ in range(ROUNDS) for job in rival.take("mail", limit=2)]
        return [job for job in waiting[number // 2 :: 2] if try_changes(rival, move(job, "cancelled")) == [True]]

    won = together(rivals, compete)
    assert sorted(ids_of(job for jobs in won for job in jobs)) == ids_of(waiting)
    assert sender.lane("running", "worker") == sorted(ids_of(job for jobs in won[1::2] for job in jobs))
    assert sum(sender.counts().values()) == 300


@pytest.mark.parametrize("contest", ["insert", "insert finished", "move", "remove", "create record", "revive record"])
def test_one_of_many_rivals_wins_and_the_losers_write_nothing(rivals, sender, contest):
    for round_number in range(ROUNDS // 3):
        numbers = range(round_number * 10, round_number * 10 + 10)
        jobs = [sender.stored(insert(number)) for number in numbers] if contest in ("move", "remove") else []
        if contest == "revive record":
            sender.apply(*(Put(f"key {number}", b"", expires=1) for number in numbers))

        def compete(number, rival, numbers=numbers, jobs=jobs):
            writes = {
                "insert": map(insert, numbers),
                "insert finished": (insert(n, ["ready", "done"][number % 2]) for n in numbers),
                "move": (move(job, ["held", "done"][number % 2]) for job in jobs),
                "remove": map(Remove, jobs),
            }.get(contest, (Put(f"key {n}", b"", ABSENT) for n in numbers))
            changes = [(Put(f"prize {n} for {number}", b""), write) for n, write in zip(numbers, writes, strict=True)]
            random.Random(number).shuffle(changes)
            return [change[0].key for change, won in zip(changes, try_changes(rival, *changes), strict=True) if won]

        prizes = [prize for won in together(rivals, compete) for prize in won]
        assert sorted(int(prize.split()[1]) for prize in prizes) == list(numbers)
    assert len(sender.read(RecordsByPrefix("prize", 1000))) == ROUNDS // 3 * 10


def test_a_check_holds_until_its_change_commits(rivals, sender):
    for round_number in range(ROUNDS):
        keys = [f"left {round_number}", f"right {round_number}"]

        def enter(number, rival, keys=keys):
            return try_changes(rival, (Check(keys[number], ABSENT), Put(keys[1 - number], b"")))

        assert sorted(together(rivals[:2], enter)) == [[False], [True]]
        assert len(sender.read(RecordsByKey(keys))) == 1


def test_no_update_under_a_stamp_is_lost(rivals, sender):
    def append(number, writer):
        for _ in range(10):
            applied = False
            while not applied:
                seen = writer.record("log")
                value, stamp = (seen.value, seen.stamp) if seen else (b"", ABSENT)
                (applied,) = try_changes(writer, Put("log", value + bytes([number]), stamp))

    together(rivals, append)
    assert Counter(sender.record("log").value) == dict.fromkeys(range(SENDERS), 10)


def test_a_counter_never_passes_its_cap(rivals, sender):
    keys = [f"quota {number}" for number in range(ROUNDS)]
    granted = together(rivals, lambda _, rival: [try_changes(rival, Add(key, 1, cap=2))[0] for key in keys])
    assert list(map(sum, zip(*granted, strict=True))) == [2] * ROUNDS
    assert [record.count for record in sender.read(RecordsByKey(keys))] == [2] * ROUNDS


def test_writers_that_touch_the_same_things_in_any_order_do_not_deadlock(rivals, sender):
    def write(number, writer):
        rng = random.Random(number)
        for round_number in range(ROUNDS):
            first = (number * ROUNDS + round_number) * 4
            writes = [insert(first + offset, "held", queue=f"q{offset}", rank=ARRIVAL) for offset in range(4)]
            for name in "abcd":
                writes += Add(f"sum {name}", 1), Put(f"value {name}", b""), Post("kind", f"keeper {name}", b"")
            rng.shuffle(writes)
            assert all(try_changes(writer, *(writes if round_number % 2 else [tuple(writes)])))

    together(rivals, write)
    total = SENDERS * ROUNDS
    assert [record.count for record in sender.read(RecordsByPrefix("sum", 10))] == [total] * 4
    assert [len(inbox.messages) for inbox in sender.inboxes("kind")] == [total] * 4
    assert sender.counts() == {(f"q{offset}", "send", "held"): total for offset in range(4)}
    assert len({job.rank for job in sender.read(JobsById(ids(*range(total * 4))))}) == total * 4


@pytest.mark.parametrize("retire", [False, True])
def test_a_keeper_has_one_worker_at_a_time_and_gets_each_message_once(rivals, sender, retire):
    keys = ["a", "b", "c"]
    posted = [b"%d %d" % (number, round_number) for number in range(SENDERS) for round_number in range(ROUNDS * 2)]
    owners, received = {}, []

    def keep(keeper, keepers):
        inboxes = keeper.inboxes("kind", keepers=keepers)
        for inbox in inboxes:
            assert owners.setdefault(inbox.record.key, keeper) is keeper
            received.extend(bodies_of(inbox))
        for inbox in inboxes:
            assert keeper.record(inbox.record.key) == inbox.record
            del owners[inbox.record.key]
            assert try_changes(keeper, acknowledge(inbox, retire=retire)) == [True]
        return inboxes

    def post_and_keep(number, member):
        rng = random.Random(number)
        for body in posted[number::SENDERS]:
            assert try_changes(member, Post("kind", rng.choice(keys), body)) == [True]
            keep(member, rng.randint(1, 2))

    together(rivals, post_and_keep)
    keep(sender, len(keys))
    assert sorted(received) == sorted(posted)
    assert sender.inboxes("kind") == []


@pytest.mark.parametrize("retire", [False, True])
def test_a_last_message_that_races_the_ack_is_not_stranded(rivals, sender, retire):
    keys = [f"keeper {number}" for number in range(10)]
    posts = [Post("kind", key, b"") for key in keys]
    inboxes = sender.apply(*posts, claim=claim_keepers("kind")).keepers
    for _ in range(ROUNDS):
        changes = [posts, [acknowledge(inbox, retire=retire) for inbox in inboxes]]
        assert together(rivals[:2], lambda n, rival, changes=changes: all(try_changes(rival, *changes[n]))) == [
            True,
            True,
        ]
        inboxes = sender.inboxes("kind")
        assert [len(inbox.messages) for inbox in inboxes] == [1] * len(keys)


def test_pruning_spares_what_is_revived_at_that_moment(rivals, sender):
    for round_number in range(ROUNDS):
        dead = sender.stored(insert(round_number, "dead", due=START - 1))
        sender.apply(Put("key", b"old", expires=1))

        def compete(number, rival, dead=dead):
            return (
                rival.apply(prune=10) if number else try_changes(rival, move(dead, "ready"), Put("key", b"new", ABSENT))
            )

        (retried, renewed), *_ = together(rivals[:3], compete)
        assert renewed
        assert sender.record("key").value == b"new"
        assert sender.lane("ready", "mail") == ([dead.id] if retried else [])
        sender.apply(*map(Remove, sender.take("mail")), Delete("key"), prune=10)
        assert sender.counts() == {}


def test_a_watch_that_races_a_jobs_end_sees_it_or_is_notified(rivals, sender, listen):
    results = listen("results")
    for round_number in range(ROUNDS * 2):
        job = sender.stored(insert(round_number))

        def compete(number, rival, job=job):
            return try_changes(rival, move(job, "done")) if number else rival.read(JobsById([job.id], watch=True))

        (seen,), applied = together(rivals[:2], compete)
        assert applied == [True]
        if seen.state != "done":
            results.wait_for(job.id)


@pytest.mark.stores("redis", "postgres")
def test_a_resend_that_overtakes_its_original_on_the_network_applies_once(rivals, sender):
    producer = rivals[-1]
    for round_number in range(ROUNDS):
        producer.apply(insert(round_number * 2), insert(round_number * 2 + 1))
        exchange = sender.prepare(Add("added", 1), claim=claim("mail", limit=1))
        first, second = together(rivals[:2], lambda _, route, exchange=exchange: route.connection.exchange(exchange))
        assert first.refusals == second.refusals == {}
        assert ids_of(first.jobs) == ids_of(second.jobs) == ids(round_number)
    assert producer.record("added").count == ROUNDS
