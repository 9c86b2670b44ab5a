"""This module implements `duly worker --reload`."""

import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from importlib.util import cache_from_source
from pathlib import Path

from duly.client.extend.events import log
from duly.runtime.gevent_support import start_native_thread


class Reloader:
    """A process that runs `duly worker` as its child, and restarts it whenever a Python file changes.

    It never imports the app itself, so no mistake in the app can end it.
    """

    def __init__(self, target: str, options: dict[str, object]) -> None:
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None]
        self._arguments = ["worker", *flags, "--", target]
        self._folders = {Path.cwd()}
        if (file := Path(target.strip().partition(":")[0])).is_file() and Path.cwd() not in file.resolve().parents:
            self._folders.add(file.resolve().parent)
        self._worker: subprocess.Popen[bytes] | None = None
        self._stop_pipe = -1
        self._stopping = threading.Event()

    def run(self) -> None:
        from watchfiles import PythonFilter, watch

        logging.getLogger("watchfiles").setLevel(logging.WARNING)  # it would report each change a second time
        changes = watch(
            *self._folders,
            watch_filter=PythonFilter(),
            stop_event=self._stopping,
            rust_timeout=200,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        try:
            for iteration, changed in enumerate(changes):
                if iteration == 0:  # the watch has begun, so no change will be missed
                    log.info("watching %s for changes", " and ".join(map(str, self._folders)))
                if changed:
                    log.info("%s changed; starting again", os.path.relpath(min(path for _, path in changed)))
                for _, path in changed:
                    # Python would reuse the bytecode after an edit that keeps the file's size, in the same second.
                    with suppress(OSError):
                        os.unlink(cache_from_source(path))
                if changed or iteration == 0:
                    self._end_worker()
                    self._start_worker()
                elif self._worker and self._worker.poll() is not None:
                    self._end_worker()
                    log.warning("the worker has ended; waiting for a change")
        finally:
            self._end_worker()

    def stop(self, grace: float | None = None) -> None:
        self._stopping.set()
        if grace == 0 and self._worker:
            self._worker.terminate()  # a second signal ends the worker's grace

    def _start_worker(self) -> None:
        if not self._stopping.is_set():
            read_end, self._stop_pipe = os.pipe()
            command = [sys.executable, "-P", "-m", __name__, str(read_end), *self._arguments]
            # In the terminal's session, the worker would get each Ctrl-C twice: directly, and through the pipe.
            self._worker = subprocess.Popen(command, pass_fds=[read_end], start_new_session=True)
            os.close(read_end)

    def _end_worker(self) -> None:
        if self._worker:
            os.close(self._stop_pipe)
            self._worker.wait()
            self._worker = None


def _stop_when_closed(stop_pipe: int) -> None:
    """Stops this worker when the reloader closes the pipe, which also happens if the reloader is killed."""
    os.read(stop_pipe, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    from duly.cli import main

    start_native_thread(partial(_stop_when_closed, int(sys.argv.pop(1))))
    main(prog_name="duly")
