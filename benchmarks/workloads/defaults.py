"""`duly worker` beside `celery worker`, both with no options. Celery runs only on Redis."""

import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from peers.install import Unavailable, command_for

# Each is a module that a worker imports. Run as a program, it prints the median seconds of some batches of jobs.
APPS = {
    "duly": """
import duly

app = duly.App({url!r}, namespace={name!r})
send, receive = duly.Task.enqueue, duly.Handle.result
""",
    "Celery": """
import celery

app = celery.Celery(broker={url!r}, backend={url!r})
send, receive = (lambda task, seconds: task.delay(seconds)), (lambda job, timeout: job.get(timeout))
""",
}
BODY = """
import statistics
import sys
import time

@app.task(name="compute")
def compute(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))

@app.task(name="wait")
def wait(seconds: float) -> None:
    time.sleep(seconds)

def batch(task, seconds, jobs):
    began = time.perf_counter()
    for job in [send(task, seconds) for _ in range(jobs)]:
        receive(job, 120)
    return time.perf_counter() - began

if __name__ == "__main__":
    task, seconds, jobs, batches = sys.argv[1:]
    batch(wait, 0.0, 10)  # the worker is up
    print(statistics.median(batch(globals()[task], float(seconds), int(jobs)) for _ in range(int(batches))))
"""
WORKERS = {"duly": ["duly", "worker", "tasks:app"], "Celery": ["celery", "--app", "tasks", "worker"]}


def measure(bench):
    pythons = {"duly": sys.executable}
    if bench.kind == "redis":
        try:
            pythons["Celery"] = command_for("celery")[0]
        except Unavailable as reason:
            print(f"Skipping Celery, which cannot be installed here: {reason}", file=sys.stderr)
    short, long, naps = bench.size(800), bench.size(16), bench.size(400)
    for what, unit, arguments in [
        (f"{short} jobs that compute for 20 ms", "s", ["compute", 0.02, short, 1]),
        (f"{long} jobs that compute for 1 s", "s", ["compute", 1, long, 1]),
        (f"{naps} jobs that wait for 50 ms", "s", ["wait", 0.05, naps, 1]),
        ("round trip of one job", "ms", ["wait", 0, 1, bench.size(300)]),
    ]:
        seconds = {queue: _seconds(queue, python, bench.url, arguments) for queue, python in pythons.items()}
        for queue, figure in seconds.items():
            yield f"{what}, {queue}", figure * (1000 if unit == "ms" else 1), unit
        if "Celery" in seconds:
            yield f"{what}, Celery's time over duly's", seconds["Celery"] / seconds["duly"], "x"


def _seconds(queue, python, url, arguments):
    """Each figure has a fresh worker, so that none gains from the processes that another has added."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tasks.py").write_text(APPS[queue].format(url=url, name=f"bench_{secrets.token_hex(4)}") + BODY)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([python, "-m", *WORKERS[queue]], cwd=folder, **quiet) as worker:
            try:
                return float(subprocess.check_output([python, "tasks.py", *map(str, arguments)], cwd=folder))
            finally:
                worker.terminate()
