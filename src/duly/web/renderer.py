"""This module renders the Jinja templates, and serves the static files that every page loads."""

from base64 import b64encode
from functools import partial
from hashlib import sha256
from importlib.resources import files
from typing import Any, Final

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import Response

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
