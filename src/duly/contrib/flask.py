"""This module integrates duly with Flask: it runs each handler inside a Flask application context."""

from collections.abc import Iterator

from duly.app import App
from duly.client.extend.middleware import Steps
from duly.client.tasks.current import CurrentJob
from duly.model.errors import InvalidOption

try:
    from flask import Flask, current_app, has_app_context
except ModuleNotFoundError as error:
    if error.name != "flask":
        raise
    raise InvalidOption("duly.contrib.flask needs Flask. Install it: pip install flask.") from None

__all__ = ["Duly"]


class Duly:
    """A Flask extension. Each attempt of each job gets a fresh `g`, and the teardown functions run after it.

    Pass the Flask app here, or later to `init_app`.
    """

    def __init__(self, jobs: App, flask: Flask | None = None) -> None:
        if not isinstance(jobs, App):
            raise InvalidOption(
                f"Duly takes the duly.App first, as in Duly(jobs, flask_app); got a {type(jobs).__name__}."
            )
        self.jobs = jobs
        self._flask: Flask | None = None
        if flask is not None:
            self.init_app(flask)
        jobs.lifespan(self._require_flask)
        jobs.middleware(self._in_context)

    def init_app(self, flask: Flask) -> None:
        """Registers a Flask app; call it in the application factory. Of several, handlers get the current or newest."""
        if not isinstance(flask, Flask):
            raise InvalidOption(f"init_app takes a Flask app; got a {type(flask).__name__}.")
        flask.extensions["duly"] = self
        self._flask = flask

    def _require_flask(self) -> Iterator[None]:
        """A lifespan that keeps a worker from starting if there is no Flask app."""
        self._current_flask()
        yield

    def _in_context(self, job: CurrentJob) -> Steps:
        with self._current_flask().app_context():
            yield

    def _current_flask(self) -> Flask:
        if has_app_context() and current_app.extensions.get("duly") is self:
            return current_app
        if self._flask is None:
            raise InvalidOption(
                "no Flask app has been given to `init_app`. Start the worker from a module that calls your factory, "
                "as in `duly worker wsgi:jobs`."
            )
        return self._flask
