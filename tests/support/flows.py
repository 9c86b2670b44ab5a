"""Tasks for workflows to run, which record what they do and fail on demand."""

import duly
from support.leftovers import leftovers

DAY = 24 * 3600


class Shop:
    """An app with the tasks `do` and `undo`. Both add to `log`, and fail for names in `broken` ("a" or "-a")."""

    def __init__(self, app):
        self.app = app
        self.log, self.broken = [], set()

        @app.task(name="do", retry=0)
        def do(name: str) -> str:
            return self._note(name).upper()

        @app.task(name="undo", retry=0)
        def undo(name: str) -> None:
            self._note(f"-{name}")

        self.do, self.undo = do, undo

    def _note(self, name):
        self.log.append(name)
        if name in self.broken:
            raise ValueError(f"{name} is broken")
        return name

    def saga(self, flow: duly.Flow, name, **options):
        return flow.start(self.do.using(**options).bind(name), undo=self.undo.bind(name))

    def states(self, handle):
        return [step.state for step in self.app.steps(handle.id)]


def assert_nothing_is_left(app, jobs):
    """Remove every job, let every timer run out, and check that the store is empty."""
    for job in list(app.jobs()):
        app.remove(job.id)
    jobs.drain()
    for job in list(app.jobs()):  # undos
        app.remove(job.id)
    jobs.advance(30 * DAY)
    assert leftovers(app) == []
