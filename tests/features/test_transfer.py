"""Moving a store's contents to another, directly and through a file, with failures at every step."""

import io
import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from itertools import count, pairwise

import pytest

import duly
from duly.features.transfer import TransferError, loader
from duly.model.errors import InvalidValue, StoreError, StoreUnavailable
from duly.model.reads import RecordsByKey
from duly.model.writes import Add, Put
from duly.runtime.procedures import Request, read
from duly.store.batching.sender import Sender
from support.jobs import counts
from support.midflight import MidFlight
from support.midflight_pipelines import Pipelines

on_sqlite = pytest.mark.stores("sqlite")


@pytest.fixture
def other_url(tmp_path):
    return f"sqlite:///{tmp_path / 'other.db'}"


@pytest.fixture
def other(other_url, namespace):
    with duly.App(other_url, namespace=namespace) as other:
        yield other


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(loader, "_ITEMS_PER_COMMIT", 10)


def fill(app, jobs=25):
    return {app.send("add", {"n": n}).id for n in range(jobs)}


def ids(app):
    return sorted(job.id for job in app.jobs())


def dump(app, **options):
    file = io.BytesIO()
    app.transfer.dump(file, **options)
    return file.getvalue()


def load(app, text, **options):
    return app.transfer.load(io.BytesIO(text), "jobs.jsonl", **options)


def during(wanted, action):
    """A progress callback that does something once, as the first jobs of a stage are done."""
    actions = [action]

    @contextmanager
    def progress(stage, total):
        yield lambda done: stage == wanted and done and actions and actions.pop()()

    return progress


def interrupt():
    raise KeyboardInterrupt


def duly_command(*words, **options):
    command = [sys.executable, "-m", "duly", *map(str, words)]
    return subprocess.run(command, capture_output=True, timeout=60, check=False, **options)


def test_the_workload_finishes_correctly_without_a_transfer(other_url, namespace):
    workload = MidFlight(namespace)
    workload.start(other_url)
    with workload.at(other_url):
        workload.app.dismiss("lost-worker")
    workload.finish(other_url)


def test_every_feature_survives_a_trip_around_all_stores(other_url, redis_server, postgres_server, namespace):
    workload = MidFlight(namespace)
    workload.start(other_url)
    stops = [other_url, redis_server.url, postgres_server.url, other_url, postgres_server.url, redis_server.url]
    for here, there in pairwise(stops):
        with workload.at(here):
            assert workload.app.transfer.move(there).left == 0
            assert counts(workload.app).keys() <= {"done"}
            assert dump(workload.app).count(b"\n") == 2
    workload.finish(stops[-1])


def test_every_feature_survives_a_file(url, other_url, namespace):
    workload = MidFlight(namespace)
    workload.start(other_url)
    with workload.at(other_url):
        text = dump(workload.app)
    with workload.at(url):
        load(workload.app, text)
        assert dump(workload.app).count(b"\n") == text.count(b"\n")
        assert not list(workload.app.jobs(label="forgotten"))
    workload.finish(url)


def test_groups_streams_pauses_and_branches_survive_a_move(url, other_url, namespace):
    with duly.App(namespace=namespace) as app:
        pipelines = Pipelines(app)
        with app.testing(other_url) as jobs:
            pipelines.start(jobs)
            assert app.transfer.move(url).left == 0
        with app.testing(url, now=jobs.now) as jobs:
            assert [limit.name for limit in app.inspect.limits() if limit.paused] == ["cost per 60s named quota"]
            pipelines.finish(jobs)


def test_long_and_many_lines_keep_their_order(app, other, url):
    seen = []
    for each in (app, other):

        @each.task(name="step", limit=duly.Limit(ordered=True, by="line"))
        def step(line: int, n: int) -> None:
            seen.append((line, n))

    calls = [(0, n) for n in range(120)] + [(line, n) for n in range(2) for line in range(1, 230)]
    other.enqueue_many(step.using(priority=n % 7).bind(line, n) for line, n in calls)
    other.transfer.move(url)
    app.send("step", {"line": 0, "n": 120})
    app.work(burst=True)
    assert sorted(seen, key=lambda run: run[0]) == sorted([*calls, (0, 120)])


