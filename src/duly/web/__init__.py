"""This package is the dashboard, the HTTP API, /metrics and /healthz, as one app to mount under any prefix.

Read `site.py` first. It puts `request_checks.py` in front of the routes of `pages/` and `api/`.
"""

from duly.model.errors import InvalidOption

try:
    from duly.web.auth import OPEN, Auth, Token
    from duly.web.site import create, wsgi
except ModuleNotFoundError as error:
    if error.name not in ("a2wsgi", "jinja2", "markupsafe", "starlette"):
        raise
    raise InvalidOption(
        'the dashboard needs duly\'s `web` extra. Install duly[web]: in a clone of duly, that is pip install ".[web]".'
    ) from None

__all__ = ["OPEN", "Auth", "Token", "create", "wsgi"]
