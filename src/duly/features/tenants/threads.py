"""Carries a job's tenant to the threads that its handler starts, and to the work that it gives a thread pool.

Python passes no context to a new thread and has no hook for one. So a worker of an app with tenants wraps
`Thread.start` and `ThreadPoolExecutor.submit`, as tracing libraries do.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial, wraps
from typing import Any, Final, cast

from duly.client.current import current_job
from duly.client.inheritance import call_for_tenant, current_tenant
from duly.worker.run import Run

_STARTED_BY: Final = "_duly_started_by"


@cache
def pass_tenants_to_threads() -> None:
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @wraps(start)
    def start_for_tenant(thread: threading.Thread) -> None:
        run = cast(Run | None, current_job.get(None)) or vars(threading.current_thread()).get(_STARTED_BY)
        if run and run.tenant and not run.ended and not thread.name.startswith("duly-"):
            vars(thread).update({_STARTED_BY: run, "run": partial(_run_thread, thread, thread.run)})
        start(thread)

    @wraps(submit)
    def submit_for_tenant(pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A pool's threads serve many jobs, so each piece of work carries its own tenant, or its lack of one."""
        if type(pool).__name__ == "InterpreterPoolExecutor":  # its work must be picklable
            return submit(pool, function, *args, **kwargs)
        tenant = current_tenant()
        return submit(pool, partial(call_for_tenant, lambda: tenant, function), *args, **kwargs)

    threading.Thread.start = start_for_tenant  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit_for_tenant  # type: ignore[method-assign,assignment]


def _run_thread(thread: threading.Thread, target: Callable[[], None]) -> None:
    """A thread that outlives the job may be a library's, which serves every tenant. So the tenant ends with the job."""
    run: Run = vars(thread)[_STARTED_BY]
    try:
        call_for_tenant(lambda: "" if run.ended else run.tenant or "", target)
    finally:
        del vars(thread)["run"], vars(thread)[_STARTED_BY]
