"""This module carries out the dashboard's buttons. Each one posts a form to `/do/{action}`."""

from collections.abc import Callable
from typing import Final

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.responses import Response

from duly.app import App
from duly.web.pages import bulk
from duly.web.pages.context import PageContext, filters_in
from duly.web.urls import redirect, redirect_back

_JOB_ACTIONS: Final = {"retry": App.retry, "cancel": App.cancel, "remove": App.remove}
_NAMED_ACTIONS: Final[dict[str, Callable[[App, str], bool | None]]] = {
    "pause": App.pause,
    "resume": App.resume,
    "dismiss": App.dismiss,
    "pause-schedule": lambda app, name: app.schedules.pause(name),
    "resume-schedule": lambda app, name: app.schedules.resume(name),
    "pause-limit": lambda app, name: app.limits.pause(name),
    "resume-limit": lambda app, name: app.limits.resume(name),
    "clear-override": lambda app, name: app.limits.clear_override(name),
    "reset-breaker": lambda app, name: app.breakers.reset(name),
    "stop-bulk": bulk.stop,
}


def perform(context: PageContext, form: QueryParams) -> Response:
    """Carries out an action. The redirect's `did` and `n` parameters choose the notice that the next page shows."""
    app, request, action = context.app, context.request, context.request.path_params["action"]
    name, back = form.get("name", ""), form.get("back", "")
    with app.audit.acting_as(request.scope["duly.actor"]):
        if action in _JOB_ACTIONS:
            return _act_on_selected(context, action, form)
        if action.removesuffix("-all") in _JOB_ACTIONS:
            return _act_on_matching(context, action.removesuffix("-all"), form)
        if action == "run-schedule":
            return redirect(request, f"jobs/{app.schedules.run_now(name).id}", did=action, n=1)
        if action == "override-limit":
            _override_limit(app, name, form)
            return redirect_back(request, back, did=action, n=1)
        if action == "dismiss" and "confirmed" not in form:
            return _confirm(context, action, form)
        if action in _NAMED_ACTIONS:
            return redirect_back(request, back, did=action, n=int(_NAMED_ACTIONS[action](app, name) is not False))
    raise HTTPException(404, "There is no such action.")


def _override_limit(app: App, name: str, form: QueryParams) -> None:
    """Overrides whichever of `concurrency` and `rate` the form has."""
    sizes = {option: form[option].strip() for option in ("concurrency", "rate") if option in form}
    if not all(size.isdecimal() and len(size) < 16 for size in sizes.values()):
        raise HTTPException(400, "An override must be a whole number of 1 or more.")
    app.limits.override(name, **{option: int(size) for option, size in sizes.items()})


def _act_on_selected(context: PageContext, verb: str, form: QueryParams) -> Response:
    """Retries, cancels or removes the jobs whose ids are in the form."""
    ids, back = form.getlist("id"), form.get("back", "")
    if not ids:
        return redirect_back(context.request, back, did="unchosen")
    if verb == "remove" and "confirmed" not in form:
        return _confirm(context, verb, form, total=len(ids))
    changed = sum(_JOB_ACTIONS[verb](context.app, id) for id in ids)
    if verb == "remove" and back.startswith("jobs/"):
        back = "jobs"  # the job's page no longer exists
    return redirect_back(context.request, back, did=verb, n=changed)


def _act_on_matching(context: PageContext, verb: str, form: QueryParams) -> Response:
    """Retries, cancels or removes every job that matches the form's filters."""
    filters, back = filters_in(form), form.get("back", "")
    if not filters:
        raise HTTPException(400, "Narrow the jobs by a state or another filter first.")
    total = context.app.inspect.count_for(verb, **filters)  # type: ignore[arg-type]
    # Retrying dead jobs is routine, so it takes one click. The other actions are hard to undo.
    if "confirmed" not in form and (verb, filters.get("state")) != ("retry", "dead"):
        return _confirm(context, verb, form, total=total)
    action = bulk.BulkAction(context.app, verb, filters, total, back)
    if (changed := action.start(context.request.scope["duly.actor"])) is None:
        return redirect(context.request, f"bulk/{action.id}")
    return redirect_back(context.request, back, did=verb, n=changed)


def _confirm(context: PageContext, verb: str, form: QueryParams, total: int | None = None) -> Response:
    cancel = redirect_back(context.request, form.get("back", "")).headers["location"]
    return context.render("confirm", verb=verb, form=form, filters=filters_in(form), total=total, cancel=cancel)
