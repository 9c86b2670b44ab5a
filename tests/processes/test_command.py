"""What `duly worker` says when it cannot start."""

import sys

import pytest

from support.jobs import counts

pytestmark = pytest.mark.stores("sqlite")

TASK = "@app.task\ndef pack(): pass\n"
APP = "import duly\napp = duly.App()\n"


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (APP + TASK, ["shpo:app"], "there is no module 'shpo'"),
        (APP + TASK, ["shop:ap"], "Did you mean shop:app?"),
        (APP + TASK, ["shop:pack"], "has no duly.App named 'pack'"),
        (APP + TASK, [":app"], "Write module:name"),
        (APP + TASK, ["shop", "--queues", ","], "queues is empty"),
        (APP + TASK, ["shop", "--grace", "nan"], "grace"),
        (APP + TASK, ["shop", "--processes", "0"], "--processes"),
        (APP, ["shop:app"], "has no tasks"),
        ("import nowhere", ["shop:app"], "importing shop raised ModuleNotFoundError"),
        ("def (", ["shop:app"], "shop.py:1"),
        ("import sys; sys.exit()", ["shop:app"], "called sys.exit()"),
        ("import duly; app = duly.App('mysql://u:swordfish@127.0.0.1/db')", ["shop"], "mysql"),
        ("import duly; app = duly.App('sqlite:///shop.py')\n" + TASK, ["shop"], "shop.py"),
    ],
)
@pytest.mark.slow
def test_a_mistake_gets_one_message_and_no_traceback(project, source, arguments, message):
    project.write("shop", source)
    command = project.duly("worker", *arguments)
    assert command.wait() != 0
    assert message in command.log.partition("Error: ")[2]
    assert command.log.count("\nError: ") + command.log.startswith("Error: ") == 1
    assert "Traceback" not in command.log
    assert "swordfish" not in command.log


@pytest.mark.parametrize("target", ["shop", " shop:app ", "./shop.py:app", "{folder}/shop.py"])
def test_an_app_is_found_as_people_write_it(project, target):
    shop = project.module(TASK)
    shop.pack.enqueue()
    assert project.worker("--burst", app=target.format(folder=project.folder)).wait() == 0
    assert counts(shop.app) == {"done": 1}


def test_a_child_that_cannot_load_the_app_ends_the_command(project):
    project.write("shop", APP + TASK + "import sys\nassert 'worker' in sys.argv, 'not in a child'")
    command = project.worker()
    assert command.wait() == 1
    assert "not in a child" in command.log
    assert "a worker process could not start" in command.log
    assert "Traceback" not in command.log


@pytest.mark.stores("sqlite")
def test_a_file_has_the_same_task_names_under_python_and_duly_worker(project):
    package = project.folder / "src" / "market"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "jobs.py").write_text(
        f"import duly\napp = duly.App({project.url!r})\n@app.task\ndef greet(): print('greeted')\n"
        "if __name__ == '__main__': greet.enqueue()\n"
    )
    assert project.start(sys.executable, "src/market/jobs.py").wait() == 0
    worker = project.worker("--burst", app="src/market/jobs.py:app")
    worker.wait()
    assert "greeted" in worker.log
