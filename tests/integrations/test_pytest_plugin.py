"""The pytest plugin, in a user's own pytest run."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

JOBS = """
import asyncio
import duly

app = duly.App()
seen = []

@app.task
def remind(email: str) -> None:
    seen.append(email)

@app.task
async def loop_of() -> int:
    return id(asyncio.get_running_loop())

@app.task
def divide(by: int) -> float:
    return 1 / by  # the line that fails

@app.task
async def adivide(by: int) -> float:
    return 2 / by  # the async line that fails

@app.workflow
async def broken(flow: duly.Flow) -> None:
    raise KeyError("in the workflow")
"""
TESTS = """
import asyncio
from datetime import UTC, datetime
import pytest
from shop import adivide, broken, divide, loop_of, remind, seen

def test_sync(duly_jobs):
    remind.using(delay=60).enqueue("ada")
    duly_jobs.assert_enqueued(remind, "ada")
    assert (duly_jobs.advance(60), seen) == (1, ["ada"])
    duly_jobs.assert_not_enqueued(remind)
    remind.enqueue("left over")

def test_fresh_store(duly_jobs):
    assert duly_jobs.drain() == 0

@pytest.mark.asyncio
async def test_async(duly_jobs):
    handle = await loop_of.aenqueue()
    await duly_jobs.adrain()
    assert await handle.aresult() == id(asyncio.get_running_loop())

@pytest.mark.duly(raises=False, now=datetime(2030, 1, 1, tzinfo=UTC))
def test_marker(duly_jobs):
    divide.enqueue(0)
    assert (duly_jobs.now.year, duly_jobs.advance(3600)) == (2030, 4)

def test_wrong_arguments(duly_jobs):
    remind.enqueue("bob")
    duly_jobs.assert_enqueued(remind, "ada")

def test_unwanted(duly_jobs):
    remind.enqueue("bob")
    duly_jobs.assert_not_enqueued(remind)

def test_raises(duly_jobs):
    divide.enqueue(0)
    duly_jobs.drain()

@pytest.mark.asyncio
async def test_async_raises(duly_jobs):
    await adivide.aenqueue(0)
    await duly_jobs.adrain()

def test_workflow_raises(duly_jobs):
    broken.enqueue()
    duly_jobs.drain()
"""


def run_pytest(folder, tests, settings=""):
    """Runs the tests, and returns each one's failure text by its name. That is "" if it passed."""
    (folder / "shop.py").write_text(JOBS)
    (folder / "test_shop.py").write_text(tests)
    (folder / "pytest.ini").write_text(f"[pytest]\n{settings}")
    env = {name: value for name, value in os.environ.items() if not name.startswith(("DULY_", "PYTEST_"))}
    command = [sys.executable, "-m", "pytest", "--strict-markers", "--junit-xml=report.xml"]
    subprocess.run(command, cwd=folder, env=env, capture_output=True)
    assert not list(folder.glob("duly.db*"))
    cases = ElementTree.parse(folder / "report.xml").iter("testcase")
    return {case.get("name").removeprefix("test_"): "".join(part.text for part in case) for case in cases}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return run_pytest(tmp_path_factory.mktemp("user"), TESTS, "duly_app = shop:app")


@pytest.mark.slow
def test_each_test_gets_a_private_store_and_a_clock(report):
    assert [report[name] for name in ("sync", "fresh_store", "async", "marker")] == [""] * 4


def test_a_failed_assertion_shows_what_is_enqueued(report):
    assert 'shop.remind {"email":"ada"} is not enqueued' in report["wrong_arguments"]
    assert 'shop.remind {"email":"bob"}' in report["wrong_arguments"]
    assert 'shop.remind {"email":"bob"}' in report["unwanted"]


def test_a_jobs_exception_reaches_the_test_with_its_traceback(report):
    assert ">       return 1 / by  # the line that fails" in report["raises"]
    assert ">       return 2 / by  # the async line that fails" in report["async_raises"]
    assert 'raise KeyError("in the workflow")' in report["workflow_raises"]


@pytest.mark.parametrize(("imports", "message"), [("from shop import app", ""), ("", 'set duly_app = "shop.jobs:app"')])
@pytest.mark.slow
def test_without_the_setting_the_app_is_the_one_in_the_tests_module(tmp_path, imports, message):
    printed = run_pytest(tmp_path, f"{imports}\ndef test_it(duly_jobs): assert duly_jobs.drain() == 0")["it"]
    assert message in printed if message else printed == ""
