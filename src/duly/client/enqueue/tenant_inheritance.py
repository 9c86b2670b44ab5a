"""Work that a job starts belongs to that job's tenant, unless it names another."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Final, ParamSpec, TypeVar

from msgspec.structs import replace

from duly.client.tasks.call import Call
from duly.client.tasks.current import current_job

P = ParamSpec("P")
R = TypeVar("R")

tenant_source: Final[ContextVar[Callable[[], str] | None]] = ContextVar("duly.tenant", default=None)
"""Gives the tenant to code that works for a job outside the job's own context, as on another thread."""


def current_tenant() -> str:
    """The tenant for which the calling code is working, or "" if there is none."""
    if (job := current_job.get(None)) is not None:
        return job.tenant or ""
    return source() if (source := tenant_source.get()) else ""


def call_for_tenant(source: Callable[[], str], function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Call `function`. Whatever it enqueues belongs to the tenant that `source` gives at that moment."""
    token = tenant_source.set(source)
    try:
        return function(*args, **kwargs)
    finally:
        tenant_source.reset(token)


def with_tenant(calls: Sequence[Call[R]], tenant: str) -> list[Call[R]]:
    """These calls, with `tenant` for each that has none."""
    inherited = []
    given = options = None
    for call in calls:
        if options is None or call.options is not given:  # calls that share their options are planned faster
            given = call.options
            options = given if given.tenant else replace(given, tenant=tenant)
        inherited.append(replace(call, options=options))
    return inherited
