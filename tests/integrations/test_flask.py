"""The Flask extension, and the dashboard inside a Flask site."""

import asyncio
from contextvars import ContextVar

import flask
import pytest
from werkzeug.middleware.dispatcher import DispatcherMiddleware

import duly
import duly.web
from duly.contrib.flask import Duly

pytestmark = pytest.mark.stores("sqlite")


def test_each_attempt_has_a_context_of_its_own_which_is_torn_down(app):
    site, torn_down, both_began = flask.Flask("site"), [], asyncio.Barrier(2)
    site.teardown_appcontext(lambda error: torn_down.append((flask.g.mark, type(error).__name__)))
    Duly(app, site)
    left_over = ContextVar("left_over", default=None)

    def begin(mark):
        assert ("mark" in flask.g, left_over.get(), flask.current_app.name) == (False, None, "site")
        left_over.set(flask.g.setdefault("mark", mark))

    @app.task(retry=duly.Retry(1, base=0))
    def plain(mark: str) -> str:
        begin(mark)
        if duly.current().attempt == 1:
            raise OSError
        return flask.g.mark

    @app.task
    async def overlapping(mark: str) -> str:
        begin(mark)
        await both_began.wait()
        return flask.g.mark

    handles = [plain.enqueue("a"), overlapping.enqueue("b"), overlapping.enqueue("c")]
    app.work(burst=True)
    assert [handle.result(0) for handle in handles] == ["a", "b", "c"]
    assert sorted(torn_down) == [("a", "NoneType"), ("a", "OSError"), ("b", "NoneType"), ("c", "NoneType")]


def test_with_a_factory_handlers_get_the_current_app_or_the_newest(app, jobs):
    background, seen = Duly(app), []
    task = app.task(lambda: seen.append((flask.current_app.name, flask.g.get("user"))), name="look")
    background.init_app(first := flask.Flask("first"))
    background.init_app(flask.Flask("second"))
    task.enqueue()
    jobs.drain()
    with first.app_context():
        flask.g.user = "ada"
        task.enqueue()
        jobs.drain()
        assert flask.g.user == "ada"
    assert seen == [("second", None), ("first", None)]


def test_a_worker_does_not_start_without_a_flask_app(app):
    Duly(app)
    with pytest.raises(duly.DulyError, match="calls your factory"):
        app.work(burst=True)
    with pytest.raises(duly.InvalidOption, match=r"duly\.App first"):
        Duly(flask.Flask("site"))


def test_the_dashboard_can_use_the_sites_own_login(app):
    site = flask.Flask("site")
    site.secret_key = "secret"

    def operator(request):
        with site.request_context(request.scope["wsgi_environ"]):
            return flask.session.get("operator")

    site.wsgi_app = DispatcherMiddleware(site.wsgi_app, {"/duly": duly.web.wsgi(app, auth=operator)})
    client = site.test_client()
    assert client.get("/duly/", buffered=True).status_code == 403
    with client.session_transaction() as session:
        session["operator"] = "ada"
    assert client.get("/duly/", buffered=True).status_code == 200
