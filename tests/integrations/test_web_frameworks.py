"""The projects in examples/, under real servers."""

import json
import re
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest

import duly
from support.jobs import counts
from support.postgres import Database
from support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite", "postgres")

EXAMPLES = Path(__file__).parents[2] / "examples"
OPERATOR = {"Authorization": "Bearer secret"}


@pytest.fixture
def env(server, url, namespace):
    with ExitStack() as stack:
        database = stack.enter_context(Database(server, namespace)).create() if server else url
        yield {"DATABASE_URL": database, "DULY_TOKEN": "secret", "NO_PROXY": "127.0.0.1"}


@pytest.fixture
def warehouse(env):
    """A local HTTP server for the example to post to. Yields the list of bodies that it has received."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        env["WAREHOUSE_URL"] = f"http://127.0.0.1:{server.server_port}"
        yield received
        server.shutdown()


def client_of(process):
    process.wait_for_log("http://127.0.0.1:")
    return httpx.Client(base_url=re.search(r"http://127\.0\.0\.1:\d+", process.log)[0], timeout=20, trust_env=False)


def check_dashboard(client, job):
    assert client.get("/duly/healthz").status_code == 200
    assert client.get(f"/duly/jobs/{job}").status_code == 401
    page = client.get(f"/duly/jobs/{job}", headers=OPERATOR)
    assert (page.status_code, "tasks.invoice" in page.text) == (200, True)


def test_fastapi_with_a_worker_in_its_lifespan(env, warehouse, project):
    shutil.copytree(EXAMPLES / "fastapi_shop", project.folder, dirs_exist_ok=True)
    server = project.start(sys.executable, "-m", "uvicorn", "main:api", "--port", 0, env=env)
    basket = {"reference": "A1", "lines": [{"item": "tea", "price": "4.10"}, {"item": "pot", "price": "20.20"}]}
    with client_of(server) as client, duly.App(env["DATABASE_URL"]) as app:
        job = client.post("/orders", json=basket).json()["job"]
        assert client.get(f"/invoices/{job}").json() == {"total": "24.30"}
        assert client.post("/orders", json=basket).status_code == 409
        assert client.get("/invoices/nothing").status_code == 404
        wait_until(lambda: counts(app) == {"done": 2})
        assert warehouse == [basket]
        check_dashboard(client, job)
        server.stop()
        assert ("shutdown complete" in server.log, "Traceback" in server.log, app.workers()) == (True, False, [])


@pytest.mark.slow
def test_flask_under_gunicorn_with_preload(env, project):
    shutil.copytree(EXAMPLES / "flask_shop", project.folder, dirs_exist_ok=True)
    flags = "--preload", "--workers", 3, "--bind", "127.0.0.1:0", "--no-control-socket"
    server = project.start(sys.executable, "-m", "gunicorn", *flags, "wsgi:app", env=env)
    with client_of(server) as client, duly.App(env["DATABASE_URL"]) as app:
        worker = project.worker(app="wsgi:jobs", env=env)

        def buy(number):
            job = client.post("/orders", json={"reference": f"A{number}", "cents": number * 100}).json()["job"]
            total = client.get(f"/invoices/{job}").json()["total"]
            check_dashboard(client, job)
            return total

        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(buy, range(1, 13))) == [f"{number}.00 EUR" for number in range(1, 13)]
        assert client.post("/orders", json={"reference": "A1", "cents": 1}).status_code == 409
        assert client.get("/invoices/nothing").status_code == 404
        assert (worker.stop(), server.stop(), counts(app)) == (0, 0, {"done": 12})
        assert (server.log.count("Booting worker"), "Traceback" in server.log + worker.log) == (3, False)
