"""What idle workers cost the store. They are real workers with their own connections, as threads of one process.

SQLite gets 50 and not 500: a thread that holds its write lock would wait for the GIL behind all the others.
"""

import resource
from contextlib import nullcontext

from cpu import server_pid
from stores import store
from workloads.fleet import fleet, idle_rates, trickle

WORKERS = """
import runpy, sys, threading, time

for _ in range(int(sys.argv[1])):
    threading.Thread(target=runpy.run_path("tasks.py")["app"].work).start()
    time.sleep(0.02)
"""


def measure(bench):
    size = bench.size(50 if bench.kind == "sqlite" else 500)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    roomy = store("postgres", max_connections=2 * size + 50) if bench.kind == "postgres" else nullcontext(bench.url)
    with roomy as url, fleet(url, size, ["-c", WORKERS, str(size)]) as (module, pid):
        parts = {"the workers'": pid} | ({} if bench.kind == "sqlite" else {"the server's": server_pid(url)})
        pids = list(parts.values())
        idle = idle_rates(pids, seconds=10)
        used, wait = trickle(module["plain"], bench.size(250), pids, idle)
    yield "idle workers", size, "workers"
    for whose, rate in zip(parts, idle, strict=True):
        yield f"no jobs: {whose} CPU", 100 * rate, "% of a core"
    for whose, seconds in zip(parts, used, strict=True):
        yield f"one job among them: {whose} CPU", seconds * 1000, "ms"
    yield "one job among them: median wait", wait * 1000, "ms"
