"""How soon a range of processes catches up with a backlog of jobs that wait, beside fixed numbers of processes."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

SLOTS = 8
SOURCE = """
import time
import duly

app = duly.App({url!r}, namespace={namespace!r})

@app.task(name="nap")
def nap() -> None:
    time.sleep(0.05)
"""


def measure(bench):
    for processes in ("1", "1:4", "4"):
        yield f"a backlog of 50 ms jobs, `--processes {processes}`", _seconds(bench, processes), "s"


def _seconds(bench, processes):
    jobs = bench.size(2400)
    with bench.app() as app, tempfile.TemporaryDirectory() as folder:
        Path(folder, "naps.py").write_text(SOURCE.format(url=bench.url, namespace=app.core.client.namespace))
        nap = app.task(name="nap")(lambda: None)
        app.enqueue_many(nap.bind() for _ in range(jobs))
        flags = ["--processes", processes, "--concurrency", str(SLOTS), "--burst", "--log-level", "error"]
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "duly", "worker", "naps:app", *flags], cwd=folder, check=True)
        seconds = time.perf_counter() - began
        assert app.counts()["done"] == jobs
    return seconds
