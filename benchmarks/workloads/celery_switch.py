"""One Celery program with default settings, on `celery worker` and on `duly worker`. Celery runs only on Redis."""

import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

APPS = {
    "duly": 'from duly.contrib.celery import Celery\napp = Celery(broker={url!r}, duly={{"namespace": {name!r}}})',
    "Celery": "from celery import Celery\napp = Celery(broker={url!r}, task_default_queue={name!r})",
}
BODY = """
import sys
import time
from pathlib import Path

@app.task(name="empty")
def empty():
    pass

@app.task(name="mark")
def mark(name):
    Path(f"{name}.part").write_text(str(time.time()))
    Path(f"{name}.part").rename(name)

if __name__ == "__main__":
    mark.delay("first")
    began = time.perf_counter()
    for _ in range(int(sys.argv[1])):
        empty.delay()
    print(time.perf_counter() - began)
    mark.delay("last")
"""
WORKERS = {"duly": ["duly", "worker", "tasks:app"], "Celery": ["celery", "--app", "tasks", "worker"]}


def measure(bench):
    jobs = bench.size(8000)
    rates = {queue: _rates(queue, bench.url, jobs) for queue in APPS if queue == "duly" or bench.kind == "redis"}
    for index, what in enumerate(["delay()", "a backlog of empty tasks"]):
        for queue, figures in rates.items():
            yield f"{what}, {queue}", figures[index], "jobs/s"
        if "Celery" in rates:
            yield f"{what}, duly's rate over Celery's", rates["duly"][index] / rates["Celery"][index], "x"


def _rates(queue, url, jobs):
    """Return the tasks a second that one producer sends, and that a worker then runs."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tasks.py").write_text(APPS[queue].format(url=url, name=f"bench_{secrets.token_hex(4)}") + BODY)
        sending = float(subprocess.check_output([sys.executable, "tasks.py", str(jobs)], cwd=folder))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        marks = [Path(folder, name) for name in ("first", "last")]
        with subprocess.Popen([sys.executable, "-m", *WORKERS[queue]], cwd=folder, **quiet) as worker:
            while not all(mark.exists() for mark in marks):
                if worker.poll() is not None:
                    raise RuntimeError(f"{queue}'s worker ended early")
                time.sleep(0.05)
            worker.terminate()
        first, last = (float(mark.read_text()) for mark in marks)
        return jobs / sending, jobs / abs(last - first)
