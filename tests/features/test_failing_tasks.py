"""The record of the tasks whose attempts are failing now."""

import duly
from duly.features.history.failing import read_failing


def test_a_task_is_listed_while_most_of_its_attempts_fail(app, jobs):
    @app.task(name="sync", retry=duly.Retry(1, base=3600, cap=3600, jitter=0))
    def sync(works: bool) -> None:
        assert works

    def listed_after(*outcomes):
        app.enqueue_many(map(sync.bind, outcomes))
        jobs.advance(10)
        return {name: (task.done, task.retried) for name, task in app.core.client.run(read_failing()).items()}

    assert listed_after(True, True, False) == {}
    assert listed_after(False, False) == {"sync": (0, 2)}
    assert listed_after() == {"sync": (0, 2)}
    assert listed_after(False, False, True) == {"sync": (1, 4)}
    assert listed_after(True) == {}
