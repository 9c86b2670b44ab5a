"""A busy worker stores outcomes on a second connection, and must do without one that it cannot have."""

import psycopg
import pytest

import duly
from support.servers import PostgresServer

JOBS = 20_000


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("connections", [3, 10])
@pytest.mark.slow
def test_quick_jobs_all_end_once_however_few_connections_there_are(store_kind, connections):
    ran = []
    with PostgresServer() as server:
        with psycopg.connect(server.url, autocommit=True) as admin:
            admin.execute(f"create role shop login connection limit {connections}")
            admin.execute("grant create on database postgres to shop")
        with duly.App(server.url.replace("postgres@", "shop@")) as app:
            task = app.task(name="note")(lambda number: ran.append(number))
            app.enqueue_many(task.bind(number) for number in range(JOBS))
            app.work(burst=True)
            assert app.counts()["done"] == JOBS
    assert sorted(ran) == list(range(JOBS))
