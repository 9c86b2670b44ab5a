"""duly is a background job queue that loses nothing, on SQLite, Redis or PostgreSQL. Read `app.py` first."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duly.public import *  # noqa: F403
else:
    # Everything loads at the first use of a name, so `duly --help` and code that never meets a job pay nothing.

    def __getattr__(name):
        if name == "App":  # the only one that most programs use
            globals()[name] = import_module("duly.app").App
        elif name == "__all__" or not name.startswith("_"):
            public = import_module("duly.public")
            names = [each for each in dir(public) if each[0].isalpha()]
            globals().update({each: getattr(public, each) for each in names}, __all__=names)
        if name not in globals():
            raise AttributeError(f"module 'duly' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return sorted({*__getattr__("__all__"), *globals()})
