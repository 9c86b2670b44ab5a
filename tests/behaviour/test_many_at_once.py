"""Many jobs that end together share their commits, but no change grows without bound."""

import duly
from duly.client.jobs.coalescing import commit_coalesced
from duly.model.writes import Ack, Insert, Post
from support.jobs import counts
from support.leftovers import leftovers
from support.rows import watch_changes
from support.sender import insert


def turns_in(changes):
    return sum(type(write) is Ack for change in changes for write in change)


def test_coalesced_changes_are_cut_at_2000_jobs_and_a_refusal_keeps_its_index(app):
    """A worker with thousands of slots can have that many outcomes at once."""
    client = app.core.client
    changes_with_messages = [(insert(number), Post("kind", "key", b"line", coalesces=True)) for number in range(2010)]
    assert client.run(commit_coalesced(changes_with_messages[2005:2006])) == {}
    changes = watch_changes(app)
    assert list(client.run(commit_coalesced(changes_with_messages))) == [2005]
    assert [sum(type(write) is Insert for write in change) for change in changes] == [2000, 10, *[1] * 10]
    assert counts(app) == {"ready": 2010}


def test_jobs_that_miss_one_deadline_die_in_a_few_turns(app, jobs):
    ship = app.task(name="ship", urgency=duly.Urgency(max_priority=0, on_miss="dead"))(lambda: None)
    app.pause("default")
    app.enqueue_many([ship.using(deadline=5).bind()] * 300)
    changes = watch_changes(app)
    jobs.advance(6)
    assert [group.jobs for group in app.inspect.dead_groups()] == [300]
    assert turns_in(changes) < 30
    assert leftovers(app) == ["pause:default"]


def test_jobs_behind_an_open_breaker_die_in_a_few_turns(app, jobs, url, namespace):
    def declare(app, on_open):
        return app.task(name="call", retry=0, breaker=duly.Breaker("bank", failures=1, on_open=on_open))(lambda: 1 / 0)

    app.enqueue_many([declare(app, "wait").bind()] * 101)
    jobs.drain()
    assert counts(app) == {"dead": 1, "held": 100}
    with duly.App(url, namespace=namespace) as deployed, deployed.testing(url, now=jobs.now) as later:
        declare(deployed, "dead")
        changes = watch_changes(deployed)
        later.drain()
    assert sorted(group.jobs for group in app.inspect.dead_groups()) == [1, 100]
    assert turns_in(changes) < 10
