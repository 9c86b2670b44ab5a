"""Starts processes in the folder and the environment that the worker itself was started in."""

import os
import subprocess
import sys
from collections.abc import Sequence

from duly.client.working_directory import current_folder
from duly.runtime.gevent_support import start_program


class LaunchEnvironment:
    """A snapshot of the current folder and the environment variables.

    The app or a job may change both later, and a new process must not depend on which jobs have run.
    """

    def __init__(self) -> None:
        self.folder = current_folder()
        self._variables = dict(os.environ)

    def import_path(self) -> list[str]:
        """Return the current `sys.path`, with each entry made absolute."""
        return [os.path.normpath(os.path.join(self.folder, entry)) for entry in [*map(str, sys.path), ""]]

    def start(self, module: str, descriptors: Sequence[int]) -> "subprocess.Popen[bytes]":
        """Run a module in a new process, which inherits the file descriptors and gets their numbers as arguments."""
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]  # as multiprocessing does
        return start_program(
            [sys.executable, *flags, "-P", "-m", module, *map(str, descriptors)],
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            cwd=self.folder if os.path.isdir(self.folder) else None,
            env=self._variables,
        )
