"""Filtering the audit log by actor, action and time, with and without its index."""

import random
from datetime import UTC, datetime, timedelta
from itertools import product

import pytest
from click.testing import CliRunner

import duly
from duly.cli.audit import audit
from duly.client.jobs.queries import records
from duly.features.audit import blocks, reading, sections
from duly.model.clock import SECOND, to_datetime
from duly.model.writes import Delete, Post, Put
from duly.runtime.procedures import Request

on_sqlite = pytest.mark.stores("sqlite")
DAY = 24 * 3600


@pytest.fixture
def app(url, namespace):
    with duly.App(url, namespace=namespace, audit=duly.Audit(keep=30 * DAY)) as app:
        yield app


def commit(app, *writes):
    app.core.client.batcher.call(Request(writes))


def stored(app, prefix):
    return app.core.client.run(records(blocks.PREFIX + prefix))


def record(app, events):
    """Chain these (instant, actor, action) events, in as few blocks as they fit."""
    lines = [blocks.encode(blocks.Event("", at, action, actor, "", "", None)) for at, actor, action in events]
    commit(app, Post(blocks.KIND, blocks.HEAD, b"\n".join(lines)))
    app.audit.entries(1)


def numbers(app, limit=10_000, **filters):
    page = app.audit.entries(limit, **filters)
    found = [entry.number for entry in page.entries]
    while page.next:
        page = app.audit.entries(limit, page.next, **filters)
        found += [entry.number for entry in page.entries]
    return found


def forget_the_index(app):
    """Leave the log as the first release would have written it."""
    head = app.core.client.run(blocks.current_head())
    head.indexed = 0
    index = stored(app, "by:") + stored(app, "section:")
    commit(app, Put(blocks.HEAD, blocks.encode(head)), *(Delete(each.key) for each in index))
    return index


@on_sqlite
def test_entries_are_filtered_by_person_action_and_time(app, jobs):
    began, job = jobs.now, app.send("add", delay=DAY)
    for actor, act in [("web:ada", app.pause), ("cli:ada", app.resume), ("web:adam", app.pause)]:
        jobs.advance(60)
        with app.audit.acting_as(actor):
            act("ada")
    with app.audit.acting_as("web:ada"):
        job.cancel()
    assert [numbers(app, actor=actor) for actor in ("web:ada", "ada", "web:", "ad")] == [
        [5, 2],
        [5, 3, 2],
        [5, 4, 2],
        [],
    ]
    assert [numbers(app, action=action) for action in ("queue.paused", "job", "paused")] == [[4, 2], [5, 1], []]
    assert numbers(app, since=began + timedelta(seconds=60), until=began + timedelta(seconds=180)) == [3, 2]
    assert numbers(app, actor="ada", action="queue", since=began + timedelta(seconds=61)) == [3]
    assert numbers(app, job=job.id, actor="ada") == [5]


