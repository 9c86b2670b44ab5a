"""A plain app imports only what a producer needs, so that it starts quickly."""

import subprocess
import sys
from importlib.util import find_spec

FOR_OTHER_PROGRAMS = """
    asyncio click cronsim hiredis psycopg rich starlette
    duly.cli duly.contrib duly.testing duly.web duly.worker
    duly.client.search.job_search duly.store.admin duly.store.postgres duly.store.redis duly.store.sqlite.transaction
    duly.features.buffer duly.features.chaos duly.features.checkup duly.features.inspection duly.features.remote
    duly.features.transfer duly.features.audit.keeper duly.features.backpressure.sampler duly.features.cron.sync
    duly.features.fusion.keeper duly.features.history.charts duly.features.offline.spool duly.features.tenants.scheduler
    duly.features.workflow.keeper
"""


def test_a_plain_app_loads_no_worker_no_other_store_and_nothing_that_operators_use():
    source = "import sys, duly; duly.App('sqlite:///jobs.db'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=True).stdout.split()
    assert "duly.store.sqlite" in loaded
    assert set(FOR_OTHER_PROGRAMS.split()).intersection(loaded) == set()


def test_every_module_that_is_listed_exists():
    """Otherwise the test above would pass for a module that has been renamed."""
    assert [name for name in FOR_OTHER_PROGRAMS.split() if find_spec(name) is None] == []
