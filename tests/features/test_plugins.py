"""Plugins' hooks: their order, their vetoes and edits, and their errors."""

import asyncio
import contextvars
import threading
from dataclasses import dataclass

import pytest

import duly

sqlite_only = pytest.mark.stores("sqlite")


class Recorder(duly.Plugin):
    def __init__(self, name, log):
        self.name, self.log = name, log

    def before_enqueue(self, job):
        self.log.append(f"{self.name} before_enqueue")

    def after_enqueue(self, job):
        self.log.append(f"{self.name} after_enqueue")

    def before_perform(self, job):
        self.log.append(f"{self.name} before_perform")

    def after_perform(self, job, outcome):
        self.log.append(f"{self.name} {outcome.status}")


def as_sync_or_async(function, is_async):
    """The same function, as an `async def` that really suspends."""

    async def twin(*args):
        await asyncio.sleep(0)
        return function(*args)

    twin.__name__ = function.__name__
    return twin if is_async else function


def declare_double(app, is_async, **options):
    def double(n: int) -> int:
        return 2 * n

    async def adouble(n: int) -> int:
        return 2 * n

    return app.task(adouble if is_async else double, name="double", **options)


def enqueue(task, is_async, *args):
    return asyncio.run(task.aenqueue(*args)) if is_async else task.enqueue(*args)


either_hook = pytest.mark.parametrize("async_hook", [False, True], ids=["def_hook", "async_hook"])
either_side = pytest.mark.parametrize("async_side", [False, True], ids=["sync", "async"])


def test_hooks_nest_in_the_order_of_use_with_the_tasks_own_innermost(app, jobs):
    log = []

    class Wrapping(Recorder):
        def middleware(self, job):
            log.append("b in")
            yield
            log.append("b out")

    @app.task(plugins=[Recorder("t", log)])
    def work():
        log.append("handler")

    first = Recorder("a", log)
    assert app.use(first) is first
    app.use(Wrapping("b", log))
    work.enqueue()
    jobs.drain()
    assert ", ".join(log) == (
        "a before_enqueue, b before_enqueue, t before_enqueue, t after_enqueue, b after_enqueue, a after_enqueue, "
        "a before_perform, b before_perform, b in, t before_perform, handler, t done, b out, b done, a done"
    )


def test_a_tasks_plugin_leaves_other_tasks_alone(app, jobs):
    log = []
    watched, other = declare_double(app, False, plugins=[Recorder("t", log)]), app.task(lambda: None, name="other")
    other.using(key="k").enqueue()
    jobs.drain()
    assert log == []
    app.send(watched.name, {"n": 1})
    assert log == ["t before_enqueue", "t after_enqueue"]


@either_hook
@either_side
def test_before_enqueue_vetoes_and_the_caller_can_tell(app, jobs, async_hook, async_side):
    stored, events = [], []
    double = declare_double(app, False)
    app.on("job.vetoed")(events.append)

    def before_enqueue(job):
        return job.arguments["n"] > 0

    def after_enqueue(job):
        stored.append(job.id)

    app.use(as_sync_or_async(before_enqueue, async_hook))
    app.use(as_sync_or_async(after_enqueue, async_hook))
    refused, allowed = enqueue(double, async_side, -1), enqueue(double, async_side, 1)
    assert (refused.vetoed, refused.created, allowed.vetoed, allowed.created) == (True, False, False, True)
    assert stored == [allowed.id] == [job.id for job in app.jobs()]
    assert [(event.data["id"], event.data["hook"]) for event in events] == [(refused.id, "before_enqueue")]
    with pytest.raises(duly.JobNotFound, match="vetoed"):
        refused.result()
    assert [h.vetoed for h in app.enqueue_many(double.bind(n) for n in (1, 0, 2))] == [False, True, False]


