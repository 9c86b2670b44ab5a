"""Puts an operator's action on record, in the commit that carries it out."""

from collections.abc import Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from duly.client.core import Core
from duly.model.errors import StoreError
from duly.model.writes import Write, writes_of
from duly.runtime.procedures import Procedure

T = TypeVar("T")


def audit_writes(core: Core, action: str, details: Mapping[str, Any]) -> tuple[Write, ...]:
    """The writes that record an action: none, unless there is an audit log."""
    return core.ports.audit(action, None, details) if core.ports.audit else ()


def audited(core: Core, procedure: Procedure[T], action: str, /, **details: Any) -> Procedure[T]:
    """The entry joins the first change of each request until one applies. So what changes nothing leaves no entry."""
    writes = audit_writes(core, action, details)
    try:
        request = next(procedure)
        while True:
            if writes and request.changes:
                first, *rest = request.changes
                request = replace(request, changes=[(*writes_of(first), *writes), *rest])
            try:
                answer = yield request
            except StoreError as error:
                request = procedure.throw(error)
            else:
                if request.changes and 0 not in answer.refusals:
                    writes = ()
                request = procedure.send(answer)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
