"""Namespaces in one store share no jobs, records, receipts or notifications."""

import pytest

from duly.model.errors import InvalidOption
from duly.model.reads import Counts, JobsById, JobsInLane, Places, RecordsByPrefix
from duly.model.writes import ABSENT, Add, Post, Put
from duly.store.contract import Claim, Lane
from support.sender import claim, ids, insert, move, tagged


@pytest.mark.parametrize("suffix", ["x", "_jobs", "_records"])
def test_a_namespace_sees_nothing_of_one_whose_name_it_begins(connect, namespace, suffix):
    ours, theirs = connect(), connect(namespace=namespace + suffix)
    writes = insert(1, label="a"), insert(2, "done", due=1), Put("key", b"", ABSENT), Post("kind", "keeper", b"")
    reads = [
        *(JobsById(ids(1)), JobsInLane("ready", "mail", 10), tagged("label", "a")),
        *(Places("ready", "", 10), RecordsByPrefix("", 10), Counts()),
    ]
    before = theirs.apply(*writes, reads=reads).reads
    assert all(before)

    reply = ours.apply(prune=10, claim=Claim("worker", [Lane("ready", "mail")], 10, ["kind"], 10), reads=reads)
    assert (reply.pruned, reply.jobs, reply.keepers, reply.reads) == (0, [], [], [[]] * len(reads))
    ours.apply(*writes)
    assert theirs.apply(reads=reads).reads == before


def test_a_sender_is_remembered_in_each_namespace_apart(connect, namespace):
    ours, theirs = connect(), connect(namespace=f"{namespace}x")
    ours.apply(Add("added", 1))
    theirs.connection.exchange(ours.last)
    assert theirs.record("added").count == 1


def test_notifications_stay_in_their_namespace(connect, listen, namespace):
    work, results = listen("work"), listen("results")
    for number, sender in enumerate([connect(namespace=f"{namespace}x"), connect()]):
        (job,) = sender.apply(insert(number), reads=[JobsById(ids(number), watch=True)]).reads[0]
        sender.apply(move(job, "done"), wake=[job.id])
    for collector in (work, results):
        collector.wait_for(*ids(1))
        assert collector.notifications.isdisjoint(ids(0))


def test_the_longest_namespaces_differ_by_their_last_letter(connect, listen, namespace):
    for last in "ab":
        longest = namespace.ljust(39, "_") + last
        work = listen("work", longest)
        connect(namespace=longest).apply(insert(1), wake=["mail"])
        work.wait_for("mail")


def test_a_namespace_may_be_a_reserved_name_or_is_refused_at_once(connect):
    for name in ["order", "user", "public", "pg_jobs", "sqlite_jobs"]:
        try:
            sender = connect(namespace=name)
        except InvalidOption as error:  # a clear refusal, before any job is at stake, is acceptable too
            assert name in str(error)
        else:
            assert len(sender.apply(insert(1), claim=claim("mail")).jobs) == 1
