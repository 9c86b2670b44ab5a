"""The messages that a supervisor and its child exchange over a socket, one on each line.

The supervisor sends a `ChildConfig`. Each later line of its own is a number: the seconds within which to stop. The
child sends each `Notice`, and a `ChildStatus` at regular intervals, as JSON.
"""

from typing import Final, Literal, TypeAlias

from msgspec import Struct

from duly.worker.leases import WorkerInfo
from duly.worker.settings import Settings

Notice: TypeAlias = Literal["loaded", "retiring", "spent", "refused", "interrupted", "finished"]
"""What a child says once, when it happens.

- loaded: the app is imported, and its lifespans have begun.
- retiring: the child has a stuck handler, and asks to be replaced.
- spent: the child has started its last job under `--max-jobs`, and may be replaced before it has ended.
- refused: the child could not start, and has printed why.
- interrupted: the grace ended before the child's jobs did.
- finished: a clean stop. An exit code cannot say this, since a handler may call `os._exit(0)`.
"""

TIME_TO_EXIT: Final = 4.0
"""How long after its grace a child is killed."""


class ChildStatus(Struct, frozen=True):
    """A child's status report. It is sent for as long as Python code can run there."""

    jobs: int = 0
    is_throttled: bool = False
    stalled_for: float = 0.0  # seconds since the worker's main loop last took a step


class ChildConfig(Struct):
    """Everything that a child needs to load the app and run a worker.

    It may hold a password, so it is not in `argv`.
    """

    target: str  # the app, as `module:name`
    modules: list[str]  # where the tasks are defined
    path: list[str]  # for `sys.path`
    url: str
    namespace: str
    folder: str  # where the relative paths in the URL start
    settings: Settings
    info: WorkerInfo
    log_level: int
    status_interval: float
    max_memory: int | None
    is_first: bool  # no child of this supervisor has worked yet
