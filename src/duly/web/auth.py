"""This module authenticates requests: it finds the name of the operator who sent each one."""

import hmac
import inspect
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from itertools import combinations, permutations
from typing import Final, TypeAlias
from zlib import crc32

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from duly.model.errors import InvalidOption

Auth: TypeAlias = Callable[[Request], str | Awaitable[str | None] | None]
"""A function that returns the name of the operator who sent a request, or None to refuse it."""

_SESSION_SECONDS: Final = 7 * 24 * 3600
_COOKIE_PREFIX: Final = "duly_"


class Token:
    """Authentication by a shared secret.

    A client sends `secret` as `Authorization: Bearer`, or signs in with it to get a cookie that lasts a week. The audit
    log records such clients as `name`. Changing the secret ends every session. To tell operators apart, give
    each a token with a name of their own, and pass the list as `auth`.
    """

    def __init__(self, secret: str, *, name: str = "token") -> None:
        if not isinstance(secret, str) or not re.fullmatch("[!-~]+", secret):
            raise InvalidOption(
                "a token must be ASCII text with no spaces, and not empty. Make one with secrets.token_urlsafe()."
            )
        if not isinstance(name, str) or not name.strip():
            raise InvalidOption('a token\'s name must be text, and not empty, as in name="ada".')
        self._secret = secret.encode()
        self._name = name
        # Browsers share cookies among ports, so two dashboards on one host need two names.
        self._cookie = f"{_COOKIE_PREFIX}{self._sign('name')[:8]}"

    def __repr__(self) -> str:
        return f"<duly.web.Token for {self._name}>"

    async def __call__(self, request: Request) -> str | None:
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self._name if self.matches(offered) else None
        expires, signature, *_ = f"{request.cookies.get(self._cookie, '')}.".split(".")
        is_genuine = hmac.compare_digest(signature.encode(), self._sign(expires).encode())
        return self._name if is_genuine and expires.isdigit() and int(expires) > time.time() else None

    def matches(self, offered: str) -> bool:
        """Returns whether `offered` is the secret, comparing in constant time."""
        return hmac.compare_digest(offered.strip().encode(), self._secret)

    def start_session(self, request: Request, response: Response) -> None:
        """Sets the session cookie. It holds a signed expiry time and a mark of the address, never the secret."""
        expires = str(int(time.time()) + _SESSION_SECONDS)
        value = f"{expires}.{self._sign(expires)}.{_address_mark(request)}"
        _set_cookie(request, response, self._cookie, value, _SESSION_SECONDS)

    def end_session(self, request: Request, response: Response) -> None:
        """Clears the session cookie."""
        _set_cookie(request, response, self._cookie, "", 0)

    def _sign(self, text: str) -> str:
        return hmac.new(self._secret, text.encode(), "sha256").hexdigest()


class TemporaryToken(Token):
    """A random token that lasts as long as its process. `duly web` makes one when it is given none."""

    def __init__(self) -> None:
        self.secret = secrets.token_urlsafe(32)
        self.made_at = datetime.now(UTC)
        super().__init__(self.secret)


class Tokens:
    """All the tokens that a site takes. A browser has a session with at most one of them."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        if not tokens or not all(isinstance(token, Token) for token in tokens):
            raise InvalidOption('a list for auth must hold one or more of duly.web.Token(secret, name="ada").')
        for token, other in permutations(tokens, 2):
            if token.matches(token._name) or token.matches(other._name):
                raise InvalidOption("a token is also used as a name, which pages and the audit log show. Change one.")
        for token, other in combinations(tokens, 2):
            if token._name == other._name:
                raise InvalidOption(f"two tokens are named {token._name!r}. Give each its own name, for the audit log.")
            if token._secret == other._secret:
                raise InvalidOption(f"{token._name!r} and {other._name!r} have the same token. Give each their own.")
        self._tokens = tuple(tokens)
        self.made_at = next((token.made_at for token in tokens if isinstance(token, TemporaryToken)), None)
        """When the site made its own token, or None if it was given its tokens."""

    async def __call__(self, request: Request) -> str | None:
        for token in self._tokens:
            if name := await token(request):
                return name
        return None

    def sign_in(self, request: Request, response: Response, offered: str) -> bool:
        """Replaces the browser's session with one for this secret, if it is a token's. Returns whether it is."""
        if token := next((token for token in self._tokens if token.matches(offered)), None):
            for cookie in self.session_cookies(request) - {token._cookie}:
                _set_cookie(request, response, cookie, "", 0)
            token.start_session(request, response)
        return token is not None

    def sign_out(self, request: Request, response: Response) -> None:
        for cookie in self.session_cookies(request):
            _set_cookie(request, response, cookie, "", 0)

    def session_cookies(self, request: Request) -> set[str]:
        """Returns the names of the request's cookies that this site set, even for a token that it no longer takes."""
        known, mark = {token._cookie for token in self._tokens}, f".{_address_mark(request)}"
        return {
            name
            for name, value in request.cookies.items()
            if name in known or (re.fullmatch(f"{_COOKIE_PREFIX}[0-9a-f]+", name) and value.endswith(mark))
        }


def _address_mark(request: Request) -> str:
    """Returns what tells this site's cookies from those of a dashboard on another port, which the browser sends too."""
    return f"{crc32(request.headers.get('host', '').encode()):x}"


def _set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    # With no path, the browser scopes the cookie to the folder of the URL that it sees, even behind a proxy.
    secure = "https" in (request.scope.get("scheme"), request.headers.get("x-forwarded-proto"))
    response.set_cookie(name, value, seconds, path=None, secure=secure, httponly=True, samesite="lax")


async def _anyone(request: Request) -> str:
    return "anonymous"


OPEN: Final[Auth] = _anyone
"""An `auth` that lets everyone in. Use it only behind something else that authenticates requests."""


async def operator_of(request: Request, auth: Auth) -> str | None:
    """Returns the operator's name, or None to refuse. A sync `auth` runs in a thread, as it may query a database."""
    is_async = isinstance(auth, Tokens) or inspect.iscoroutinefunction(auth)
    name: object = auth(request) if is_async else await run_in_threadpool(auth, request)
    if inspect.isawaitable(name):
        name = await name
    if name and not isinstance(name, str):
        raise TypeError(f"auth must return the operator's name or None; it returned a {type(name).__name__}.")
    return name if name and isinstance(name, str) else None
