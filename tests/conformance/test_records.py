"""Records keep values and counters under their guards, until they expire."""

import pytest

from duly.model.clock import NEVER, NOW
from duly.model.reads import RecordsByKey, RecordsByPrefix
from duly.model.rows import Record
from duly.model.writes import ABSENT, ANY, Add, Check, Delete, Put, Refusal
from support import awkward
from support.sender import START, insert

guarded_writes = pytest.mark.parametrize(
    "guarded", [lambda key, expect: Put(key, b"new", expect), Delete, Check], ids=["put", "delete", "check"]
)


def test_a_put_sets_the_value_and_the_expiry_and_zeroes_the_counter(sender):
    sender.apply(Add("key", 3))
    for when, expires in [(-10, START + 10), (START + 20, START + 20), (NEVER, NEVER)]:
        sender.apply(Put("key", b"%d" % when, expires=when))
        stamp = sender.last.stamp
        assert sender.record("key") == Record("key", stamp, expires, 0, b"%d" % when)


@guarded_writes
def test_a_guard_passes_with_the_stamp_or_with_any(sender, guarded):
    sender.apply(Put("one", b"old"), Put("two", b"old"))
    sender.apply(guarded("one", sender.last.stamp), guarded("two", ANY))
    after = {Put: [b"new"] * 2, Delete: [], Check: [b"old"] * 2}[type(guarded("one", ANY))]
    assert [record.value for record in sender.read(RecordsByKey(["one", "two"]))] == after


@guarded_writes
def test_a_guard_that_fails_tells_what_is_there(sender, guarded):
    sender.apply(Put("key", b"old", expires=-10))
    record = sender.record("key")
    for expect in (ABSENT, record.stamp - 1, record.stamp + 1):
        assert sender.refusal(guarded("key", expect)) == Refusal(record=record)
    assert sender.record("key") == record


@guarded_writes
@pytest.mark.parametrize("gone", ["deleted", "expired"])
def test_a_record_that_is_gone_is_absent_to_guards(sender, guarded, gone):
    sender.apply(Put("one", b"old", expires=-10), Put("two", b"old", expires=-10))
    stamp = sender.last.stamp
    if gone == "deleted":
        sender.apply(Delete("one"), Delete("two"))
    else:
        sender.now += 10
    assert sender.refusal(guarded("one", stamp)) == Refusal(record=None)
    sender.apply(guarded("one", ABSENT), guarded("two", ANY), guarded("never there", ABSENT))


def test_a_single_job_and_its_new_record_are_stored_together_or_not_at_all(sender):
    sender.apply((insert(1), Put("key", b"one", ABSENT, -10)))
    record = Record("key", sender.last.stamp, START + 10, 0, b"one")
    assert sender.connection.exchange(sender.last).refusals == {}
    assert sender.refusal((insert(2), Put("key", b"two", ABSENT))) == Refusal(1, record=record)
    assert sender.refusal((insert(1), Put("other", b"", ABSENT))).write == 0
    assert sender.read(RecordsByPrefix("", 10)) == [record]
    sender.now += 10
    sender.apply((insert(2), Put("key", b"two", ABSENT)))
    assert sender.apply(prune=10).pruned == 0
    assert sender.read(RecordsByPrefix("", 10))[0].value == b"two"
    assert sender.counts() == {("mail", "send", "ready"): 2}


def test_a_check_writes_nothing(sender):
    sender.apply(Put("key", b"value"))
    record = sender.record("key")
    sender.apply(Check("key", record.stamp), Check("other", ABSENT))
    assert sender.read(RecordsByPrefix("", 10)) == [record]


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize("holds", [True, False])
def test_many_changes_may_repeat_a_check(sender, exists, holds):
    sender.apply(Put("key" if exists else "other", b"value"))
    check = Check("key", sender.last.stamp if exists == holds else ABSENT)
    before = sender.read(RecordsByKey(["key"]))
    reply = sender.exchange(*((Put(f"new {number}", b""), check) for number in range(3)), check, check)
    assert sorted(reply.refusals) == ([] if holds else [0, 1, 2, 3, 4])
    assert len(sender.read(RecordsByPrefix("new", 10))) == 3 * holds
    assert sender.read(RecordsByKey(["key"])) == before


def test_a_record_is_absent_to_reads_from_the_instant_it_expires(sender):
    sender.apply(Put("key", b"value", expires=-10), Put("expired", b"value", expires=NOW))
    reads = [RecordsByKey(["key", "expired"]), RecordsByPrefix("", 10)]
    record = Record("key", sender.last.stamp, START + 10, 0, b"value")
    assert sender.apply(reads=reads, now=START + 9).reads == [[record], [record]]
    assert sender.apply(reads=reads, now=START + 10).reads == [[], []]


def test_an_add_sets_the_expiry_only_if_it_creates_the_record(sender):
    sender.apply(Add("key", 2, expires=-10))
    sender.apply(Add("key", -5, expires=-99))
    stamp = sender.last.stamp
    assert sender.record("key") == Record("key", stamp, START + 10, -3)


def test_an_add_keeps_the_value(sender):
    sender.apply(Put("key", b"value"))
    sender.apply(Add("key", 1, expires=-10))
    stamp = sender.last.stamp
    assert sender.record("key") == Record("key", stamp, NEVER, 1, b"value")


@pytest.mark.parametrize("cap", [None, 5])
def test_an_expired_counter_starts_again(sender, cap):
    sender.apply(Put("key", b"old", expires=-10))
    sender.apply(Add("key", 5))
    sender.now += 10
    sender.apply(Add("key", 2, cap, expires=-7))
    stamp = sender.last.stamp
    assert sender.record("key") == Record("key", stamp, START + 17, 2)


def test_a_counter_reaches_its_cap_and_does_not_pass_it(sender):
    assert sender.refusal(Add("key", 1, cap=0)) == sender.refusal(Add("key", 4, cap=3)) == Refusal(record=None)
    assert sender.record("key") is None
    sender.apply(Add("key", 2, cap=3))
    record = sender.record("key")
    assert sender.refusal(Add("key", 2, cap=3)) == sender.refusal(Add("key", -1, cap=0)) == Refusal(record=record)
    sender.apply(Add("key", 1, cap=3))
    assert sender.record("key").count == 3


def test_adds_without_a_cap_may_share_a_record_and_an_exchange(sender):
    for total in (111, 222):
        refused = (Add("key", 1000), Check("missing", 5))
        assert list(sender.exchange(Add("key", 1), refused, (Add("key", 10), Add("key", 100))).refusals) == [1]
        assert sender.record("key").count == total


def test_a_counter_that_returns_to_zero_still_exists(sender):
    sender.apply(Add("key", 1), Add("key", -1))
    assert sender.record("key").count == 0


def test_a_large_counter_is_exact(sender):
    cap = 2**53 - 2
    sender.apply(Add("key", cap - 1))
    sender.apply(Add("key", 1, cap))
    assert sender.refusal(Add("key", 1, cap)).record.count == cap


def test_values_are_any_bytes(sender):
    for value in [*awkward.BYTES, awkward.noise(2**20)]:
        sender.apply(Put("key", value))
        assert sender.record("key").value == value
        assert sender.refusal(Check("key", ABSENT)).record.value == value


def test_keys_are_any_text(sender):
    keys = [*awkward.NAMES, awkward.longest_name(0)]
    sender.apply(*(Put(key, key.encode(), ABSENT) for key in keys))
    for key in keys:
        assert sender.record(key).value == key.encode()
        sender.apply(Delete(key))
    assert sender.read(RecordsByKey(keys)) == []