@sqlite_only
@either_hook
@either_side
def test_an_error_before_enqueue_reaches_the_caller_and_one_after_is_only_logged(
    app, jobs, caplog, async_hook, async_side
):
    double = declare_double(app, False)

    def before_enqueue(job):
        if job.arguments["n"] == 0:
            raise PermissionError

    def after_enqueue(job):
        raise ValueError("a secret")

    app.use(as_sync_or_async(before_enqueue, async_hook))
    app.use(as_sync_or_async(after_enqueue, async_hook))
    with pytest.raises(PermissionError):
        enqueue(double, async_side, 0)
    handle = enqueue(double, async_side, 1)
    assert jobs.drain() == 1
    assert handle.result() == 2
    assert "after_enqueue raised ValueError" in caplog.text
    assert "a secret" not in caplog.text


async def check_loops(app):
    loops = []

    @app.use
    async def before_enqueue(job):
        loops.append(asyncio.get_running_loop())

    double = declare_double(app, False)
    await double.aenqueue(1)
    double.enqueue(1)
    return [loop is asyncio.get_running_loop() for loop in loops]


@sqlite_only
def test_an_async_hook_runs_on_the_loop_of_an_async_caller_and_not_on_one_that_a_sync_call_blocks(app):
    assert asyncio.run(check_loops(app)) == [True, False]


@sqlite_only
def test_an_async_hook_may_itself_enqueue_without_awaiting(app):
    double, audit = declare_double(app, False), app.task(lambda: None, name="audit")

    @app.use
    async def after_enqueue(job):
        if job.task == "double":
            audit.enqueue()

    double.enqueue(1)
    assert [job.task for job in app.jobs()] == ["double", "audit"]


@dataclass
class Order:
    total: int


def test_before_enqueue_edits_the_job_before_features_see_it(app, jobs):
    @app.task(unique=True)
    def ship(order: Order) -> tuple[int, str]:
        return order.total, duly.current().meta["trace"]

    @app.use
    def before_enqueue(job):
        job.meta["trace"] = "t1"
        job.arguments["order"].total = abs(job.arguments["order"].total)
        job.set(queue="slow", priority=7, delay=10, tenant="acme")

    handle = ship.using(meta={"user": "ada"}).enqueue(Order(-5))
    assert ship.enqueue(Order(5)).id == handle.id
    job = app.get(handle.id)
    assert (job.queue, job.priority, job.state, job.tenant) == ("slow", 7, "scheduled", "acme")
    assert job.meta == {"user": "ada", "trace": "t1"}
    jobs.advance(11)
    assert handle.result() == (5, "t1")


@sqlite_only
def test_an_edit_is_checked_as_the_callers_own_arguments_are(app):
    @app.use
    def before_enqueue(job):
        job.arguments["n"] = "one"

    with pytest.raises(duly.InvalidValue, match="before_enqueue"):
        declare_double(app, False).enqueue(1)
    assert list(app.jobs()) == []


def test_a_call_that_meets_a_taken_key_runs_its_hooks_once(app, jobs):
    log = []
    double = declare_double(app, False, plugins=[Recorder("t", log)])
    double.using(key="k").enqueue(1)
    double.using(key="k").enqueue(2)
    last = double.using(key="k", on_conflict="replace").enqueue(3)
    jobs.drain()
    assert last.result() == 6
    assert (log.count("t before_enqueue"), log.count("t after_enqueue")) == (3, 2)


@either_hook
@either_side
def test_a_job_vetoed_before_it_runs_is_cancelled_and_says_why(app, jobs, async_hook, async_side):
    log, events, allowed = [], [], []
    double = declare_double(app, async_side, unique=True, limit=duly.Limit(concurrency=1))
    app.use(Recorder("outer", log))
    app.on("job.*")(lambda event: events.append(event.name))

    def before_perform(job):
        return bool(allowed)

    app.use(as_sync_or_async(before_perform, async_hook))
    handle = double.enqueue(1)
    jobs.advance(3600)
    job = app.get(handle.id)
    assert (job.state, job.attempts, job.error.type) == ("cancelled", 0, "Vetoed")
    assert log[-1] == "outer vetoed"
    assert events[-2:] == ["job.vetoed", "job.cancelled"]
    with pytest.raises(duly.JobCancelled):
        handle.result()

    allowed.append(True)
    again = double.enqueue(1)  # the key and the permit are free
    jobs.drain()
    assert (again.created, again.result()) == (True, 2)