def test_the_index_finds_what_a_scan_finds_though_clocks_disagree(app):
    rng, events = random.Random(1), []
    for size in (1, 1020, 2, 1, 700, 30, 600):  # blocks start on, just before and just after a section's start
        actors = rng.choices(["process:a-1", 'web:"é', "cli:bo", "web:bo", "bo"], [200, 1, 1, 2, 1], k=size)
        actions = rng.choices(["job.done", "jobs.retry_all", "queue.paused"], [60, 1, 1], k=size)
        times = [(len(events) + n + 2000 - 1500 * (rng.random() < 0.005)) * SECOND for n in range(size)]
        events += (batch := [*zip(times, actors, actions, strict=True)])
        record(app, batch)
    assert len(stored(app, "section:")) == 2

    actors = {None: None, '"é': {'web:"é'}, "bo": {"cli:bo", "web:bo", "bo"}, "web:": {'web:"é', "web:bo"}}
    actions = {None: None, "jobs": "jobs.retry_all", "queue.paused": "queue.paused"}
    for actor, action, (since, until) in product(actors, actions, [(1, 9000), (600, 2100), (3020, 3030)]):
        expected = [
            number
            for number, (at, who, what) in enumerate(events, 1)
            if (not actor or who in actors[actor]) and actions[action] in (None, what) and since <= at / SECOND < until
        ]
        filters = {"actor": actor, "action": action}
        filters |= {"since": to_datetime(since * SECOND), "until": to_datetime(until * SECOND)}
        assert numbers(app, **filters) == expected[::-1], filters
        assert numbers(app, len(expected) // 3 + 1, patience=0, **filters) == expected[::-1], filters


@pytest.fixture
def long_log(app, jobs):
    """9,000 entries, of which only the second is Ada's."""
    now = app.core.client.clock()
    record(app, [(now, "web:ada" if n == 2 else "process:a-1", "job.done") for n in range(1, 9001)])


@on_sqlite
def test_a_search_reads_only_the_blocks_that_match(app, long_log, monkeypatch):
    opened, matches = [], reading._matches
    monkeypatch.setattr(reading, "_matches", lambda *a: (a[1] and opened.append(a[0])) or matches(*a))
    assert numbers(app, actor="ada") == [2]
    assert opened == [8501, 1]  # the first is in the section that is not yet full


def test_a_log_with_no_index_is_searched_in_steps_and_gains_one(app, jobs, long_log):
    index = forget_the_index(app)
    first = app.audit.entries(actor="ada", patience=0)
    assert (first.entries, first.next, numbers(app, actor="ada", patience=0)) == ([], "8501", [2])
    app.pause("mail")
    jobs.advance(1)
    rebuilt = stored(app, "by:") + stored(app, "section:")
    assert [(each.key, each.value) for each in rebuilt] == [(each.key, each.value) for each in index]
    assert numbers(app, actor="ada") == [2] and app.audit.verify().ok


@on_sqlite
def test_a_damaged_entry_does_not_stop_the_index(app, jobs, long_log):
    forget_the_index(app)
    oldest = stored(app, "block:")[-1]
    commit(app, Put(oldest.key, oldest.value.replace(b"process:a-1", b'"', 1)))
    app.pause("mail")
    jobs.advance(1)
    assert (len(stored(app, "section:")), numbers(app, actor="ada")) == (9000 // sections.SIZE, [2])


def test_the_index_is_pruned_with_the_log(app, jobs, long_log):
    jobs.advance(31 * DAY)
    app.pause("mail")
    jobs.advance(1)
    assert (numbers(app, actor="ada"), numbers(app, action="queue")) == ([], [9001])
    assert stored(app, "by:") + stored(app, "section:") == []


@on_sqlite
def test_bad_filters_are_refused(app):
    now = datetime.now(UTC)
    for filters, cause in [
        ({"actor": ""}, "an actor is a name"),
        ({"action": 7}, "action must be a string"),
        ({"since": datetime(2030, 1, 1)}, "naive"),
        ({"until": "yesterday"}, "until must be a time"),
        ({"since": now, "until": now - timedelta(1)}, "Swap them"),
    ]:
        with pytest.raises(duly.InvalidOption, match=cause):
            app.audit.entries(**filters)


@on_sqlite
def test_the_command_filters_and_gives_times_with_their_zone(app, url, namespace):
    at = 1_000_000_000_123_456
    record(app, [(at, "web:ada", "queue.paused"), (at + SECOND, "web:bo", "queue.paused")])
    app.resume("mail")

    def listed(*options):
        return CliRunner().invoke(audit, ["list", "--url", url, "--namespace", namespace, *options]).output.splitlines()

    assert listed("--actor", "ada")[1].split()[:6] == [
        "1",
        "2001-09-09",
        "01:46:40.123",
        "UTC",
        "queue.paused",
        "web:ada",
    ]
    assert [row[0] for row in listed("--since", "2001-09-09T03:46:41+02:00", "--until", "1d")[1:]] == ["2"]
    assert [row[0] for row in listed("--action", "queue.resumed")[1:]] == ["3"]
    assert [row[0] for row in listed("--until", "2001-09-09 01:46:41.123 UTC")[1:]] == ["1"]
    assert listed("--actor", "cy") == ["No entries match."]
