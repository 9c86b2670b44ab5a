"""Listeners receive notifications after their commit, or learn that they may have missed some."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from duly.model.reads import JobsById
from duly.model.rows import FINISHED
from duly.model.writes import Check, Delete, Put, Remove
from duly.store.contract import ANYTHING, BROADCAST, WAITER_KEY
from support import awkward
from support.sender import ids, insert, job_id, move


@pytest.fixture(params=["work", "results"])
def listener(request, store):
    with closing(store.listener(request.param)) as listener:
        yield listener


def flush_results(sender, results):
    """Send one more notification and wait for it, so that all earlier ones have been received."""
    (last,) = sender.apply(insert(999), reads=[JobsById(ids(999), watch=True)]).reads[0]
    sender.apply(Remove(last))
    results.wait_for(last.id)
    results.notifications.remove(last.id)


def test_a_listener_first_says_that_it_may_have_missed_anything(listener):
    assert listener.wait() == [ANYTHING]


def test_an_interrupt_before_the_first_wait_ends_every_wait(listener):
    listener.interrupt()
    assert [listener.wait(), listener.wait()] == [[], []]


def test_an_interrupt_from_another_thread_ends_this_wait_and_all_later_ones(listener, sender):
    listener.wait()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(lambda: set(itertools.chain.from_iterable(iter(listener.wait, []))))
        try:
            with pytest.raises(TimeoutError):
                waiting.result(timeout=0.1)
        finally:
            listener.interrupt()
        assert waiting.result() <= {ANYTHING}
    sender.apply(wake=["mail"])
    assert listener.wait() == []


def test_an_interrupt_may_come_after_the_close(listener):
    listener.wait()
    listener.close()
    listener.interrupt()
    assert listener.wait() == []


def test_every_listener_gets_each_notification_each_time(sender, listen):
    collectors = [listen("work"), listen("work")]
    for changes in ([insert(1)], [], [Check("missing", 5)]):
        sender.exchange(*changes, wake=["mail", "reports"])
        for collector in collectors:
            collector.wait_for("mail", "reports")
            collector.notifications.clear()


def test_an_announcement_reaches_every_listener_for_results_and_no_worker(sender, listen):
    collectors, work = [listen("results"), listen("results")], listen("work")
    for changes in ([insert(1)], [Put("page", b"")], []):
        sender.exchange(*changes, announce=["one", "two"])
        for collector in collectors:
            collector.wait_for("one", "two")
            collector.notifications.clear()
    sender.apply(wake=["mail"])
    work.wait_for("mail")
    assert work.notifications <= {"mail", ANYTHING}


def test_notifications_that_come_between_two_waits_are_not_lost(store, sender):
    with closing(store.listener("work")) as listener:
        listener.wait()
        sender.apply(wake=["mail"])
        assert {"mail", ANYTHING} & set(listener.wait())


def test_a_notification_comes_after_its_commit(store, sender, connect):
    observer = connect()
    with closing(store.listener("work")) as listener, ThreadPoolExecutor() as pool:
        listener.wait()
        sending = pool.submit(sender.apply, *map(insert, range(2000)), wake=["mail"])
        while "mail" not in listener.wait():
            pass
        assert observer.counts() == {("mail", "send", "ready"): 2000}
        sending.result()


def test_notifications_are_any_text(sender, listen):
    work = listen("work")
    notifications = [*awkward.NAMES, awkward.longest_name(0)]
    sender.apply(wake=notifications)
    work.wait_for(*notifications)
    assert work.notifications - {ANYTHING} == set(notifications) - {ANYTHING}


def test_a_flood_of_notifications_arrives_or_is_reported_as_missed(sender, listen):
    work = listen("work")
    notifications = [awkward.longest_name(seed) for seed in range(200)]
    sender.apply(wake=notifications)
    work.wait_for_or_gap(*notifications)


@pytest.mark.parametrize("outcome", [*sorted(FINISHED), "removed"])
def test_a_watched_job_sends_a_notification_when_it_ends(sender, connect, listen, outcome):
    results = listen("results")
    job = sender.stored(insert(1))
    (watched,) = connect().read(JobsById([job.id], bodies=True, watch=True))
    assert watched == sender.job(1) == job
    sender.apply(Remove(job) if outcome == "removed" else move(job, outcome))
    results.wait_for(job.id)


def test_a_watch_lasts_through_moves_and_claims_which_send_no_notification(sender, listen):
    results = listen("results")
    (job,) = sender.apply(insert(1, "held"), reads=[JobsById(ids(1), watch=True)]).reads[0]
    sender.apply(move(job, "scheduled", body=b"new"))
    (claimed,) = sender.take("mail")
    sender.refusal(move(job, "done"))
    sender.apply(move(claimed, "ready"))
    (claimed,) = sender.take("mail")
    flush_results(sender, results)
    assert job.id not in results.notifications
    sender.apply(move(claimed, "done"))
    results.wait_for(job.id)


def test_a_job_that_nobody_watches_sends_no_notification(sender, listen):
    results = listen("results")
    sender.apply(move(sender.stored(insert(1)), "done"))
    flush_results(sender, results)
    assert job_id(1) not in results.notifications


def test_a_flood_of_results_arrives_or_is_reported_as_missed(sender, listen):
    results = listen("results")
    watched = ids(*range(3000))
    jobs = sender.apply(*map(insert, range(3000)), reads=[JobsById(watched, watch=True)]).reads[0]
    sender.apply(*(move(job, "done") for job in jobs))
    results.wait_for_or_gap(*watched)


def test_the_channels_are_separate(sender, listen):
    work, results = listen("work"), listen("results")
    sender.apply(wake=["first"])
    flush_results(sender, results)
    sender.apply(wake=["last"])
    work.wait_for("last")
    assert "first" not in results.notifications
    assert job_id(999) not in work.notifications


def heard_by(sender, collectors, *changes, wake):
    """Make an exchange, and return the names of the collectors that get its first notification."""
    sender.apply(*changes, wake=wake)
    sender.apply(wake=[last := f"{BROADCAST}after {wake[0]}"])
    for collector in collectors.values():
        collector.wait_for(last)
    return {name for name, collector in collectors.items() if wake[0] in collector.notifications}


@pytest.fixture
def waiters(sender, listen):
    """Two groups of waiters, whose first are `b` and `d`, and a listener that is no waiter."""
    keys = ["mail:1:a", "mail:0:b", "mail:0:c", "mail2:9:d", "mail2:9:e"]
    sender.apply(*(Put(WAITER_KEY + key, b"") for key in keys), Put("waiter", b""), Put("waiter;", b""))
    return {name: listen("work", waiter=name) for name in [*"abcde", ""]}


def test_only_the_first_waiter_of_each_group_is_notified(sender, waiters):
    assert heard_by(sender, waiters, wake=["jobs urgent!"]) == {"b", "d", ""}


def test_the_first_waiter_is_chosen_after_the_writes_of_the_same_exchange(sender, waiters):
    moved = Delete(WAITER_KEY + "mail:0:b"), Put(WAITER_KEY + "mail:9:b", b"")
    assert heard_by(sender, waiters, *moved, wake=["jobs mail"]) == {"c", "d", ""}


@pytest.mark.parametrize("wake", [["!stop"], ["jobs mail", "!burst"]])
def test_a_broadcast_takes_its_exchanges_notifications_to_every_waiter(sender, waiters, wake):
    assert heard_by(sender, waiters, wake=wake) == waiters.keys()


def test_an_expired_waiter_is_passed_over_once_it_is_pruned(sender, waiters):
    sender.apply(Put(WAITER_KEY + "mail:0:b", b"", expires=1))
    sender.apply(prune=10)
    assert heard_by(sender, waiters, wake=["jobs mail"]) == {"c", "d", ""}
