"""Jobs are inserted, moved and removed under their guards, and come back as they were stored."""

import itertools

import pytest
from msgspec.structs import replace

from duly.model.clock import NEVER, NOW, after
from duly.model.reads import JobsById, JobsInLane
from duly.model.rows import STATES, Row
from duly.model.writes import ARRIVAL, Refusal, Remove
from support import awkward
from support.sender import START, hit_of, ids, ids_of, insert, job_id, move, place_for, tagged

INSERTABLE = [state for state in STATES if state != "running"]


def test_a_job_comes_back_as_it_was_inserted(sender):
    for number, state in enumerate(INSERTABLE):
        job = insert(number, state, rank=-7, due=START + 5, body=b"b", notes=b"n", label="order 1", tenant="acme")
        assert sender.stored(job) == Row(
            job.id, "mail", "send", state, job.place, -7, START + 5, sender.last.stamp, "order 1", "acme", b"n", b"b"
        )
        assert sender.lane(state, job.place) == [job.id]


def test_a_due_time_is_an_instant_or_a_wait_from_now(sender):
    instants = {NOW: START, -1: START + 1, after(90): START + 90_000_000, 1: 1, START - 1: START - 1, NEVER: NEVER}
    for number, (when, instant) in enumerate(instants.items()):
        job = sender.stored(insert(number, "scheduled", due=when))
        assert job.due == instant
        sender.apply(move(job, "done", due=when))
        assert sender.job(number).due == instant


@pytest.mark.parametrize("state", STATES)
def test_an_id_is_taken_in_any_state(sender, state):
    sender.apply(move(sender.stored(insert(1, notes=b"first")), state))
    first = sender.job(1)
    assert sender.refusal(insert(1, queue="other", body=b"second")) == Refusal(job=replace(first, body=None))
    assert sender.job(1) == first
    assert sender.counts() == {("mail", "send", state): 1}


def test_a_job_moves_from_any_state_to_any_other(sender):
    job = sender.stored(insert(1, label="order 1", tenant="acme"))
    for step, state in enumerate(itertools.chain(*itertools.product(STATES, repeat=2))):
        changed = {"rank": step, "due": START + step, "notes": b"step %d" % step}
        sender.apply(move(job, state, **changed))
        job = replace(job, state=state, place=place_for(state, "mail"), stamp=sender.last.stamp, **changed)
        lanes = [JobsInLane(each, place_for(each, "mail"), 10, bodies=True) for each in STATES]
        assert sender.apply(reads=lanes).reads == [[job] if each == state else [] for each in STATES]
        assert sender.read(tagged("label", "order 1")) == [hit_of(job)]
        assert sender.counts() == {("mail", "send", state): 1}


def test_a_job_moves_within_its_state(sender):
    first, second = sender.stored(insert(1, "held", rank=1)), sender.stored(insert(2, "held", rank=2))
    sender.apply(move(first, "held", rank=3))
    assert sender.lane("held", "line") == ids(2, 1)
    sender.apply(move(second, "held", place="next line"))
    assert (sender.lane("held", "line"), sender.lane("held", "next line")) == (ids(1), ids(2))


@pytest.mark.parametrize("state", ["ready", "done"])
def test_a_move_replaces_the_body_only_if_it_gives_one(sender, state):
    sender.apply(insert(1, body=b"first"))
    for given, stored in [(None, b"first"), (b"second", b"second"), (None, b"second"), (b"", b""), (None, b"")]:
        (bodiless,) = sender.read(JobsById(ids(1)))
        sender.apply(move(bodiless, state, body=given))
        assert sender.job(1).body == stored


@pytest.mark.parametrize("state", ["ready", "running", "done"])
def test_a_stale_row_can_neither_move_nor_remove_its_job(sender, state):
    stale = sender.stored(insert(1))
    sender.apply(move(stale, state))
    current = sender.job(1)
    for write in (move(stale, "dead", body=b"late"), Remove(stale)):
        assert sender.refusal(write) == Refusal(job=replace(current, body=None))
    assert sender.job(1) == current


