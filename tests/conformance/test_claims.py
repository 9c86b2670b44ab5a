"""A claim takes the right jobs in the right order, promotes due ones, and says when to claim again."""

import pytest
from msgspec.structs import replace

from duly.model.clock import NEVER
from duly.model.writes import Add, Delete, Put
from duly.store.contract import FULL_BUDGET, PROMOTIONS_PER_CLAIM, Lane
from support import awkward
from support.sender import START, claim, ids, ids_of, insert, move


@pytest.mark.parametrize("lane", [Lane("ready", "mail"), Lane("held", "line")], ids=["ready", "held"])
def test_a_claimed_job_is_running_under_its_worker_id_with_a_new_stamp(sender, lane):
    waiting = sender.stored(insert(1, lane.state, rank=-4, due=START - 5, notes=b"n", label="l", tenant="t"))
    (job,) = sender.take(lane, worker_id="worker 1")
    assert job == replace(waiting, state="running", place="worker 1", stamp=sender.last.stamp + 1)
    assert sender.job(1) == job
    assert (sender.lane(lane.state, lane.place), sender.lane("running", "worker 1")) == ([], ids(1))
    assert sender.counts() == {("mail", "send", "running"): 1}
    assert sender.take(lane) == []
    assert sender.refusal(move(waiting, "cancelled")).job == replace(job, body=None)


def test_a_claim_takes_only_from_the_lanes_it_names(sender):
    sender.apply(insert(1, queue="other"), insert(2, "held", place="mail"), insert(3, "done"), insert(4))
    assert sender.take() == sender.take("mail", limit=0) == []
    assert ids_of(sender.take("mail", Lane("held", "other"))) == ids(4)


