"""A reply can be lost, so any exchange may come twice, and the copy may come late."""

from contextlib import suppress

import pytest

from duly.model.clock import SECOND
from duly.model.errors import StoreError, StoreUnavailable
from duly.model.reads import RecordsByKey
from duly.model.writes import ABSENT, Add, Delete, Post, Put, Remove
from support.proxy import Proxy
from support.sender import START, acknowledge, bodies_of, claim, claim_keepers, ids, ids_of, insert, move


@pytest.fixture
def other(connect):
    """A second sender, to read and write while `sender` has an exchange in flight."""
    return connect()


def resend(sender):
    sender.close()  # the connection that lost the reply is gone
    return sender.connection.exchange(sender.last)


def test_a_resend_writes_nothing_and_is_not_refused_by_its_own_writes(sender, other):
    moved, removed = other.stored(insert(1)), other.stored(insert(2))
    jobs = move(moved, "done"), Remove(removed), insert(3)
    sender.apply(*jobs, Put("put", b"", ABSENT), Add("added", 1), Post("kind", "keeper", b"once"))
    for _ in range(2):
        assert resend(sender).refusals == {}
    assert other.counts() == {("mail", "send", "done"): 1, ("mail", "send", "ready"): 1}
    assert other.record("added").count == 1
    assert list(map(bodies_of, other.inboxes("kind"))) == [[b"once"]]


@pytest.mark.parametrize(
    "write", [insert(1), Put("key", b""), Add("key", 1), Post("kind", "key", b"")], ids=lambda w: type(w).__name__
)
def test_a_resend_does_not_bring_back_what_has_since_gone(sender, other, write):
    sender.apply(write)
    other.apply(*map(acknowledge, other.inboxes("kind")))
    other.apply(*map(Remove, other.take("mail")), Delete("key"))
    assert resend(sender).refusals == {}
    assert (other.job(1), other.record("key"), other.inboxes("kind")) == (None, None, [])


@pytest.mark.parametrize("beside", [[], [Add("added", 1)]], ids=["alone", "beside a write"])
def test_a_resend_gets_the_same_refusals_though_their_causes_have_gone(sender, other, beside):
    job = other.stored(insert(1, notes=b"\0\xff"))
    other.apply(Put("key", b"\0\xff"))
    first = sender.exchange(insert(1), (insert(2), Put("key", b"", ABSENT)), *beside)
    assert sorted(first.refusals) == [0, 1]
    assert resend(sender).refusals == first.refusals
    other.apply(Remove(job), Delete("key"))
    assert resend(sender).refusals == first.refusals
    assert other.counts() == {}


def test_a_resend_gets_the_same_jobs_and_no_more(sender, other):
    other.apply(insert(1, queue="a"), insert(2, "scheduled", queue="b"), insert(3, queue="b"), insert(4, queue="b"))
    other.apply(insert(5, "scheduled", queue="c"))
    jobs = sender.apply(claim=claim("b", "a", limit=3)).jobs
    assert ids_of(jobs) == ids(2, 3, 1)
    assert resend(sender).jobs == jobs
    assert (other.lane("ready", "b"), other.lane("ready", "c")) == (ids(4), ids(5))


def test_a_resend_leaves_out_jobs_of_earlier_claims_and_those_written_to_since(sender, other):
    other.apply(*(insert(number) for number in range(6)))
    sender.take("mail", limit=1)
    untouched, cancelled, noted, removed, reclaimed = sender.take("mail")
    other.apply(move(cancelled, "cancelled"), move(noted, "running"), Remove(removed), move(reclaimed, "ready"))
    assert ids_of(other.take("mail")) == [reclaimed.id]
    assert resend(sender).jobs == [untouched]


def test_a_resend_neither_promotes_nor_prunes_nor_takes_new_keepers(sender, other):
    sender.apply(Add("added", 1), prune=10, claim=claim_keepers("kind"))
    other.apply(insert(1, "scheduled"), insert(2, "done", due=1), Post("kind", "keeper", b""))
    assert resend(sender).keepers == []
    assert (other.lane("scheduled", ""), other.lane("done", "mail")) == (ids(1), ids(2))
    assert len(other.inboxes("kind")) == 1


