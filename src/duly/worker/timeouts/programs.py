"""Records which programs each job starts, so that a timeout can end those and no others.

The operating system does not say which thread or task started a process. So `track_programs` wraps each of the standard
library's ways to start one. The wrappers change nothing for code that runs outside a job.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Final
from weakref import WeakKeyDictionary

from msgspec import json

from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.runtime.threads import start_thread
from duly.worker.execution.job_threads import acting_run, call_for, is_abandoned_call
from duly.worker.launch import signals
from duly.worker.run import Run, stop_lock
from duly.worker.timeouts.thread_interrupts import Interrupted

_VARIABLE: Final = "DULY_ATTEMPT"
_SCRIPT: Final = str(Path(__file__).with_name("end_programs.py"))
_SQLITE_WRITER: Final = "duly.store.sqlite.writer"
_PROCESS_POOLS: Final = "concurrent.futures.process"
_PRUNE_AT: Final = 256
_ARGUMENTS_BEFORE_ENV: Final = 11  # of Popen.__init__, with self

_pools: WeakKeyDictionary[Any, "JobPrograms"] = WeakKeyDictionary()
"""The process pools that a job has made, and that no other job has used."""


class JobPrograms:
    """The programs of one attempt: the processes that it started, and any with its mark in their environment.

    The mark finds a descendant whose parent has gone, such as a command that a shell left in the background.
    """

    def __init__(self, run: Run) -> None:
        self.ended: Future[None] | None = None
        """Done once the programs of the last call of `end` have gone."""
        self._job = run.id
        self._since = time.time()
        self._mark = os.urandom(8).hex()
        self._is_marking = False
        self._started: dict[int, float] = {}
        self._prune_at = _PRUNE_AT

    def mark(self) -> str:
        """Return the value for the environment of a program that is about to start."""
        self._is_marking = True
        return self._mark

    def add(self, pid: int) -> None:
        self._started[pid] = time.time()
        if len(self._started) >= self._prune_at:
            for old in list(self._started):
                try:
                    os.kill(old, 0)
                except OSError:
                    self._started.pop(old, None)
            self._prune_at = 2 * len(self._started) + _PRUNE_AT

    def end(self) -> None:
        """Begin to end the programs started so far. Any that the handler starts later, to clean up, are left to run."""
        with stop_lock:
            started, mark = self._started, self._mark if self._is_marking else ""
            self._started, self._mark, self._is_marking = {}, os.urandom(8).hex(), False
            for pool in [pool for pool, owner in list(_pools.items()) if owner is self]:
                started |= dict.fromkeys(list(pool._processes or ()), time.time())
                del _pools[pool]
            if started or mark:
                before, self.ended = self.ended, (ended := Future[None]())
                ended.set_running_or_notify_cancel()
                arguments = json.encode([os.getpid(), list(started.items()), _VARIABLE, mark, self._since])
                start_thread("end-programs", lambda: self._run_script(arguments, before, ended))

    def _run_script(self, arguments: bytes, before: Future[None] | None, ended: Future[None]) -> None:
        """Run `end_programs.py`.

        It makes thousands of system calls, and in this process each would wait for the GIL.
        """
        env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        try:
            command = [sys.executable, "-P", _SCRIPT]
            call_for(None, subprocess.run, command, input=arguments, env=env, start_new_session=True, check=True)
        except Exception as error:
            log.error("ending the programs of job %s raised %s", self._job, locate(error))
        finally:
            if before:
                before.result()
            ended.set_result(None)


@cache
def track_programs() -> None:
    """From now on, record the programs that jobs start."""
    _wrap(subprocess.Popen, "__init__", _popen)
    _wrap(BaseProcess, "start", _process)
    # `ProcessPoolExecutor` takes milliseconds to import, so it is wrapped only once the app has imported it.
    Executor.__init_subclass__ = classmethod(_track_pools)  # type: ignore[assignment, method-assign]
    for cls in Executor.__subclasses__():
        _track_pools(cls)
    for name in ("fork", "posix_spawn", "posix_spawnp"):
        _wrap(os, name, _spawn)
    system = os.system
    _wrap(os, "system", _system)
    for module in list(sys.modules.values()):  # from os import system
        with suppress(AttributeError):  # the lookup does not make a lazy module load
            names = object.__getattribute__(module, "__dict__")
            if names.get("system") is system and names.get("__name__") != "posix":
                names["system"] = os.system
    if find_spec("uvloop"):  # asyncio's own loop uses Popen
        for name in ("subprocess_exec", "subprocess_shell"):
            _wrap(import_module("uvloop").Loop, name, _on_uvloop)


def _track_pools(cls: type) -> None:
    if cls.__module__ == _PROCESS_POOLS:
        _wrap(cls, "__init__", _make_pool)
        _wrap(cls, "submit", _use_pool)


def _wrap(owner: object, name: str, around: Callable[..., Any]) -> None:
    """Replace `owner.name`, so that inside a job `around(run, original, ...)` is called in its place."""
    original = getattr(owner, name)

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        run = acting_run()
        if run is None:
            return original(*args, **kwargs)
        if is_abandoned_call(run):  # its previous program was ended, and it must not start the next
            raise Interrupted
        return around(run, original, *args, **kwargs)

    setattr(owner, name, wrapper)


def _programs_of(run: Run) -> JobPrograms:
    if run.programs is None:
        programs = JobPrograms(run)
        run.programs = run.programs or programs  # another thread may have been quicker
    assert isinstance(run.programs, JobPrograms)
    return run.programs


def _record(run: Run, pid: int) -> None:
    (programs := _programs_of(run)).add(pid)
    if is_abandoned_call(run):  # the job was stopped while this one was starting
        programs.end()


def _marked_options(run: Run, options: dict[str, Any]) -> dict[str, Any]:
    """Add the mark to a program's environment. With no supervisor, also shield the program from Ctrl-C."""
    env = options.get("env")
    options = options | {"env": {**(os.environ if env is None else env), _VARIABLE: _programs_of(run).mark()}}
    has_own_group = options.keys() & {"start_new_session", "process_group", "preexec_fn"}
    if not (has_own_group or signals.has_own_session or run.owner.core.client.test_clock):
        options["start_new_session"] = True
    return options


