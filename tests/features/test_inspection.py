"""`app.inspect`: pages of jobs, queues, dead groups and bulk actions."""

import msgspec
import pytest

import duly
from duly.client.jobs import dead_groups, queries
from duly.client.search import job_search, lane_merge
from duly.features.inspection import pages
from duly.model.reads import RARE
from support.jobs import counts
from support.rows import damage


def all_pages(app, limit=7, **filters):
    found, after = [], None
    while True:
        page = app.inspect.page(limit, after, **filters)
        assert len(page.jobs) <= limit
        found += [job.id for job in page.jobs]
        if (after := page.next) is None:
            return found


@pytest.fixture
def fail(app):
    @app.task(name="fail", retry=0)
    def fail(message: str) -> None:
        raise ValueError(message)

    return fail


@pytest.fixture(params=["small", "as if huge"])
def any_size(request, monkeypatch):
    """Shrinks the budgets, so that a few jobs take the paths that a million would."""
    if request.param == "as if huge":
        for module, name, value in [
            *[(job_search, "_FEW", 4), (job_search, "_PROBE", 6), (job_search, "BUDGET", 5), (lane_merge, "BUDGET", 5)],
            *[(lane_merge, "_LEAST_BUDGET", 2), (pages, "_SMALL_STORE", 0), (pages, "_SEARCH_SECONDS", 0)],
        ]:
            monkeypatch.setattr(module, name, value)


def test_pages_are_in_order_and_miss_nothing_under_any_filter(app, jobs, any_size):
    tasks = [app.task(name=name)(lambda: None) for name in ("common", "rare")]
    made = []

    def enqueue(n, **options):
        names = {"queue": f"q{n * n % 3}", "label": f"l{n % 2}", "tenant": f"t{n % 13}"}
        handle = tasks[n % 11 == 0].using(**names, **options).enqueue()
        made.append((handle.id, {"task": tasks[n % 11 == 0].name, **names}))
        return handle.id

    done = []
    for n in range(24):
        done.insert(0, enqueue(n))
        jobs.advance(1)
    ready = [enqueue(n, priority=n % 3) for n in range(24)]
    scheduled = [enqueue(n, delay=100 - n) for n in range(24)]
    ordered = [*ready[2::3], *ready[1::3], *ready[::3], *scheduled[::-1], *done]
    for filters in [
        {},
        {"task": "rare"},
        {"queue": "q0"},
        {"label": "l1"},
        {"tenant": "t3"},
        {"label": "l0", "task": "rare"},
    ]:
        fit = {id for id, names in made if filters.items() <= names.items()}
        assert all_pages(app, **filters) == [id for id in ordered if id in fit]
        assert all_pages(app, 2, state="done", **filters) == [id for id in done if id in fit]
        assert app.inspect.page(1, **filters).total in (None, len(fit))
        assert sorted(job.id for job in app.jobs(**filters)) == sorted(fit)
    assert app.inspect.page(1, task="rare", state="ready").total == 3


def test_the_first_page_has_every_job_of_a_rare_task(app, jobs, monkeypatch):
    for module, name in [(lane_merge, "BUDGET"), (pages, "_SMALL_STORE"), (pages, "_SEARCH_SECONDS")]:
        monkeypatch.setattr(module, name, 0)
    common, rare = (app.task(name=name)(lambda: None) for name in ("common", "rare"))
    ids = []
    for label in "aab":
        app.enqueue_many(common.bind() for _ in range(100))
        ids.append(rare.using(label=label).enqueue().id)
    page = app.inspect.page(task="rare")
    assert ([job.id for job in page.jobs], page.next, page.total) == (ids, None, 3)
    assert all_pages(app, 1, task="rare", label="a") == ids[:2]
    jobs.drain()
    assert sorted(job.id for job in app.inspect.page(task="rare").jobs) == ids