@sqlite_only
def test_middleware_cannot_swallow_a_veto(app, jobs):
    @app.middleware
    def forgiving(job):
        try:
            yield
        except Exception:
            return 0

    def before_perform(job):
        return False

    handle = declare_double(app, False, plugins=[before_perform]).enqueue(1)
    jobs.drain()
    assert app.get(handle.id).state == "cancelled"


@sqlite_only
@either_hook
@either_side
@pytest.mark.parametrize("fault", [ValueError, duly.Snooze, duly.Abort, asyncio.CancelledError])
def test_an_error_after_perform_changes_nothing(app, jobs, async_hook, async_side, fault):
    def after_perform(job, outcome):
        raise fault

    handle = declare_double(app, async_side, plugins=[as_sync_or_async(after_perform, async_hook)]).enqueue(4)
    assert jobs.advance(3600) == 1
    assert handle.result() == 8


def test_after_perform_hears_of_every_way_that_an_attempt_ends(app, jobs):
    outcomes, script = [], [KeyError(), duly.Snooze(1), None]

    def after_perform(job, outcome):
        outcomes.append((outcome.status, outcome.ok, outcome.result, type(outcome.error)))

    @app.task(plugins=[after_perform])
    def work() -> int:
        if error := script.pop(0):
            raise error
        return 7

    work.enqueue()
    jobs.advance(60)
    assert outcomes == [
        ("failed", False, None, KeyError),
        ("snoozed", False, None, duly.Snooze),
        ("done", True, 7, type(None)),
    ]


@sqlite_only
@either_hook
@either_side
def test_after_perform_hears_of_a_timeout(app, async_hook, async_side):
    statuses = []

    def after_perform(job, outcome):
        statuses.append(outcome.status)

    def spin():
        while True:
            threading.Event().wait(0.01)

    async def hang():
        await asyncio.Event().wait()

    plugins = [as_sync_or_async(after_perform, async_hook)]
    app.task(hang if async_side else spin, name="slow", timeout=0.1, retry=0, plugins=plugins).enqueue()
    app.work(burst=True)
    assert statuses == ["stopped"]


@sqlite_only
def test_an_error_before_perform_is_a_failed_attempt(app, jobs):
    def before_perform(job):
        if job.attempt == 1:
            raise OSError

    handle = declare_double(app, False, plugins=[before_perform]).enqueue(1)
    jobs.advance(60)
    assert (handle.result(), app.get(handle.id).history[0].error.type) == (2, "OSError")


@sqlite_only
@either_hook
@either_side
def test_context_variables_reach_the_handler_and_no_later_job(app, async_hook, async_side):
    user = contextvars.ContextVar("user", default="nobody")

    def before_perform(job):
        if job.label:
            user.set(job.label)

    def whoami() -> str:
        return user.get()

    async def awhoami() -> str:
        return user.get()

    app.use(as_sync_or_async(before_perform, async_hook))
    task = app.task(awhoami if async_side else whoami, name="whoami")
    handles = [task.using(label="ada").enqueue(), task.enqueue()]
    app.work(burst=True, concurrency=1)
    assert [handle.result() for handle in handles] == ["ada", "nobody"]


@either_hook
def test_a_schedules_jobs_meet_the_enqueue_hooks_once_before_their_first_attempt(app, jobs, async_hook):
    checked, told, runs = [], [], []

    def before_enqueue(job):
        checked.append(job.id)
        job.meta["firing"] = len(checked)
        return len(checked) != 2

    def after_enqueue(job):
        told.append(job.id)

    @app.task(plugins=[as_sync_or_async(before_enqueue, async_hook), as_sync_or_async(after_enqueue, async_hook)])
    def tick():
        job = duly.current()
        runs.append(job.meta["firing"])
        if job.attempt == 1:
            raise OSError

    app.schedules.add("tick", every=60, call=tick.bind())
    jobs.advance(60 * 3 + 30)
    assert runs[:4] == [1, 1, 3, 3]
    assert told == checked[:1] + checked[2:]
    assert app.get(checked[1]).state == "cancelled"


