"""Code that changes under runs in flight, code that breaks the rules, and the cache of coroutines."""

import asyncio
import gc
from contextlib import ExitStack, suppress
from dataclasses import dataclass, make_dataclass

import attrs
import msgspec
import pydantic
import pytest

import duly
from duly.features.workflow import fingerprints, turn
from duly.features.workflow.cache import ExecutionCache
from duly.features.workflow.history import StepRecord
from support.flows import Shop, assert_nothing_is_left


@pytest.fixture
def deploy(url, namespace):
    """Gives the parts of a new app on the same store. The clock goes on from where the last one left it."""
    with ExitStack() as stack:
        clocks = []

        def deploy(body, **options):
            app = stack.enter_context(duly.App(url, namespace=namespace))
            shop = Shop(app)

            @app.workflow(**{"name": "flow"} | options)
            async def workflow(flow: duly.Flow):
                return await body(flow, shop)

            clocks.append(stack.enter_context(app.testing(url, now=clocks[-1].now if clocks else None)))
            return shop, clocks[-1], workflow

        yield deploy


async def original(flow, shop):
    await shop.saga(flow, "a")
    await flow.sleep(10)
    return await flow.run(shop.do.bind("b"))


async def other_task(flow, shop):
    await flow.run(shop.undo.bind("a"))


async def other_arguments(flow, shop):
    await flow.run(shop.do.bind("private"))


async def other_kind(flow, shop):
    await flow.sleep(10)


async def fewer_steps(flow, shop):
    await shop.saga(flow, "a")


async def raises_early(flow, shop):
    raise KeyError("private")


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("changed", "text"),
    [
        (other_task, "step 1 was run do, but the code now has run undo."),
        (other_arguments, "step 1 was run do, but the code now gives it other arguments."),
        (other_kind, "step 1 was run do, but the code now has sleep."),
        (fewer_steps, "step 2 was sleep, but the code now returns before it."),
        (raises_early, "step 1 was run do, but the code now raises KeyError"),
    ],
)
def test_code_that_does_not_match_its_history_stalls_until_it_is_mended(deploy, caplog, changed, text):
    _, jobs, workflow = deploy(original)
    id = workflow.enqueue().id
    jobs.drain()
    shop, jobs, _ = deploy(changed)
    events = []
    shop.app.on("workflow.stalled")(events.append)
    jobs.advance(200)
    job = shop.app.get(id)
    assert (job.state, job.error.type, len(job.history), shop.log) == ("held", "WorkflowMismatch", 1, [])
    assert job.error.message.startswith(text)
    assert [event.data["id"] for event in events] == [id]
    assert text in caplog.text
    assert "private" not in caplog.text
    shop, jobs, workflow = deploy(original)
    jobs.drain()
    assert (workflow.handle(id).result(0), shop.log, shop.app.get(id).history) == ("B", ["b"], [])


def test_a_stalled_workflow_can_be_cancelled_and_is_undone_by_a_worker_without_the_undos_task(deploy):
    _, jobs, workflow = deploy(original)
    id = workflow.enqueue().id
    jobs.drain()
    shop, jobs, _ = deploy(other_kind)
    del shop.app.core.tasks["undo"]
    jobs.advance(10)
    assert shop.app.cancel(id)
    jobs.drain()
    assert [job.state for job in shop.app.jobs(task="undo")] == ["held"]
    shop, jobs, _ = deploy(other_kind)
    jobs.drain()
    assert (shop.log, shop.app.steps(id)[0].undone) == (["-a"], "done")


def test_a_version_keeps_old_runs_on_their_path_and_new_ones_from_old_workers(deploy):
    async def versioned(flow, shop):
        if flow.version >= 2:
            await flow.run(shop.do.bind("new"))
        return await original(flow, shop)

    old_shop, old_jobs, workflow = deploy(original)
    old = workflow.enqueue()
    old_jobs.drain()
    shop, jobs, workflow = deploy(versioned, name="renamed", version=2, aliases=["flow"])
    new = workflow.enqueue()
    jobs.drain()
    jobs.advance(10)
    assert (old.result(0), new.result(0), old_shop.log, shop.log) == ("B", "B", ["a"], ["new", "a", "b", "b"])


def test_a_run_older_than_min_version_stalls_until_a_worker_takes_it_again(deploy):
    _, jobs, workflow = deploy(original)
    id = workflow.enqueue().id
    jobs.drain()
    shop, jobs, _ = deploy(original, version=2, min_version=2)
    jobs.advance(10)
    assert "version 1" in shop.app.get(id).error.message
    _, jobs, workflow = deploy(original, version=2)
    jobs.drain()
    assert workflow.handle(id).result(0) == "B"


