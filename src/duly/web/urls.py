"""This module builds the dashboard's links and redirects, and reads its forms.

Every URL is relative, so the site needs to know neither its host nor a prefix that a proxy strips.
"""

import re
from urllib.parse import parse_qsl, quote, urlencode

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse

_LARGEST_FORM = 64 * 1024


def relative_url(request: Request, page: str = "", /, **query: object) -> str:
    """Returns the URL of `page`, relative to this request. Pass names in `query`, where slashes and dots are safe."""
    root = "../" * (request.scope["duly.path"].count("/") - 1) or "./"
    return root + quote(page) + _query_string(query)


def _query_string(query: dict[str, object]) -> str:
    given = {name: value for name, value in query.items() if value is not None and value != ""}
    return f"?{urlencode(given)}" if given else ""


def current_page(request: Request) -> str:
    """Returns this request's page and query, without the token and the notice, as a value for `back_url`."""
    query = {name: value for name, value in request.query_params.items() if name not in ("token", "did", "again")}
    return str(request.scope["duly.path"][1:]) + _query_string({**query})


def redirect(request: Request, page: str = "", /, **query: object) -> RedirectResponse:
    return RedirectResponse(relative_url(request, page, **query), 303)


def back_url(request: Request, back: str, /, **query: object) -> str:
    """Returns the URL of `back`. The client supplies it, so anything but a page of this site leads to the overview."""
    page, _, rest = back.partition("?")
    if not re.fullmatch(r"([a-z]+(/[0-9a-z]+)?)?", page):
        return relative_url(request, **query)
    return relative_url(request, page, **(dict(parse_qsl(rest)) | query))


def redirect_back(request: Request, back: str, /, **query: object) -> RedirectResponse:
    return RedirectResponse(back_url(request, back, **query), 303)


async def read_form(request: Request) -> QueryParams:
    """Returns the fields of a URL-encoded form, which may be at most 64 KiB."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_FORM:
            raise HTTPException(413, "That form is too large.")
    return QueryParams(parse_qsl(body.decode(errors="replace")))
