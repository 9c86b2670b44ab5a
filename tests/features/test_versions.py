"""Jobs that older code stored, run by newer code."""

import logging
from dataclasses import dataclass
from datetime import date
from typing import TypedDict

import msgspec
import pydantic
import pytest

import duly


@pytest.fixture
def old(app, jobs, url, namespace):
    """The release before `app`, on the same store."""
    with duly.App(url, namespace=namespace) as old, old.testing(url, now=jobs.now) as old.testing_jobs:
        yield old


@pytest.fixture
def offline_app():
    return duly.App("sqlite:///never-opened.db")


def test_steps_take_a_job_to_the_current_version_one_at_a_time(app, jobs):
    @app.task(name="send", version=3)
    def send(to: list[str], on: date) -> str:
        return f"{to} {on.year}"

    @send.migrate(from_version=2)
    def many(arguments):
        assert isinstance(arguments["on"], str)
        return arguments | {"to": [arguments["to"]]}

    @send.migrate(from_version=1)
    def dated(arguments):
        return arguments | {"on": date(2001, 1, 1)}

    handles = [
        app.send("send", {"to": "a"}, version=1),
        app.send("send", {"to": "b", "on": "2002-01-01"}, version=2),
        send.enqueue(["c"], date(2003, 1, 1)),
    ]
    jobs.drain()
    assert [handle.result() for handle in handles] == ["['a'] 2001", "['b'] 2002", "['c'] 2003"]
    assert [app.get(handle.id).version for handle in handles] == [1, 2, 3]
    assert dated({}) == {"on": date(2001, 1, 1)}


def test_each_attempt_migrates_the_original_afresh(app, jobs):
    seen = []

    @app.task(name="charge", version=2, retry=1)
    async def charge(cents: int) -> None:
        seen.append(cents)
        raise OSError

    charge.migrate(from_version=1)(lambda arguments: {"cents": arguments["cents"] * 100})
    app.send("charge", {"cents": 3}, version=1)
    jobs.advance(60)
    assert seen == [300, 300]


@dataclass
class Plain:
    age: int


class Struct(msgspec.Struct):
    age: int


class Model(pydantic.BaseModel):
    age: int


@pytest.mark.parametrize("kind", [Plain, Struct, Model])
def test_a_job_whose_arguments_do_not_fit_is_dead_at_once_with_its_path_and_runs_after_a_fix(app, jobs, kind):
    @app.task(name="greet", version=2)
    def greet(user: kind) -> int:
        return user.age

    convert = [lambda years: "hunter2"]
    greet.migrate(from_version=1)(lambda arguments: {"user": {"age": convert[0](arguments.pop("years"))}})
    handle = app.send("greet", {"years": "41"}, version=1)
    assert jobs.advance(3600) == 1
    job = app.get(handle.id)
    assert (job.state, job.reason) == ("dead", "SCHEMA_MISMATCH")
    assert "$.user" in job.error.message and "age" in job.error.message and "hunter2" not in job.error.message
    convert[0] = int
    assert (app.retry(handle.id), jobs.drain(), handle.result()) == (True, 1, 41)


@pytest.mark.parametrize(
    ("step", "says"),
    [
        (lambda arguments: int(arguments["secret"]), "version 1 raised ValueError at "),
        (lambda arguments: exit(arguments["secret"]), "version 1 raised SystemExit"),
        (lambda arguments: None, "must return the arguments as a dict"),
        (lambda arguments: {"amount": object()}, "cannot be stored"),
        (lambda arguments: {"amount": float("nan")}, "is NaN or infinite"),
    ],
)
def test_a_step_that_goes_wrong_makes_a_dead_job_and_logs_no_data(app, jobs, caplog, step, says):
    caplog.set_level(logging.DEBUG, "duly")
    app.task(lambda amount=None: None, name="pay", version=2).migrate(from_version=1)(step)
    handle = app.send("pay", {"secret": "hunter2"}, version=1)
    assert jobs.advance(3600) == 1
    job = app.get(handle.id)
    assert job.reason == "SCHEMA_MISMATCH" and says in job.error.message
    assert "SCHEMA_MISMATCH" in caplog.text and "hunter2" not in caplog.text + job.error.message


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(("steps", "gap"), [((1, 3), "2"), ((2, 3), "1"), ((1,), "2, 3")])
def test_a_gap_in_the_steps_stops_a_worker_before_any_job(app, steps, gap):
    task = app.task(lambda: None, name="send", version=4)
    for version in steps:
        task.migrate(from_version=version)(dict)
    task.enqueue()
    with pytest.raises(duly.InvalidOption, match=rf"send is at version 4, but has no step from version {gap}\."):
        app.work(burst=True)
    assert app.counts()["ready"] == 1


