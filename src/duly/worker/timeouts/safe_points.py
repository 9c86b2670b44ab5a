"""Tells where in a thread an asynchronous exception would leave a lock held.

Python raises such an exception as a function begins, as a call returns, or as a loop turns. A thread that has just
been given a lock, and has not yet entered the `try` or `with` that frees it, is at such a point. So is one that was
blocked on the lock, as soon as it gets it.
"""

import dis
from functools import lru_cache
from itertools import pairwise
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Final, NamedTuple

_TAKING: Final = frozenset({"acquire", "acquire_lock", "_acquireLock", "_release_save", "__enter__"})
_LOCKING: Final = _TAKING | {"release", "_releaseLock", "_acquire_restore", "__exit__"}
_STANDARD: Final = ("logging", "threading", "multiprocessing.synchronize")
_CALLS: Final = frozenset({"CALL", "CALL_KW", "CALL_FUNCTION_EX"})


def is_unsafe(frame: FrameType) -> bool:
    """Whether an exception in a thread whose innermost frame this is would surely leave a lock held."""
    if frame.f_globals.get("__name__") in _STANDARD and frame.f_code.co_name in _LOCKING:
        return True
    if frame.f_lasti in _analyse(frame.f_code).unguarded:
        return True
    return any(each.f_code.co_filename.startswith("<frozen importlib") for each, _ in walk_stack(frame))


def is_doubtful(frame: FrameType) -> bool:
    """Whether the thread is in Python code that takes or frees something. It may also be waiting there, for ever."""
    return any(each.f_code.co_name in _LOCKING for each, _ in walk_stack(frame))


def follows_safe_point(code: CodeType, offset: int) -> bool:
    """Whether an exception before this instruction is handled like one that Python itself might have raised safely."""
    return offset in _analyse(code).after_safe_points


class _Offsets(NamedTuple):
    unguarded: frozenset[int]  # of the calls that take a lock just before a `try` or `with` block begins
    after_safe_points: frozenset[int]


@lru_cache(256)
def _analyse(code: CodeType) -> _Offsets:
    bytecode = dis.Bytecode(code)
    steps = list(bytecode)
    entries = bytecode.exception_entries  # type: ignore[attr-defined]
    handlers = [next((each.target for each in entries if each.start <= step.offset < each.end), None) for step in steps]
    calls = [index for index, step in enumerate(steps) if step.opname in _CALLS]
    unguarded: set[int] = set()
    for index, step in enumerate(steps):
        is_load = step.opname.startswith("LOAD_") and step.opname != "LOAD_CONST"
        # From 3.14 on, `with` loads and calls `__enter__` in separate instructions.
        if not is_load or (step.argrepr if step.opname == "LOAD_SPECIAL" else step.argval) not in _TAKING:
            continue
        call = next((each for each in calls if each > index and _starts_with(steps[each], step)), None)
        if call is not None:
            following = next((each for each in calls if each > call), len(steps) - 1)
            if set(handlers[call : following + 1]) - {handlers[call], None}:
                first = call - 1 if steps[call - 1].opname == "PRECALL" else call  # in 3.11, that may make the call
                unguarded.update(range(steps[first].offset, steps[call + 1].offset))
    after = {step.offset for step in steps if step.opname == "JUMP_BACKWARD"}
    for index, (step, following_step) in enumerate(pairwise(steps)):
        is_point = step.opname == "RESUME" or (step.opname in _CALLS and step.offset not in unguarded)
        if is_point and handlers[index] == handlers[index + 1] and not following_step.is_jump_target:
            after.add(following_step.offset)
    return _Offsets(frozenset(unguarded), frozenset(after))


def _starts_with(call: dis.Instruction, load: dis.Instruction) -> bool:
    """Tell the call of what `load` gives from the calls among its arguments, by where each begins in the source."""
    one, other = call.positions, load.positions
    return not (one and other) or (one.lineno, one.col_offset) == (other.lineno, other.col_offset)