def test_a_batchs_members_and_then_its_fused_job_meet_the_enqueue_hooks(app, jobs):
    seen = []

    @app.use
    async def before_enqueue(job):
        seen.append(job.arguments["items"])

    @app.batch(size=2, window=5)
    def total(items: list[int]) -> int:
        return sum(items)

    handle, _ = total.enqueue(1), total.enqueue(2)
    jobs.drain()
    assert (handle.result(), seen) == (3, [1, 2, [1, 2]])


class StartsAndStops(duly.Plugin):
    def __init__(self, name, log, is_async=False):
        self.start = as_sync_or_async(lambda: log.append(f"start {name}"), is_async)
        self.stop = as_sync_or_async(lambda: log.append(f"stop {name}"), is_async)


@sqlite_only
@either_hook
@either_side
def test_plugins_start_at_first_use_and_stop_in_reverse_at_close(app, async_hook, async_side):
    log, threads = [], set(threading.enumerate())
    app.use(StartsAndStops("a", log, async_hook))
    shared = StartsAndStops("b", log, async_hook)
    double = declare_double(app, False, plugins=[shared])
    app.task(lambda: None, name="other", plugins=[shared])
    app.close()
    assert log == []
    for _ in range(2):
        enqueue(double, async_side, 1)
        enqueue(double, async_side, 2)
        app.close()
    assert log == ["start a", "start b", "stop b", "stop a"] * 2
    assert set(threading.enumerate()) <= threads


@sqlite_only
def test_a_start_that_fails_is_tried_again_and_a_stop_that_fails_stops_no_other(app):
    log, faults = [], [OSError()]

    class Shaky(duly.Plugin):
        async def start(self):
            if faults:
                raise faults.pop()
            await double.aenqueue(0)

        def stop(self):
            raise OSError

    app.use(StartsAndStops("a", log))
    app.use(Shaky())
    double = declare_double(app, False)
    with pytest.raises(OSError):
        double.enqueue(1)
    double.enqueue(1)
    assert app.counts()["ready"] == 2
    app.close()
    assert log == ["start a", "stop a"]


@sqlite_only
def test_what_is_no_plugin_is_refused_where_it_is_written(app):
    class Misspelt(duly.Plugin):
        def before_enqeue(self, job): ...

    class Installing(duly.Plugin):
        def install(self, core): ...

    class NoGenerator(duly.Plugin):
        async def middleware(self, job): ...

    used = app.use(duly.Plugin())
    for wrong, hint in [
        (Installing, r"Write Installing\(\)"),
        (Misspelt(), "Did you mean before_enqueue"),
        (NoGenerator(), "yield"),
        (print, "named for its hook"),
        (None, "got None"),
        (used, "Use it once"),
    ]:
        with pytest.raises(duly.InvalidOption, match=hint):
            app.use(wrong)
    for wrong, hint in [(used, "must be a list"), ([Installing()], "app.use"), ([1], "got an int")]:
        with pytest.raises(duly.InvalidOption, match=hint):
            app.task(print, plugins=wrong)


@sqlite_only
def test_a_plugin_can_read_and_add_to_the_meta_of_a_large_batch(app, jobs):
    @app.use
    def before_enqueue(job):
        job.meta.setdefault("trace", "abc")

    @app.batch(size=3000, window=1)
    def total(numbers: list[int]) -> tuple[int, str]:
        meta = duly.current().meta
        return len(meta["members"]), meta["trace"]

    members = app.enqueue_many(total.bind(n) for n in range(3000))
    jobs.advance(60)
    assert members[0].result(0) == (3000, "abc")


def test_before_enqueue_edits_the_arguments_of_a_keepers_job_for_every_attempt(app, jobs):
    got = []

    @app.use
    def before_enqueue(job):
        if "n" in job.arguments:
            job.arguments["n"] += 1
        elif "members" in job.meta:
            job.arguments["numbers"].append(9)

    @app.task(retry=duly.Retry(1, base=0))
    def save(n: int):
        got.append(n)
        raise ValueError

    @app.batch(size=1, window=0)
    def gather(numbers: list[int]) -> list[int]:
        return numbers

    app.cron(save.bind(1), every=10)
    member = gather.enqueue(1)
    jobs.advance(19)
    assert (got, member.result(0)) == ([2, 2], [1, 9])