def _popen(run: Run, original: Callable[..., None], /, *args: Any, **options: Any) -> None:
    """Record a `Popen`, unless it is SQLite's writer process, which a handler's enqueue may start for all jobs."""
    is_shared = len(args) > 1 and isinstance(args[1], list) and _SQLITE_WRITER in args[1]
    is_marked = not is_shared and len(args) <= _ARGUMENTS_BEFORE_ENV
    call_for(None, original, *args, **(_marked_options(run, options) if is_marked else options))
    if not is_shared:
        _record(run, args[0].pid)


async def _on_uvloop(run: Run, original: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    transport, protocol = await original(*args, **_marked_options(run, options))
    _record(run, transport.get_pid())
    return transport, protocol


def _process(run: Run, original: Callable[..., None], process: BaseProcess) -> None:
    """Record a `multiprocessing.Process`, but not a fork server or resource tracker that it starts for all jobs."""
    call_for(None, original, process)
    if process.pid:
        _record(run, process.pid)


def _make_pool(run: Run, original: Callable[..., None], /, *args: Any, **options: Any) -> None:
    call_for(None, original, *args, **options)
    _pools[args[0]] = _programs_of(run)


def _use_pool(run: Run, original: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Submit a call. A pool that a second job uses belongs to neither, since ending it would fail the calls of both."""
    if _pools.get(args[0]) is not run.programs:
        _pools.pop(args[0], None)
    return call_for(None, original, *args, **options)


def _spawn(run: Run, original: Callable[..., int], /, *args: Any, **options: Any) -> int:
    if pid := original(*args, **options):
        _record(run, pid)
    return pid


def _system(run: Run, original: Callable[..., int], command: Any) -> int:
    return original(f"export {_VARIABLE}={_programs_of(run).mark()}; {os.fsdecode(command)}")
