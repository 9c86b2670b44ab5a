"""A value stays whole wherever it travels, and other languages and people see its plain JSON."""

import io
import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest

import duly
from duly.client.jobs import control
from duly.features.remote import RemoteWorker
from support.values import BARE, comparable, echo_task

EVE = datetime(2030, 3, 30, 9, tzinfo=ZoneInfo("Europe/Berlin"))
RICH = {"pair": (1, Decimal("19.90")), "ids": {UUID(int=7)}, "at": EVE, 3: b"\xff"}
sqlite_only = pytest.mark.stores("sqlite")


class Patch(pydantic.BaseModel):
    name: str | None = None
    email: str | None = None
    password: pydantic.SecretStr | None = None
    at: datetime | None = None


PATCH = Patch(name="Ada", password="hunter2", at=EVE)


def body_of(app, handle):
    return app.core.client.run(control.find_job(handle.id, bodies=True)).body


def test_meta_saved_state_and_results_keep_their_types(app, jobs):
    seen = []

    @app.task
    def resume(value):
        job = duly.current()
        if job.state is None:
            job.save(value)
            raise duly.Snooze(1)
        seen.extend([job.state, job.meta["rich"], job.arguments["value"]])
        return value

    handle = resume.using(meta={"rich": RICH}).enqueue(RICH)
    jobs.advance(1)
    seen += [app.get(handle.id).meta["rich"], app.handle(handle.id).result(0)]
    assert comparable(seen) == comparable([RICH] * 5)


@sqlite_only
def test_an_annotated_result_is_its_json_to_a_process_without_the_task(app, jobs, url, namespace):
    handle = echo_task(app, datetime).enqueue(EVE)
    jobs.drain()
    with duly.App(url, namespace=namespace) as other, other.testing(url, now=jobs.now):
        assert other.handle(handle.id).result(0) == "2030-03-30T09:00:00+01:00"


def test_a_process_without_the_task_sends_types_too(app, jobs):
    handle = app.send("take", {"bare": RICH, "at": EVE, "id": UUID(int=7), "sizes": (1, 2)})

    @app.task(name="take")
    def take(bare, at: datetime, id: str | UUID, sizes: list[int]):
        return [bare, at, id, sizes]

    jobs.drain()
    assert comparable(handle.result(0)) == comparable([RICH, EVE, UUID(int=7), [1, 2]])


def test_the_members_of_a_batch_keep_their_types(app, jobs):
    seen = []

    @app.batch(size=2, window=5)
    def update(key, patches: list[Patch]) -> None:
        seen.append([key, patches])

    for patch in (PATCH, Patch(email=None)):
        update.enqueue((1, EVE), patch)
    jobs.drain()
    assert comparable(seen) == comparable([[(1, EVE), [PATCH, Patch(email=None)]]])


def test_a_workflows_steps_compensations_and_signals_keep_their_types(app, jobs):
    changed, seen = app.signal("changed", Patch), []
    echo, undo = echo_task(app, BARE), app.task(lambda value: seen.append(value), name="undo")

    @app.workflow
    async def relay(flow: duly.Flow, value) -> None:
        returned = await flow.run(echo.bind(value), undo=undo.bind(value))
        seen[:] = [returned, await flow.wait(changed, key="k")]
        raise ValueError

    relay.enqueue(RICH)
    jobs.drain()
    changed.send("k", PATCH)
    jobs.drain()
    assert comparable(seen) == comparable([RICH, PATCH, RICH])


@sqlite_only
def test_values_survive_a_schedule_and_a_plugin_that_edits_the_job(app, jobs):
    seen = []

    class Stamp(duly.Plugin):
        def before_enqueue(self, job):
            job.arguments["count"] += 1
            job.meta["stamp"] = EVE

    @app.task
    def take(patch: Patch, count: int) -> None:
        seen.append([patch, count, duly.current().meta])

    app.use(Stamp())
    app.schedules.add("often", take.using(meta={"rich": RICH}).bind(PATCH, 0), every=60)
    jobs.advance(60)
    assert comparable(seen) == comparable([[PATCH, 1, {"rich": RICH, "stamp": EVE}]])


