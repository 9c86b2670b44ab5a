"""A job's failure reaches the log and Sentry, and no job's context leaks into another's reports."""

import json
import logging
import threading
import traceback

import pytest
import structlog

import duly

pytestmark = pytest.mark.stores("sqlite")

SENTRY = """
import json, logging, sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

class Noting(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            note(json.dumps(event))

def init():
    sentry_sdk.init(dsn="", transport=Noting(), integrations=[LoggingIntegration(event_level={level})])

@app.lifespan
def sentry():
    init()
    yield

sentry_sdk.set_tag("service", "shop")

@app.task(retry=duly.Retry(1, base=0))
def divide():
    sentry_sdk.set_user({{"id": "ada"}})
    sentry_sdk.add_breadcrumb(message="dividing")
    return 1 / 0

@app.task(retry=0)
async def look_up():
    raise KeyError

@app.task(retry=0, timeout=0.2)
def dawdle():
    while True:
        time.sleep(0.01)

@app.task(on_crash="dead")
def crash():
    os._exit(1)

@app.workflow
async def careless(flow):
    raise LookupError

@app.workflow
async def unlucky(flow):
    await flow.run(look_up.bind())
"""


@pytest.mark.parametrize("level", [None, logging.ERROR], ids=["plain", "logging integration"])
@pytest.mark.slow
def test_each_failed_attempt_is_one_sentry_event_with_its_stack_and_its_own_scope(project, level):
    shop = project.module(SENTRY.format(level=level))
    divide = shop.divide.enqueue()
    for task in (shop.look_up, shop.dawdle, shop.careless, shop.unlucky):
        task.enqueue()
    assert project.worker("--burst", "--concurrency", 1).wait(60) == 0
    events = [json.loads(line) for line in project.lines()]

    def summary(event):
        error = event["exception"]["values"][-1]
        crumbs = [crumb["message"] for crumb in event["breadcrumbs"]["values"]]
        assert event["tags"]["service"] == "shop"
        assert event["tags"]["duly.task"] == f"shop.{error['stacktrace']['frames'][-1]['function']}"
        return event["tags"]["duly.task"], error["type"], event["level"], "user" in event, crumbs.count("dividing")

    assert sorted(map(summary, events)) == [
        ("shop.careless", "LookupError", "error", False, 0),
        ("shop.dawdle", "TimeoutError", "error", False, 0),
        ("shop.divide", "ZeroDivisionError", "error", True, 1),
        ("shop.divide", "ZeroDivisionError", "warning", True, 1),
        ("shop.look_up", "KeyError", "error", False, 0),
        ("shop.look_up", "KeyError", "error", False, 0),
    ]
    assert sum(event["tags"]["duly.job"] == divide.id for event in events) == 2


@pytest.mark.slow
def test_a_job_that_dies_with_its_worker_reaches_sentry(project):
    shop = project.module(SENTRY.format(level=None))
    project.write("started", "from shop import app, init\ninit()")
    handle = shop.crash.enqueue()
    project.worker(app="started:app")
    with pytest.raises(duly.JobFailed, match="WORKER_LOST"):
        handle.result(30)
    (event,) = map(json.loads, project.wait_for_lines(1))
    assert (event["exception"]["values"][-1]["type"], event["tags"]["duly.job"]) == ("WorkerLost", handle.id)


def test_the_record_of_each_failure_has_the_exception_with_the_handlers_frames(app, jobs, caplog):
    @app.task(retry=1)
    def divide():
        return 1 / 0

    divide.enqueue()
    jobs.advance(60)
    assert [
        (record.levelname, record.exc_info[0], [frame.name for frame in traceback.extract_tb(record.exc_info[2])])
        for record in caplog.records
    ] == [("WARNING", ZeroDivisionError, ["divide"]), ("ERROR", ZeroDivisionError, ["divide"])]


@pytest.mark.parametrize("start", ["worker", "work"])
@pytest.mark.parametrize("when", ["import", "job"])
@pytest.mark.slow
def test_dict_config_does_not_silence_the_worker(project, start, when):
    project.write(
        "noisy",
        f"""
        import logging.config
        from shop import app

        def configure():
            handlers = {{"console": {{"class": "logging.StreamHandler"}}}}
            logging.config.dictConfig({{"version": 1, "handlers": handlers, "root": {{"handlers": ["console"]}}}})

        @app.task(name="fail", retry=0)
        def fail():
            if {when == "job"}:
                configure()
            raise ValueError("no stock")

        if {when == "import"}:
            configure()
        """,
    )
    handle = project.module("").app.send("fail")
    worker = project.worker("--burst", app="noisy:app") if start == "worker" else project.work("noisy", burst=True)
    assert worker.wait() == 0
    assert f"job {handle.id} of fail is dead" in worker.log
    assert "ValueError: no stock" in worker.log


@pytest.mark.parametrize("style", ["def", "async def"])
def test_what_a_job_binds_in_structlog_is_on_its_own_failure_and_on_no_other_job(app, style, monkeypatch):
    seen, logged = [], []

    def visit(user):
        seen.append(structlog.contextvars.get_contextvars())
        structlog.contextvars.bind_contextvars(user=user)
        raise ValueError

    async def avisit(user):
        visit(user)

    def note_context(record):
        logged.append(structlog.contextvars.get_contextvars())

    monkeypatch.setattr(logging.getLogger("duly"), "filters", [note_context])
    task = app.task(visit if style == "def" else avisit, retry=0)
    task.enqueue("ada"), task.enqueue("bob")
    app.work(burst=True, concurrency=1)
    assert seen == [{}, {}]
    assert [each for each in logged if each] == [{"user": "ada"}, {"user": "bob"}]


def test_a_timeout_in_a_blocking_call_is_logged_in_the_jobs_context(app, monkeypatch):
    logged, released = [], threading.Event()

    @app.task(timeout=0.1, retry=0)
    def blocked():
        structlog.contextvars.bind_contextvars(user="ada")
        released.wait(20)

    def note_context(record):
        if record.exc_info:
            logged.append(structlog.contextvars.get_contextvars())
            released.set()

    monkeypatch.setattr(logging.getLogger("duly"), "filters", [note_context])
    blocked.enqueue()
    app.work(burst=True)
    assert logged == [{"user": "ada"}]


def test_a_message_that_is_huge_or_not_text_is_cleaned_for_the_log(app, jobs, caplog):
    @app.task(retry=0)
    def fail():
        raise ValueError("\udcff" + "x" * 10**6)

    fail.enqueue()
    jobs.drain()
    assert caplog.records[0].exc_info[0] is ValueError
    assert len(caplog.text.encode()) < 20_000
