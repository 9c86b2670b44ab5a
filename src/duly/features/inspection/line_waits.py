"""This module explains why a job is held, with one function for each kind of line."""

from typing import Final

from duly.features.breakers import circuit
from duly.features.fusion.failures import FAILED, SUSPECTS, UNTRIED
from duly.features.fusion.members import membership_of
from duly.features.fusion.settlement import SETTLING
from duly.features.gates.controls import OVERRIDE, PAUSE, control_keys, is_in_force, whole
from duly.features.gates.gate import gate_name, read_route
from duly.features.gates.long_running import gates_held
from duly.features.inspection.types import Wait
from duly.features.limits.names import KIND, PREFIX, LimitName, parse_name
from duly.features.limits.permits import PermitState, decode_permit_state
from duly.features.tenants.lines import split_line
from duly.features.tenants.states import STATE_PREFIX, TenantState, decode_tenant_state
from duly.features.unique import keys
from duly.model.clock import NEVER, to_datetime
from duly.model.notes import Notes, decode_notes
from duly.model.reads import JobsById, JobsInLane, Messages, RecordsByKey, Search, SearchFilter, SearchLane, SearchState
from duly.model.rows import Row
from duly.runtime.procedures import Procedure, Request, read, together

_MOST_BLOCKERS: Final = 5
_CANDIDATES: Final = 500
_SMALL_NOTES: Final = 16 * 1024


def at_paused_limit(notes: Notes) -> Procedure[Wait | None]:
    """Returns the pause that ends last among those of a job's limits, if there is any."""
    if not (keys := {key for gate in read_route(notes)[0] if gate.kind == KIND for key in control_keys(gate.key)}):
        return None
    answer = yield Request(reads=[RecordsByKey(sorted(key for key in keys if key.startswith(PAUSE)))])
    if not (pauses := [record for record in answer.reads[0] if is_in_force(record, answer.now)]):
        return None
    pause = max(pauses, key=lambda record: (record.expires, record.key))
    name = gate_name(pause.key.removeprefix(PAUSE))
    limit, until = parse_name(name), None if pause.expires == NEVER else to_datetime(pause.expires)
    subject = f"The limit {'' if limit.is_named else 'of '}"
    if pause.key == PAUSE + whole(name):
        cause = f"{subject}{limit.scope} has been paused by an operator."
    else:
        cause = f"{subject}{_scope_of(limit)} is paused, because a job snoozed and asked for that."
    fix = "Resume the limit to go on sooner." if until else "Resume the limit to go on."
    return Wait("paused_limit", f"{cause} {fix}", limit.scope, until)


def _scope_of(limit: LimitName) -> str:
    return f"{limit.scope}, for its value of `{limit.by}`," if limit.by else limit.scope


def at_limit(job: Row, notes: Notes) -> Procedure[Wait]:
    name = gate_name(job.place)
    limit, shown = parse_name(name), name.removeprefix(PREFIX)
    stored, override = yield from together([_read_value(job.place), _read_value(OVERRIDE + whole(name))])
    permits = decode_permit_state(stored) if stored else PermitState(0)
    gate = next((gate for gate in read_route(notes)[0] if gate.key == job.place), None)
    size = int(override or 0) or permits.size or (gate.size if gate else 0)
    scope, allows = _scope_of(limit), f"{'has been overridden, and ' if override else ''}allows {size:,}"
    cost = ""
    if gate and gate.cost is not None:
        cost = f" This job costs {gate.cost:,}{', so it waits until none is in use' if gate.cost > size else ''}."
    if limit.kind == "rate":
        refills = [each.due for each in (yield from read(Messages(1, (job.place, 2, 0)))) if each.key == job.place]
        cause = f"The rate limit of {scope} {allows} per {limit.per:g} s, with {permits.in_use:,} used.{cost}"
        until = to_datetime(refills[0]) if refills else None
        return Wait("rate", f"{cause} Raise the rate if the line keeps growing.", shown, until)
    blockers = (yield from _jobs_with_permits(job)) if permits.in_use else []
    if limit.kind == "order":
        cause = f"Jobs of {scope} run in strict order, and an earlier one has not finished."
        return Wait("order", f"{cause} It keeps its place through retries; cancel it to move on.", shown, jobs=blockers)
    cause = f"The concurrency limit of {scope} {allows} at a time, with {permits.in_use:,} in use.{cost}"
    return Wait("concurrency", f"{cause} Wait for one to end, or raise the limit.", shown, jobs=blockers)