@pytest.mark.parametrize("version", [2, 3])
def test_min_version_retires_old_steps(app, jobs, version):
    task = app.task(lambda: "ran", name="send", version=version, min_version=2)
    if version == 3:
        task.migrate(from_version=2)(dict)
    ancient, recent = app.send("send", version=1), app.send("send", version=2)
    jobs.drain()
    assert recent.result() == "ran"
    with pytest.raises(duly.JobFailed, match=r"SCHEMA_MISMATCH.*no step from version 1"):
        ancient.result()


def test_with_no_steps_at_all_a_job_that_fits_runs_and_the_worker_warns(app, jobs, caplog):
    app.task(lambda to, subject="none": subject, name="send", version=2)
    handle = app.send("send", {"to": "ada"}, version=1)
    jobs.drain()
    assert handle.result() == "none" and "send is at version 2 with no migration steps" in caplog.text


def test_wrong_declarations_raise_where_they_are_written(offline_app):
    app = offline_app
    task = app.task(lambda: None, name="send", version=2, aliases=["post"])
    task.migrate(from_version=1)(dict)

    async def slow(arguments): ...

    for says, mistake in {
        "already has a step": lambda: task.migrate(from_version=1)(dict),
        "version=3": lambda: task.migrate(from_version=2),
        "from_version": lambda: task.migrate(from_version=0),
        "plain `def`": lambda: app.task(lambda: None, name="other", version=2).migrate(from_version=1)(slow),
        "min_version": lambda: app.task(lambda: None, name="a", min_version=2),
        "list of names": lambda: app.task(lambda: None, name="a", aliases="old"),
        "alias 'send'": lambda: app.task(lambda: None, name="a", aliases=["send"]),
        "named 'post'": lambda: app.task(lambda: None, name="post"),
    }.items():
        with pytest.raises(duly.InvalidOption, match=says):
            mistake()
    assert sorted(app.core.tasks) == ["other", "post", "send"]


def test_versions_and_aliases_send_no_enqueue_through_the_hooks(offline_app):
    assert offline_app.task(lambda: None, name="a", version=2, aliases=["b"]).bind().options.extra == {}


def test_an_alias_runs_and_migrates_jobs_of_an_old_name_and_queue(app, jobs, old):
    stored = old.task(lambda euros: None, name="bill", queue="legacy").enqueue(3)
    charge = app.task(lambda cents: cents, name="charge", version=2, aliases=["bill"])
    charge.migrate(from_version=1)(lambda arguments: {"cents": arguments["euros"] * 100})
    jobs.advance(1)
    assert (charge.handle(stored.id).result(), app.get(stored.id).task) == (300, "bill")


@pytest.mark.parametrize("already_fused", [False, True])
def test_members_are_migrated_also_under_an_old_name_or_once_fused(app, jobs, old, already_fused):
    @old.batch(size=2, window=5, name="tell")
    def tell(user: str, texts: list[str]) -> None:
        raise duly.Snooze(30)

    @app.batch(size=2, window=5, name="notify", version=2, aliases=["tell"])
    def notify(account: str, messages: list[dict[str, str]]) -> str:
        return f"{account}: {' '.join(message['text'] for message in messages)}"

    @notify.migrate(from_version=1)
    def structured(arguments):
        return {"account": arguments["user"].title(), "messages": {"text": arguments["texts"]}}

    first, _ = tell.enqueue("ada", "one"), tell.enqueue("ada", "two")
    assert not already_fused or old.testing_jobs.drain() == 1
    jobs.advance(60)
    assert notify.handle(first.id).result() == "Ada: one two"


