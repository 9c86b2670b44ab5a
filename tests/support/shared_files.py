"""Lets handlers in other processes talk to their test through files."""

import asyncio
import time
from pathlib import Path

_PAUSE = 0.01


class SharedFiles:
    """A folder in which handlers append lines for the test to read, and wait until the test releases them."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def note(self, *words, to="notes"):
        """Append one line, whole, however many processes do so at once."""
        with open(self.folder / f"{to}.lines", "ab", buffering=0) as file:
            file.write(" ".join(map(str, words)).encode() + b"\n")

    def lines(self, of="notes"):
        file = self.folder / f"{of}.lines"
        return file.read_text().split("\n")[:-1] if file.exists() else []

    def release(self, gate="gate"):
        """Let every handler that waits under this name go on, now and later."""
        (self.folder / f"{gate}.open").touch()

    def is_released(self, gate="gate"):
        return (self.folder / f"{gate}.open").exists()

    def hold(self, gate="gate"):
        """Block until the name is released. This runs Python code all along, so a worker can interrupt it."""
        while not self.is_released(gate):
            time.sleep(_PAUSE)

    async def ahold(self, gate="gate"):
        while not self.is_released(gate):
            await asyncio.sleep(_PAUSE)
