"""Every link and redirect is relative, so the site needs to know neither its host nor a prefix that a proxy strips."""

import re
from urllib.parse import parse_qsl, quote, urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse
from starlette.types import Scope

_LARGEST_FORM = 64 * 1024


def path_below_mount(scope: Scope) -> str:
    """The path below the mount: "/jobs", or "" if the mount's own address came without its slash."""
    path: str = scope["path"]
    prefix = scope.get("root_path", "")
    return path[len(prefix) :] if f"{path}/".startswith(f"{prefix}/") else path


def relative_url(request: Request, page: str = "", /, **query: object) -> str:
    """The way from this request's address to a page. Names go in the query, where a slash or a dot does no harm."""
    root = "../" * (request.scope["duly.path"].count("/") - 1) or "./"
    return root + quote(page) + _query_string(query)


def _query_string(query: dict[str, object]) -> str:
    given = {name: value for name, value in query.items() if value is not None and value != ""}
    return f"?{urlencode(given)}" if given else ""


def current_page(request: Request) -> str:
    """This page, as a value for `redirect_back`."""
    query = {name: value for name, value in request.query_params.items() if name not in ("token", "did", "n")}
    return str(request.scope["duly.path"][1:]) + _query_string({**query})


def redirect(request: Request, page: str = "", /, **query: object) -> RedirectResponse:
    return RedirectResponse(relative_url(request, page, **query), 303)


def redirect_back(request: Request, back: str, /, **query: object) -> RedirectResponse:
    """`back` comes from the client, so all but a page of this site leads to the overview."""
    page, _, rest = back.partition("?")
    if not re.fullmatch(r"([a-z]+(/[0-9a-z]+)?)?", page):
        return redirect(request, **query)
    return redirect(request, page, **(dict(parse_qsl(rest)) | query))


async def read_form(request: Request) -> list[tuple[str, str]]:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_FORM:
            raise HTTPException(413, "That form is too large.")
    return parse_qsl(body.decode(errors="replace"))