def test_the_doctor_reports_runs_that_have_stalled(deploy):
    def stalled():
        return [finding.text for finding in shop.app.checkup.doctor() if finding.check == "stalled workflows"]

    shop, jobs, workflow = deploy(original)
    ids = [workflow.enqueue().id for _ in range(2)]
    jobs.drain()
    assert stalled() == []
    shop, jobs, _ = deploy(other_kind)
    jobs.advance(10)
    cause = "step 1 was run do, but the code now has sleep."
    assert stalled() == [f"Runs of flow that have stalled: 2. One is {ids[0]}: {cause}"]


def model_of(library, name, fields):
    """`fields` are (name, type, default)."""
    if library == "pydantic":
        return pydantic.create_model(name, **{name: (kind, default) for name, kind, default in fields})
    if library == "attrs":
        return attrs.make_class(name, {name: attrs.field(type=kind, default=default) for name, kind, default in fields})
    return (msgspec.defstruct if library == "msgspec" else make_dataclass)(name, fields)


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("library", ["pydantic", "attrs", "msgspec", "dataclasses"])
@pytest.mark.parametrize("stored_format", [1, 2])
def test_a_new_optional_field_stalls_no_run_but_a_changed_value_does(deploy, monkeypatch, library, stored_format):
    def release(new_fields, number=17):
        line = model_of(library, "Line", [("count", int, 1), *new_fields])
        order = model_of(library, "Order", [("number", int, 0), *new_fields, ("lines", tuple[line, ...], ())])

        async def body(flow, shop):
            await flow.run(reserve.bind(order(number=number, lines=(line(), line(count=2)))))
            await flow.sleep(10)

        def handler(order): ...

        handler.__annotations__ = {"order": order}
        shop, jobs, workflow = deploy(body)
        reserve = shop.app.task(name="reserve")(handler)
        return shop.app, jobs, workflow

    _, jobs, workflow = release([])
    id, fingerprint_of = workflow.enqueue().id, fingerprints.fingerprint_of
    with monkeypatch.context() as patch:
        if stored_format == 1:  # the same digest, without the list of fields
            patch.setattr(fingerprints, "fingerprint_of", lambda call: (fingerprint_of(call)[0], None))
        jobs.drain()
    new_fields = [("coupon", str | None, None), ("gift", bool, False)]
    app, jobs, _ = release(new_fields, number=18)
    jobs.advance(10)
    assert "other arguments" in app.get(id).error.message
    app, jobs, _ = release(new_fields)
    jobs.drain()
    assert app.get(id).state == "done"


def test_a_fingerprint_of_format_1_fits_a_model_that_has_gained_fields():
    order = make_dataclass("Order", [("number", int), ("gift", bool, False), ("note", str, ""), ("tip", int, 0)])

    def handler(order): ...

    handler.__annotations__ = {"order": order}
    reserve = duly.App().task(name="reserve")(handler)
    stored = StepRecord("run", 0, "reserve", "e5f400b610a694bb7687be04bac42134")  # of Order(number=17, note="")
    assert fingerprints.matches(reserve.bind(order(17)), stored)
    assert not fingerprints.matches(reserve.bind(order(17, note="urgent")), stored)


@dataclass
class Card:
    number: str

    def __post_init__(self):
        raise ValueError(f"{self.number} is no card")


@pytest.mark.stores("sqlite")
def test_a_stored_value_that_no_longer_fits_stalls_and_stays_out_of_the_log(app, jobs, caplog):
    @app.workflow
    async def pay(flow: duly.Flow) -> None:
        await flow.wait(app.signal("card", Card), key="k")

    app.signal("card", dict).send("k", {"number": "private"})
    handle = pay.enqueue()
    jobs.drain()
    assert "step 1 (wait for card) does not fit" in app.get(handle.id).error.message
    assert "has stalled" in caplog.text
    assert "private" not in caplog.text


async def swallowed(flow):
    with suppress(BaseException):
        await asyncio.sleep(1)


async def in_a_group(flow):
    async with asyncio.TaskGroup():
        pass


async def under_a_timeout(flow):
    async with asyncio.timeout(5):
        await flow.sleep(1)


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    "foreign",
    [swallowed, in_a_group, under_a_timeout, lambda flow: asyncio.sleep(0), lambda flow: asyncio.to_thread(print)],
)
def test_awaiting_anything_else_stalls_and_names_the_place(deploy, foreign):
    async def body(flow, shop):
        await shop.saga(flow, "a")
        await foreign(flow)

    shop, jobs, workflow = deploy(body)
    handle = workflow.enqueue()
    jobs.advance(10)
    job = shop.app.get(handle.id)
    assert (job.state, shop.log) == ("held", ["a"])
    assert job.error.message.startswith("after step 1 (run do), the workflow uses asyncio")


