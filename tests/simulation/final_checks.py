"""Checks the guarantees that can only be judged once the faults have stopped and all jobs have finished."""

from collections import defaultdict
from itertools import pairwise

from msgspec import json

from duly.model.clock import SECOND
from duly.model.notes import decode_notes
from simulation.observer import require
from simulation.shop import TICK, WORKFLOWS


def check_final_state(observer):
    for check in (_every_job_ended_once, _each_member_is_in_one_batch, _each_firing_has_one_job, _steps_and_undos):
        check(observer)


def _of(observer, *tasks):
    return [job for job in observer.jobs.values() if job.task in tasks]


def _flow_of(observer, step):
    return next(job for job in _of(observer, "saga") if job.token == step.token.removeprefix("undo ").split("/")[0])


def _retries_of(observer, saga):
    """Count a workflow's retries. A retry of one of its steps retries the workflow too."""
    family = [job for job in observer.jobs.values() if "/" in job.token and _flow_of(observer, job) is saga]
    return sum(observer.retried[job.id] for job in [saga, *family])


def _every_job_ended_once(observer):
    require(observer.accepted <= observer.jobs.keys(), "ends once", "a job was accepted and never stored")
    for job in observer.jobs.values():
        is_step = "/" in job.token
        if not (is_step and _retries_of(observer, _flow_of(observer, job))):
            retries = _retries_of(observer, job) if job.task == "saga" else observer.retried[job.id]
            require(1 <= job.times_ended <= 1 + retries, "ends once", job)
        if (job.removed or job.state == "cancelled") and not is_step and not decode_notes(job.notes).merged_into:
            require(job.id in observer.ended_by_operator or job.was_split, "ends once", f"nobody asked to end {job}")
        if job.state == "dead" and decode_notes(job.notes).reason in ("FAILED", "ABORTED", "TIMEOUT"):
            failed = any(run.job is job and not run.succeeded for run in observer.runs)
            is_item = isinstance(job.arguments.get("items"), str)  # `pipelines/items.py` checks those
            require(failed or is_item or job.task in WORKFLOWS or _timed_out(job), "ends once", f"{job} never failed")


def _timed_out(job):
    """A freeze can use up a timeout in a handler that then returns."""
    return decode_notes(job.notes).reason == "TIMEOUT"


def _each_member_is_in_one_batch(observer):
    batches, members = [], {}
    for job in _of(observer, "notify"):
        tokens = job.arguments["tokens"]
        batches.append(job) if isinstance(tokens, list) else members.update({tokens: job})
    for batch in batches:
        require(batch.removed or not batch.was_split, "one batch", f"{batch} has outlived its split")
    batches = [batch for batch in batches if not batch.was_split]
    for token, member in members.items():
        batch_ids = [batch.id for batch in batches for each in batch.arguments["tokens"] if each == token]
        merge_target = decode_notes(member.notes).merged_into
        require(batch_ids == ([merge_target] if merge_target else []), "one batch", f"{member} is in {batch_ids}")
        require(merge_target or member.id in observer.ended_by_operator, "one batch", f"{member} was never fused")
    begun = dict.fromkeys(run.job for run in observer.runs if run.job in batches and run.job.id not in observer.retried)
    for account in "ab":
        tokens = [token for job in begun if job.arguments["account"] == account for token in job.arguments["tokens"]]
        arrivals = [members[token].arrival for token in tokens]
        require(arrivals == sorted(arrivals), "order", f"members went out as {tokens}")
    for run in observer.runs:
        require(run.items == (run.job.arguments["tokens"] if run.items else []), "one batch", run)


def _each_firing_has_one_job(observer):
    firings = sorted(decode_notes(job.notes).scheduled_for for job in _of(observer, "tick"))
    require(len(firings) > 1, "one job a firing", "the schedule did not fire")
    require(all(b - a == TICK * SECOND for a, b in pairwise(firings)), "one job a firing", firings)


def _steps_and_undos(observer):
    by_token = defaultdict(list)
    for job in observer.jobs.values():
        if "/" in job.token:
            by_token[job.token].append(job)
    for saga in _of(observer, "saga"):
        first = f"{saga.token}/first"
        steps = {token: jobs for token, jobs in by_token.items() if _flow_of(observer, jobs[0]) is saga}
        done = {token: [job for job in jobs if job.state == "done"] for token, jobs in steps.items()}
        if saga.state == "done":
            for token, number in json.decode(decode_notes(saga.notes).result).items():
                run = observer.runs[number]
                # A retry also keeps a step that was cancelled, if its handler returned without noticing.
                is_kept = run.succeeded and run.job in steps[token] and _retries_of(observer, saga)
                require(run.job in done[token] or is_kept, "steps", f"{saga} used the result of {run}")
        if _retries_of(observer, saga):  # then a step that was undone runs again, as does one that was itself retried
            unasked = [job for job in done.get(first, ()) if job.id not in observer.retried]
            require(len(unasked) <= 1 + len(steps.get(f"undo {first}", ())), "steps", unasked)
            continue
        for token, jobs in steps.items():
            require(len(jobs) == 1, "steps", f"{token} became {len(jobs)} jobs")
        if saga.state == "done":
            require(not any(token.startswith("undo") for token in steps), "steps", f"{saga} is done, and was undone")
        elif done.get(first):
            require(f"undo {first}" in steps, "steps", f"{saga} did not undo its first step")
