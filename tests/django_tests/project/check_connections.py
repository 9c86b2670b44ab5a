"""A worker's ORM connections on PostgreSQL."""

from live import finished

# isort: split
from django.db import connection
from probe.tasks import acount, backend_pid, count

from support.waiting import wait_until


def query(statement, *values):
    with connection.cursor() as cursor:
        return cursor.execute(statement, values).fetchone()[0]


def test_jobs_outlive_connections_that_the_server_ends():
    ended = {finished(backend_pid.enqueue()).return_value for _ in range(4)}
    assert all(query("select pg_terminate_backend(%s, 5000)", pid) for pid in ended)
    assert ended.isdisjoint(finished(backend_pid.enqueue()).return_value for _ in range(8))


def test_connections_do_not_pile_up():
    results = [task.enqueue() for task in [count, acount] * 20]
    assert {finished(result).status for result in results} == {"SUCCESSFUL"}
    of_the_orm = "select count(*) from pg_stat_activity where datname = current_database() and query like %s"
    wait_until(lambda: query(of_the_orm, "SELECT COUNT(*)%shop_order%") <= 6)
