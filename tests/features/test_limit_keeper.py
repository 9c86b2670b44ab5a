"""What the keeper of a limit does with its inbox, and how much work that takes."""

import random
from collections import Counter, defaultdict

import pytest

import duly
from duly import Limit, Rate
from duly.model.writes import Post
from duly.runtime.procedures import Request
from support.jobs import counts
from support.leftovers import leftovers


@pytest.fixture
def turns(app):
    """Every turn that a limit's keeper takes."""
    keepers, taken = app.core.hooks.keepers, []
    keep = keepers["limit"]

    def watched(turn):
        taken.append(turn)
        return keep(turn)

    keepers["limit"] = watched
    return taken


def test_repeated_and_stray_messages_free_nothing(app, jobs, turns):
    work = app.task(lambda: None, name="work", limit=Limit(concurrency=2))
    for delay in (0, 0, 1):
        work.using(delay=delay).enqueue()
    jobs.advance(1)
    app.pause("default")
    handles = app.enqueue_many(work.bind() for _ in range(5))
    tomorrow = work.using(delay=86400).enqueue()
    jobs.drain()
    handles[0].cancel()
    jobs.drain()
    before = counts(app)
    assert (before["ready"], before["held"]) == (2, 2)

    strays = [b"left 7 done", b"left x", b"due \xff", b"due " + tomorrow.id.encode(), b"due " + handles[1].id.encode()]
    bodies = [message.body for turn in turns for message in turn.messages] + strays

    def post():
        yield Request([Post("limit", turns[0].key, body) for body in bodies])

    app.core.client.run(post())
    jobs.drain()
    assert {message.body for message in turns[-1].messages} == set(bodies)
    assert counts(app) == before


def test_a_turn_is_no_larger_for_a_large_limit_and_backlog(app, jobs, turns):
    work = app.task(lambda: None, name="work", limit=Limit(concurrency=2000))
    app.pause("default")
    handles = app.enqueue_many(work.bind() for _ in range(4000))
    jobs.drain()
    turns.clear()
    handles[5].cancel()
    jobs.drain()
    assert counts(app) == {"ready": 2000, "held": 1999, "cancelled": 1}
    assert sum(len(turn.writes) for turn in turns) <= 3
    assert max(len(turn.state) for turn in turns) < 400


@pytest.mark.parametrize("limit", [Limit(concurrency=1), Limit(rate=Rate(1, per=60))], ids=["concurrency", "rate"])
def test_a_permit_does_not_wait_behind_arrivals(app, jobs, turns, limit):
    flood = []

    @app.task(limit=limit)
    def work(first: bool) -> None:
        if first:
            flood.extend(app.enqueue_many(work.bind(False) for _ in range(2500)))
            app.pause("default")
            jobs.instant += 60_000_000
            turns.clear()

    work.enqueue(True)
    jobs.drain()
    line = app.get(flood[-1].id).line
    first = next(turn for turn in turns if turn.key == line)
    assert any(message.body.startswith(b"left") for message in first.messages)


def test_waves_of_keys_leave_the_store_as_it_was(app, jobs):
    @app.task(
        limit=[Limit(ordered=True, by="key"), Limit(rate=Rate(2, per=1), by="key"), Limit(concurrency=50)], keep=1
    )
    def work(key: int) -> None: ...

    for wave in range(2):
        app.enqueue_many(work.bind(wave * 100 + number % 25) for number in range(75))
        assert jobs.advance(10) == 75
        assert (counts(app), leftovers(app)) == ({}, [])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_a_random_workload_passes_no_limit_and_breaks_no_order(app, jobs, seed):
    dice, shared = random.Random(seed), Limit(concurrency=3, rate=Rate(5, per=4), name="shared")
    retry = duly.Retry(2, base=2, jitter=0)
    starts, runs, keys, handles = defaultdict(list), defaultdict(list), {}, []

    def check():
        through = [keys[job.id] for state in ("ready", "running") for job in app.jobs(state=state)]
        assert len(through) <= 3
        assert all(count <= (1 if task == "strict" else 2) for (task, _), count in Counter(through).items())

    def handler(key: int, number: int) -> None:
        job = duly.current()
        starts["shared"].append(jobs.now.timestamp())
        starts[job.task, key].append(jobs.now.timestamp())
        runs[job.task, key].append(number)
        fate = dice.random()
        if fate < 0.3:
            raise dice.choice([ValueError(), ValueError(), duly.Abort("no"), duly.Snooze(0), duly.Snooze(3)])
        if fate < 0.35:
            app.cancel(job.id)

    strict = app.task(handler, name="strict", retry=retry, limit=[shared, Limit(ordered=True, by="key")])
    loose = app.task(
        handler, name="loose", retry=retry, limit=[Limit(concurrency=2, rate=Rate(2, 3), by="key"), shared]
    )
    for number in range(120):
        action, task, key = dice.random(), dice.choice([strict, loose]), dice.randrange(3)
        if action < 0.6 or not handles:
            delay = dice.choice([0, 0, 3]) if task is loose else 0
            options = {"priority": dice.randrange(3), "delay": delay, "queue": dice.choice(["default", "flaky"])}
            handles.append(task.using(**options).enqueue(key, number))
            keys[handles[-1].id] = task.name, key
        elif action < 0.72:
            id = dice.choice(handles[-10:]).id
            may_retry = keys[id][0] == "loose" or getattr(app.get(id), "state", None) == "scheduled"
            dice.choice([app.cancel, app.remove] + [app.retry] * 2 * may_retry)(id)
        elif action < 0.8:
            dice.choice([app.pause, app.resume])("flaky")
        else:
            jobs.advance(dice.choice([0, 1, 2, 5]))
            check()
    app.resume("flaky")
    jobs.advance(1000)

    assert len(starts["shared"]) > 50
    assert leftovers(app) == []
    for name, times in starts.items():
        if name == "shared" or name[0] == "loose":
            count, per = (5, 4) if name == "shared" else (2, 3)
            assert all(later - earlier > per - 1e-3 for earlier, later in zip(times, times[count:], strict=False))
        else:
            assert runs[name] == sorted(runs[name])
