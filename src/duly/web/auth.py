"""This module authenticates requests: it finds the name of the operator who sent each one."""

import hmac
import inspect
import re
import time
from collections.abc import Awaitable, Callable
from typing import Final, TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from duly.model.errors import InvalidOption

Auth: TypeAlias = Callable[[Request], str | Awaitable[str | None] | None]
"""A function that returns the name of the operator who sent a request, or None to refuse it."""

_SESSION_SECONDS: Final = 7 * 24 * 3600


class Token:
    """Authentication by a shared secret.

    A client sends `secret` as `Authorization: Bearer`, or signs in with it to get a cookie that lasts a week. The audit
    log records such clients as `name`. Changing the secret ends every session.
    """

    def __init__(self, secret: str, *, name: str = "token") -> None:
        if not isinstance(secret, str) or not re.fullmatch("[!-~]+", secret):
            raise InvalidOption(
                "a token must be ASCII text with no spaces, and not empty. Make one with secrets.token_urlsafe()."
            )
        self._secret = secret.encode()
        self._name = name
        # Browsers share cookies among ports, so two dashboards on one host need two names.
        self._cookie = f"duly_{self._sign('name')[:8]}"

    def __repr__(self) -> str:
        return f"<duly.web.Token for {self._name}>"

    async def __call__(self, request: Request) -> str | None:
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self._name if self.matches(offered) else None
        expires, _, signature = request.cookies.get(self._cookie, "").partition(".")
        is_genuine = hmac.compare_digest(signature.encode(), self._sign(expires).encode())
        return self._name if is_genuine and expires.isdigit() and int(expires) > time.time() else None

    def matches(self, offered: str) -> bool:
        """Returns whether `offered` is the secret, comparing in constant time."""
        return hmac.compare_digest(offered.strip().encode(), self._secret)

    def start_session(self, request: Request, response: Response) -> None:
        """Sets the session cookie. It holds a signed expiry time, never the secret."""
        expires = str(int(time.time()) + _SESSION_SECONDS)
        self._set_cookie(request, response, f"{expires}.{self._sign(expires)}", _SESSION_SECONDS)

    def end_session(self, request: Request, response: Response) -> None:
        """Clears the session cookie."""
        self._set_cookie(request, response, "", 0)

    def _set_cookie(self, request: Request, response: Response, value: str, seconds: int) -> None:
        # With no path, the browser scopes the cookie to the folder of the URL that it sees, even behind a proxy.
        secure = "https" in (request.scope.get("scheme"), request.headers.get("x-forwarded-proto"))
        response.set_cookie(self._cookie, value, seconds, path=None, secure=secure, httponly=True, samesite="lax")

    def _sign(self, text: str) -> str:
        return hmac.new(self._secret, text.encode(), "sha256").hexdigest()


async def _anyone(request: Request) -> str:
    return "anonymous"


OPEN: Final[Auth] = _anyone
"""An `auth` that lets everyone in. Use it only behind something else that authenticates requests."""


async def operator_of(request: Request, auth: Auth) -> str | None:
    """Returns the operator's name, or None to refuse. A sync `auth` runs in a thread, as it may query a database."""
    is_async = isinstance(auth, Token) or inspect.iscoroutinefunction(auth)
    name: object = auth(request) if is_async else await run_in_threadpool(auth, request)
    if inspect.isawaitable(name):
        name = await name
    if name and not isinstance(name, str):
        raise TypeError(f"auth must return the operator's name or None; it returned a {type(name).__name__}.")
    return name if name and isinstance(name, str) else None