def test_values_survive_an_export_file(app, jobs):
    file = io.BytesIO()
    with duly.App() as source, source.testing(now=jobs.now):
        id = echo_task(source, tuple[Patch, Any]).enqueue((PATCH, RICH)).id
        source.transfer.dump(file)
    app.transfer.load(io.BytesIO(file.getvalue()))
    handle = echo_task(app, tuple[Patch, Any]).handle(id)
    jobs.drain()
    assert comparable(handle.result(0)) == comparable((PATCH, RICH))


def test_values_survive_a_buffers_journal(tmp_path):
    sent = []

    def refuse(items):
        raise OSError

    options = {"path": tmp_path / "events.db", "size": None, "interval": None}
    with duly.Buffer(refuse, **options) as buffer:
        buffer.add(RICH)
    with duly.Buffer(sent.extend, **options) as buffer:
        buffer.flush()
    assert comparable([item.data for item in sent]) == comparable([RICH])


@pytest.mark.slow
def test_values_survive_the_offline_spool(tmp_path):
    offline = duly.Offline(tmp_path / "outbox.db", auto_sync=False)
    with duly.App(f"sqlite:///{tmp_path}/jobs.db", offline=offline) as app:
        echo = echo_task(app, BARE)
        app.counts()
        with closing(sqlite3.connect(tmp_path / "jobs.db")) as outage:
            outage.execute("BEGIN EXCLUSIVE")
            handle = echo.enqueue(RICH)
            assert comparable([job.arguments for job in app.offline.jobs()]) == comparable([{"x": RICH}])
        app.offline.push()
        app.work(burst=True)
        assert comparable(handle.result(10)) == comparable(RICH)


@pytest.mark.parametrize("knows_the_task", [True, False])
def test_a_worker_in_another_language_gets_plain_json_with_the_real_secret(app, url, namespace, knows_the_task):
    with duly.App(url, namespace=namespace) as other:
        echo = echo_task(app if knows_the_task else other, tuple[Patch, Any], remote=True)
        echo.using(meta={"pair": (1, 2)}).enqueue((PATCH, {Decimal("19.90")}))
    [job] = app.remote.claim(RemoteWorker("node-1", ["default"], {"echo": 1}), 1)
    patch = {"name": "Ada", "email": None, "password": "hunter2", "at": "2030-03-30T09:00:00+01:00"}
    assert json.loads(bytes(job.arguments)) == {"x": [patch, ["19.90"]]}
    assert json.loads(bytes(job.meta)) == {"pair": [1, 2]}


@sqlite_only
def test_people_see_plain_json_and_no_secret(app, jobs):
    handle = echo_task(app, list[Patch]).enqueue([PATCH])
    jobs.drain()
    details = app.inspect.job(handle.id)
    shown = [{"name": "Ada", "email": None, "password": "**********", "at": "2030-03-30T09:00:00+01:00"}]
    assert (details.arguments, details.result) == ({"x": shown}, shown)


@sqlite_only
def test_data_that_looks_like_the_stored_form_stays_plain_data(app, jobs):
    echo = echo_task(app, BARE)
    stored = body_of(app, echo.enqueue(RICH))
    lookalikes = [stored.decode(), json.loads(stored), ["duly:hints", {"type": "tuple"}, [1]]]
    handles = [echo.using(meta={"m": each}).enqueue(each) for each in lookalikes]
    handles += [app.send("echo", {"x": each}) for each in lookalikes]
    jobs.drain()
    assert comparable([handle.result(0) for handle in handles]) == comparable(lookalikes * 2)


# Migration steps


@pytest.fixture
def migrated(app, jobs, url, namespace):
    """Stores a call of `old` at version 1, runs it through the steps, and gives the arguments that `new` gets."""

    def migrated(old, arguments, new, *steps):
        seen = []
        with duly.App(url, namespace=namespace) as before, before.testing(url, now=jobs.now):
            id = before.task(old, name="task").enqueue(**arguments).id
        task = app.task(new, name="task", version=len(steps) + 1)
        for version, step in enumerate(steps, 1):
            task.migrate(from_version=version)(step)

        @app.middleware
        def note(job):
            seen.append(dict(job.arguments))
            yield

        jobs.drain()
        task.handle(id).result(0)
        return comparable(seen[0])

    return migrated