def test_jobs_that_were_enqueued_while_their_task_was_common_are_found_once_it_is_rare(app, monkeypatch):
    monkeypatch.setattr(job_search, "_RARITY", 1)
    task = app.task(name="task")(lambda: None)
    app.enqueue_many(task.using(queue="crowd").bind() for _ in range(RARE + 1))
    late = [handle.id for handle in app.enqueue_many(task.bind() for _ in range(600))]
    app.inspect.remove_all(queue="crowd")
    scheduled = task.using(delay=60).enqueue().id
    assert all_pages(app, 500, task="task") == [*late, scheduled]


def test_held_jobs_are_listed_line_by_line(app, any_size):
    @app.task(limit=duly.Limit(concurrency=1, by="key"))
    def keyed(key: int) -> None: ...

    ids = [keyed.using(label=f"l{n % 2}").enqueue(n % 5).id for n in range(20)]
    assert all_pages(app, 3, state="held") == sorted(ids, key=lambda id: (app.get(id).line, id))
    assert sorted(all_pages(app, 3, label="l1")) == ids[1::2]
    [limit] = app.inspect.limits()
    assert (limit.kind, limit.by, limit.size, limit.keys, limit.waiting, limit.exact) == (
        "concurrency",
        "key",
        1,
        5,
        20,
        True,
    )


def test_a_full_last_page_has_no_next(app):
    for _ in range(4):
        app.send("any")
    last = app.inspect.page(2, app.inspect.page(2).next)
    assert (len(last.jobs), last.next, last.total) == (2, None, 4)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"after": "nonsense"}, "earlier page"),
        ({"after": "é"}, "earlier page"),
        ({"state": "failed"}, "state must be one of"),
        ({"queu": "a"}, "Did you mean queue"),
        ({"error": "ValueError"}, "key of a group"),
        ({"label": "a\0"}, "control characters"),
        ({"limit": 0}, "limit"),
    ],
)
def test_a_bad_request_for_a_page_is_refused(given, message):
    with pytest.raises(duly.InvalidOption, match=message):
        duly.App().inspect.page(**given)


def test_queues_show_their_depth_and_their_oldest_job(app, jobs):
    app.send("any", queue="mail")
    began = jobs.now
    app.pause("mail")
    app.pause("idle")
    jobs.advance(60)
    app.send("any", queue="mail", priority=5)
    idle, mail = app.inspect.queues()
    assert (idle.name, idle.paused, idle.oldest_due) == ("idle", True, None)
    assert (mail.counts["ready"], mail.oldest_due, mail.workers) == (2, began, 0)


def test_dead_jobs_are_grouped_by_error(app, jobs, fail):
    orders = [fail.using(queue=f"q{n % 2}").enqueue(f"no order {n} for u{n}@example.com").id for n in range(5)]
    fail.enqueue("the disk is full")
    jobs.drain()
    many, one = app.inspect.dead_groups()
    assert (many.task, many.reason, many.jobs, many.example) == ("fail", "FAILED", 5, orders[-1])
    assert (one.jobs, one.error.message) == (1, "the disk is full")
    assert all_pages(app, 2, error=many.key) == orders[::-1]
    assert all_pages(app, 2, error=many.key, queue="q1") == [orders[3], orders[1]]

    app.retry(orders[0])
    app.remove(orders[1])
    assert [group.jobs for group in app.inspect.dead_groups()] == [3, 1]
    jobs.drain()
    assert app.inspect.remove_all(error=many.key) == 4
    assert app.inspect.dead_groups() == [one]
    assert app.inspect.retry_all() == 1
    assert app.core.client.run(queries.records(dead_groups.PREFIX)) == []


