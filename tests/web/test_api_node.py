"""The Node worker in examples/, against a real `duly web`, with no Python worker."""

import json
import re
import shutil
import socket
from pathlib import Path

import pytest

import duly
from support.missing import skip_or_fail
from support.servers import reserve_port
from support.waiting import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "node_worker"
TOKEN = "a-token-that-is-long-enough-0123456789"


@pytest.fixture
def shop(project):
    return project.module((EXAMPLE / "tasks.py").read_text().replace("app = duly.App()", ""), lease=1)


def web(project, port=0):
    server = project.duly("web", "shop:app", "--port", port, env={"DULY_TOKEN": TOKEN})
    server.wait_for_log("http://")
    server.port = int(re.search(r"http://127.0.0.1:(\d+)", server.log)[1])
    return server


def node(project, server):
    if not shutil.which("node"):
        skip_or_fail("node is not installed.")
    env = {"DULY_API": f"http://127.0.0.1:{server.port}/api", "DULY_TOKEN": TOKEN, "GRACE": "0"}
    return project.start("node", EXAMPLE / "main.mjs", env=env)


def reach_page(app, handle, page):
    wait_until(lambda: (progress := app.get(handle.id).progress) and int(progress.message.split()[1]) >= page)


@pytest.mark.slow
def test_jobs_outlive_a_killed_worker(project, shop):
    server = web(project)
    doomed = node(project, server)
    counts = shop.app.enqueue_many(shop.count_words.bind("word " * n) for n in range(1, 50))
    assert [handle.result(timeout=20) for handle in counts] == list(range(1, 50))
    with pytest.raises(duly.JobFailed, match=r"ABORTED\): Abort: there is no text"):
        shop.count_words.using(delay=0.05).enqueue("").result(timeout=20)

    report = shop.render.enqueue(20, 0.1)
    reach_page(shop.app, report, 2)
    doomed.kill()
    node(project, server)
    assert report.result(timeout=20)["from"] >= 2
    assert {item["page"] for item in report.stream()} == set(range(1, 21))
    job = shop.app.get(report.id)
    assert (job.attempts, [attempt.reason for attempt in job.history]) == (1, ["WORKER_LOST"])


@pytest.mark.stores("sqlite")
@pytest.mark.slow
def test_an_attempt_outlives_a_killed_server_and_obeys_a_cancel_and_a_stop(project, shop, request):
    request.addfinalizer((reserved := reserve_port()).close)
    app, server = shop.app, web(project, reserved.getsockname()[1])
    worker = node(project, server)
    report = shop.render.enqueue(2, 1)
    reach_page(app, report, 1)
    server.kill()
    web(project, server.port)
    assert report.result(timeout=20) == {"pages": 2, "from": 1}
    assert app.get(report.id).history == []

    cancelled, handed_back = shop.render.enqueue(1, 600), shop.render.enqueue(1, 600)
    reach_page(app, cancelled, 1)
    reach_page(app, handed_back, 1)
    cancelled.cancel()
    with pytest.raises(duly.JobCancelled):
        cancelled.result(timeout=20)
    assert worker.stop() == 0
    job = app.get(handed_back.id)
    assert (job.state, job.attempts, job.history, app.workers()) == ("ready", 0, [], [])


@pytest.mark.stores("sqlite")
@pytest.mark.slow
def test_a_client_that_disconnects_during_a_long_poll_is_given_nothing(project, shop):
    app, server = shop.app, web(project)
    body = json.dumps({"worker": {"id": "gone", "queues": ["node"], "tasks": {"text.count": 1}}, "wait": 60})
    head = f"POST /api/work/claim HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        wait_until(app.workers)
    wait_until(lambda: not app.workers())  # a poll that went on would keep the lease alive
    handle = shop.count_words.enqueue("one two")
    node(project, server)
    assert (handle.result(timeout=20), app.get(handle.id).history) == (2, [])
    assert "Traceback" not in server.log
