"""The scenarios in ./project, against a real worker, on each arrangement of database and store."""

import sys

import pytest

from support.servers import reserve_port

PSYCOPG2 = """
import sys
sys.modules["psycopg"] = None  # Django takes psycopg 3 if it can import it
from django.db.backends.postgresql import base
assert base.Database.__name__ == 'psycopg2'
del sys.modules["psycopg"]
"""


def run_scenarios(shop, *modules):
    shop.migrate()
    worker = shop.manage("duly_worker", "--concurrency", 4).ready()
    shop.pytest(*modules)
    assert worker.stop() == 0
    return worker


def test_on_the_projects_sqlite_file(shop):
    worker = run_scenarios(shop, "check_transactions.py", "check_results.py", "check_forks.py")
    assert "cannot import the task probe.broken.mend: RuntimeError" in worker.log
    assert worker.log.count("path=probe.tasks.fail state=FAILED") == 1


@pytest.mark.slow
def test_on_the_projects_postgres_database(shop, on_postgres):
    persistent = {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True, "OPTIONS": {"assume_role": "postgres"}}
    shop.configure(on_postgres, f"DATABASES['default'] |= {persistent!r}")
    run_scenarios(shop, "check_transactions.py", "check_connections.py", "check_forks.py")


@pytest.mark.slow
def test_with_a_pool(shop, on_postgres):
    shop.configure(on_postgres, "DATABASES['default']['OPTIONS'] = {'pool': {'max_size': 4}}")
    run_scenarios(shop, "check_transactions.py", "check_connections.py::test_connections_do_not_pile_up")


@pytest.mark.slow
def test_with_psycopg2_as_djangos_driver(shop, on_postgres):
    shop.configure(on_postgres, PSYCOPG2)
    run_scenarios(shop, "check_transactions.py")


@pytest.mark.slow
def test_on_redis(shop, redis_server, namespace):
    shop.configure(
        f"OPTIONS |= {{'url': {redis_server.url!r}, 'namespace': {namespace!r}}}", "JOBS_IN_DATABASE = False"
    )
    run_scenarios(shop, "check_transactions.py")


@pytest.mark.parametrize("server", ["wsgi", "asgi"])
@pytest.mark.slow
def test_the_site_and_its_dashboard(shop, server, request):
    shop.run("manage.py", "migrate")
    request.addfinalizer((reserved := reserve_port()).close)
    port = reserved.getsockname()[1]
    shop.configure(f"SITE = 'http://127.0.0.1:{port}'")
    if server == "wsgi":
        shop.manage("runserver", "--noreload", f"127.0.0.1:{port}")
    else:
        shop.start(sys.executable, "-m", "uvicorn", "--port", port, "mysite.asgi:application")
    shop.pytest("check_site.py")
