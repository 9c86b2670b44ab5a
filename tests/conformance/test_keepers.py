"""Keepers get their due messages in order, and one worker at a time may act on them."""

import pytest
from msgspec.structs import replace

from duly.model.clock import NEVER, SECOND
from duly.model.reads import ClaimedKeepers
from duly.model.rows import Record
from duly.model.writes import Ack, Add, Delete, Post, Put, Refusal
from duly.store.contract import MESSAGES_PER_INBOX, Claim
from support import awkward
from support.sender import START, acknowledge, bodies_of, claim_keepers, keys_of


def test_a_due_message_alone_makes_a_keeper(sender):
    sender.apply(Post("kind", "keeper", b"hello"))
    assert sender.record("keeper") is None
    (inbox,) = sender.inboxes("kind")
    assert (inbox.kind, inbox.record) == ("kind", Record("keeper", sender.last.stamp + 1, NEVER))
    assert [(message.due, message.body) for message in inbox.messages] == [(START, b"hello")]
    assert sender.record("keeper") == inbox.record


def test_a_claim_restamps_the_record_and_takes_away_its_expiry(sender):
    sender.apply(Put("keeper", b"state", expires=-10), Post("kind", "keeper", b""))
    sender.apply(Add("keeper", 3))
    (inbox,) = sender.inboxes("kind")
    assert inbox.record == Record("keeper", sender.last.stamp + 1, NEVER, 3, b"state")
    sender.now += 20
    assert sender.apply(prune=10).pruned == 0
    assert sender.record("keeper") == inbox.record


def test_a_keeper_whose_record_has_expired_starts_empty(sender):
    sender.apply(Put("keeper", b"state", expires=-10), Post("kind", "keeper", b""))
    sender.apply(Add("keeper", 3))
    sender.now += 10
    (inbox,) = sender.inboxes("kind")
    assert inbox.record == Record("keeper", sender.last.stamp + 1, NEVER)


def test_a_message_is_never_early(sender):
    sender.apply(Post("kind", "keeper", b"soon", -10), Post("kind", "keeper", b"later", START + 11))
    sender.now += 9
    assert sender.inboxes("kind") == []
    assert sender.record("keeper") is None
    for body in (b"soon", b"later"):
        sender.now += 1
        (inbox,) = sender.inboxes("kind")
        assert bodies_of(inbox) == [body]
        sender.apply(acknowledge(inbox))


def test_messages_come_by_due_time_and_then_in_the_order_given(sender):
    dues = [START, START - 1, START, START - 2, START - 1, *[START] * 10]
    posts = [Post("kind", "keeper", b"%d" % number, due) for number, due in enumerate(dues)]
    sender.apply(posts[0], tuple(posts[1:4]), *posts[4:])
    (inbox,) = sender.inboxes("kind")
    assert list(map(int, bodies_of(inbox))) == [3, 1, 4, 0, 2, *range(5, 15)]
    assert [int(message.body) for message in sorted(inbox.messages, key=lambda each: each.id)] == list(range(15))


def test_message_ids_keep_rising_after_the_inbox_has_emptied(connect):
    seen = []
    for sender in [connect(), connect()] * 3:
        sender.apply(Post("kind", "keeper", b""))
        (inbox,) = sender.inboxes("kind")
        sender.apply(acknowledge(inbox, retire=True))
        seen += [message.id for message in inbox.messages]
    assert seen == sorted(set(seen))


def test_a_claim_takes_only_its_kinds_and_those_that_waited_longest_first(sender):
    waits = [("b", "w", 2), ("a", "x", 4), ("other", "y", 9), ("b", "z", 3), ("a", "v", 1), ("a", "x", 0)]
    sender.apply(*(Post(kind, key, b"", START - waited) for kind, key, waited in waits))
    assert sender.inboxes() == sender.inboxes("a", "b", keepers=0) == []
    taken = [sender.inboxes("b", "a", keepers=keepers) for keepers in (1, 2, 5, 5)]
    assert [sorted(keys_of(inboxes)) for inboxes in taken] == [["x"], ["w", "z"], ["v"], []]


