"""A timeout ends the programs that its job started, and no others."""

import signal
from contextlib import suppress

import psutil
import pytest

from support.jobs import reasons, wait_for_state
from support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")

SHOP = """
    import multiprocessing, subprocess
    from concurrent import futures  # its process pool is imported only when a job asks for it
    from os import system

    def script(name):
        "A shell command that notes its pid, and sleeps."
        return f"sh -c 'echo $$ >> {name}.lines; exec sleep 60'"

    def sleeper(name):
        note(os.getpid(), to=name)
        time.sleep(60)

    def in_process(method, name):
        process = multiprocessing.get_context(method).Process(target=sleeper, args=[name])
        process.start()
        process.join()

    def in_pool(kind, function, *args):
        with kind(1) as pool:
            for future in [pool.submit(function, *args) for _ in range(2)]:
                future.exception()

    WAYS = {
        "wait": lambda name: subprocess.Popen(["sh", "-c", "exec " + script(name)], env={"PATH": os.defpath}).wait(),
        "pipeline": lambda name: subprocess.run(f"{script(name)} | cat; {script(name)}", shell=True, timeout=50),
        "background": lambda name: subprocess.run(script(name) + " &", shell=True) and hold("never"),
        "deaf": lambda name: subprocess.run("trap '' TERM; " + script(name), shell=True),
        "system": lambda name: system(script(name)),
        "fork": lambda name: in_process("fork", name),
        "forkserver": lambda name: in_process("forkserver", name),
        "threads": lambda name: in_pool(futures.ThreadPoolExecutor, os.system, script(name)),
        "processes": lambda name: in_pool(futures.ProcessPoolExecutor, sleeper, name),
    }

    @app.task(retry=0)
    def convert(way, name):
        WAYS[way](name)

    @app.task(retry=0)
    async def aconvert(way, name):
        if way == "to_thread":
            await asyncio.to_thread(os.system, script(name))
        await (await asyncio.create_subprocess_shell(script(name) + " | cat")).wait()
"""


@pytest.fixture
def programs(project):
    """Gives the processes that have noted their pids under a name, and ends them with the test."""
    seen = {}

    def named(name):
        for pid in map(int, project.lines(name)):
            with suppress(psutil.NoSuchProcess):
                seen.setdefault(pid, psutil.Process(pid))
        return [seen[pid] for pid in map(int, project.lines(name)) if pid in seen and is_alive(seen[pid])]

    yield named
    for process in filter(is_alive, seen.values()):
        process.kill()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "ways", "loop"),
    [
        ("convert", ["wait", "pipeline", "background", "deaf", "system", "threads"], "uvloop"),
        ("convert", ["fork", "forkserver", "processes"], "uvloop"),
        ("aconvert", ["shell", "to_thread"], "uvloop"),
        ("aconvert", ["shell"], "asyncio"),
    ],
    ids=["commands", "multiprocessing", "uvloop", "asyncio"],
)
def test_a_timeout_ends_the_programs_of_that_job_alone(project, programs, task, ways, loop):
    shop = project.module(SHOP)
    task = getattr(shop, task)
    hide = "import sys; sys.modules['uvloop'] = None\n" * (loop == "asyncio")
    project.script(f"{hide}from shop import app\nif __name__ == '__main__':\n    app.work()").ready()
    late = {}
    for way in ways:  # one at a time, as a fork would inherit the pipe that another is waiting on
        for name, options in [(f"late-{way}", {"timeout": 2.5 if "fork" in ways else 1.5}), (f"good-{way}", {})]:
            late.setdefault(way, task.using(**options).enqueue(way, name))
            project.wait_for_lines(1, of=name)
            programs(name)
    for way, handle in late.items():
        assert wait_for_state(shop.app, handle, "dead").reason == "TIMEOUT"
        wait_until(lambda way=way: not programs(f"late-{way}"), what=f"the end of {way}")
    assert [way for way in ways if not programs(f"good-{way}")] == []


def test_a_retry_starts_after_the_programs_have_gone_and_the_clean_up_has_run(project):
    shop = project.module("""
        import fcntl, subprocess

        @app.task(timeout=0.5, retry=duly.Retry(1, base=0))
        def convert():
            if lines():
                with open("lock") as file:
                    return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                with open("lock", "w") as file:
                    fcntl.flock(file, fcntl.LOCK_EX)
                    subprocess.Popen("trap '' TERM; sleep 60", shell=True, stdout=file)
                hold("never")
            finally:
                note(subprocess.run(["sleep", "0.1"]).returncode)
    """)
    handle = shop.convert.enqueue()
    project.work()
    handle.result(20)
    assert (reasons(shop.app, handle), project.lines()) == (["TIMEOUT"], ["0"])


def test_a_timeout_leaves_a_process_pool_that_jobs_share(project):
    shop = project.module("""
        from concurrent.futures import ProcessPoolExecutor

        pool = ProcessPoolExecutor(1)

        @app.task(retry=0)
        def borrow(linger):
            pid = pool.submit(os.getpid).result()
            note(pid)
            if linger:
                hold("never")
    """)
    project.worker().ready()
    wait_for_state(shop.app, shop.borrow.using(timeout=1).enqueue(True), "dead")
    shop.borrow.enqueue(False).result(20)
    assert len(set(project.lines())) == 1


def test_ctrl_c_lets_a_program_finish_with_no_supervisor(project):
    shop = project.module("""
        import subprocess

        @app.task(retry=0)
        def convert():
            subprocess.run("echo >> notes.lines; until [ -e gate.open ]; do sleep 0.02; done", shell=True, check=True)
    """)
    handle = shop.convert.enqueue()
    worker = project.work()
    try:
        project.wait_for_lines(1)
        worker.signal_group(signal.SIGINT)
        worker.wait_for_log("is stopping")
    finally:
        project.release()
    assert (handle.result(20), worker.wait()) == (None, 0)
