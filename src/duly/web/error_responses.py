"""This module turns errors into responses: an HTML page for people, and JSON for programs."""

from collections.abc import Mapping
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from duly.model.errors import DulyError, StoreError
from duly.web.renderer import render
from duly.web.urls import current_page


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
