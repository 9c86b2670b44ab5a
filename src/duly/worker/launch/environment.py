"""The surroundings in which a worker starts its processes."""

import os
import subprocess
import sys
from collections.abc import Sequence

from duly.client.working_directory import current_folder
from duly.runtime.gevent_support import start_program


class LaunchEnvironment:
    """A launch remembers the folder and the environment as they are when it is made.

    The app or a job may change both later, and a new process must not depend on which jobs have run.
    """

    def __init__(self) -> None:
        self.folder = current_folder()
        self._variables = dict(os.environ)

    def import_path(self) -> list[str]:
        """`sys.path` as it is now, with no relative entry."""
        return [os.path.normpath(os.path.join(self.folder, entry)) for entry in [*map(str, sys.path), ""]]

    def start(self, module: str, descriptors: Sequence[int]) -> "subprocess.Popen[bytes]":
        """Run a module, which gets the descriptors as its arguments."""
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]  # as multiprocessing does
        return start_program(
            [sys.executable, *flags, "-P", "-m", module, *map(str, descriptors)],
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            cwd=self.folder if os.path.isdir(self.folder) else None,
            env=self._variables,
        )
