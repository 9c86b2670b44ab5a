'''Real worker processes, which a test may signal, freeze and kill.

def test_something(project):
    shop = project.module("""
        @app.task
        def pack(n):
            note("began", n)
            hold()
    """, lease=1)
    worker = project.worker("--concurrency", 2)
    job = shop.pack.enqueue(1)
    project.wait_for_lines(1)
    worker.kill()
    project.release()
'''

import fcntl
import importlib
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from textwrap import dedent

from support.shared_files import SharedFiles
from support.waiting import wait_until

_PREAMBLE = """\
import asyncio, os, signal, sys, threading, time
import duly
from support.shared_files import SharedFiles
files = SharedFiles({folder!r})
note, lines, hold, ahold, release = files.note, files.lines, files.hold, files.ahold, files.release
app = duly.App({url!r}, **{options!r})
"""
# It leads the group and waits for the test's end of a pipe to close, so the group ends even if pytest is killed.
_GUARD = "trap '' HUP INT TERM; echo; read _; kill -KILL 0"


class Process:
    """A program in a process group of its own, with the groups that it goes on to start.

    All that it prints is in `log`.
    """

    def __init__(self, command, folder, log, env, url):
        self.command = command
        self._url = url
        self._log = log
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._guard = subprocess.Popen(["sh", "-c", _GUARD], process_group=0, **pipes)
        self._guard.stdout.readline()
        with open(log, "ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self._process = subprocess.Popen(command, cwd=folder, env=env, process_group=self._guard.pid, **streams)
        self.pid = self._process.pid
        self._groups = {self._guard.pid}

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def running(self):
        return self._process.poll() is None

    @property
    def pids(self):
        """The living processes of its groups: itself, its children and theirs."""
        living = {}
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(FileNotFoundError, ProcessLookupError):
                state, parent, group, *_ = _stat(Path(f"/proc/{pid}"))
                if state != b"Z":
                    living[pid] = int(parent), int(group)
        # A group is remembered while it has members, so that those who lose their parent are still found.
        groups = self._groups & {group for _, group in living.values()} | {self._guard.pid}
        while True:
            found = {pid for pid, (_, group) in living.items() if group in groups}
            if not (more := {group for parent, group in living.values() if parent in found} - groups):
                self._groups = groups
                return sorted(found - {self._guard.pid})
            groups |= more

    @property
    def children(self):
        """Its other processes, without SQLite's writer processes."""
        return [pid for pid in self.pids if pid != self.pid and not _is_writer(pid)]

    def wait_for_log(self, text, times=1):
        __tracebackhide__ = True
        wait_until(lambda: not self.running or self.log.count(text) >= times, what=f"{text!r} in the log")
        assert self.log.count(text) >= times, f"the process ended without logging {text!r}"

    def ready(self, workers=1):
        """Wait until this many worker processes are serving. The log level must be info or debug."""
        self.wait_for_log(" is serving ", workers)
        return self

    def wait(self, timeout=20):
        """Wait for the process to end, and return its exit code."""
        return self._process.wait(timeout)

    def signal(self, number):
        """Send a signal to this process alone, as a service manager or `kill` does."""
        _ = self.pids  # its children, while they can still be told by their parent
        self._process.send_signal(number)

    def signal_group(self, number):
        """Send a signal to its process group, as a terminal does."""
        _ = self.pids
        os.killpg(self._guard.pid, number)

    def signal_all(self, number):
        """Send a signal to every one of its processes, parents first, as systemd does by default."""
        _ = self.pids
        for group in [self._guard.pid, *sorted(self._groups - {self._guard.pid})]:
            with suppress(ProcessLookupError):
                os.killpg(group, number)

    def stop(self):
        """Send SIGTERM, and return the exit code."""
        self.signal(signal.SIGTERM)
        return self.wait()

    def freeze(self, only=None):
        """Suspend all its processes, or `only` these. On SQLite it does so between writes, to block nobody."""
        with _no_writes(self._url):
            for pid in only or ():
                os.kill(pid, signal.SIGSTOP)
            if not only:
                self.signal_all(signal.SIGSTOP)
            wait_until(lambda: all(map(_has_stopped, only or self.pids)), what="the signal to land")

    def thaw(self):
        self.signal_all(signal.SIGCONT)

    def kill(self):
        """SIGKILL all its processes, as the loss of a machine would."""
        self.signal_all(signal.SIGSTOP)  # or one could see another end, or start a child that nobody has seen
        self.signal_all(signal.SIGKILL)
        self._process.wait()
        wait_until(lambda: not self.pids)

    def close(self):
        with self._guard:  # until it is reaped, no other group can have its number
            self.kill()


def _stat(entry):
    return (entry / "stat").read_bytes().rpartition(b")")[2].split()


def _is_writer(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return b"duly.store.sqlite.writer" in Path(f"/proc/{pid}/cmdline").read_bytes()
    return False


def _has_stopped(pid):
    try:
        return all(_stat(thread)[0] in b"TZ" for thread in Path(f"/proc/{pid}/task").iterdir())
    except (FileNotFoundError, ProcessLookupError):  # a thread has just ended
        return not Path(f"/proc/{pid}").exists()


@contextmanager
def _no_writes(url):
    with ExitStack() as stack:
        if url and url.startswith("sqlite:///"):
            fcntl.flock(stack.enter_context(open(f"{url.removeprefix('sqlite:///')}-lock")), fcntl.LOCK_EX)
        yield


class Project(SharedFiles):
    """A folder of modules, and the processes that run there. Leaving it ends them, and prints their logs."""

    def __init__(self, folder, url, namespace, quiet=False):
        super().__init__(folder)
        self._quiet = quiet
        self.url = url
        self.namespace = namespace
        self.import_path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
        self._processes = []
        self._stack = ExitStack()

    def __enter__(self):
        sys.path.insert(0, str(self.folder))
        self._stack.callback(sys.path.remove, str(self.folder))
        return self

    def __exit__(self, *_):
        self._stack.close()
        for process in () if self._quiet else self._processes:  # pytest shows this only for a test that failed
            print(f"--- {process.pid}: {' '.join(process.command)[:200]}\n{process.log[-6000:]}")

    def write(self, name, source):
        """Write a module just as it is given."""
        (self.folder / f"{name}.py").write_text(dedent(source))
        shutil.rmtree(self.folder / "__pycache__", ignore_errors=True)
        importlib.invalidate_caches()

    def module(self, source, name="shop", *, url=None, **options):
        """Write a module, or a new version of one, and import it. `options` are the app's, such as `lease=1`.

        The source can use `app`, `duly`, `note`, `lines`, `hold`, `ahold` and `release`, and the modules asyncio, os,
        signal, sys, threading and time.
        """
        options = {"namespace": self.namespace} | options
        preamble = _PREAMBLE.format(folder=str(self.folder), url=url or self.url, options=options)
        self.write(name, preamble + dedent(source))
        sys.modules.pop(name, None)
        self._stack.callback(sys.modules.pop, name, None)
        module = importlib.import_module(name)
        self._stack.callback(module.app.close)
        return module

    def start(self, *command, env=None):
        """Start any program in the folder. `env` adds to the environment."""
        env = os.environ | {"PYTHONPATH": self.import_path, "PYTHONUNBUFFERED": "1"} | (env or {})
        log = self.folder / f"{len(self._processes)}.log"
        process = Process([*map(str, command)], self.folder, log, env, self.url)
        self._processes.append(process)
        self._stack.callback(process.close)
        return process

    def duly(self, *arguments, env=None):
        return self.start(sys.executable, "-P", "-m", "duly", *arguments, env=env)

    def worker(self, *flags, app="shop:app", env=None):
        """Start `duly worker`, by default with one process. Add `.ready()` to wait until it serves."""
        return self.duly("worker", app, "--processes", 1, *flags, env=env)

    def script(self, source, env=None):
        """Run source text as a program, with logging on."""
        name = f"script_{len(self._processes)}"
        self.write(name, "import logging\nlogging.basicConfig(level='INFO')\n" + dedent(source))
        return self.start(sys.executable, f"{name}.py", env=env)

    def work(self, module="shop", **options):
        """Start one process with no supervisor, which calls `app.work(**options)`."""
        return self.script(f"from {module} import app\napp.work(**{options!r})")

    def wait_for_lines(self, count, of="notes", timeout=20):
        """Wait until handlers have noted at least this many lines, and return them all."""
        __tracebackhide__ = True
        wait_until(lambda: len(self.lines(of)) >= count, timeout, what=f"{count} lines of {of}")
        return self.lines(of)