def test_jobs_are_claimed_by_rank_and_then_by_id(sender):
    ranks = [rank for rank in awkward.RANKS for _ in range(2)]
    numbers = [1000 - index // 2 * 10 + index % 2 for index in range(len(ranks))]
    sender.apply(*awkward.shuffled(insert(number, rank=rank) for number, rank in zip(numbers, ranks, strict=True)))
    taken = [job for _ in range(0, len(ranks), 3) for job in sender.take("mail", limit=3)]
    assert [(job.id, job.rank) for job in taken] == list(zip(ids(*numbers), ranks, strict=True))


def test_a_job_that_arrives_ahead_of_those_already_claimed_is_next(sender, connect):
    sender.apply(*(insert(number, rank=number) for number in range(10, 20)))
    assert ids_of(sender.take("mail", limit=2)) == ids(10, 11)
    connect().apply(insert(1, rank=1))
    assert ids_of(sender.take("mail", limit=2)) == ids(1, 12)


@pytest.mark.parametrize(
    ("waiting", "limit", "taken"),
    [
        ((5, 5, 5), 6, (2, 2, 2)),
        ((5, 5, 5), 7, (3, 3, 1)),
        ((5, 5, 5), 4, (2, 2, 0)),
        ((5, 5, 5), 2, (1, 1, 0)),
        ((0, 0, 5), 1, (0, 0, 1)),
        ((0, 5, 5), 6, (0, 3, 3)),
        ((1, 9, 0), 6, (1, 3, 0)),
        ((1, 9, 9), 4, (1, 2, 1)),
        ((1, 2, 3), 99, (1, 2, 3)),
    ],
    ids=str,
)
def test_lanes_that_have_jobs_share_the_limit_in_the_order_given(sender, waiting, limit, taken):
    def first_jobs(sizes):
        lanes = zip("cab", (300, 100, 200), sizes, strict=True)
        return [insert(start + offset, queue=queue) for queue, start, size in lanes for offset in range(size)]

    sender.apply(*first_jobs(waiting))
    assert ids_of(sender.take(*"cab", limit=limit)) == ids_of(first_jobs(taken))


def test_a_claim_may_name_a_thousand_lanes(sender):
    sender.apply(insert(1, queue="999"), insert(2, queue="500"))
    assert ids_of(sender.take(*map(str, range(1000)), limit=2)) == ids(2, 1)


@pytest.mark.parametrize(("shortfall", "taken"), [(0, 2), (1, 3)])
def test_a_claim_stops_once_its_bodies_fill_it(sender, shortfall, taken):
    half = FULL_BUDGET // 2
    sender.apply(insert(1, queue="first", body=bytes(half)))
    sender.apply(insert(2, body=bytes(half - shortfall)), insert(3), insert(4))
    assert ids_of(sender.take("first", "mail")) == ids(1, 2, 3)[:taken]
    assert sender.lane("ready", "mail") == ids(1, 2, 3, 4)[taken:]


@pytest.mark.parametrize("pause", [Put("pause", b""), Add("pause", 0)], ids=["value", "counter"])
def test_a_lane_is_skipped_while_its_pause_record_exists(sender, pause):
    lanes = Lane("ready", "mail", unless="pause"), Lane("ready", "other", unless="no such record")
    sender.apply(insert(1), insert(2, queue="other"), insert(3, queue="other"))
    assert ids_of(sender.apply(pause, claim=claim(*lanes, limit=2)).jobs) == ids(2, 3)
    assert ids_of(sender.apply(Delete("pause"), claim=claim(*lanes)).jobs) == ids(1)


def test_a_lane_opens_when_its_record_expires(sender):
    paused = claim(Lane("ready", "mail", unless="pause"))
    sender.apply(insert(1), Put("pause", b"", expires=-10))
    assert sender.apply(claim=paused, now=START + 9).jobs == []
    assert ids_of(sender.apply(claim=paused, now=START + 10).jobs) == ids(1)


def test_a_scheduled_job_becomes_ready_when_it_is_due_even_if_nothing_is_taken(sender):
    job = sender.stored(insert(1, "scheduled", rank=-3, due=-10, notes=b"n"))
    sender.apply(claim=claim("mail"), now=START + 9)
    assert sender.job(1) == job
    sender.now += 10
    assert sender.take(limit=0) == []
    stamp = sender.last.stamp + 1
    assert sender.job(1) == replace(job, state="ready", place="mail", stamp=stamp)
    assert sender.counts() == {("mail", "send", "ready"): 1}


def test_a_job_that_falls_due_is_ordered_by_rank_in_the_same_claim(sender):
    sender.apply(insert(1, rank=2), insert(2, "scheduled", rank=3, due=-1), insert(3, "scheduled", rank=1, due=-2))
    sender.now += 60
    assert [(job.rank, job.due) for job in sender.take("mail")] == [(1, START + 2), (2, START), (3, START + 1)]


def test_only_a_claim_promotes_and_only_from_the_unnamed_lane(sender):
    sender.apply(insert(1, "scheduled"), insert(2, "scheduled", place="keeper"))
    sender.apply(Put("key", b""), prune=10)
    assert sender.lane("scheduled", "") == ids(1)
    assert ids_of(sender.take("mail")) == ids(1)
    assert sender.lane("scheduled", "keeper") == ids(2)


def test_a_claim_promotes_only_so_many_and_the_earliest_first(sender):
    sender.apply(*(insert(n, "scheduled", due=START - n) for n in range(PROMOTIONS_PER_CLAIM + 2)))
    assert sender.apply(claim=claim(limit=0)).next_due <= START
    assert sender.lane("scheduled", "") == ids(1, 0)
    sender.take(limit=0)
    assert sender.counts() == {("mail", "send", "ready"): PROMOTIONS_PER_CLAIM + 2}


def test_next_due_is_no_later_than_the_earliest_scheduled_job(sender):
    sender.apply(insert(1, "scheduled", due=-30), insert(2, "scheduled", due=NEVER))
    assert sender.apply(claim=claim("mail")).next_due <= START + 30
    assert sender.apply(insert(3, "scheduled", due=-20), claim=claim(limit=0)).next_due <= START + 20


@pytest.mark.parametrize(
    ("queues", "limit"), [("aa", 1), ("ab", 1), ("abbb", 4), ("aabbc", 4)], ids=["full", "unreached", "share", "last"]
)
def test_next_due_is_now_while_jobs_remain(sender, queues, limit):
    jobs = [insert(number, queue=queue) for number, queue in enumerate(queues)]
    reply = sender.apply(*jobs, claim=claim(*"abc", limit=limit))
    assert len(reply.jobs) < len(jobs)
    assert reply.next_due <= START


def test_next_due_is_in_the_future_when_there_is_nothing_to_claim(sender):
    sender.apply(insert(1), Put("pause", b""), insert(2, queue="other"))
    sender.apply(insert(3, "scheduled", place="keeper"), insert(4, "scheduled", due=-(10**9)))
    assert sender.apply(claim=claim(Lane("ready", "mail", unless="pause"), "empty")).next_due > START
    assert sender.apply(claim=claim("other", limit=0)).next_due > START
