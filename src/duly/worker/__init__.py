"""The worker: it claims jobs, runs their handlers and stores their outcomes. It imports no feature.

Read `worker.py` first, for the main loop, and then `engine.py`, for one step of it.

Where is a job claimed?
    In `Engine.step`, on the worker's thread. `claiming/planner.py` sizes the claim, and `StoreSession.exchange` sends
    it. The store marks the jobs as running under this worker's id. `claiming/dispatch.py` makes a `Run` of each, and
    `execution/slots.py` runs its handler on a pool thread or on the event loop.

Which thread stores its outcome?
    The worker's thread again. A handler only leaves its result on the `Run`, which its slot appends to
    `ClaimedJobs.finished`. The next step calls `ClaimedJobs.store_outcomes`, so outcomes share an exchange with the
    next claim. `completion/outcomes.py` decides whether the job is done, retried or dead.

What happens if its worker dies?
    The worker's lease (`leases.py`) is no longer renewed, and expires. At each heartbeat, every other worker looks for
    running jobs whose worker has no lease, and makes them ready again (`maintenance/recovery.py`). A supervisor does
    the same as soon as its child ends. If the worker was only paused, the store refuses its late writes, because the
    jobs have new stamps.

`keepers/` runs the features' durable actors. `timeouts/` stops handlers, and `contention/` measures how they slow one
another. `supervisor/` manages child processes, and `launch/` starts and ends a worker. `permits/` and `keepers/inline/`
exist only for speed, and only `engine.py` imports them.
"""
