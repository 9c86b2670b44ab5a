"""Fills the history of tasks without running their jobs."""

from duly.model.stats import MINUTE, Durations, RunStats


def record_runs(app, seconds_by_task, minutes_ago=0):
    """Store, as one write of a worker, that jobs of these tasks ran so long and were done. Each waited 1 s."""
    minute = (app.core.client.clock() // MINUTE - minutes_ago) * MINUTE
    sums = {
        (minute, "default", task): RunStats(
            {"done": len(times)}, Durations.of([1_000_000] * len(times)), Durations.of([round(t * 1e6) for t in times])
        )
        for task, times in seconds_by_task.items()
        if times
    }
    app.core.client.run(app.core.ports.store_stats(sums))
