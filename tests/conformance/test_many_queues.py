"""Counts, promotion and pruning find their queues without visiting the others."""

import pytest

from duly.model.reads import ALL_QUEUES, Counts, JobsById
from duly.model.rows import Count
from duly.model.writes import Remove
from support.sender import claim, ids, insert, move


@pytest.fixture(params=[False, True], ids=["at once", "after upkeep"])
def catch_up(request, sender, connect):
    """A function that makes the store catch up on counting that it has put off. A new sender's pruning does that."""

    def catch_up():
        if request.param:
            connect().apply(prune=1, now=1)

    return catch_up


def test_counts_of_some_queues_and_the_totals(sender, catch_up):
    sender.apply(*(insert(n, queue=f"q{n % 100}", task="st"[n // 200]) for n in range(300)))
    catch_up()
    first, _ = sender.take("q1", limit=2)
    sender.apply(move(first, "done"), Remove(sender.job(201)), insert(300, queue="q10"))
    catch_up()
    assert sender.read(Counts(["q1", "none", "q1"])) == [Count("q1", "s", "done", 1), Count("q1", "s", "running", 1)]
    assert [(count.queue, count.task, count.state, count.jobs) for count in sender.read(Counts([ALL_QUEUES]))] == [
        (ALL_QUEUES, "s", "done", 1),
        (ALL_QUEUES, "s", "ready", 198),
        (ALL_QUEUES, "s", "running", 1),
        (ALL_QUEUES, "send", "ready", 1),
        (ALL_QUEUES, "t", "ready", 99),
    ]
    assert sender.read(Counts([])) == []
    assert sum(sender.counts().values()) == 300


def test_a_claim_names_the_queues_in_which_it_promoted_jobs(sender):
    sender.apply(*(insert(n, "scheduled", queue=queue) for n, queue in enumerate("abb")))
    sender.apply(insert(3, "scheduled", queue="later", due=-10))
    assert sorted(sender.apply(claim=claim(limit=0)).promoted) == ["a", "b"]
    assert sender.apply(claim=claim(limit=0)).promoted == []


def test_pruning_follows_jobs_as_their_due_times_change(sender, catch_up):
    sender.apply(*(insert(n, "done", queue=f"q{n // 2}", due=-100 * (1 + n % 2)) for n in range(200)))
    catch_up()
    sender.apply(move(sender.job(1), "done", due=-10), move(sender.job(2), "done", due=-1000))
    catch_up()
    for pause, pruned in (5, 0), (10, 1), (100, 99), (100, 99), (1000, 1):
        sender.now += pause
        assert sender.apply(prune=1000).pruned == pruned
        catch_up()
    assert sender.read(JobsById(ids(*range(200)))) == sender.read(Counts([ALL_QUEUES])) == []
