"""The settings that `App(offline=...)` takes, and the error for a full file."""

import os

from duly.client import checks
from duly.client.checks import Duration
from duly.model.errors import DulyError, InvalidOption


class OfflineFull(DulyError):
    """The local file holds as many jobs as it may. None of those is dropped, but this call's jobs were not added."""


class Offline:
    """Settings for offline sync. While the store is unavailable, up to `capacity` jobs wait in a SQLite file at `path`.

    With `auto_sync`, they are pushed at first use, every `interval`, and at close. Without it, only
    `app.offline.push()` pushes them.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, interval: Duration = 5, auto_sync: bool = True, capacity: int = 10_000
    ) -> None:
        text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
        if not isinstance(text, str) or text in ("", ":memory:") or "://" in text or "\0" in text:
            raise InvalidOption('Offline takes the path of a local file, as in Offline("outbox.db").')
        if not isinstance(auto_sync, bool):
            raise InvalidOption(f"Offline's auto_sync must be True or False; got {checks.kind_of(auto_sync)}.")
        self.path = os.path.abspath(os.path.expanduser(text))  # now, since a program may change its folder later
        self.interval = checks.duration("Offline's interval", interval, zero=False)
        self.auto_sync = auto_sync
        self.capacity = checks.integer("Offline's capacity", capacity, 1)