def _jobs_with_permits(job: Row) -> Procedure[list[str]]:
    """Returns a few jobs that have a permit of this job's limit. No index lists them, so it searches likely lanes."""
    search_filter = SearchFilter() if " named " in job.place else SearchFilter(task=job.task)
    searches: list[Search] = [
        SearchState("running", search_filter, _CANDIDATES, 4 * _CANDIDATES),
        SearchLane("ready", job.queue, search_filter, _CANDIDATES, 4 * _CANDIDATES),
        SearchState("scheduled", search_filter, _CANDIDATES, 4 * _CANDIDATES),
        SearchState("held", search_filter, _CANDIDATES, _CANDIDATES, (job.place, 2**63 - 1, "")),
    ]
    hits = [hit for found in (yield Request(reads=searches)).reads for hit in found]
    rows = yield from read(JobsById([hit.id for hit in hits if hit.fits and 0 < hit.size < _SMALL_NOTES]))
    return [row.id for row in rows if job.place in gates_held(decode_notes(row.notes))][:_MOST_BLOCKERS]


def at_breaker(job: Row) -> Procedure[Wait]:
    name, state = job.place.removeprefix(circuit.PREFIX), circuit.decode_circuit((yield from _read_value(job.place)))
    if state.position == "closed":
        return Wait("breaker", f"The breaker {name} has closed, and is letting its jobs go.", name)
    fix = "Reset the breaker if the fault is mended."
    if state.position == "half_open":
        return Wait("breaker", f"The breaker {name} is half open, and waits for its probes to succeed. {fix}", name)
    until = to_datetime(state.since + state.options.reset) if state.options else None
    return Wait("breaker", f"The breaker {name} is open after too many failures. {fix}", name, until)


def in_tenants_line(job: Row) -> Procedure[Wait]:
    tenant, pool = split_line(job.place)
    stored = yield from _read_value(STATE_PREFIX + tenant)
    state = decode_tenant_state(stored) if stored else TenantState()
    in_use = f"(jobs let through: {state.in_use:,})"
    if (share := state.shares.get(pool)) and not share.key:
        cause = f"The tenant {tenant} is at its cap on concurrency or rate {in_use}."
        waits_for_rate = state.recent_releases and state.alarm > state.recent_releases[-1][0]
        until = to_datetime(state.alarm) if waits_for_rate else None
        return Wait("tenant", f"{cause} An override or another tier would raise it.", tenant, until)
    cause = f"The tenant {tenant} is using its fair share of the queue {job.queue} {in_use}."
    return Wait("tenant", f"{cause} Add workers, or give the tenant more weight.", tenant)


def in_batch(job: Row, notes: Notes) -> Procedure[Wait]:
    if job.place.endswith(FAILED):
        return Wait("fusion", "This batch has failed, and is about to be split into smaller ones.", job.task)
    if job.place.endswith(SETTLING):
        return Wait("fusion", "This batch has run, and its members are about to get their own outcomes.", job.task)
    if job.place.endswith((UNTRIED, SUSPECTS)):
        return Wait("fusion", "Its batch has failed, and is running again in parts, one at a time.", job.task)
    first = (yield from read(JobsInLane("held", job.place, 1))) or [job]
    until = to_datetime(first[0].due + membership_of(notes).window)
    cause = f"It waits to be fused with other jobs of {job.task}."
    return Wait("fusion", f"{cause} The batch goes when it is full, or when its window ends.", job.task, until)


def behind_key(job: Row) -> Procedure[Wait]:
    key_owner = (yield from _read_value(keys.KEY_RECORD + job.place.removeprefix(keys.LINE))).decode()
    if key_owner in ("", job.id):
        return Wait("unique", "Its unique key is free, and a worker is about to hand it on.")
    cause = f"Job {key_owner} has its unique key."
    return Wait("unique", f"{cause} It goes on once that job has been replaced, or has ended.", jobs=[key_owner])


def _read_value(key: str) -> Procedure[bytes]:
    records = yield from read(RecordsByKey([key]))
    return records[0].value if records else b""
