"""This module serves the dashboard as a Django view, behind Django's login and permissions."""

from collections.abc import Callable, Iterable
from contextvars import Context
from functools import cache
from io import BytesIO
from typing import TYPE_CHECKING, Any, Final

from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse
from django.urls import NoReverseMatch, include, re_path, reverse
from django.views.decorators.csrf import csrf_exempt

from duly.contrib.django.project_app import project_app

if TYPE_CHECKING:
    from starlette.requests import Request

_WsgiApp = Callable[..., Iterable[bytes]]

_OPERATOR: Final = "duly.operator"


def dashboard(*, read_only: bool = False, permission: str | None = None) -> Any:
    """Returns the dashboard and the HTTP API, for `path("jobs/", dashboard())`. Its URL is named "duly-dashboard".

    It admits superusers, and staff who have a permission: "duly.view_job" to look, or "duly.change_job" to act as well.
    A `permission` of your own, such as "shop.run_jobs", replaces both.
    """

    @csrf_exempt  # the dashboard itself refuses changes that come from another origin
    def view(request: HttpRequest, rest: str = "") -> HttpResponse:
        user: Any = request.user
        if not (user.is_active and user.is_staff):
            return _to_login(request)
        may_change = user.has_perm(permission or "duly.change_job")
        if not (may_change or user.has_perm(permission or "duly.view_job")):
            raise PermissionDenied(f"The jobs dashboard takes the permission {permission or 'duly.view_job'}.")
        return _call_wsgi_app(_site(read_only or not may_change), request, rest, user.get_username())

    for alias in connections:  # on SQLite, the request's transaction would hold the lock that the dashboard needs
        transaction.non_atomic_requests(alias)(view)
    return include([re_path(r"^$", view, name="duly-dashboard"), re_path(r"^(?P<rest>.+)$", view)])


def _to_login(request: HttpRequest) -> HttpResponse:
    from django.contrib.auth.views import redirect_to_login  # it loads models

    try:
        return redirect_to_login(request.get_full_path(), reverse("admin:login"))
    except NoReverseMatch:  # a project with no admin has only LOGIN_URL, which admits non-staff too
        if request.user.is_authenticated:
            raise PermissionDenied from None
        return redirect_to_login(request.get_full_path())


@cache
def _site(read_only: bool) -> _WsgiApp:
    from duly.web import wsgi

    return wsgi(project_app(), auth=_operator_of, read_only=read_only)


async def _operator_of(request: "Request") -> str:
    return str(request.scope["wsgi_environ"][_OPERATOR])


def _call_wsgi_app(site: _WsgiApp, request: HttpRequest, rest: str, operator: str) -> HttpResponse:
    environ = {
        **request.META,
        "SCRIPT_NAME": request.path.removesuffix(rest).removesuffix("/").encode().decode("latin-1"),
        "PATH_INFO": f"/{rest}".encode().decode("latin-1"),
        "HTTP_HOST": request.get_host(),
        "CONTENT_LENGTH": str(len(request.body)),
        "wsgi.input": BytesIO(request.body),
        "wsgi.url_scheme": request.scheme,
        _OPERATOR: operator,
    }
    response = HttpResponse()

    def start_response(status: str, headers: list[tuple[str, str]], exc_info: object = None) -> None:
        response.status_code = int(status.split()[0])
        for name, value in headers:
            response[name] = value

    # A fresh context avoids a deadlock: in the request's, asgiref would send the site's calls to this waiting thread.
    response.content = Context().run(lambda: b"".join(site(environ, start_response)))
    return response
