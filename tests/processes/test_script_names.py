"""A script's task has one name, and a worker runs its jobs however it imports the file."""

import sys
from contextlib import closing

import pytest

import duly

pytestmark = pytest.mark.stores("sqlite")

SCRIPT = """
import duly
app = duly.App({url!r}, namespace={namespace!r})

@app.task
def add(a: int, b: int) -> int:
    return a + b

@app.batch(size=1, window=1)
def log(lines: list[str]) -> None: ...

@app.workflow
async def total(flow: duly.Flow) -> int:
    return await flow.run(add.bind(1, 2))

if __name__ == "__main__":
    add.enqueue(1, 2), log.enqueue("hello"), total.enqueue()
"""


@pytest.fixture
def app(project):
    with closing(duly.App(project.url, namespace=project.namespace)) as app:
        yield app


def write_script(project, folder, is_package=True):
    (project.folder / folder).mkdir()
    project.write(f"{folder}/jobs", SCRIPT.format(url=project.url, namespace=project.namespace))
    if is_package:
        project.write(f"{folder}/__init__", "")


def python(project, folder, *arguments):
    process = project.start("sh", "-c", 'cd "$0" && exec "$@"', folder, sys.executable, *arguments)
    assert process.wait() == 0, process.log


@pytest.mark.parametrize("is_package", [True, False], ids=["package", "folder"])
@pytest.mark.slow
def test_every_way_of_starting_gives_one_name_that_a_worker_from_above_knows(project, app, is_package):
    write_script(project, "shop", is_package)
    python(project, "shop", "jobs.py")
    python(project, ".", "shop/jobs.py")
    python(project, "/", "-m", "cProfile", "-o", "/dev/null", project.folder / "shop/jobs.py")
    assert {job.task for job in app.jobs()} == {"jobs.add", "jobs.log", "jobs.total"}
    python(project, ".", "-m", "duly", "worker", "shop.jobs:app", "--burst")
    assert {job.state for job in app.jobs()} == {"done"}


def test_a_worker_beside_the_script_runs_jobs_that_are_named_from_above(project, app):
    write_script(project, "shop")
    python(project, ".", "-m", "shop.jobs")
    stranger = app.send("depot.jobs.add", {"a": 1, "b": 2})
    python(project, "shop", "-m", "duly", "worker", "jobs:app", "--burst")
    assert {job.id: job.state for job in app.jobs() if job.state != "done"} == {stranger.id: "held"}


def test_a_name_that_fits_two_scripts_runs_neither(project, app):
    project.module("")
    for folder in ("east", "west"):
        (project.folder / folder).mkdir()
        project.write(
            f"{folder}/jobs", "from shop import app\n@app.task\ndef add(): ...\nif __name__ == '__main__': ..."
        )
    project.write("both", "import east.jobs, west.jobs\nfrom shop import app")
    handle = app.send("jobs.add")
    assert project.worker("--burst", app="both:app").wait() == 0
    assert app.get(handle.id).state == "held"
