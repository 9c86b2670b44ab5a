"""Turns an exception into text: in full for the store, and without its message for a log."""

import traceback
from types import CodeType, TracebackType
from typing import Final

from duly.model.errors import InvalidValue
from duly.model.notes import Error

_LONGEST_MESSAGE: Final = 4000
LONGEST_TRACEBACK: Final = 16000
_MOST_CACHED: Final = 256
_SUGGESTS_NAMES: Final = (AttributeError, ImportError, NameError)  # their text depends on the frames' variables

_stacks: dict[tuple[tuple[str, CodeType, int], ...], str] = {}


def describe(error: BaseException) -> Error:
    """Return an exception as it is stored with a failure, even if its `__str__` raises."""
    try:
        message = str(error)
    except Exception:
        message = "(its message cannot be shown)"
    try:
        trace = _traceback_of(error)
    except Exception:
        trace = "".join(traceback.format_tb(error.__traceback__))
    kind = type(error)
    path = storable(f"{kind.__module__}.{kind.__qualname__}")
    return Error(kind.__name__, storable(message), storable(trace, LONGEST_TRACEBACK), path)


def _traceback_of(error: BaseException) -> str:
    """Format a traceback as Python prints it.

    The frames' text is cached, because formatting it costs as much as ten jobs, and jobs tend to fail in the same
    places.
    """
    step = first = past_own_frames(error.__traceback__)
    steps = []
    if not step or error.__cause__ or error.__context__ or isinstance(error, (BaseExceptionGroup, *_SUGGESTS_NAMES)):
        return "".join(traceback.format_exception(type(error), error, first))
    while step:
        steps.append((step.tb_frame.f_code.co_filename, step.tb_frame.f_code, step.tb_lasti))
        step = step.tb_next
    if (stack := _stacks.get(key := tuple(steps))) is None:
        if len(_stacks) >= _MOST_CACHED:
            _stacks.clear()
        stack = _stacks[key] = "".join(traceback.format_tb(first))
    return "".join(["Traceback (most recent call last):\n", stack, *traceback.format_exception_only(error)])


def past_own_frames(first: TracebackType | None) -> TracebackType | None:
    """Skip the frames through which duly called the user's code. If all are duly's, keep them all."""
    step = first
    while step and step.tb_frame.f_globals.get("__name__", "").startswith("duly."):
        step = step.tb_next
    return step or first


def storable(text: str, longest: int = _LONGEST_MESSAGE) -> str:
    """Return text that is valid UTF-8, with its middle cut out if it is too long."""
    if len(text) > longest:
        text = f"{text[: longest // 2]}\n[... {len(text) - longest:,} characters cut ...]\n{text[-longest // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def is_printable(error: BaseException) -> bool:
    """Return whether an error's message is valid text, and short enough to be stored whole."""
    try:
        return storable(message := str(error)) == message
    except Exception:
        return False


def why_unstorable(fault: BaseException) -> str:
    """Return the text that is stored in place of a result whose encoding raised `fault`."""
    if isinstance(fault, InvalidValue):
        return storable(str(fault))
    return f"cannot store the result: reading it raised {locate(fault)}."


def locate(error: BaseException) -> str:
    """Return an error's type and where it was raised, for a log. Its message may hold a job's data."""
    frames = list(traceback.walk_tb(error.__traceback__))
    place = f" at {frames[-1][0].f_code.co_filename}:{frames[-1][1]}" if frames else ""
    return type(error).__name__ + place
