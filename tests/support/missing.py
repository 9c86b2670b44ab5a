"""Decides what happens to a test when a program that it needs is not installed."""

import os

import pytest


def skip_or_fail(reason):
    """Skip the test, or fail it if DULY_REQUIRE_SERVERS is 1, as in CI."""
    __tracebackhide__ = True
    if os.environ.get("DULY_REQUIRE_SERVERS") == "1":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
