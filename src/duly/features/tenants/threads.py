"""Carries a job's tenant to the threads that its handler starts, and to the work that it gives a thread pool.

Python passes no context to a new thread and has no hook for one. So a worker of an app with tenants wraps
`Thread.start` and `ThreadPoolExecutor.submit`, as tracing libraries do.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial, wraps
from typing import Any, cast

from duly.client.enqueue.tenant_inheritance import call_for_tenant, current_tenant, tenant_source
from duly.client.tasks.current import current_job
from duly.worker.run import Run


@cache
def pass_tenants_to_threads() -> None:
    """Wrap `Thread.start` and `ThreadPoolExecutor.submit`, once for the process."""
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @wraps(start)
    def start_for_tenant(thread: threading.Thread) -> None:
        if current_tenant() and not thread.name.startswith("duly-") and (source := _source_for_thread()):
            vars(thread)["run"] = partial(_run_thread, thread, source, thread.run)
        start(thread)

    @wraps(submit)
    def submit_for_tenant(pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if type(pool).__name__ != "InterpreterPoolExecutor":  # whose work must be picklable
            function = partial(_run_work, current_tenant(), function)
        return submit(pool, function, *args, **kwargs)

    threading.Thread.start = start_for_tenant  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit_for_tenant  # type: ignore[method-assign,assignment]


def _source_for_thread() -> Callable[[], str] | None:
    """Return the function that tells a new thread its tenant.

    A thread that outlives its job may be a library's, which serves every tenant. So its tenant ends with the job.
    """
    if run := cast(Run | None, current_job.get(None)):
        return lambda: "" if run.ended else run.tenant or ""
    return tenant_source.get()


def _run_thread(thread: threading.Thread, source: Callable[[], str], target: Callable[[], None]) -> None:
    vars(thread).pop("run", None)  # break the reference cycle
    call_for_tenant(source, target)


def _run_work(tenant: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run one piece of a pool's work under the tenant that submitted it, or none: a pool's threads serve many jobs."""
    try:
        return call_for_tenant(lambda: tenant, function, *args, **kwargs)
    finally:
        tenant = ""  # for any thread that the work has started