def test_counters_and_bytes_that_are_not_text_move(app, other):
    other.core.client.batcher.call(
        Request([Put("both", b"\xff\x00"), Add("both", 3), Add("sum", -7), Put("empty", b"")])
    )
    load(app, dump(other))
    records = app.core.client.run(read(RecordsByKey(["both", "sum", "empty"])))
    found = {record.key: (record.value, record.count) for record in records}
    assert found == {"both": (b"\xff\x00", 3), "sum": (b"", -7), "empty": (b"", 0)}


@on_sqlite
def test_results_move_if_asked_and_a_copy_leaves_the_source(app, other, other_url):
    double = app.task(lambda n: n * 2, name="double")
    done = double.enqueue(4)
    app.work(burst=True)
    waiting = double.enqueue(5)
    assert app.transfer.move(other_url, finished=True, copy=True).jobs == 2
    assert other.handle(done.id).result(0) == 8
    assert ids(app) == ids(other) == [done.id, waiting.id]


@on_sqlite
def test_a_move_that_is_cut_short_at_any_exchange_is_finished_by_the_next(tmp_path, small_batches, monkeypatch):
    """Every exchange applies, and its sender never hears of it."""
    real, left = Sender.exchange, [0]

    def exchange(self, batch, *more):
        reply = real(self, batch, *more)
        left[0] -= bool(batch.changes)
        if batch.changes and left[0] == 0:
            raise StoreUnavailable("the store has gone")
        return reply

    monkeypatch.setattr(Sender, "exchange", exchange)
    for cut in count(1):
        url = f"sqlite:///{tmp_path}/{cut}.db?synchronous=normal"
        with duly.App(url, namespace="old") as old, duly.App(url, namespace="new") as new:
            jobs = fill(old, 12)
            old.pause("mail")
            old.signal("go", str).send("key", "value")
            before, left[0] = dump(old).splitlines()[1:], cut
            try:
                old.transfer.move(url, "new")
            except StoreUnavailable:
                assert old.transfer.move(url, "new").left == 0
            else:
                break
            assert (ids(old), ids(new)) == ([], sorted(jobs))
            assert dump(new).splitlines()[1:] == before
            assert dump(old).count(b"\n") == 2
    assert cut > 10


def test_no_worker_starts_on_either_store_in_mid_move(app, other, other_url, small_batches):
    jobs = fill(app)
    for stage in ("Copying", "Emptying the source"):
        with pytest.raises(KeyboardInterrupt):
            app.transfer.move(other_url, progress=during(stage, interrupt))
        for each in (app, other):
            with pytest.raises(StoreError, match=r"no worker may start.*duly export --to"):
                each.work(burst=True)
    with pytest.raises(TransferError, match="is sealed"):
        app.transfer.unseal()
    app.transfer.move(other_url)
    assert (ids(app), ids(other)) == ([], sorted(jobs))


@on_sqlite
def test_a_move_can_be_given_up(app, other, other_url, small_batches):
    jobs = fill(app)
    with pytest.raises(KeyboardInterrupt):
        app.transfer.move(other_url, progress=during("Copying", interrupt))
    assert app.transfer.unseal() and other.transfer.unseal() and not other.transfer.unseal()
    assert (ids(app), ids(other)) == (sorted(jobs), [])
    other.work(burst=True)


