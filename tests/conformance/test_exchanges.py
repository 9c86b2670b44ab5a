"""The parts of one exchange apply in order, and each change applies whole or not at all."""

from msgspec.structs import replace

from duly.model.clock import SECOND, system_clock
from duly.model.reads import Counts, JobsById, JobsInLane, RecordsByKey, RecordsByPrefix
from duly.model.rows import Count
from duly.model.writes import ABSENT, Ack, Add, Check, Delete, Post, Put, Refusal, Remove
from duly.store.contract import Claim, Lane
from support.sender import START, claim, ids, ids_of, insert, job_id, move

MANY = 10_000


def test_an_empty_exchange_tells_the_time(sender):
    reply = sender.exchange()
    assert (reply.now, reply.refusals, reply.reads, reply.jobs, reply.keepers, reply.pruned) == (
        START,
        {},
        [],
        [],
        [],
        0,
    )


def test_the_store_has_a_clock_of_its_own(sender):
    sender.now = None
    before = system_clock()
    reply = sender.apply(insert(1, "scheduled", due=-60 * SECOND), Put("key", b"", expires=-60 * SECOND))
    assert before - SECOND <= reply.now <= system_clock() + SECOND
    assert sender.job(1).due == sender.record("key").expires == reply.now + 60 * SECOND


def test_changes_succeed_or_fail_independently(sender):
    job = sender.stored(insert(2))
    reply = sender.exchange(insert(1), insert(2), insert(3), Check("missing", 5), Put("key", b"value"))
    assert reply.refusals == {1: Refusal(job=replace(job, body=None)), 3: Refusal()}
    assert sender.lane("ready", "mail") == ids(1, 2, 3)
    assert sender.record("key").value == b"value"


def test_a_change_applies_whole_or_not_at_all(sender):
    sender.apply(insert(1), insert(2), Put("doomed", b""), Post("kind", "keeper", b"first"))
    (inbox,) = sender.inboxes("kind")
    writes = (
        *(move(sender.job(1), "done"), Remove(sender.job(2)), insert(3)),
        *(Put("put", b""), Add("added", 1), Delete("doomed"), Post("kind", "other keeper", b"second")),
        *(Put("keeper", b"state", inbox.record.stamp), Ack("kind", "keeper", [inbox.messages[0].id])),
    )
    everything = [JobsById(ids(1)), JobsById(ids(2)), JobsById(ids(3)), RecordsByPrefix("", 10), Counts()]
    before = sender.apply(reads=everything).reads
    for position in range(len(writes) + 1):
        assert sender.refusal((*writes[:position], Check("missing", 5), *writes[position:])) == Refusal(write=position)
        assert sender.apply(reads=everything).reads == before
        assert sender.inboxes("kind") == []

    sender.apply(writes)
    assert sender.counts() == {("mail", "send", "done"): 1, ("mail", "send", "ready"): 1}
    assert [record.key for record in sender.read(RecordsByPrefix("", 10))] == ["added", "keeper", "put"]
    assert [inbox.record.key for inbox in sender.inboxes("kind")] == ["other keeper"]


def test_a_refusal_names_the_first_guard_that_failed(sender):
    sender.apply(insert(1), Put("key", b"value"))
    job, record = replace(sender.job(1), body=None), sender.record("key")
    assert sender.refusal((insert(2), insert(1), Check("key", ABSENT))) == Refusal(write=1, job=job)
    assert sender.refusal((insert(2), Check("key", ABSENT), insert(1))) == Refusal(write=1, record=record)


def test_a_job_and_a_record_may_have_the_same_name(sender):
    sender.apply(insert(1), Put(job_id(1), b"value", ABSENT))
    assert (sender.job(1).body, sender.record(job_id(1)).value) == (b"body", b"value")


def test_changes_come_first_then_pruning_then_the_claim_then_the_reads(sender):
    reply = sender.apply(
        insert(1, "scheduled"),
        insert(2, "done", due=START - 1),
        Put("key", b"value"),
        Post("kind", "keeper", b"message"),
        prune=10,
        claim=Claim("worker", [Lane("ready", "mail")], 10, ["kind"], 10),
        reads=[JobsById(ids(1, 2), bodies=True), RecordsByKey(["keeper"]), RecordsByKey(["key"]), Counts()],
    )
    (job,), (inbox,) = reply.jobs, reply.keepers
    assert reply.pruned == 1
    assert reply.reads[:2] == [[job], [inbox.record]]
    assert reply.reads[3] == [Count("mail", "send", "running", 1)]
    assert reply.reads[2][0].stamp == sender.last.stamp
    assert job.stamp == inbox.record.stamp == sender.last.stamp + 1


def test_a_job_can_be_handed_back_and_claimed_in_one_exchange(sender):
    (job,) = sender.apply(insert(1), claim=claim("mail")).jobs
    (again,) = sender.apply(move(job, "ready", notes=b"back"), claim=claim("mail", worker_id="next")).jobs
    assert again == replace(job, place="next", notes=b"back", stamp=sender.last.stamp + 1)
    assert sender.counts() == {("mail", "send", "running"): 1}


def test_ten_thousand_jobs_pass_through_each_kind_of_write_in_one_exchange(sender):
    all_ids = ids(*range(MANY))
    inserts = [insert(number, label="bulk") for number in range(MANY)]
    sender.apply(*inserts)
    assert sorted(sender.exchange(*inserts).refusals) == list(range(MANY))
    jobs = sender.take("mail", limit=MANY)
    assert ids_of(jobs) == all_ids
    assert sorted(ids_of(sender.read(JobsById(all_ids, watch=True)))) == all_ids
    sender.apply(tuple(move(job, "done") for job in jobs))
    assert sender.counts() == {("mail", "send", "done"): MANY}
    sender.apply(*map(Remove, sender.read(JobsInLane("done", "mail", MANY))))
    assert sender.counts() == {}


def test_ten_thousand_records_pass_through_each_kind_of_write_in_one_exchange(sender):
    keys = [f"key {number:05}" for number in range(MANY)]
    sender.apply(*(Put(key, b"value", ABSENT) for key in keys))
    sender.apply(tuple(Add(key, 1, cap=1) for key in keys))
    records = sender.read(RecordsByPrefix("key", MANY))
    assert [(record.key, record.count) for record in records] == [(key, 1) for key in keys]
    assert len(sender.read(RecordsByKey(keys))) == MANY
    sender.apply(*(Delete(record.key, record.stamp) for record in records))
    assert sender.read(RecordsByKey(keys)) == []