@sqlite_only
def test_a_step_gets_unannotated_values_as_they_were_sent(migrated):
    def to_cents(arguments):
        return {"cents": arguments["euros"] * 100, "rest": arguments["rich"]}

    def add_fee(arguments):
        return {"total": arguments["cents"] + 1, "rest": arguments["rest"]}

    sent = {"euros": Decimal("0.10"), "rich": RICH}
    got = migrated(lambda euros, rich: None, sent, lambda total, rest: None, to_cents, add_fee)
    assert got == comparable({"total": Decimal("11.00"), "rest": RICH})


class Change(pydantic.BaseModel):
    name: str | None = None
    address: str | None = None
    password: pydantic.SecretStr | None = None
    at: datetime | None = None
    source: str = ""


@sqlite_only
def test_what_a_step_only_moves_keeps_what_its_json_leaves_out(migrated):
    def old(patch: Patch, due: datetime, moved: datetime) -> None: ...
    def new(change: Change, due: list[datetime], moved: datetime) -> None: ...

    def rename(arguments):
        change = arguments["patch"] | {"source": "step"}
        change["address"] = change.pop("email")
        assert arguments["moved"] == "2030-03-30T09:00:00+01:00"
        return {"change": change, "due": [arguments["due"]], "moved": "2031-01-01T00:00:00Z"}

    got = migrated(old, {"patch": PATCH, "due": EVE, "moved": EVE}, new, rename, dict)
    change = Change(name="Ada", password="hunter2", at=EVE, source="step")
    assert got == comparable({"change": change, "due": [EVE], "moved": datetime(2031, 1, 1, tzinfo=UTC)})


@dataclass
class Gift:
    at: datetime


@sqlite_only
def test_what_a_step_makes_arrives_whole(migrated):
    def new(patch: Patch, gift: Patch | Gift, at: datetime, bare, names: dict[str, int]) -> None: ...

    made = {"patch": PATCH, "gift": Gift(EVE), "at": EVE, "bare": RICH, "names": {1: 2}}
    assert migrated(lambda: None, {}, new, lambda _: made, dict) == comparable(made | {"names": {"1": 2}})


@sqlite_only
def test_a_fused_job_is_migrated_member_by_member_with_its_values_whole(app, jobs, url, namespace):
    seen = []
    with duly.App(url, namespace=namespace) as old, old.testing(url, now=jobs.now) as old_jobs:

        @old.batch(size=2, window=5, name="update")
        def before(key, patches: list[Patch]) -> None:
            raise duly.Snooze(30)

        old.enqueue_many([before.bind((1,), PATCH), before.bind((1,), Patch())])
        assert old_jobs.drain() == 1

    @app.batch(size=2, window=5, name="update", version=2)
    def update(key, changes: list[Patch]) -> None:
        seen.append([key, changes])

    update.migrate(from_version=1)(lambda arguments: {"key": arguments["key"], "changes": arguments["patches"]})
    jobs.advance(60)
    assert comparable(seen) == comparable([[(1,), [PATCH, Patch()]]])


@sqlite_only
def test_a_send_must_name_its_version_once_the_task_is_past_the_first(app, jobs):
    charge = app.task(lambda cents: cents, name="charge", version=2, aliases=["bill"])
    charge.migrate(from_version=1)(lambda arguments: {"cents": arguments["cents"] * 100})
    for name in ("charge", "bill"):
        with pytest.raises(duly.InvalidOption, match=r"version is missing, and the task is at version 2\."):
            app.send(name, {"cents": 5})
    handles = [app.send("charge", {"cents": 5}, version=version) for version in (1, 2)]
    assert (jobs.drain(), [handle.result(0) for handle in handles]) == (2, [500, 5])
