"""Names who is acting, and records an operator's action in the audit log, in the same commit that carries it out."""

import os
import socket
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, Final, TypeVar

from msgspec.structs import replace

from duly.client.core import Core
from duly.model.writes import Write, writes_of
from duly.runtime.procedures import Answer, Procedure, Request, intercept

T = TypeVar("T")

named_actor: Final[ContextVar[str]] = ContextVar("duly.actor", default="")
"""The actor that `app.audit.acting_as` has named, if any."""


def process_actor() -> str:
    """Return the actor of whatever this process does outside `acting_as`."""
    return f"process:{socket.gethostname()}-{os.getpid()}"


def audit_writes(core: Core, action: str, details: Mapping[str, Any]) -> tuple[Write, ...]:
    """Return the writes that record an action. There are none if the app has no audit log."""
    return core.ports.audit(action, None, details) if core.ports.audit else ()


def audited(core: Core, procedure: Procedure[T], action: str, /, **details: Any) -> Procedure[T]:
    """Run a procedure, and record the action together with the first change that it commits.

    The audit entry is added to the first change of each request, until one applies. So a procedure that changes nothing
    leaves no entry.
    """
    writes = audit_writes(core, action, details)

    def ask(request: Request) -> Procedure[Answer]:
        nonlocal writes
        if writes and request.changes:
            first, *rest = request.changes
            request = replace(request, changes=[(*writes_of(first), *writes), *rest])
        answer = yield request
        if request.changes and 0 not in answer.refusals:
            writes = ()
        return answer

    return (yield from intercept(procedure, ask))