def test_an_earlier_message_wakes_a_keeper_that_waits_for_a_later_one(sender):
    sender.apply(Post("kind", "keeper", b"later", -100))
    sender.apply(Post("kind", "keeper", b"now"))
    sender.apply(Post("kind", "keeper", b"last", -200))
    assert list(map(bodies_of, sender.inboxes("kind"))) == [[b"now"]]


def test_a_keeper_stays_claimed_until_its_timeout_and_then_its_old_worker_cannot_write(sender):
    sender.apply(Post("kind", "keeper", b"first"))
    (lapsed,) = sender.inboxes("kind", keeper_timeout=10)
    sender.apply(Post("kind", "keeper", b"second"))
    sender.now += 9
    assert sender.inboxes("kind") == []
    sender.now += 1
    (inbox,) = sender.inboxes("kind")
    assert bodies_of(inbox) == [b"first", b"second"]
    assert inbox.messages[0] == lapsed.messages[0]

    assert sender.refusal(acknowledge(lapsed)) == Refusal(record=inbox.record)
    assert sender.inboxes("kind") == []
    sender.now += 5 * SECOND
    assert [again.messages for again in sender.inboxes("kind")] == [inbox.messages]


def test_a_claimed_keeper_does_not_use_up_another_claim(sender):
    sender.apply(Post("kind", "first", b"", START - 1), Post("kind", "second", b""))
    assert [keys_of(sender.inboxes("kind", keepers=1)) for _ in range(3)] == [["first"], ["second"], []]


def test_only_an_ack_ends_a_claim_early(sender):
    sender.apply(Post("kind", "keeper", b""))
    assert sender.inboxes("kind")
    for write in (Put("keeper", b"state"), Delete("keeper")):
        assert sender.apply(write, claim=claim_keepers("kind")).keepers == []


def test_an_ack_deletes_exactly_the_messages_it_names(sender):
    sender.apply(*(Post("kind", "keeper", body) for body in (b"a", b"b", b"c")))
    (inbox,) = sender.inboxes("kind")
    for named, left in [(slice(0), [b"a", b"b", b"c"]), (slice(1, 2), [b"a", b"c"])]:
        sender.apply(acknowledge(replace(inbox, messages=inbox.messages[named]), b"state"))
        (inbox,) = sender.inboxes("kind")
        assert (bodies_of(inbox), inbox.record.value) == (left, b"state")
    sender.apply(acknowledge(inbox))
    sender.now += 60 * SECOND
    assert sender.inboxes("kind") == []


@pytest.mark.parametrize("retire", [False, True])
@pytest.mark.parametrize("arrives", ["earlier", "just before", "just after", "in the same change"])
def test_a_message_that_arrives_during_a_claim_outlives_the_ack(sender, retire, arrives):
    sender.apply(Post("kind", "keeper", b"first"))
    (inbox,) = sender.inboxes("kind")
    ack, post = acknowledge(inbox, b"state", retire=retire), Post("kind", "keeper", b"second", START - 1)
    exchanges = {
        "earlier": [[post], [ack]],
        "just before": [[post, ack]],
        "just after": [[ack, post]],
        "in the same change": [[(*ack, post)]],
    }
    for changes in exchanges[arrives]:
        sender.apply(*changes)
    (inbox,) = sender.inboxes("kind")
    assert (bodies_of(inbox), inbox.record.value) == ([b"second"], b"" if retire else b"state")


def test_a_keeper_can_be_acked_and_claimed_again_in_one_exchange(sender):
    (inbox,) = sender.apply(Post("kind", "keeper", b"first"), claim=claim_keepers("kind")).keepers
    change = (Ack("kind", "keeper", [inbox.messages[0].id]), Put("keeper", b"state", inbox.record.stamp))
    (inbox,) = sender.apply(change, Post("kind", "keeper", b"second"), claim=claim_keepers("kind")).keepers
    assert (bodies_of(inbox), inbox.record.value) == ([b"second"], b"state")


