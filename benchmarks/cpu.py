"""Reads the CPU time of servers and workers."""

from contextlib import suppress

import psutil
import psycopg
import redis


def seconds_of(pid):
    """Return the CPU time of a process and of its descendants, living or ended."""
    process = psutil.Process(pid)
    while True:
        with suppress(psutil.NoSuchProcess):
            children = process.children(recursive=True)
            seconds = sum(sum(each.cpu_times()[:4]) for each in [process, *children])
            if process.children(recursive=True) == children:  # one that ended meanwhile may have been missed
                return seconds


def server_pid(url):
    """Return the pid of the Redis or PostgreSQL server at a local URL."""
    if url.startswith("redis"):
        with redis.from_url(url) as client:
            return client.info()["process_id"]
    with psycopg.connect(url) as connection:
        return psutil.Process(connection.info.backend_pid).ppid()
