"""The main program of a supervised worker process: `python -m duly.worker.supervisor.child SOCKET TABLE INPUT`."""

import faulthandler
import os
import socket
import sys
import time
from contextlib import chdir, closing, nullcontext, suppress
from importlib import import_module
from typing import BinaryIO, NoReturn

from msgspec import json

from duly.client.core import Core
from duly.client.store_client import StoreClient
from duly.model.errors import DulyError
from duly.runtime.gevent_support import start_native_thread
from duly.runtime.threads import start_thread
from duly.worker.execution import debugger
from duly.worker.launch import signals
from duly.worker.launch.environment import LaunchEnvironment
from duly.worker.launch.exiting import exit_soon
from duly.worker.launch.loading import load_app
from duly.worker.launch.logs import log_to_stderr
from duly.worker.launch.signals import SignalHandlers, stop_signals
from duly.worker.launch.streams import survive_lost_output
from duly.worker.supervisor.process_limits import check_fresh_process
from duly.worker.supervisor.protocol import TIME_TO_EXIT, ChildConfig, ChildStatus, Notice
from duly.worker.timeouts import timeout_table
from duly.worker.worker import Worker


class _SupervisedWorker:
    """Loads the app and runs a worker, as the supervisor at the other end of the socket directs.

    The socket is read from the start, so that the process ends with its supervisor even if the app's import hangs.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._worker: Worker | None = None
        self.has_started = False

    def run(self) -> None:
        incoming = self._socket.makefile("rb")
        if not (first := incoming.readline()).endswith(b"\n"):
            return
        config = json.decode(first, type=ChildConfig)
        start_native_thread(lambda: self._read_stop_requests(incoming, config.settings.grace))
        environment = LaunchEnvironment()
        sys.path[:] = config.path
        core = load_app(config.target).core
        for module in config.modules:
            import_module(module)
        _use_supervisors_store(core, config)
        log_to_stderr(config.log_level)
        if config.max_memory:
            check_fresh_process(config.max_memory, config.is_first)
        self._worker = worker = Worker(core, config.settings, None, config.info, self, config.target, environment)
        # A second signal does nothing more here: the supervisor counts them, and shortens the grace.
        self._signal_handlers = SignalHandlers(lambda _: worker.stop(), *stop_signals())

        def prepared() -> None:  # a process that ends before this has failed to start, which is not a crash
            self.send("loaded")
            start_thread("pulse", lambda: self._report_status(worker, config.status_interval))

        def started() -> None:
            self.has_started = True

        with closing(core.client):
            worker.run(started, prepared)
        self._report_end()

    def abandon(self) -> NoReturn:
        self._report_end()
        os._exit(0)

    def _report_end(self) -> None:
        if self._worker and self._worker.has_cut_jobs_short:
            self.send("interrupted")
        self.send("finished")

    def send(self, message: Notice | ChildStatus) -> None:
        with suppress(OSError):
            self._socket.sendall(json.encode(message) + b"\n")

    def _report_status(self, worker: Worker, interval: float) -> None:
        while True:
            time.sleep(interval)
            self.send(ChildStatus(worker.claimed_count, worker.is_throttled, worker.stalled_for))

    def _read_stop_requests(self, incoming: BinaryIO, grace: float) -> None:
        with suppress(OSError):
            for line in incoming:
                self._stop(float(json.decode(line)))
        # The supervisor is gone, so nothing else would kill this process. This timer does not need the GIL.
        faulthandler.dump_traceback_later(min(grace, 1e6) + TIME_TO_EXIT, exit=True, file=2)
        self._stop(grace)

    def _stop(self, grace: float) -> None:
        if self._worker:
            self._worker.stop(grace)
        else:  # the app is still loading, so no job has been claimed
            os._exit(0)


def _use_supervisors_store(core: Core, config: ChildConfig) -> None:
    """Point the app at the supervisor's store. An app may pick a new URL at each import, or use a relative path."""
    if (core.client.url, core.client.namespace, core.client.folder) != (config.url, config.namespace, config.folder):
        with chdir(config.folder) if os.path.isdir(config.folder) else nullcontext():
            core.client = StoreClient(config.url, config.namespace, callbacks=core.client.callbacks)


def main() -> None:
    socket_descriptor, table, terminal = map(int, sys.argv[1:])
    connection = socket.socket(fileno=socket_descriptor)
    connection.setblocking(True)  # whatever default timeout either process has
    for descriptor in (socket_descriptor, terminal):
        os.set_inheritable(descriptor, False)
    signals.has_own_session = True
    timeout_table.table.open(table)
    debugger.read_input_from(terminal)
    survive_lost_output()
    process, code = _SupervisedWorker(connection), 1
    try:
        process.run()
        code = 0
    except DulyError as error:
        process.send("refused")
        sys.exit(f"Error: {error}")
    finally:
        if code and not process.has_started:
            process.send("refused")
        exit_soon(code)


if __name__ == "__main__":
    main()
