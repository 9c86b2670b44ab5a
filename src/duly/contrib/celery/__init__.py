"""Runs a Celery program on duly: `from duly.contrib.celery import Celery`.

Celery's own code still makes messages, builds canvases and traces tasks. This package replaces what lies below that:
the broker, the result backend and the worker. Read `app.py` first, which wires the parts together.

- Sending: `transport.py` takes a message from Celery, and `sender.py` stores it in the form that `messages.py` defines.
- Running: `tasks.py` declares each Celery task to duly, and `delivery.py` runs one job. What Celery then sends and
  stores commits with the job's outcome (`commit.py`). `endings.py` reports the jobs that end any other way.
- Results: `backend.py` and `chords.py`.
- Operating: `settings.py`, `worker.py`, `schedules.py`, `control.py` and `soft_limit.py`.
"""

from duly.model.errors import InvalidOption

try:
    import celery
except ModuleNotFoundError as error:
    if error.name != "celery":
        raise
    raise InvalidOption(
        'duly.contrib.celery needs Celery. Install duly[celery]: in a clone of duly, that is pip install ".[celery]".'
    ) from None

if not (5, 5) <= celery.VERSION[:2] <= (5, 7):
    raise InvalidOption(
        f"duly works with Celery 5.5 to 5.7, and this is Celery {celery.__version__}. "
        'Install one of those: pip install "celery>=5.5,<5.8".'
    )

from duly.contrib.celery.app import Celery

__all__ = ["Celery"]