def test_damage_and_huge_values_break_no_call(app, jobs, fail):
    kept, broken, huge = (fail.enqueue(message).id for message in ("bad", "bad", "x" * 2**20))
    jobs.drain()
    damage(app, broken, body=b"\xff{", notes=b"{oops")
    assert app.inspect.job(broken).cut == ["arguments"]
    assert app.inspect.job(kept).arguments == {"message": "bad"}
    assert len(app.inspect.job(huge).arguments) < 10_000
    assert msgspec.json.encode([app.inspect.page(), app.inspect.job(broken)])
    app.remove(broken)
    assert {group.example: group.jobs for group in app.inspect.dead_groups()} == {kept: 1, huge: 1}
    assert app.inspect.job("no such id") is None


def test_bulk_actions_work_in_batches_and_emit_events(app, jobs):
    task = app.task(name="plain")(lambda: None)
    app.enqueue_many(task.bind() for _ in range(1100))
    app.send("plain", queue="other")
    events, batches = [], []
    app.on("job.*")(lambda event: events.append(event.name))
    assert app.inspect.cancel_all(queue="default", progress=batches.append) == 1100
    assert batches == [1000, 100]
    assert app.inspect.retry_all() == 0
    assert app.inspect.retry_all(state="cancelled") == 1100
    assert app.inspect.remove_all(queue="default") == 1100
    assert counts(app) == {"ready": 1}
    assert events == ["job.cancelled"] * 1100 + ["job.revived"] * 1100 + ["job.removed"] * 1100
    with pytest.raises(duly.InvalidOption, match="done jobs cannot be retried"):
        app.inspect.retry_all(state="done")


def test_a_bulk_retry_ends_though_its_jobs_die_again_and_others_follow(app, jobs, fail, monkeypatch):
    monkeypatch.setattr("duly.features.inspection.bulk._JOBS_PER_COMMIT", 2)
    first = [fail.enqueue("bad").id for _ in range(6)]
    jobs.drain()

    def meanwhile(done):
        app.enqueue_many([fail.bind("bad")] * 3)
        jobs.drain()

    assert 6 <= app.inspect.retry_all(progress=meanwhile) <= 12
    assert [app.get(id).attempts for id in first] == [2] * 6
    assert app.inspect.dead_groups()[0].jobs == app.counts()["dead"]


def test_a_bulk_cancel_frees_keys_and_permits(app, jobs):
    @app.task(unique=True, limit=duly.Limit(concurrency=1))
    def guarded(n: int) -> None: ...

    app.pause("default")
    old = [guarded.enqueue(n).id for n in range(3)]
    jobs.drain()
    assert app.inspect.cancel_all() == 3
    app.resume("default")
    assert guarded.enqueue(0).id not in old
    assert jobs.drain() == 1


def test_a_bulk_call_plans_again_for_a_job_that_has_moved(app, jobs):
    ids = [app.send("any").id for _ in range(3)]
    moved = []
    plan = app.core.move

    def move_once(job, *args, **options):
        if not moved:
            moved.append(job.id)
            damage(app, ids[1], body=b"{}")
            app.remove(ids[2])
        return plan(job, *args, **options)

    app.core.move = move_once
    assert app.inspect.cancel_all() == 2
    assert counts(app) == {"cancelled": 2}


def test_the_last_to_die_is_listed_first(app, jobs, fail):
    late, early = fail.using(delay=60).enqueue("no").id, fail.enqueue("no").id
    jobs.advance(120)
    [group] = app.inspect.dead_groups()
    assert all_pages(app, 1, state="dead") == all_pages(app, 1, error=group.key) == [late, early]
    assert group.example == late
    app.retry(early)
    jobs.advance(50 * 365 * 86400)
    assert all_pages(app, 1, state="dead") == all_pages(app, 1, error=group.key) == [early, late]


@pytest.mark.stores("sqlite")
def test_an_action_counts_only_the_jobs_that_it_would_take(app, jobs, fail):
    fail.enqueue("no")
    app.enqueue_many(fail.using(delay=60).bind("no") for _ in range(2))
    jobs.drain()
    assert [app.inspect.count_for(verb, task="fail") for verb in ("retry", "cancel", "remove")] == [1, 2, 3]
    assert app.inspect.count_for("retry", state="scheduled") == 2
