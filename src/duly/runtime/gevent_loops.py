"""This module makes asyncio event loops work in a process that gevent has patched."""

import asyncio
from functools import cache
from importlib import import_module
from typing import Any

from duly.runtime.gevent_support import is_patched


def cooperative_loop() -> asyncio.AbstractEventLoop | None:
    """Return a new loop that lets other greenlets run while it waits, or None if gevent has not patched the process."""
    if not is_patched():
        return None
    give_each_greenlet_its_loop()
    return asyncio.SelectorEventLoop(import_module("gevent.selectors").GeventSelector())


@cache
def give_each_greenlet_its_loop() -> None:
    """Make asyncio's running loop follow the current greenlet.

    asyncio keeps one running loop for each native thread, so every greenlet would seem to be inside any loop that runs.
    `asyncio.run` would then fail in a `def` handler, and Django would refuse its queries.
    """

    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        origin, target = greenlets
        origin.duly_running_loop = asyncio._get_running_loop()
        asyncio._set_running_loop(getattr(target, "duly_running_loop", None))
        if previous:
            previous(event, greenlets)

    previous = import_module("greenlet").settrace(on_switch)
