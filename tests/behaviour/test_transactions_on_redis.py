"""Redis cannot join the caller's transaction, and the error says what to do instead."""

import sqlite3
from contextlib import closing

import pytest

import duly


@pytest.mark.stores("redis")
def test_redis_joins_no_transaction_and_says_why(app, jobs):
    with closing(sqlite3.connect(":memory:")) as connection:
        task = app.task(lambda: duly.current().complete(connection), name="finish", retry=0)
        with pytest.raises(duly.InvalidOption, match=r"Redis.*transaction") as caught:
            task.within(connection)
        handle = task.enqueue()
        jobs.drain()
    assert app.get(handle.id).error.message == str(caught.value)
