"""This module makes responses: the Jinja templates, the static files, and errors as a page or as JSON."""

from base64 import b64encode
from collections.abc import Mapping
from functools import partial
from hashlib import sha256
from http import HTTPStatus
from importlib.resources import files
from typing import Any, Final

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from duly.model.errors import DulyError, StoreError
from duly.web import formatting
from duly.web.urls import current_page, relative_url

_MEDIA_TYPES: Final = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
ASSETS: Final = {name: (files("duly.web") / "static" / name).read_bytes() for name in _MEDIA_TYPES}
_VERSION: Final = sha256(b"".join(ASSETS.values())).hexdigest()[:10]

# The sign-in page has the style sheet inline, because its reader is not allowed to fetch static files.
CONTENT_SECURITY_POLICY: Final = (
    f"default-src 'none'; style-src 'self' 'sha256-{b64encode(sha256(ASSETS['style.css']).digest()).decode()}'; "
    "script-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

_templates = Environment(
    loader=PackageLoader("duly.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= formatting.FILTERS
_templates.globals |= {"style_sheet": Markup(ASSETS["style.css"].decode()), "version": _VERSION}


def render(request: Request, template: str, status: int = 200, /, **context: Any) -> Response:
    """Renders a template. Each gets `request`, `status`, `url` (see `relative_url`) and `here` (see `current_page`)."""
    url, here = partial(relative_url, request), current_page(request)
    page = _templates.get_template(template).render(request=request, status=status, url=url, here=here, **context)
    return Response(page.encode(errors="backslashreplace"), status, media_type="text/html")


def asset(name: str, request: Request) -> Response:
    headers = {"cache-control": "private, max-age=31536000"}  # a file's URL changes with its content
    return Response(ASSETS[name], media_type=_MEDIA_TYPES[name], headers=headers)


def wants_json(request: Request) -> bool:
    return request.scope["duly.path"].split("/")[1:2] in (["api"], ["metrics"], ["healthz"])


def error_response(request: Request, status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    phrase = HTTPStatus(status).phrase
    if wants_json(request):
        error = {"code": HTTPStatus(status).name.lower(), "message": message}
        return JSONResponse({"error": error}, status, headers)
    template = "problem.html" if "duly.actor" in request.scope else "sign_in.html"
    response = render(request, template, status, title=phrase, message=message)
    response.headers.update(headers or {})
    return response


def sign_in_required(
    request: Request, *, takes_token: bool, was_wrong: bool = False, back: str | None = None
) -> Response:
    """Returns the response for a client that is not authenticated: the sign-in form, if the site takes a token."""
    if not takes_token:
        return error_response(request, 403, "You are not allowed in. Sign in to the site that this is part of.")
    if wants_json(request):
        response = error_response(request, 401, "Send the token as `Authorization: Bearer TOKEN`.")
    else:
        if back is None:
            back = current_page(request) if request.method == "GET" else ""
        response = render(request, "sign_in.html", 401, title="Sign in", has_form=True, was_wrong=was_wrong, back=back)
    response.headers["www-authenticate"] = 'Bearer realm="duly"'
    return response


async def on_error(request: Request, error: Exception) -> Response:
    """Starlette's handler for every exception that a route raises."""
    if isinstance(error, HTTPException):
        return error_response(request, error.status_code, error.detail, error.headers)
    if isinstance(error, StoreError):
        return error_response(request, 503, str(error), {"retry-after": "2"})
    if isinstance(error, DulyError):
        return error_response(request, 400, str(error))
    return error_response(request, 500, "Something went wrong. The server's log says what.")