def test_a_resend_of_a_claim_that_found_nothing_takes_nothing(sender, other):
    assert sender.take("mail") == []
    other.apply(insert(1))
    assert resend(sender).jobs == []
    assert other.lane("ready", "mail") == ids(1)


def test_keepers_of_a_lost_reply_stay_claimed_until_their_timeout(sender, other):
    other.apply(Post("kind", "keeper", b"kept"))
    inboxes = sender.inboxes("kind", keeper_timeout=10)
    assert resend(sender).keepers in ([], inboxes)
    assert other.inboxes("kind") == []
    other.now += 10
    assert list(map(bodies_of, other.inboxes("kind"))) == [[b"kept"]]


def test_a_resend_reads_anew(sender, other):
    sender.apply(Put("key", b"first"), reads=[RecordsByKey(["key"])])
    other.apply(Put("key", b"second"))
    assert [record.value for record in resend(sender).reads[0]] == [b"second"]


def test_next_due_is_not_late_in_a_resend(sender, other):
    other.apply(insert(1, "scheduled", due=-10), insert(2), insert(3))
    sender.take(limit=0)
    assert resend(sender).next_due <= START + 10
    sender.take("mail", limit=1)
    assert resend(sender).next_due <= START


@pytest.mark.parametrize("arrived_before", [True, False], ids=["copy", "delayed original"])
@pytest.mark.parametrize(
    "later", [{"prune": 1}, {"claim": claim("empty")}, {"reads": [RecordsByKey(["key"])]}], ids=lambda f: next(iter(f))
)
@pytest.mark.stores("redis", "postgres")
def test_a_late_copy_that_comes_after_a_later_exchange_writes_nothing(sender, other, later, arrived_before):
    late = sender.prepare(Add("added", 1), claim=claim("mail"))
    if arrived_before:
        sender.connection.exchange(late)
    sender.apply(**later)
    other.apply(insert(1), Delete("added"))
    with suppress(StoreError):  # nobody waits for its reply
        other.connection.exchange(late)
    assert (other.record("added"), other.lane("ready", "mail")) == (None, ids(1))


@pytest.mark.stores("redis", "postgres")
def test_a_late_copy_does_not_make_the_store_forget_the_latest_exchange(sender, other):
    sender.apply(Add("added", 1))
    late = sender.last
    sender.apply(Add("added", 10))
    with suppress(StoreError):
        other.connection.exchange(late)
    assert resend(sender).refusals == {}
    assert other.record("added").count == 11


def test_each_sender_has_its_own_sequence_which_may_skip(connect, other):
    senders = connect(), connect()
    for sequence in (1, 2, 9, 10, 2**40):
        for sender in senders:
            sender.prepare(Add("added", 1)).sequence = sequence
            sender.connection.exchange(sender.last)
    assert other.record("added").count == 10


def test_a_sender_is_remembered_for_an_hour(sender, other):
    sender.apply(Add("added", 1))
    other.now = sender.last.now = START + 3599 * SECOND
    assert other.apply(Put("key", b""), prune=1000).pruned == 0
    resend(sender)
    assert other.record("added").count == 1


@pytest.mark.stores("redis", "postgres")
def test_a_reply_lost_on_the_wire_is_an_outage_that_a_resend_mends(server, connect, other):
    with Proxy(server) as proxy:
        sender = connect(proxy.url)
        sender.apply(insert(1), insert(2))
        proxy.drop_next_reply()
        with pytest.raises(StoreUnavailable):
            sender.apply(Add("added", 1), claim=claim("mail", limit=1))
        assert ids_of(sender.connection.exchange(sender.last).jobs) == ids(1)
    assert (other.record("added").count, other.lane("ready", "mail")) == (1, ids(2))
