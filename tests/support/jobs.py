"""Short ways to ask an app about its jobs."""

from support.waiting import wait_until


def wait_for_state(app, handle, state, timeout=20):
    """Wait until the job is in `state`, and return it."""
    __tracebackhide__ = True
    return wait_until(
        lambda: (job := app.get(handle.id)).state == state and job, timeout, what=f"job {handle.id} to be {state}"
    )


def reasons(app, handle):
    """Return the reason for each of the job's failed runs."""
    return [attempt.reason for attempt in app.get(handle.id).history]


def counts(app, **filters):
    """Return the app's counts, without the states that no job is in."""
    return {state: jobs for state, jobs in app.counts(**filters).items() if jobs}
