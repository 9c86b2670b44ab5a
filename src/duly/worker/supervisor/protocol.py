"""What a supervisor and its child say to each other over a socket."""

from typing import Final

from msgspec import Struct

from duly.worker.leases import WorkerInfo
from duly.worker.settings import Settings

LOADED: Final = b"loaded\n"
RETIRING: Final = b"retiring\n"
REFUSED: Final = b"refused\n"  # it could not start, and has said why
INTERRUPTED: Final = b"interrupted\n"  # its grace ended before its jobs did
FINISHED: Final = b"finished\n"  # an exit code cannot say this, since a handler may call os._exit(0)

TIME_TO_EXIT: Final = 4.0
"""How long after its grace a child is killed."""


class ChildStatus(Struct, frozen=True):
    """A child's pulse, sent for as long as Python code can run. `cpu` is in cores, since the pulse before."""

    jobs: int = 0
    cpu: float = 0.0
    is_throttled: bool = False
    stalled_for: float = 0.0  # seconds since the thread that claims jobs last went round


class ChildConfig(Struct):
    """The supervisor's first line. Each later one is a number: the seconds within which to stop."""

    target: str
    modules: list[str]
    path: list[str]
    url: str
    namespace: str
    folder: str  # where the relative paths in the URL start
    settings: Settings
    info: WorkerInfo
    log_level: int
    status_interval: float
    max_memory: int | None
    is_first: bool  # no child of this supervisor has worked yet