@pytest.mark.parametrize("split", [True, False])
def test_a_job_that_fuse_has_merged_is_split_or_needs_a_step_of_its_own(app, jobs, old, split):
    @old.batch(size=2, window=5, name="bill", fuse=sum, split=split)
    def old_bill(total: int) -> None:
        raise duly.Snooze(30)

    @app.batch(size=2, window=5, name="bill", fuse=sum, version=2)
    def bill(total: int) -> int:
        return total

    in_cents = bill.migrate(from_version=1)(lambda arguments: {"total": arguments["total"] * 100})
    first, second = old_bill.enqueue(1), old_bill.enqueue(2)
    old.testing_jobs.drain()
    jobs.advance(60)
    if split:
        assert [bill.handle(member.id).result() for member in (first, second)] == [100, 200]
        return
    with pytest.raises(duly.JobFailed, match="fused=True") as failed:
        bill.handle(first.id).result()
    bill.migrate(from_version=1, fused=True)(in_cents)
    app.retry(failed.value.id)
    jobs.drain()
    assert bill.handle(first.id).result() == 300


def test_a_member_whose_step_raises_dies_alone(app, jobs, caplog):
    @app.batch(size=3, window=5, name="add", version=2)
    def add(numbers: list[int]) -> int:
        return sum(numbers)

    add.migrate(from_version=1)(lambda arguments: {"numbers": int(arguments["numbers"])})
    bad, good = app.send("add", {"numbers": "hunter2"}, version=1), app.send("add", {"numbers": "4"}, version=1)
    add.enqueue(5)
    jobs.advance(60)
    assert (app.get(bad.id).reason, good.result()) == ("SCHEMA_MISMATCH", 9)
    assert "hunter2" not in caplog.text


def test_an_older_job_meets_a_limit_by_an_argument_that_only_its_step_supplies(app, jobs):
    limit = duly.Limit(rate=duly.Rate(1, per=60), by="account")
    sync = app.task(lambda account: account, name="sync", version=2, limit=limit, unique=True)
    sync.migrate(from_version=1)(lambda arguments: {"account": arguments["customer"]})
    handles = [sync.enqueue("acme"), app.send("sync", {"customer": "acme"}, version=1)]
    assert (jobs.advance(30), jobs.advance(60)) == (1, 1)
    assert [handle.result() for handle in handles] == ["acme", "acme"]


class TypedV1(TypedDict):
    to: str
    on: date


@dataclass
class DataclassV1:
    to: str
    on: date


class StructV1(msgspec.Struct):
    to: str
    on: date


class ModelV1(pydantic.BaseModel):
    to: str
    on: date


@pytest.mark.parametrize("declared", [TypedV1, DataclassV1, StructV1, ModelV1])
def test_a_step_gets_only_arguments_of_the_type_that_it_declares(app, jobs, old, caplog, declared):
    @old.task(name="send")
    def send_v1(to: str, on: date): ...

    @app.task(name="send", version=2)
    def send(to: list[str], on: date) -> str:
        return f"{to} {on.year}"

    seen = []

    @send.migrate(from_version=1, arguments=declared)
    def many(arguments):
        seen.append(arguments["to"])
        return arguments | {"to": [arguments["to"]]}

    typed = send_v1.enqueue("ada", date(2030, 1, 2))
    untyped = app.send("send", {"to": "bob", "on": date(2031, 1, 2)}, version=1)
    wrong = app.send("send", {"to": ["hunter2"], "on": "2030-01-02"}, version=1)
    jobs.drain()
    assert [send.handle(each.id).result() for each in (typed, untyped)] == ["['ada'] 2030", "['bob'] 2031"]
    dead = app.get(wrong.id)
    assert (dead.reason, dead.attempts, sorted(seen)) == ("SCHEMA_MISMATCH", 1, ["ada", "bob"])
    assert f"not a {declared.__name__}" in dead.error.message and "to`" in dead.error.message
    assert "hunter2" not in dead.error.message + caplog.text


def test_a_member_that_does_not_fit_the_declared_type_dies_alone(app, jobs):
    @app.batch(name="add", size=2, window=1, version=2)
    def add(numbers: list[int]) -> int:
        return sum(numbers)

    add.migrate(from_version=1, arguments=TypedDict("AddV1", {"numbers": str}))(lambda old: {"numbers": 5})
    good, bad = (app.send("add", {"numbers": item}, version=1) for item in ("five", None))
    jobs.advance(5)
    assert (good.result(), app.get(bad.id).reason) == (5, "SCHEMA_MISMATCH")


@pytest.mark.parametrize("declared", [int, dict[str, int], "V1", []])
def test_a_declared_type_must_have_named_fields(offline_app, declared):
    offline_app.task(name="send", version=2)(lambda to: None).migrate(from_version=1, arguments=declared)(dict)
    with pytest.raises(duly.InvalidOption, match="a field for each parameter"):
        offline_app.core.check_tasks()