@pytest.mark.parametrize("change", ["enqueue", "cancel", "pause", "signal"])
@on_sqlite
def test_a_change_to_the_source_fails_the_move_and_the_export(app, other, other_url, small_batches, change):
    first, second, *_ = sorted(fill(app))
    numbers, doomed = count(), [first, second]
    act = {
        "enqueue": lambda: app.send("add", queue="a"),
        "cancel": lambda: app.cancel(doomed.pop()),
        "pause": lambda: app.pause(f"queue {next(numbers)}"),
        "signal": lambda: app.signal(f"go {next(numbers)}", str).send("key", "value"),
    }[change]
    file = io.BytesIO()
    with pytest.raises(TransferError, match="changed while it was being read"):
        app.transfer.dump(file, progress=during("Exporting", act))
    with pytest.raises(InvalidValue, match="no end"):
        load(other, file.getvalue())
    with pytest.raises(TransferError, match="changed while it was being read"):
        app.transfer.move(other_url, progress=during("Copying", act))
    assert ids(other) == []
    waiting = app.counts()["ready"]
    assert app.transfer.move(other_url).jobs == other.counts()["ready"] == waiting


@on_sqlite
def test_a_job_that_arrives_as_the_source_is_emptied_stays_there(app, other, other_url):
    jobs, late = fill(app), []
    moved = app.transfer.move(other_url, progress=during("Emptying the source", lambda: late.append(app.send("add"))))
    assert (moved.left, ids(app), ids(other)) == (1, [late[0].id], sorted(jobs))


@on_sqlite
def test_live_workers_are_refused_and_a_killed_ones_job_moves(project, other, other_url, url):
    shop = project.module("@app.task\ndef pack(): note('began'); hold()", lease=None)
    job, worker = shop.pack.enqueue(), project.work()
    project.wait_for_lines(1)
    fill(other, 1)
    for attempt in (
        lambda: dump(shop.app),
        lambda: shop.app.transfer.move(other_url, replace=True),
        lambda: other.transfer.move(url, replace=True),
        lambda: load(shop.app, dump(other), replace=True),
    ):
        with pytest.raises(TransferError, match="has live workers"):
            attempt()
    worker.kill()
    shop.app.dismiss(shop.app.workers()[0].id)
    shop.app.transfer.move(other_url, replace=True)
    assert [(job.id, job.state) for job in other.jobs()] == [(job.id, "ready")]


@on_sqlite
def test_a_target_must_be_empty_and_another_store(app, other, url, other_url):
    jobs = sorted(fill(app))
    other.pause("mail")
    with pytest.raises(TransferError, match="is not empty"):
        app.transfer.move(other_url)
    with pytest.raises(TransferError, match="is not empty"):
        load(other, dump(app))
    with pytest.raises(TransferError, match="are the same store"):
        app.transfer.move(url + "?synchronous=normal", replace=True)
    assert (ids(app), other.paused()) == (jobs, ["mail"])
    load(other, dump(app), replace=True)
    assert (ids(other), other.paused()) == (jobs, [])


@on_sqlite
def test_jobs_that_have_run_are_not_imported_again(app, other):
    other.task(lambda n: None, name="add")
    fill(app)
    text = dump(app)
    assert load(other, text).jobs == 25
    other.work(burst=True)
    assert load(other, text).already and load(other, dump(app)).already
    fill(app, 1)
    with pytest.raises(TransferError, match="already has the job"):
        load(other, dump(app))
    assert counts(other) == {"done": 25}
    other.work(burst=True)


def test_an_import_that_is_killed_goes_on_where_it_stopped(project, app, other, url, namespace):
    other.enqueue_many(map(other.task(lambda n: None, name="add").bind, range(2500)))
    other.signal("go", str).send("key", "value")
    (file := project.folder / "jobs.jsonl").write_bytes(text := dump(other))
    killed = project.script(f"""
        import contextlib, os, duly
        @contextlib.contextmanager
        def progress(stage, total):
            yield lambda done: stage == "Importing" and done and os.kill(os.getpid(), 9)
        duly.App({url!r}, namespace={namespace!r}).transfer.load(open("jobs.jsonl", "rb"), progress=progress)
    """)
    assert killed.wait() == -signal.SIGKILL
    assert 0 < app.counts()["ready"] < 2500
    with file.open("rb") as again:
        assert app.transfer.load(again).jobs == 2500
    assert dump(app).splitlines()[1:] == text.splitlines()[1:]


