"""Tasks for workflows to run, which note what they do and fail on demand."""

import duly
from support.leftovers import leftovers

DAY = 24 * 3600


class Shop:
    """`do` and `undo` add to `log`, and fail for the names in `broken` ("a" for do, "-a" for undo)."""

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
    """Once every job has been removed, and every timer has run out."""
    for job in list(app.jobs()):
        app.remove(job.id)
    jobs.drain()
    for job in list(app.jobs()):  # undos
        app.remove(job.id)
    jobs.advance(30 * DAY)
    assert leftovers(app) == []
