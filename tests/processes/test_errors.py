"""Whatever a handler or a listener raises, the worker lives."""

import pytest

from support.jobs import counts, reasons
from support.logs import unexpected_tracebacks

SHOP = """
    class Fussy(Exception):
        def __init__(self, needed, *, also):
            super().__init__("fussy")
            self.lock = threading.Lock()

    class Mute(Exception):
        def __str__(self):
            raise SystemExit

    class BrokenSnooze(duly.Snooze):
        def __init__(self):
            pass

    def edited_snooze():
        snooze = duly.Snooze()
        snooze.delay = "soon"
        return snooze

    def recurse():
        recurse()

    ERRORS = {
        "SystemExit": SystemExit,
        "KeyboardInterrupt": KeyboardInterrupt,
        "GeneratorExit": GeneratorExit,
        "CancelledError": asyncio.CancelledError,
        "MemoryError": MemoryError,
        "RecursionError": recurse,
        "BaseExceptionGroup": lambda: BaseExceptionGroup("both", [SystemExit(), ValueError()]),
        "ValueError": lambda: ValueError("\\0 \\ud800" + "x" * 10**6),
        "StoreUnavailable": duly.StoreUnavailable,
        "LeaseLost": duly.LeaseLost,
        "Fussy": lambda: Fussy(1, also=2),
    }
    ODD = {"StopIteration": StopIteration, "Mute": Mute, "BrokenSnooze": BrokenSnooze, "edited": edited_snooze}

    @app.task(retry=duly.Retry(1, base=0))
    def fail(name):
        raise (ERRORS | ODD)[name]()

    @app.task(retry=duly.Retry(1, base=0))
    async def afail(name):
        raise (ERRORS | ODD)[name]()
"""


def test_any_error_is_recorded_and_retried(project):
    shop = project.module(SHOP)
    handles = [(name, task.enqueue(name)) for name in shop.ERRORS for task in (shop.fail, shop.afail)]
    worker = project.work(burst=True, concurrency=2)
    assert worker.wait() == 0
    for name, handle in handles:
        assert (shop.app.get(handle.id).error.type, reasons(shop.app, handle)) == (name, ["FAILED"] * 2)
    assert unexpected_tracebacks(worker.log) == []


@pytest.mark.stores("sqlite")
def test_an_error_that_python_replaces_or_that_cannot_be_read_ends_its_job(project):
    shop = project.module(SHOP)
    handles = [task.enqueue(name) for name in shop.ODD for task in (shop.fail, shop.afail)]
    assert project.work(burst=True, concurrency=1).wait() == 0
    assert counts(shop.app) == {"dead": len(handles)}


@pytest.mark.stores("sqlite")
def test_a_handler_cannot_end_the_event_loop(project):
    shop = project.module("""
        async def leave():
            sys.exit()

        @app.task
        async def meddle():
            asyncio.ensure_future(leave())
            asyncio.get_running_loop().stop()
            await asyncio.sleep(0.01)
    """)
    shop.app.enqueue_many([shop.meddle.bind()] * 3)
    assert project.work(burst=True, concurrency=1).wait() == 0
    assert counts(shop.app) == {"done": 3}


@pytest.mark.stores("sqlite")
def test_a_listener_that_calls_exit_still_gets_later_events(project):
    shop = project.module("""
        app.task(name="nothing")(lambda: None)

        @app.on("job.done")
        def leave(event):
            note(event.name)
            sys.exit()
    """)
    for _ in range(3):
        shop.app.send("nothing")
    assert project.work(burst=True).wait() == 0
    assert project.lines() == ["job.done"] * 3
