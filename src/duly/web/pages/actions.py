"""This module carries out the dashboard's buttons. Each posts a form to `/do/{action}`; see `forms.py`."""

from functools import partial
from typing import Final

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from duly.model.clock import SECOND
from duly.model.ids import created_at, is_id
from duly.web.pages import bulk, groups, job_actions, named_actions, receipts, workflows
from duly.web.pages.context import PageContext
from duly.web.pages.forms import Action, Form, Outcome, damaged_form, unchanged
from duly.web.urls import back_url

ACTIONS: Final[dict[str, Action]] = {
    "retry": Action(partial(job_actions.act_on_chosen, "retry")),
    "cancel": Action(partial(job_actions.act_on_chosen, "cancel")),
    "remove": Action(partial(job_actions.act_on_chosen, "remove"), job_actions.confirm_removal),
    **{
        f"{verb}-all": Action(partial(job_actions.act_on_matching, verb), partial(job_actions.confirm_matching, verb))
        for verb in ("retry", "cancel", "remove")
    },
    "send-signal": Action(workflows.send_signal),
    "cancel-group": Action(groups.cancel, groups.confirm_cancel),
    "stop-bulk": Action(bulk.stop),
    "pause": Action(named_actions.pause_queue),
    "resume": Action(named_actions.resume_queue),
    "dismiss": Action(named_actions.dismiss_worker, named_actions.confirm_dismissal),
    "run-schedule": Action(named_actions.run_schedule),
    "pause-schedule": Action(partial(named_actions.set_schedule_paused, True)),
    "resume-schedule": Action(partial(named_actions.set_schedule_paused, False)),
    "pause-limit": Action(named_actions.pause_limit),
    "resume-limit": Action(named_actions.resume_limit),
    "override-limit": Action(named_actions.override_limit),
    "clear-override": Action(named_actions.clear_override),
    "reset-breaker": Action(named_actions.reset_breaker),
}


def perform(context: PageContext, form: Form) -> Response:
    """Asks for confirmation, or else carries out an action once and redirects to a page that says what came of it."""
    request, client = context.request, context.app.core.client
    name, actor = request.path_params["action"], request.scope["duly.actor"]
    if (action := ACTIONS.get(name)) is None:
        raise HTTPException(404, "There is no such action.")
    if not is_id(shown := form.get("shown", context.shown)):
        raise damaged_form()
    refusal = None
    if client.clock() - created_at(shown) > receipts.KEEP_SECONDS * SECOND:  # its receipt may have expired
        refusal = unchanged("that page was over a day old")
    elif action.confirm and "confirmed" not in form:
        asked = action.confirm(context, form)
        if isinstance(asked, Response):
            return asked
        refusal = asked

    def act() -> Outcome:
        with context.app.audit.acting_as(actor):
            return refusal or action.act(context, form)

    receipt = receipts.act_once(client, [name, actor, shown, form.multi_items()], act)
    page = receipt.outcome.page or form.get("back", "")
    if receipt.id is None:
        return context.render("outcome", outcome=receipt.outcome, back_url=back_url(request, page))
    return RedirectResponse(back_url(request, page, did=receipt.id, again=1 if receipt.is_repeat else None), 303)
