"""This module checks every request before it reaches a route: its origin, and who sent it."""

from typing import Final
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from duly.web.auth import Auth, Tokens, operator_of
from duly.web.renderer import CONTENT_SECURITY_POLICY, error_response, sign_in_required, wants_json
from duly.web.urls import current_page, read_form, redirect, redirect_back

_SAFE_METHODS: Final = ("GET", "HEAD", "OPTIONS")
_HEADERS: Final = {
    "content-security-policy": CONTENT_SECURITY_POLICY,
    "cache-control": "no-store",
    "referrer-policy": "same-origin",  # with no-referrer, a browser would send its forms with `Origin: null`
    "x-content-type-options": "nosniff",
}


class RequestChecks:
    """ASGI middleware that refuses cross-site changes and unknown clients, and adds security headers.

    It puts three keys in the scope: "duly.actor", "duly.has_session" and "duly.path". That is the path below the mount,
    such as "/jobs", and is "" for the mount's prefix with no trailing slash.
    """

    def __init__(self, inner: ASGIApp, auth: Auth) -> None:
        self._inner = inner
        self._auth = auth

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._inner(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        path, prefix = scope["path"], scope.get("root_path", "")
        scope["duly.path"] = path[len(prefix) :] if f"{path}/".startswith(f"{prefix}/") else path
        request = Request(scope, receive)
        try:
            response = await self._intercept(request)
        except HTTPException as error:
            response = error_response(request, error.status_code, error.detail)
        return await (response or self._inner)(scope, receive, send_with_headers)

    async def _intercept(self, request: Request) -> Response | None:
        """Returns the response that refuses or redirects the request, or None to let it through."""
        path = request.scope["duly.path"]
        if path == "/healthz":
            return None
        if not path:
            folder, query = quote(request.scope["path"].rpartition("/")[2]), _pop_query_string(request)
            return RedirectResponse(f"./{folder}/{query and '?'}{query}", 307)
        if request.method not in _SAFE_METHODS and _is_cross_site(request):
            raise HTTPException(403, "This request came from another site, so nothing was changed.")
        tokens = self._auth if isinstance(self._auth, Tokens) else None
        if tokens and (response := await _handle_session(request, tokens)):
            return response
        if (operator := await operator_of(request, self._auth)) is None:
            return _ask_for_token(request, tokens) if tokens else sign_in_required(request, takes_token=False)
        request.scope["duly.actor"] = f"web:{operator}"
        request.scope["duly.has_session"] = bool(tokens)
        return None


async def _handle_session(request: Request, tokens: Tokens) -> Response | None:
    """Signs in, by a link or by the form, or signs out. Returns None for any other request."""
    path = request.scope["duly.path"]
    if request.method == "POST" and path == "/sign-out":
        tokens.sign_out(request, response := redirect(request))
        return response
    if request.method == "POST" and path == "/sign-in":
        form = await read_form(request)
        return _sign_in(request, tokens, form.get("token", ""), form.get("back", ""))
    if "token" in request.query_params:
        offered = request.query_params["token"]
        back = request.query_params.get("back", "") if path == "/sign-in" else current_page(request)
        _pop_query_string(request)
        if request.method != "GET" or wants_json(request):
            raise HTTPException(401, "Send the token as `Authorization: Bearer TOKEN`, not in the address.")
        if path.count("/") > 1:  # a cookie that is set here would be valid only in this folder
            return redirect(request, "sign-in", token=offered, back=back)
        return _sign_in(request, tokens, offered, back)
    return None


def _sign_in(request: Request, tokens: Tokens, offered: str, back: str) -> Response:
    if tokens.sign_in(request, response := redirect_back(request, back), offered):
        return response
    return _ask_for_token(request, tokens, was_wrong=True, back=back)


def _ask_for_token(request: Request, tokens: Tokens, *, was_wrong: bool = False, back: str | None = None) -> Response:
    """Returns the sign-in page, which says why a session has ended if the browser still has its cookie."""
    request.scope["duly.had_session"] = not was_wrong and bool(tokens.session_cookies(request))
    request.scope["duly.token_made_at"] = tokens.made_at
    return sign_in_required(request, takes_token=True, was_wrong=was_wrong, back=back)


def _pop_query_string(request: Request) -> str:
    """Returns the query string and removes it from the scope, which keeps a token out of the server's access log."""
    query: bytes = request.scope["query_string"]
    request.scope["query_string"] = b""
    return query.decode("latin-1")


def _is_cross_site(request: Request) -> bool:
    """Returns whether another site made a browser send this request.

    Browsers send one of these two headers, and pages cannot forge them. A client that sends neither is not a browser.
    """
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    if "origin" not in headers:
        return False
    return headers["origin"].partition("://")[2] not in {headers.get("host"), headers.get("x-forwarded-host")} - {""}