@pytest.mark.parametrize("state", STATES)
def test_a_removed_job_leaves_no_trace(sender, state):
    sender.apply(move(sender.stored(insert(1, label="order 1", tenant="acme")), state))
    job = sender.job(1)
    sender.apply(Remove(job))
    assert sender.job(1) is None
    assert sender.lane(state, job.place) == []
    assert sender.counts() == {}
    assert sender.refusal(move(job, "ready")) == sender.refusal(Remove(job)) == Refusal(job=None)

    assert sender.stored(insert(1, body=b"anew")).body == b"anew"
    assert sender.apply(reads=[tagged("label", "order 1"), tagged("tenant", "acme")]).reads == [[], []]


def test_every_bit_of_a_stamp_counts(sender):
    for number, stamp in enumerate([1, 2**53, 2**62 - 3]):
        sender.apply(insert(number), stamp=stamp)
        job = sender.job(number)
        assert job.stamp == stamp
        sender.apply(move(job, "held"), stamp=stamp + 1)
        assert sender.refusal(Remove(job)).job.stamp == stamp + 1


def test_arrival_ranks_rise_in_the_order_given(sender):
    moved = sender.stored(insert(5))
    sender.apply(
        insert(9, "held", rank=ARRIVAL),
        (insert(2, "held", rank=ARRIVAL), move(moved, "held", rank=ARRIVAL), insert(7, "held", rank=ARRIVAL)),
        insert(1, "held", rank=ARRIVAL),
    )
    line = sender.read(JobsInLane("held", "line", 10))
    assert ids_of(line) == ids(9, 2, 5, 7, 1)
    assert 0 < line[0].rank < line[-1].rank < 2**48


def test_an_arrival_rank_passes_all_earlier_ones_whoever_took_them_and_wherever_they_went(connect):
    ranks = []
    for number, sender in enumerate([connect(), connect()] * 3):
        job = sender.stored(insert(number, "held", place=f"line {number}", rank=ARRIVAL))
        sender.apply(Remove(job))
        ranks.append(job.rank)
    assert ranks == sorted(set(ranks))


def test_bodies_and_notes_are_any_bytes(sender):
    for number, data in enumerate(awkward.BYTES):
        job = sender.stored(insert(number, body=data, notes=data))
        assert (job.body, job.notes) == (data, data)
        assert sender.refusal(insert(number)).job.notes == data
        (job,) = sender.take("mail")
        assert (job.body, job.notes) == (data, data)
        sender.apply(move(job, "done", body=data[::-1], notes=data * 2))
        job = sender.job(number)
        assert (job.body, job.notes) == (data[::-1], data * 2)


def test_names_are_any_text(sender):
    names = [*awkward.NAMES, awkward.longest_name(0)]
    sender.apply(*(insert(n, queue=name, task=name, label=name, tenant=name) for n, name in enumerate(names)))
    assert sender.counts() == {(name, name, "ready"): 1 for name in names}
    for number, name in enumerate(names):
        (job,) = sender.take(name, worker_id=name)
        assert (job.id, job.queue, job.task, job.place, job.label, job.tenant) == (job_id(number), *[name] * 5)
        reads = [JobsInLane("running", name, 10), tagged("label", name), tagged("tenant", name)]
        assert sender.apply(reads=reads).reads == [[replace(job, body=None)], [hit_of(job)], [hit_of(job)]]


def test_all_names_of_a_job_may_be_the_longest_at_once(sender):
    queue, task, place, label, tenant = map(awkward.longest_name, range(5))
    job = sender.stored(insert(1, "held", queue=queue, task=task, place=place, label=label, tenant=tenant))
    assert (job.queue, job.task, job.place, job.label, job.tenant) == (queue, task, place, label, tenant)
    sender.apply(move(job, "done"))
    assert sender.counts() == {(queue, task, "done"): 1}


def test_a_body_of_16_mib_arrives_intact(sender):
    body = awkward.noise(16 * 2**20)
    sender.apply(insert(1, body=body))
    (job,) = sender.take("mail")
    sender.apply(move(job, "done"))
    intact = [job.body == body, sender.job(1).body == body]  # spares pytest a diff of megabytes
    assert intact == [True, True]
