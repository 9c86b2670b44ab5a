"""This package traces jobs with OpenTelemetry, from the enqueue through every attempt, batch and workflow step.

Read `tracer.py` first.
"""

from duly.app import App
from duly.client import checks
from duly.model.errors import InvalidOption

try:
    from opentelemetry.trace import TracerProvider, get_tracer

    from duly.contrib.otel.tracer import OpenTelemetry
except ModuleNotFoundError:
    raise InvalidOption(
        'tracing needs duly\'s `otel` extra. Install duly[otel]: in a clone of duly, that is pip install ".[otel]".'
    ) from None

__all__ = ["instrument", "uninstrument"]


def instrument(app: App, *, tracer_provider: TracerProvider | None = None, error_messages: bool = False) -> None:
    """Traces this app's jobs. Call it right after `duly.App(...)`, so that both producers and workers are traced.

    The provider defaults to the global one, which may be set later. An error's message may hold a job's data, so spans
    get messages and tracebacks only with `error_messages`. A second call replaces the first.
    """
    _check(app)
    if not isinstance(tracer_provider, TracerProvider | None):
        raise InvalidOption(f"tracer_provider must be a TracerProvider; got {checks.kind_of(tracer_provider)}.")
    app.core.ports.tracer = OpenTelemetry(get_tracer("duly", tracer_provider=tracer_provider), error_messages)


def uninstrument(app: App) -> None:
    """Stops tracing this app's jobs."""
    _check(app)
    app.core.ports.tracer = None


def _check(app: object) -> None:
    if not isinstance(app, App):
        raise InvalidOption(f"tracing is turned on and off for a duly.App; got {checks.kind_of(app)}.")
