"""A job's stream is the items that its handler emits, which any process can read in order while the job runs.

Read `chunks.py` first, for what is stored. `writer.py` and `reader.py` are the two ends, and `cleanup.py` deletes.
"""

import threading
from functools import partial
from typing import TYPE_CHECKING, Any

from duly.client import checks
from duly.client.core import Core
from duly.client.extend.streams import StreamReader, StreamWriter
from duly.client.jobs.handle import Handle
from duly.features.streams import cleanup
from duly.features.streams.chunks import FEATURE, OPTION
from duly.features.streams.reader import Reader
from duly.features.streams.writer import Writer
from duly.runtime.threads import ForkAware

if TYPE_CHECKING:
    from duly.worker.run import Run


def install(core: Core) -> None:
    core.hooks.task_options[OPTION] = partial(checks.integer, least=1, most=2**40)
    core.hooks.on_move(partial(cleanup.on_move, core), FEATURE)
    core.hooks.keepers[FEATURE] = cleanup.prune
    core.hooks.holding_nothing.add(FEATURE)
    core.ports.streams = _Streams()


class _Streams(ForkAware):
    """The provider of `ports.streams`."""

    def __init__(self) -> None:
        self.watch_forks()

    def _reset(self) -> None:
        self._lock = threading.Lock()  # several of a handler's threads may emit its first items at once

    def reader(self, handle: Handle[Any], after: int | str, timeout: float | None) -> StreamReader:
        return Reader(handle, after, timeout)

    def writer(self, run: "Run") -> StreamWriter:
        with self._lock:
            run.stream = run.stream or Writer(run)
            return run.stream
