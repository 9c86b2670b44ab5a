"""What a job costs as idle workers are added. Jobs come one at a time, as they do in most production queues."""

import runpy
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from cpu import seconds_of, server_pid

from support.waiting import wait_until

SIZES = (1, 16)
_JOBS_A_SECOND = 25
_IDLE_SAMPLE = 4.0  # seconds, which is two heartbeats

APP = """
import time

import duly

app = duly.App({url!r}, namespace={namespace!r})

@app.task(name="plain")
def plain(sent: float) -> float:
    return time.time() - sent

@app.task(name="limited", limit=duly.Limit(concurrency=100))
def limited(sent: float) -> float:
    return time.time() - sent

@app.workflow(name="workflow")
async def workflow(flow: duly.Flow, sent: float) -> float:
    await flow.run(plain.bind(sent))
    return await flow.run(plain.bind(sent))
"""
KINDS = {"plain": "a plain job", "limited": "a job under a limit", "workflow": "a workflow of two steps"}


def measure(bench):
    costs, waits = {}, {}
    for size in SIZES:
        command = ["-m", "duly", "worker", "tasks:app", "--processes", str(size), "--log-level", "error"]
        with fleet(bench.url, size, command) as (module, pid):
            pids = [pid] if bench.kind == "sqlite" else [pid, server_pid(bench.url)]
            idle = idle_rates(pids)
            for kind in KINDS:
                used, waits[kind, size] = trickle(module[kind], bench.size(200), pids, idle)
                costs[kind, size] = sum(used)
    few, many = SIZES
    for kind, what in KINDS.items():
        yield f"{what}: CPU with {few} worker", costs[kind, few] * 1000, "ms"
        yield f"{what}: CPU with {many}, against that", costs[kind, many] / costs[kind, few], "x"
    for size in SIZES:
        yield f"a plain job: median wait with {size}", waits["plain", size] * 1000, "ms"


@contextmanager
def fleet(url, size, arguments):
    """Run Python with `arguments` beside tasks.py. Once `size` workers are up, yield that module's names and a pid."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "tasks.py")).write_text(APP.format(url=url, namespace=f"bench_{secrets.token_hex(4)}"))
        module = runpy.run_path(str(path))
        with module["app"] as app, subprocess.Popen([sys.executable, *arguments], cwd=folder) as process:
            try:
                wait_until(lambda: time.sleep(0.2) or len(app.workers()) == size, timeout=300)
                yield module, process.pid
            finally:
                process.terminate()


def idle_rates(pids, seconds=_IDLE_SAMPLE):
    """Return the share of a core that each process and its children use while no job comes."""
    time.sleep(2)  # workers that have just started still look for their place in the fleet
    before = list(map(seconds_of, pids))
    time.sleep(seconds)
    return [(seconds_of(pid) - earlier) / seconds for pid, earlier in zip(pids, before, strict=True)]


def trickle(task, jobs, pids, idle):
    """Return each process's CPU seconds a job, beyond its idle rate, and the median of the jobs' results."""
    before, began, handles = list(map(seconds_of, pids)), time.monotonic(), []
    for number in range(jobs):
        time.sleep(max(0, began + number / _JOBS_A_SECOND - time.monotonic()))
        handles.append(task.enqueue(time.time()))
    handles[-1].result(120)
    lasted = time.monotonic() - began
    used = [seconds_of(pid) - earlier - rate * lasted for pid, earlier, rate in zip(pids, before, idle, strict=True)]
    return [each / jobs for each in used], median(handle.result(120) for handle in handles)
