"""A `duly` command on a real pseudo-terminal, which a test can type on and close."""

import os
import sys
from contextlib import suppress

from support.waiting import wait_until

# A group's first member cannot start a session, but the command is not that: see `Process`.
_LOG_IN = "import os, sys; os.login_tty(os.open(sys.argv[1], os.O_RDWR)); os.execv(sys.executable, sys.argv[2:])"


class Terminal:
    """A running `duly` command, with what it has shown on its terminal. Leaving the context hangs up."""

    def __init__(self, project, *arguments):
        self._keyboard, self._device = os.openpty()
        os.set_blocking(self._keyboard, False)
        self._shown = b""
        command = [sys.executable, "-P", "-m", "duly", *arguments]
        self.process = project.start(sys.executable, "-c", _LOG_IN, os.ttyname(self._device), *command)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()

    @property
    def screen(self):
        with suppress(BlockingIOError):
            self._shown += os.read(self._keyboard, 2**16)
        return self._shown.decode(errors="replace")

    def wait_for(self, text, times=1):
        __tracebackhide__ = True
        try:
            wait_until(lambda: self.screen.count(text) >= times, what=f"{text!r} on the terminal")
        except AssertionError as error:
            error.add_note(self.screen)
            raise

    def type(self, text):
        os.write(self._keyboard, text.encode())

    def hang_up(self):
        if self._keyboard is not None:
            os.close(self._keyboard)
            os.close(self._device)
            self._keyboard = None
