"""The process is the user's: what an app or a job does to it breaks nothing in duly."""

import sys
from contextlib import closing

import pytest

import duly
from support.jobs import counts
from support.waiting import wait_until

only_sqlite = pytest.mark.stores("sqlite")

CRASHING = """
import os, sys
import duly

app = duly.App("sqlite:///jobs.db")
os.chdir("data")

@app.task
def meddle():
    os.chdir("..")
    os.rename("spare", "gone")
    os.chdir("gone")
    os.rmdir("../gone")
    os.environ.clear()
    sys.argv.clear()

@app.task
def crash_twice():
    if len(app.get(duly.current().id).history) < 2:
        os._exit(1)
    return [os.path.basename(os.getcwd()), os.environ["COLOUR"]]

@app.lifespan
def meddle_first():
    if os.path.exists("../spare") and len(next(iter(app.jobs(task="shop.crash_twice"))).history) == 2:
        meddle()
    yield
"""


def test_a_default_socket_timeout_stops_nothing(project):
    shop = project.module("@app.task\ndef doze(): time.sleep(0.3); return os.getpid()")
    project.write("impatient", "import socket\nsocket.setdefaulttimeout(0.01)\nfrom shop import app")
    worker = project.worker(app="impatient:app").ready()
    assert [shop.doze.enqueue().result(20)] == worker.children
    assert (worker.stop(), worker.log.count("is serving")) == (0, 1)


@only_sqlite
def test_new_processes_start_from_the_folder_and_environment_that_the_command_had(project):
    project.write("shop", CRASHING)
    for folder in ("data", "spare"):
        (project.folder / folder).mkdir()
    with closing(duly.App(f"sqlite:///{project.folder}/jobs.db")) as app:
        handle = app.send("shop.crash_twice")
        project.worker(app="./shop.py:app", env={"COLOUR": "red"})
        assert handle.result(30) == ["data", "red"]
    assert not (project.folder / "spare").exists()
    assert list((project.folder / "data").iterdir()) == []


@only_sqlite
def test_a_worker_runs_with_its_standard_streams_closed(project):
    shop = project.module("""
        @app.task(retry=0)
        def shout():
            assert os.system("echo hello") == 0
            print("hello")
    """)
    shop.shout.enqueue()
    command = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", sys.executable, "-m", "duly", "worker", "shop", "--burst"]
    assert (project.start(*command).wait(), counts(shop.app)) == (0, {"done": 1})


@only_sqlite
def test_an_app_may_set_signal_handlers_and_a_umask(project):
    shop = project.module("@app.task\ndef crash_once():\n    if not lines(): note('crashed'); os._exit(1)")
    source = """
        import os, signal
        from shop import app
        os.umask(0o077)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
    """
    project.write("bossy", source)
    worker = project.worker(app="bossy:app")
    shop.crash_once.enqueue().result(20)
    assert worker.stop() == 0


@only_sqlite
def test_a_job_may_use_multiprocessing(project):
    shop = project.module("""
        import multiprocessing

        def square(number):
            return number * number

        @app.task(retry=0)
        def squares(method):
            with multiprocessing.get_context(method).Pool(1) as pool:
                return pool.map(square, [2, 3])
    """)
    worker = project.worker()
    for method in ("fork", "spawn", "forkserver"):
        assert shop.squares.enqueue(method).result(30) == [4, 9]
    assert (worker.stop(), "Traceback" in worker.log) == (0, False)


@only_sqlite
@pytest.mark.parametrize("arguments", [["-m", "duly", "worker", "shop"], ["-c", "import shop; shop.app.work()"]])
def test_print_shows_at_once_in_a_file(project, arguments):
    project.module("@app.task\ndef greet(): print('hello from a job')").greet.enqueue()
    worker = project.start(sys.executable, *arguments, env={"PYTHONUNBUFFERED": ""})
    wait_until(lambda: "hello from a job" in worker.log)


@only_sqlite
def test_children_get_the_interpreters_options(project):
    shop = project.module("@app.task\ndef level(): return sys.flags.optimize")
    project.start(sys.executable, "-O", "-m", "duly", "worker", "shop")
    assert shop.level.enqueue().result(20) == 1


@only_sqlite
@pytest.mark.parametrize(
    ("sabotage", "message"),
    [
        ("if is_child: os._exit(0)", "could not start (exit code 0)"),
        ("if is_child: app.core.client.store.listener = None", "TypeError"),
        ("if not is_child: socket.socketpair = None", "the supervisor failed with TypeError"),
        ("threading.Thread(target=threading.Event().wait).start(); app.core.tasks.clear()", "has no tasks"),
    ],
    ids=["child exits", "child raises", "supervisor raises", "a thread lives on"],
)
@pytest.mark.slow
def test_a_worker_that_cannot_start_says_why_and_fails(project, sabotage, message):
    project.module("@app.task\ndef pack(): pass")
    project.write("broken", f"from shop import *\nimport socket\nis_child = 'worker' not in sys.argv\n{sabotage}")
    worker = project.worker(app="broken:app")
    assert worker.wait() != 0
    assert message in worker.log
