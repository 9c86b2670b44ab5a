"""Pruning deletes finished jobs past their due time and expired records, and nothing else."""

from duly.model.clock import NEVER
from duly.model.reads import Places, RecordsByPrefix
from duly.model.rows import FINISHED
from duly.model.writes import Add, Post, Put
from support.sender import START, bodies_of, claim, ids, insert, move, tagged


def test_a_finished_job_is_pruned_once_past_its_due_and_leaves_no_trace(sender):
    finished = sorted(FINISHED)
    sender.apply(*(insert(n, state, queue=f"q{n}", due=-10, label="a") for n, state in enumerate(finished)))
    assert sender.apply(prune=10, now=START + 9).pruned == 0
    sender.now += 11
    assert sender.apply(prune=10).pruned == 3
    assert [sender.job(number) for number in range(3)] == [None] * 3
    assert sender.counts() == {}
    assert sender.apply(reads=[Places(state, "", 10) for state in finished]).reads == [[]] * 3
    sender.apply(insert(0))
    assert sender.read(tagged("label", "a")) == []


def test_nothing_is_pruned_unasked(sender):
    sender.apply(insert(1, "done", due=1))
    assert sender.apply(insert(2), claim=claim("mail")).pruned == 0
    assert sender.lane("done", "mail") == ids(1)


def test_nothing_unfinished_or_unexpired_is_pruned_however_old(sender):
    sender.apply(insert(1, due=1), claim=claim("mail"))
    sender.apply(*(insert(n, state, due=1) for n, state in enumerate(["scheduled", "held", "ready"], 2)))
    sender.apply(insert(5, "dead", due=NEVER), Put("put", b""), Add("added", 1), Post("kind", "keeper", b"old", 1))
    counts = sender.counts()
    sender.now = NEVER - 10**9
    assert sender.apply(prune=100).pruned == 0
    assert sender.counts() == counts
    assert len(sender.read(RecordsByPrefix("", 10))) == 2
    assert list(map(bodies_of, sender.inboxes("kind"))) == [[b"old"]]


def test_a_retried_job_or_a_renewed_record_is_not_pruned(sender):
    retried, kept = sender.stored(insert(1, "dead", due=-10)), sender.stored(insert(2, "dead", due=-10))
    sender.apply(Put("renewed", b"", expires=-10), Put("recreated", b"", expires=-10))
    sender.apply(move(retried, "ready"), move(kept, "dead", due=-100), Put("renewed", b""))
    sender.now += 20
    assert sender.apply(Add("recreated", 1), prune=10).pruned == 0
    assert sender.counts() == {("mail", "send", "ready"): 1, ("mail", "send", "dead"): 1}
    assert len(sender.read(RecordsByPrefix("", 10))) == 2


def test_an_expired_record_is_pruned_but_not_the_messages_under_its_key(sender):
    sender.apply(Put("keeper", b"", expires=-10), Add("added", 1, expires=-10), Post("kind", "keeper", b"kept"))
    assert sender.apply(prune=10, now=START + 9).pruned == 0
    sender.now += 10
    assert [sender.apply(prune=10).pruned for _ in range(2)] == [2, 0]
    assert list(map(bodies_of, sender.inboxes("kind"))) == [[b"kept"]]


def test_the_limit_holds_for_all_jobs_together_and_again_for_records(sender):
    states = sorted(FINISHED)
    sender.apply(*(insert(number, states[number % 3], queue=f"q{number % 2}", due=-1) for number in range(10)))
    sender.apply(*(Put(f"key {number}", b"", expires=-1) for number in range(5)))
    sender.now += 2
    rounds = [(sender.apply(prune=4).pruned, sum(sender.counts().values())) for _ in range(4)]
    assert rounds == [(4 + 4, 6), (4 + 1, 2), (2, 0), (0, 0)]


def test_ten_thousand_of_each_are_pruned_at_once(sender):
    sender.apply(*(insert(number, "done", due=-1, label="a") for number in range(10_000)))
    sender.apply(*(Put(f"key {number}", b"", expires=-1) for number in range(10_000)))
    sender.now += 2
    assert sender.apply(prune=10_000).pruned == 20_000
    assert sender.counts() == {}
