"""This module runs the dashboard's actions on many jobs.

Each runs in a thread. If it takes long, its progress is stored as a record, so that any web process can show it.
"""

import logging
import secrets
import threading
import time
from contextlib import suppress
from typing import Any, Final, Literal

from msgspec import Struct, json
from starlette.exceptions import HTTPException
from starlette.responses import Response

from duly.app import App
from duly.client.jobs.queries import records
from duly.features.inspection.bulk import BY_VERB, act_on_all
from duly.features.inspection.selection import Selection
from duly.model.clock import SECOND, after
from duly.model.errors import DulyError, StoreError
from duly.model.reads import RecordsByKey
from duly.model.writes import Put
from duly.runtime.procedures import read, write
from duly.web.pages.context import PageContext
from duly.web.pages.forms import Form, Outcome, unchanged
from duly.web.urls import back_url

REPORT_INTERVAL = 1.0  # seconds that a request waits for the action, and between reports of its progress
_KEY: Final = "web:bulk:"
_STOP_KEY: Final = "web:stop:"
_KEEP_SECONDS: Final = 3600
_SILENT_AFTER: Final = 60 * SECOND
_log = logging.getLogger("duly.web")


class Report(Struct):
    """The stored progress of a bulk action. `at` is when it was stored, and "silent" means that this was long ago."""

    id: str
    verb: str
    filters: dict[str, Any]
    total: int | None
    back: str
    done: int = 0
    running: int = 0  # how many of those were only told to stop; known once it has finished
    state: Literal["running", "finished", "stopped", "failed", "silent"] = "running"
    error: str = ""
    at: int = 0


class _Stopped(Exception):
    """Raised in an action's thread to end it, after an operator has pressed Stop."""


class BulkAction:
    """A retry, cancel or removal of the jobs that matched some filters when a page was shown."""

    def __init__(self, app: App, verb: str, filters: dict[str, Any], selection: Selection, back: str) -> None:
        self.id = secrets.token_hex(8)
        self._app = app
        self._selection = selection
        self._report = Report(self.id, verb, filters, selection.count, back)
        self._failure: Exception | None = None
        self._reported_at: float | None = None
        self._report_lock = threading.Lock()

    def start(self, actor: str) -> Report | None:
        """Starts the action and waits briefly. Returns its report, or None if it is still running."""
        thread = threading.Thread(target=self._work, args=[actor], name="duly-bulk", daemon=True)
        thread.start()
        thread.join(REPORT_INTERVAL)
        if thread.is_alive():
            self._store_report()
            return None
        if self._failure:
            raise self._failure
        return self._report

    def _work(self, actor: str) -> None:
        report, core = self._report, self._app.core
        try:
            with self._app.audit.acting_as(actor):
                acting = act_on_all(core, BY_VERB[report.verb], report.filters, self._advance, self._selection)
                report.running = core.client.run(acting).running
            report.state = "finished"
        except _Stopped:
            report.state = "stopped"
        except Exception as error:
            _log.exception("could not %s the jobs", report.verb)
            self._failure = error
            report.error = str(error) if isinstance(error, DulyError) else "See the server's log."
            report.state = "failed"
        if self._reported_at is not None:
            self._store_report()

    def _advance(self, jobs: int) -> None:
        self._report.done += jobs
        if self._reported_at is not None and time.monotonic() - self._reported_at >= REPORT_INTERVAL:
            self._store_report()
            if self._app.core.client.run(read(RecordsByKey([_STOP_KEY + self.id]))):
                raise _Stopped

    def _store_report(self) -> None:
        client = self._app.core.client
        with self._report_lock, suppress(StoreError):  # a removal must go on even if the store is full
            self._reported_at, self._report.at = time.monotonic(), client.clock()
            client.run(write(Put(_KEY + self.id, json.encode(self._report), expires=after(_KEEP_SECONDS))))


def reports(app: App) -> list[Report]:
    """Returns the reports of the long actions of the last hour."""
    found = [json.decode(record.value, type=Report) for record in app.core.client.run(records(_KEY))]
    for report in found:
        if report.state == "running" and app.core.client.clock() - report.at > _SILENT_AFTER:
            report.state = "silent"
    return found


def stop(context: PageContext, form: Form) -> Outcome:
    """Asks an action to stop, whichever process runs it."""
    report = _find(context.app, form.get("name", ""))
    if report.state not in ("running", "silent"):
        return unchanged(f"the action had already {report.state}")
    context.app.core.client.run(write(Put(_STOP_KEY + report.id, b"", expires=after(_KEEP_SECONDS))))
    return Outcome("Asked the action to stop. It may change some more jobs first.")


def progress(context: PageContext) -> Response:
    report = _find(context.app, context.request.path_params["id"])
    return context.render("bulk", report=report, back_url=back_url(context.request, report.back))


def _find(app: App, id: str) -> Report:
    for report in reports(app):
        if report.id == id:
            return report
    raise HTTPException(404, "There is no report of this action: it ended over an hour ago, or the store is full.")
