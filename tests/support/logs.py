"""Reads a worker's log."""

import re

_TRACEBACK = re.compile(r"^(.*)\n(?:  \+ Exception Group )?Traceback \(most recent call last\):$", re.MULTILINE)
_JOB_FAILURE = re.compile(r"job \w+ of \S+ (is dead|failed, and will be tried again): |workflow \w+ of \S+ failed with")


def unexpected_tracebacks(log):
    """Return the line before each traceback, except for jobs' failures and for chained tracebacks."""
    return [line for line in _TRACEBACK.findall(f"(start)\n{log}") if line and not _JOB_FAILURE.search(line)]
