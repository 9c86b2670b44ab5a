"""This module reports jobs' failures to Sentry, if the program has initialised the SDK. duly never imports it."""

import sys
from functools import cache
from typing import Any

from duly.client.core import Core
from duly.client.error_text import locate
from duly.client.extend.events import ALREADY_REPORTED, log
from duly.model.rows import Row


def install(core: Core) -> None:
    core.ports.error_reporter = _find_reporter


def _find_reporter() -> "SentryReporter | None":
    sdk: Any = sys.modules.get("sentry_sdk")
    is_active = sdk and hasattr(sdk, "is_initialized") and sdk.is_initialized()  # version 1 of the SDK lacks that
    return _reporter_for(sdk) if is_active else None


@cache
def _reporter_for(sdk: Any) -> "SentryReporter":
    sdk.get_global_scope().add_event_processor(_unless_already_reported)
    return SentryReporter(sdk)


def _unless_already_reported(event: object, hint: dict[str, Any]) -> object:
    """Drops the event that Sentry's logging integration makes of a log record whose failure was already reported."""
    return None if getattr(hint.get("log_record"), ALREADY_REPORTED, False) else event


class SentryReporter:
    """An error reporter that gives each attempt its own Sentry scope, and sends one event for each failed attempt."""

    def __init__(self, sdk: Any) -> None:
        self._sdk = sdk

    def begin(self, job: Row, attempt: int) -> None:
        """Starts an attempt's scopes. They are context variables that end with the attempt, and need no restoring."""
        scopes = self._sdk.Scope
        try:
            scopes.set_current_scope(scopes.get_current_scope().fork())
            scopes.set_isolation_scope(scope := scopes.get_isolation_scope().fork())
            scope.clear_breadcrumbs()
            scope.set_new_propagation_context()
            scope.set_tags(_tags_of(job) | {"duly.attempt": attempt})
        except Exception as fault:
            log.warning("Sentry raised %s; job %s goes on without a scope of its own", locate(fault), job.id)

    def report(self, job: Row, error: BaseException, is_final: bool) -> None:
        try:
            with self._sdk.new_scope() as scope:
                scope.set_tags(_tags_of(job))
                scope.set_level("error" if is_final else "warning")
                scope.set_transaction_name(job.task)
                self._sdk.capture_exception((type(error), error, error.__traceback__))
        except BaseException as fault:
            log.warning("Sentry raised %s, and has missed a failure of job %s", locate(fault), job.id)


def _tags_of(job: Row) -> dict[str, object]:
    return {"duly.job": job.id, "duly.task": job.task, "duly.queue": job.queue}
