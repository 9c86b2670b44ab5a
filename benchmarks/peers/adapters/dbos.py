"""The adapter for DBOS. Workflows start directly, which is quicker than through one of its queues."""

import time
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS
from probe import JOBS, SETTINGS, TRIAL, URL


@DBOS.step()
def add(total):
    return total + 1


@DBOS.workflow()
def count(length):
    total = 0
    for _ in range(length):
        total = add(total)
    return total


def steps():
    DBOS(config={"name": "bench", "log_level": "ERROR", "system_database_url": URL})
    DBOS.launch()
    with ThreadPoolExecutor(SETTINGS["threads"]) as pool:
        for runs in (min(8, JOBS), JOBS):  # the first pass warms up
            began, lengths = time.monotonic(), [TRIAL["steps"]] * runs
            assert list(pool.map(count, lengths)) == lengths
    return JOBS * TRIAL["steps"] / (time.monotonic() - began)