@pytest.mark.stores("sqlite")
@pytest.mark.filterwarnings("error")
def test_the_finally_block_of_a_dropped_coroutine_starts_nothing(deploy):
    async def body(flow, shop):
        try:
            await flow.sleep(10)
        finally:
            await flow.run(shop.do.bind("finally"))

    shop, jobs, workflow = deploy(body)
    handle = workflow.enqueue()
    for _ in range(9):
        jobs.advance(1)
    shop.app.workflow.__self__._executions = ExecutionCache()  # as at the end of a process: nobody closes it
    gc.collect()
    assert shop.log == []
    jobs.advance(1)
    assert (handle.result(0), shop.log) == (None, ["finally"])


@pytest.mark.stores("sqlite")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_loop_that_catches_everything_does_not_hang_the_worker_that_drops_it(deploy):
    async def body(flow, shop):
        while True:
            with suppress(BaseException):
                return await flow.sleep(10)

    _, jobs, workflow = deploy(body)
    handle = workflow.enqueue()
    jobs.drain()
    jobs.advance(10)
    gc.collect()
    assert handle.result(0) is None


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("cached", [True, False])
def test_turns_that_run_out_of_time_still_come_to_an_end(deploy, monkeypatch, cached):
    async def body(flow, shop):
        results = await flow.all(shop.do.using(delay=1).bind(str(number)) for number in range(100))
        await flow.sleep(10)
        return results

    monkeypatch.setattr(turn, "TIME_BUDGET", 1e-4)
    if not cached:
        monkeypatch.setattr(ExecutionCache, "put", lambda *_: None)
    shop, jobs, workflow = deploy(body)
    handle = workflow.enqueue()
    jobs.advance(5)
    jobs.advance(6)
    assert handle.result(0) == shop.log == [str(number) for number in range(100)]


@pytest.mark.stores("sqlite")
def test_a_sequence_is_not_replayed_at_each_step_and_its_keepers_state_does_not_grow(deploy):
    entered = []

    async def body(flow, shop):
        entered.append(flow.id)
        for _ in range(300):
            with suppress(duly.JobFailed):
                await flow.run(shop.do.bind("a"))

    shop, jobs, workflow = deploy(body)
    shop.broken.add("a")
    keepers, sizes = shop.app.core.hooks.keepers, []
    keep = keepers["workflow flow 1"]
    keepers["workflow flow 1"] = lambda turn: sizes.extend([] if turn.inline else [len(turn.state)]) or keep(turn)
    handle = workflow.enqueue()
    jobs.drain()
    assert (handle.result(0), len(entered), len(sizes)) == (None, 1, 301)
    assert max(sizes) < 200


def branches(*names):
    async def body(flow, shop):
        async def branch(name):
            await flow.run(shop.do.bind(name))
            await flow.sleep(10)

        await flow.all(map(branch, names))
        return await flow.run(shop.do.bind("last"))

    return body


@pytest.mark.parametrize(
    ("changed", "text"),
    [
        (branches("b", "a"), "step 1 was run do, but the code now gives it other arguments"),
        (branches("a"), "step 2 was run do, but the code no longer makes it in the same branch"),
        (original, "step 1 was run do, but the code now makes it outside its branch 1.1"),
    ],
)
def test_branches_that_no_longer_match_stall_the_run_and_begin_nothing(deploy, changed, text):
    _, jobs, workflow = deploy(branches("a", "b"))
    id = workflow.enqueue().id
    jobs.drain()
    shop, jobs, _ = deploy(changed)
    jobs.advance(10)
    assert (shop.app.get(id).error.message, shop.log) == (text + ".", [])
    shop, jobs, workflow = deploy(branches("a", "b"))
    jobs.drain()
    assert (workflow.handle(id).result(0), shop.log) == ("LAST", ["last"])


def test_a_restart_takes_the_newest_version_and_older_workers_then_leave_the_run_alone(deploy):
    async def loop(flow, shop):
        await flow.run(shop.do.bind(str(flow.version)))
        await flow.sleep(10)
        await flow.restart()

    _, jobs, workflow = deploy(loop)
    id = workflow.enqueue().id
    jobs.drain()
    new, jobs, _ = deploy(loop, version=2)
    jobs.advance(10)
    old, jobs, _ = deploy(loop)
    jobs.advance(10)
    assert (new.log, old.log, old.app.get(id).version, old.app.get(id).error) == (["2"], [], 2, None)
    new, jobs, _ = deploy(loop, version=2)
    jobs.advance(5)
    new.app.cancel(id)
    assert new.log == ["2"]
    assert_nothing_is_left(new.app, jobs)
