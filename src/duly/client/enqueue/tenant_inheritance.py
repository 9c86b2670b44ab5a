"""A job that another job enqueues inherits that job's tenant, unless it names its own."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Final, ParamSpec, TypeVar

from msgspec.structs import replace

from duly.client.tasks.call import Call
from duly.client.tasks.current import current_job

P = ParamSpec("P")
R = TypeVar("R")

tenant_source: Final[ContextVar[Callable[[], str] | None]] = ContextVar("duly.tenant", default=None)
"""Returns the tenant for code that works for a job outside the job's own context, as on another thread."""


def current_tenant() -> str:
    """Return the tenant for which the calling code is working, or "" if there is none."""
    if (job := current_job.get(None)) is not None:
        return job.tenant or ""
    return source() if (source := tenant_source.get()) else ""


def call_for_tenant(source: Callable[[], str], function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Call `function`. Whatever it enqueues belongs to the tenant that `source` returns at that moment."""
    token = tenant_source.set(source)
    try:
        return function(*args, **kwargs)
    finally:
        tenant_source.reset(token)


def with_tenant(calls: Sequence[Call[R]], tenant: str) -> list[Call[R]]:
    """Return the calls, with `tenant` set on each that has none."""
    return [
        call if call.options.tenant else replace(call, options=replace(call.options, tenant=tenant)) for call in calls
    ]
