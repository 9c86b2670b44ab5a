"""Each part of a reply stops once it has spent the exchange's budget of bytes."""

import pytest
from msgspec.structs import replace

from duly.model.reads import Counts, JobsById, JobsInLane, Messages, Places, RecordsByKey, RecordsByPrefix
from duly.model.writes import ABSENT, Post, Put
from duly.store.batching.size_limits import was_withdrawn, withdrawal_of
from duly.store.contract import BYTES_PER_COUNT
from support.sender import acknowledge, bodies_of, claim, claim_keepers, ids, ids_of, insert, keys_of, move

NUMBERS = range(1, 8)
KEYS = [f"key {number}" for number in NUMBERS]
ORDERED = [
    JobsInLane("ready", "mail", 10),
    RecordsByPrefix("key", 10),
    RecordsByPrefix("key", 10, reverse=True),
    Messages(10),
]
UNORDERED = [JobsById(ids(*NUMBERS)), RecordsByKey(KEYS)]
SIZES = pytest.mark.parametrize("size", [100, 1000, 40_000])  # SQLite fetches each of these in its own way


def fill(sender, size):
    blobs = {number: bytes([number]) * size for number in NUMBERS}
    sender.apply(
        *(insert(number, notes=blob, body=blob) for number, blob in blobs.items()),
        *(Put(f"key {number}", blob) for number, blob in blobs.items()),
        *(Post("kind", f"keeper {number // 3}", blob) for number, blob in blobs.items()),
    )


@SIZES
def test_a_read_stops_with_the_item_that_spends_the_budget(sender, size):
    fill(sender, size)
    for read in ORDERED + UNORDERED:
        whole = sender.read(read)
        assert len(whole) == 7
        for budget, items in (1, 1), (2 * size, 2), (2 * size + 1, 3):
            reply = sender.apply(reads=[read], budget=budget)
            [part] = reply.reads
            assert (len(part), reply.cut) == (items, 0), read
            assert part == whole[:items] if read in ORDERED else all(item in whole for item in part)
        reply = sender.apply(reads=[read], budget=7 * size + 1)
        assert (sorted(reply.reads[0], key=repr), reply.cut) == (sorted(whole, key=repr), None)


@SIZES
def test_bodies_count_only_if_they_are_read(sender, size):
    fill(sender, size)
    [jobs] = sender.apply(reads=[JobsInLane("ready", "mail", 10, bodies=True)], budget=4 * size).reads
    assert jobs == [sender.job(1), sender.job(2)]


@pytest.mark.parametrize("backwards", [False, True])
def test_reads_share_the_budget_in_their_order(sender, backwards):
    fill(sender, 100)
    reads = [*ORDERED, *UNORDERED][:: -1 if backwards else 1]
    reply = sender.apply(reads=[*reads, Places("ready", "", 10)], budget=1600)
    assert ([len(found) for found in reply.reads], reply.cut) == ([7, 7, 2, 0, 0, 0, 0], 2)


def test_counts_are_cut_and_go_on_from_a_cursor(sender):
    sender.apply(*(insert(n, "dead" if n % 2 else "ready", queue=f"q{n // 4}", task=f"t{n // 2}") for n in range(9)))
    for queues in None, ["q2", "", "q0"]:
        whole = sender.read(Counts(queues))
        assert whole == sorted(whole, key=lambda count: count.cursor)
        reply = sender.apply(reads=[Counts(queues)], budget=3 * BYTES_PER_COUNT)
        assert (reply.reads, reply.cut) == ([whole[:3]], 0)
        for index, count in enumerate(whole, 1):
            assert sender.read(Counts(queues, count.cursor)) == whole[index:]


def test_notes_and_values_can_be_left_out(sender):
    fill(sender, 40_000)
    bare = [replace(job, notes=b"") for job in sender.read(JobsInLane("ready", "mail", 10))]
    assert sender.read(JobsInLane("ready", "mail", 10, notes=False)) == bare
    assert sender.read(JobsById(ids(2), notes=False)) == [bare[1]]
    assert sender.read(RecordsByKey(KEYS[:1], values=False)) == [replace(sender.record(KEYS[0]), value=b"")]


@SIZES
def test_a_claim_counts_notes_and_bodies(sender, size):
    fill(sender, size)
    reply = sender.apply(claim=claim("mail"), budget=4 * size + 1)
    assert reply.jobs == [sender.job(number) for number in (1, 2, 3)]
    assert reply.next_due <= reply.now
    assert sender.lane("ready", "mail") == ids(4, 5, 6, 7)


def test_messages_past_the_budget_wait_for_the_next_claim(sender):
    bodies = [bytes([number]) * 100 for number in range(5)]
    sender.apply(*(Post("kind", "keeper", body) for body in bodies))
    [inbox] = sender.apply(claim=claim_keepers("kind"), budget=201).keepers
    assert bodies_of(inbox) == bodies[:3]
    [inbox] = sender.apply(acknowledge(inbox), claim=claim_keepers("kind")).keepers
    assert bodies_of(inbox) == bodies[3:]


def test_keepers_past_the_budget_are_not_claimed(sender):
    for key in KEYS:
        sender.apply(Put(key, bytes(60)), Post("kind", key, bytes(40)))
        sender.now += 1
    reply = sender.apply(claim=claim_keepers("kind"), budget=201)
    assert sorted(keys_of(reply.keepers)) == KEYS[:3]
    assert reply.next_due <= reply.now
    assert sorted(keys_of(sender.inboxes("kind"))) == KEYS[3:]


@pytest.mark.stores("redis", "postgres")
def test_a_smaller_resend_names_the_claimed_jobs_that_do_not_fit(sender):
    fill(sender, 100)
    jobs = sender.take("mail", limit=5)
    again = sender.connection.exchange(replace(sender.last, budget=201))
    assert (again.jobs, again.jobs_left_out) == (jobs[:2], ids(3, 4, 5))


@pytest.mark.stores("redis", "postgres")
def test_refusals_past_the_budget_are_busy(sender):
    fill(sender, 1000)
    first = sender.exchange(*(Put(key, b"", ABSENT) for key in KEYS), insert(9), budget=2500)
    for reply in first, sender.connection.exchange(sender.last):
        assert sorted(reply.refusals) == list(range(7))
        assert [len(refusal.record.value) for refusal in reply.refusals.values() if not refusal.busy] == [1000] * 3
    assert sender.job(9)


def test_a_withdrawal_that_comes_first_keeps_the_exchange_from_being_applied(sender):
    sender.apply(insert(1))
    late = sender.prepare(insert(2), Put("key", b""), claim=claim("mail"))
    for _ in range(2):
        assert was_withdrawn(late, sender.connection.exchange(withdrawal_of(late)))
    sender.connection.exchange(late)
    assert (sender.lane("ready", "mail"), sender.record("key")) == (ids(1), None)


def test_a_withdrawal_that_comes_second_gets_the_reply_of_the_exchange(sender):
    job = sender.stored(insert(1))
    sender.apply(Put("key", b"value"))
    first = sender.exchange(
        insert(2), move(replace(job, stamp=1), "done"), Put("key", b"", ABSENT), claim=claim("mail")
    )
    again = sender.connection.exchange(withdrawal_of(sender.last))
    assert not was_withdrawn(sender.last, again)
    assert (sorted(again.refusals), ids_of(again.jobs)) == ([1, 2], ids(1, 2))
    assert (again.refusals, again.jobs) == (first.refusals, first.jobs)