def test_ten_thousand_messages_come_in_order_an_inbox_at_a_time(sender):
    bodies = [b"%d" % number for number in range(10_001)]
    sender.apply(*(Post("kind", "keeper", body) for body in bodies))
    for start in range(0, len(bodies), MESSAGES_PER_INBOX):
        (inbox,) = sender.inboxes("kind")
        assert bodies_of(inbox) == bodies[start : start + MESSAGES_PER_INBOX]
        sender.apply(acknowledge(inbox))
    assert sender.inboxes("kind") == []


def test_messages_are_any_bytes(sender):
    bodies = [*awkward.BYTES, b"twice", b"twice", awkward.noise(2**20)]
    sender.apply(*(Post("kind", "keeper", body) for body in bodies))
    assert list(map(bodies_of, sender.inboxes("kind"))) == [bodies]


def test_kinds_and_keys_are_any_text(sender):
    keepers = [*zip(awkward.NAMES, reversed(awkward.NAMES), strict=True), tuple(map(awkward.longest_name, (0, 1)))]
    sender.apply(*(Post(kind, key, key.encode()) for kind, key in keepers))
    for kind, key in keepers:
        (inbox,) = sender.inboxes(kind)
        assert (inbox.kind, inbox.record.key, bodies_of(inbox)) == (kind, key, [key.encode()])
        sender.apply(acknowledge(inbox))


def test_next_due_is_no_later_than_a_keeper_can_be_claimed(sender):
    def next_due(*changes, **fields):
        return sender.apply(*changes, claim=claim_keepers("idle", "kind", **fields)).next_due

    assert next_due(Post("kind", "keeper", b"", -10), Post("kind", "keeper", b"", -500)) <= START + 10
    sender.now += 10
    assert next_due(keeper_timeout=100) <= START + 110
    assert next_due() <= START + 110
    sender.now += 100
    (inbox,) = sender.inboxes("kind")
    assert next_due(acknowledge(inbox)) <= START + 500
    assert next_due(Post("kind", "one", b""), Post("kind", "two", b""), keepers=1) <= sender.now


def test_next_due_is_in_the_future_when_no_keeper_can_be_claimed(sender):
    sender.apply(Post("kind", "claimed", b""), Post("kind", "finished", b""), Post("other kind", "foreign", b""))
    finished = max(sender.inboxes("kind"), key=lambda inbox: inbox.record.key)
    sender.apply(acknowledge(finished), Post("kind", "claimed", b""), Post("kind", "later", b"", -SECOND))
    assert sender.apply(claim=claim_keepers("kind")).next_due > START


def test_a_workers_claims_can_be_listed_and_ended_without_losing_a_message(sender):
    for worker, keys in {"dead": ["a", "b é", "done"], "alive": ["c"]}.items():
        sender.apply(*(Post("a kind", key, b"hello") for key in keys))
        inboxes = sender.apply(claim=Claim(worker, kinds=["a kind"], keepers=9)).keepers
        sender.apply(*(acknowledge(inbox) for inbox in inboxes if inbox.record.key == "done"))
    sender.apply(Post("a kind", "done", b"later", NEVER - 1), Post("a kind", "b é", b"later", NEVER - 1))
    assert sorted(sender.read(ClaimedKeepers("dead"))) == [("a kind", "a"), ("a kind", "b é")]
    assert sender.read(ClaimedKeepers("nobody")) == sender.inboxes("a kind") == []

    sender.apply(Ack("a kind", "a", []))
    assert sender.read(ClaimedKeepers("dead")) == [("a kind", "b é")]
    assert [(inbox.record.key, bodies_of(inbox)) for inbox in sender.inboxes("a kind")] == [("a", [b"hello"])]

    sender.now += 5 * SECOND
    assert sender.read(ClaimedKeepers("alive")) == [("a kind", "c")]
    assert len(sender.inboxes("a kind")) == 3
    assert sender.read(ClaimedKeepers("dead")) == sender.read(ClaimedKeepers("alive")) == []
