"""Finds the points in a thread's code at which an asynchronous exception would leave a lock held.

Python raises such an exception as a function begins, as a call returns, or as a loop repeats. That is unsafe in a
thread that has just acquired a lock, and has not yet entered the `try` or `with` that releases it. It is also unsafe in
a thread that is blocked on the lock, since the exception comes as soon as the thread gets it.
"""

import dis
from functools import lru_cache
from itertools import pairwise
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Final, NamedTuple

_ACQUIRING: Final = frozenset({"acquire", "acquire_lock", "_acquireLock", "_release_save", "__enter__"})
_LOCKING: Final = _ACQUIRING | {"release", "_releaseLock", "_acquire_restore", "__exit__"}
_LOCKING_MODULES: Final = ("logging", "threading", "multiprocessing.synchronize")
_CALLS: Final = frozenset({"CALL", "CALL_KW", "CALL_FUNCTION_EX"})


def is_unsafe(frame: FrameType) -> bool:
    """Whether an exception raised in this frame, a thread's innermost, would surely leave a lock held."""
    if frame.f_globals.get("__name__") in _LOCKING_MODULES and frame.f_code.co_name in _LOCKING:
        return True
    if frame.f_lasti in _analyse(frame.f_code).unguarded:
        return True
    return any(each.f_code.co_filename.startswith("<frozen importlib") for each, _ in walk_stack(frame))


def is_doubtful(frame: FrameType) -> bool:
    """Whether the thread is inside Python code that acquires or releases something. It may wait there for ever."""
    return any(each.f_code.co_name in _LOCKING for each, _ in walk_stack(frame))


def follows_safe_point(code: CodeType, offset: int) -> bool:
    """Whether Python itself could safely have raised an asynchronous exception just before this instruction."""
    return offset in _analyse(code).after_safe_points


class _Offsets(NamedTuple):
    """The bytecode offsets in one function that matter for interrupting it."""

    unguarded: frozenset[int]  # the calls that acquire a lock just before a `try` or `with` block begins
    after_safe_points: frozenset[int]


@lru_cache(256)
def _analyse(code: CodeType) -> _Offsets:
    bytecode = dis.Bytecode(code)
    instructions = list(bytecode)
    entries = bytecode.exception_entries  # type: ignore[attr-defined]
    handlers = [
        next((each.target for each in entries if each.start <= instruction.offset < each.end), None)
        for instruction in instructions
    ]
    calls = [index for index, instruction in enumerate(instructions) if instruction.opname in _CALLS]
    unguarded: set[int] = set()
    for index, instruction in enumerate(instructions):
        is_load = instruction.opname.startswith("LOAD_") and instruction.opname != "LOAD_CONST"
        # From 3.14 on, `with` loads and calls `__enter__` in separate instructions.
        name = instruction.argrepr if instruction.opname == "LOAD_SPECIAL" else instruction.argval
        if not is_load or name not in _ACQUIRING:
            continue
        call = next((each for each in calls if each > index and _starts_with(instructions[each], instruction)), None)
        if call is not None:
            following = next((each for each in calls if each > call), len(instructions) - 1)
            if set(handlers[call : following + 1]) - {handlers[call], None}:
                # In Python 3.11, PRECALL may make the call itself.
                first = call - 1 if instructions[call - 1].opname == "PRECALL" else call
                unguarded.update(range(instructions[first].offset, instructions[call + 1].offset))
    after = {instruction.offset for instruction in instructions if instruction.opname == "JUMP_BACKWARD"}
    for index, (instruction, successor) in enumerate(pairwise(instructions)):
        is_safe_call = instruction.opname in _CALLS and instruction.offset not in unguarded
        is_point = is_safe_call or instruction.opname == "RESUME"
        if is_point and handlers[index] == handlers[index + 1] and not successor.is_jump_target:
            after.add(successor.offset)
    return _Offsets(frozenset(unguarded), frozenset(after))


def _starts_with(call: dis.Instruction, load: dis.Instruction) -> bool:
    """Whether `call` calls what `load` loaded, and is not a call among its arguments. The source positions tell."""
    one, other = call.positions, load.positions
    return not (one and other) or (one.lineno, one.col_offset) == (other.lineno, other.col_offset)
