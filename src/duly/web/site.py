"""This module builds the web app from the dashboard's routes, the API's routes and the request checks."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from a2wsgi import ASGIMiddleware
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.types import ASGIApp

from duly.app import App
from duly.model.errors import DulyError, InvalidOption, StoreError
from duly.web import api, pages
from duly.web.auth import Auth, Token, Tokens
from duly.web.renderer import on_error
from duly.web.request_checks import RequestChecks

_log = logging.getLogger("duly.web")


def create(app: App, *, auth: Auth | Sequence[Token], read_only: bool = False) -> ASGIApp:
    """Returns the dashboard, /api, /metrics and /healthz of `app`, as an ASGI app.

    `auth` is a `Token`, a list of them with different names, a function (sync or async) from a Starlette request to the
    operator's name or None, or `OPEN`. With `read_only`, nothing can be changed.
    """
    if not isinstance(app, App):
        raise InvalidOption(f"the dashboard takes a duly.App; got a {type(app).__name__}.")
    if isinstance(auth, Token | list | tuple):
        auth = Tokens([auth] if isinstance(auth, Token) else auth)
    if not callable(auth) or isinstance(auth, type):
        raise InvalidOption(
            "auth must be duly.web.Token(secret), a list of those, a function from a request to the operator's name "
            "or None, or duly.web.OPEN to let everyone in."
        )

    def healthz(request: Request) -> Response:
        try:
            app.checkup.health()
        except StoreError as error:  # its message names the store, and this route is open to all
            _log.warning("the health check failed: %s", error)
            return JSONResponse({"status": "unavailable"}, 503)
        return JSONResponse({"status": "ok"})

    def metrics(request: Request) -> Response:
        from duly.contrib.prometheus import exposition

        body, content_type = exposition(app)
        return Response(body, headers={"content-type": content_type})

    site = Starlette(
        routes=[
            Route("/healthz", healthz),
            Route("/metrics", metrics),
            Mount("/api", Router(api.routes(app, read_only=read_only), redirect_slashes=False)),
            *pages.routes(app, read_only=read_only),
        ],
        middleware=[Middleware(RequestChecks, auth)],
        exception_handlers={HTTPException: on_error, DulyError: on_error, Exception: on_error},
    )
    site.router.redirect_slashes = False  # Starlette would build the redirect from the untrusted Host header
    return site


def wsgi(app: App, *, auth: Auth | Sequence[Token], read_only: bool = False) -> Callable[..., Iterable[bytes]]:
    """Returns the same site as `create`, as a WSGI app. Its URL prefix is SCRIPT_NAME.

    An `auth` function finds the WSGI environment in `request.scope["wsgi_environ"]`.
    """
    return ASGIMiddleware(cast(Any, create(app, auth=auth, read_only=read_only)))
