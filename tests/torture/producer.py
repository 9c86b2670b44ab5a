"""Enqueues rounds of jobs until it is told to stop. Its one argument is the largest backlog to allow."""

import os
import sys
import time
from collections import defaultdict
from contextlib import suppress
from itertools import count

import duly
from support.shared_files import SharedFiles
from torture import mix, workload
from torture.event_log import log_event
from torture.workload import app


def keyed(number, is_duplicate):
    return workload.unique.using(key=str(number), until=mix.KEY_LASTS).bind(number, is_duplicate)


CALLS = {
    "plain": workload.plain.bind,
    "async": workload.awaited.bind,
    "flaky": workload.flaky.bind,
    "doomed": workload.doomed.bind,
    "delayed": workload.plain.using(delay=mix.DELAY).bind,
    "unique": lambda number: keyed(number, is_duplicate=False),
    "limited": workload.limited.bind,
    "ordered": lambda number: workload.ordered.bind(mix.order_key_of(number), number),
    "fused": lambda number: workload.fused.bind(number % 3, number),
}


def offer(first):
    """Enqueue one round. After an error it is never sent again, since its jobs may or may not have been stored."""
    numbers = defaultdict(list)
    for number, kind in enumerate(mix.KINDS, first):
        numbers[kind].append(number)
    calls = [call(number) for kind, call in CALLS.items() for number in numbers[kind]]
    calls += [workload.chain.bind(number) for number in numbers["step"][::3]]
    log_event("producer", "offered", first)
    app.enqueue_many(calls)
    for number in numbers["lone"]:
        workload.plain.enqueue(number)
    log_event("producer", "accepted", first)
    app.enqueue_many(keyed(number, is_duplicate=True) for number in numbers["unique"])


def backlog():
    counts = app.counts()
    return sum(counts[state] for state in ("scheduled", "held", "ready", "running"))


def main(most):
    rounds = count(mix.first_number(os.getpid()), mix.ROUND_SIZE)
    while not SharedFiles(".").is_released("enough"):
        with suppress(duly.StoreUnavailable):
            if backlog() < most:
                offer(next(rounds))
            else:
                time.sleep(0.03)


if __name__ == "__main__":
    main(int(sys.argv[1]))
