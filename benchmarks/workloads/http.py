"""The HTTP API of one `duly web` process. The client speaks plain sockets, so that it costs little of the machine."""

import asyncio
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import json

TOKEN = secrets.token_hex(20)
JOB = {"task": "add", "arguments": {"a": 1, "b": 2}}
MODULE = """
import duly
app = duly.App({url!r}, namespace={namespace!r})

@app.task(name="add", remote=True)
def add(a: int, b: int) -> int: ...
"""


def measure(bench):
    with bench.app() as app, _server(bench.url, app.core.client.namespace) as port:

        def rate(clients, call):
            return asyncio.run(_rate(port, clients, call))

        yield "enqueue, one at a time", rate(1, _enqueue), "jobs/s"
        yield "enqueue, 32 clients", rate(32, _enqueue), "jobs/s"
        yield "the same, with idempotency keys", rate(32, _enqueue_with_key), "jobs/s"
        yield "enqueue, 1,000 a call", rate(1, _enqueue_many), "jobs/s"
        yield "claim and complete, one at a time", rate(1, _worker(1)), "jobs/s"
        yield "claim and complete, one a call, 32 clients", rate(32, _worker(1)), "jobs/s"
        yield "claim and complete, 100 a call, 4 clients", rate(4, _worker(100)), "jobs/s"


async def _enqueue(post, client):
    return (await post("jobs", JOB))["created"]


async def _enqueue_with_key(post, client):
    return (await post("jobs", JOB, f"Idempotency-Key: {secrets.token_hex(16)}\r\n"))["created"]


async def _enqueue_many(post, client):
    return len((await post("jobs/batch", {"jobs": [JOB] * 1000}))["jobs"])


def _worker(limit):
    async def work(post, client):
        worker = {"id": f"bench-{client}", "queues": ["default"], "tasks": {"add": 1}, "concurrency": limit}
        jobs = (await post("work/claim", {"worker": worker, "limit": limit}))["jobs"]
        assert jobs, "the jobs ran out"
        results = [{"id": job["id"], "token": job["token"], "result": 3} for job in jobs]
        return sum(receipt["state"] == "done" for receipt in (await post("work/complete", {"jobs": results}))["jobs"])

    return work


async def _rate(port, clients, call, seconds=1.0):
    async def client(number, until):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)

        async def post(path, body, headers=""):
            content = json.encode(body)
            head = f"POST /api/{path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n{headers}"
            writer.write(f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content)
            answer = await reader.readuntil(b"\r\n\r\n")
            assert answer.startswith(b"HTTP/1.1 20"), answer
            return json.decode(await reader.readexactly(int(re.search(rb"content-length: (\d+)", answer)[1])))

        jobs = 0
        while time.perf_counter() < until:
            jobs += await call(post, number)
        writer.close()
        return jobs

    for length in (seconds / 10, seconds):  # the first pass warms up
        began = time.perf_counter()
        jobs = sum(await asyncio.gather(*(client(number, began + length) for number in range(clients))))
    return jobs / (time.perf_counter() - began)


@contextmanager
def _server(url, namespace):
    with TemporaryDirectory() as folder:
        Path(folder, "served.py").write_text(MODULE.format(url=url, namespace=namespace))
        command = [sys.executable, "-m", "duly", "web", "served:app", "--port", "0"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=folder, env=os.environ | {"DULY_TOKEN": TOKEN}, **pipes) as server:
            try:
                yield int(re.search(rb":(\d+)/", server.stdout.readline())[1])
            finally:
                server.terminate()