@on_sqlite
def test_a_second_import_stops_the_first(app, other, small_batches):
    jobs, text = fill(app), dump(app)
    with pytest.raises(TransferError, match="has taken over"):
        load(other, text, progress=during("Importing", lambda: load(other, text)))
    assert ids(other) == sorted(jobs)


@on_sqlite
def test_half_an_import_is_not_discarded_with_a_new_job_in_it(app, other, small_batches):
    jobs, text = fill(app), dump(app)
    with pytest.raises(KeyboardInterrupt):
        load(other, text, progress=during("Importing", interrupt))
    jobs |= fill(other, 1)
    fill(app, 1)
    with pytest.raises(TransferError, match="has been used since"):
        load(other, dump(app))
    load(other, text)
    assert ids(other) == sorted(jobs)


DAMAGE = {
    "is empty": lambda lines: [],
    "does not start as": lambda lines: lines[1:],
    "Upgrade duly": lambda lines: [lines[0].replace(b'"format":1', b'"format":2'), *lines[1:]],
    "breaks off at line 26": lambda lines: lines[:-1],
    "line 4: not valid JSON": lambda lines: [*lines[:3], lines[3][:40]],
    "has 24 items": lambda lines: [lines[0], *lines[2:]],
    "has 26 items": lambda lines: [*lines[:2], *lines[1:]],
    "checksum": lambda lines: [line.replace(b'"default"', b'"other"') for line in lines],
    "changed or moved": lambda lines: [lines[0], lines[2], lines[1], *lines[3:]],
    "line 2 is not as duly wrote it": lambda lines: [line.replace(b'"ready"', b'"running"') for line in lines],
    "line 28 comes after": lambda lines: lines * 2,
}


@on_sqlite
def test_a_damaged_file_stores_nothing(app, other):
    fill(app)
    lines = dump(app).splitlines()
    for message, damage in DAMAGE.items():
        with pytest.raises(InvalidValue, match=message):
            load(other, b"\n".join(damage(lines)))
    assert ids(other) == []
    other.work(burst=True)


@on_sqlite
def test_a_file_may_have_been_through_an_editor(app, other):
    app.send("add", {"text": "Zoë \u2028 \U0001f4e6"}, label="né")
    text = dump(app).decode("ascii")
    values = [json.loads(line) for line in text.split("\n") if line]
    for saved in (
        text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        text.rstrip().encode("utf-16"),
        json.dumps(values, indent=2, sort_keys=True, ensure_ascii=False).encode(),
    ):
        load(other, saved, replace=True)
        assert dump(other).decode().split("\n")[1:] == text.split("\n")[1:]


@on_sqlite
@pytest.mark.slow
def test_the_commands_export_import_and_move(app, other, url, other_url, namespace, tmp_path):
    jobs, named, file = sorted(fill(app, 3)), ["--namespace", namespace], tmp_path / "jobs.jsonl"
    assert duly_command("export", url, file, *named).stdout == b"Exported 3 jobs, 0 records and 0 messages.\n"
    assert file.stat().st_mode & 0o077 == 0
    assert b"--force" in duly_command("export", url, file, *named).stderr
    piped = duly_command("export", url, *named).stdout
    assert json.loads(duly_command("import", other_url, "--json", *named, input=piped).stdout)["jobs"] == 3
    assert b"imported here before" in duly_command("import", other_url, file, *named).stdout
    assert duly_command("export", url, "--to", other_url, *named).returncode == 1
    assert duly_command("export", url, "--to", other_url, "--replace", *named).stdout.startswith(b"Moved 3 jobs")
    assert (ids(app), ids(other)) == ([], jobs)
