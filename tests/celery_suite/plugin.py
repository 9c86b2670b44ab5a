"""A pytest plugin for Celery's integration tests. It records their outcomes, and can put duly under them.

The tests' fixtures then make duly's `Celery`, and start duly's worker. As with Celery's own fixture, that worker has
one slot and runs on a thread of the tests' process, where they can see its signals and its log.
"""

import json
import threading
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest
from celery import signals
from celery.contrib.testing import app as testing_app
from celery.contrib.testing import manager, worker
from celery.result import _set_task_join_will_block
from celery.worker import state

from duly.contrib.celery import Celery
from duly.worker.settings import checked_settings
from duly.worker.worker import Worker
from support.waiting import wait_until

EXCLUSIONS = tomllib.loads(Path(__file__).with_name("exclusions.toml").read_text())
outcomes = {}


def pytest_addoption(parser):
    for option in ("--target", "--part", "--outcomes"):
        parser.addoption(option)


def pytest_configure(config):
    if config.getoption("target") != "celery":
        testing_app.Celery = OnDuly
        worker.start_worker = start_worker
        manager.ManagerMixin.wait_until_idle = wait_until_idle


def pytest_collection_modifyitems(config, items):
    part, parts = map(int, config.getoption("part").split("/"))
    items[:] = items[part::parts]
    for item in items:
        if config.getoption("target") != "celery" and (reason := EXCLUSIONS.get(item.originalname)):
            item.add_marker(pytest.mark.skip(reason=reason))
            outcomes[item.nodeid] = "excluded"


def pytest_collection_finish(session):
    for item in session.items:
        outcomes.setdefault(item.nodeid, "not run")


def pytest_runtest_logreport(report):
    is_verdict = report.when == "call" or not report.passed
    if is_verdict and outcomes.get(report.nodeid) not in ("excluded", "failed"):
        outcomes[report.nodeid] = "xfailed" if hasattr(report, "wasxfail") else report.outcome


def pytest_sessionfinish(session):
    Path(session.config.getoption("outcomes")).write_text(json.dumps(outcomes))


class OnDuly(Celery):
    """An app with its results in duly's store. Its settings still name Redis, or many tests would skip themselves."""

    def _get_backend(self):
        named, self.conf.result_backend = self.conf.result_backend, self.conf.broker_url
        try:
            return super()._get_backend()
        finally:
            self.conf.result_backend = named


@contextmanager
def start_worker(app, **options):
    worker.setup_app_for_worker(app, worker.WORKER_LOGLEVEL, None)
    signals.task_success.connect(note_success)
    running, started = Worker(app.duly.core, checked_settings(app.duly.core, None, 1, 1, False)), threading.Event()
    thread = threading.Thread(target=running.run, args=[started.set], daemon=True)
    thread.start()
    assert started.wait(60)
    _set_task_join_will_block(False)  # the tests share the worker's process
    yield running
    running.stop()
    thread.join(30)


def note_success(sender, **details):
    """Keep the list of Celery's worker, by which tests learn that a task with no result has run."""
    state.successful_requests.add(sender.request.id)


def wait_until_idle(self):
    """Do as the original does, which asks workers by remote control."""
    wait_until(lambda: not (self.app.control.purge() or self.app.duly.counts()["running"]), timeout=60)
