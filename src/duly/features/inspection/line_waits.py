"""This module explains why a job is held, with one function for each kind of line."""

from duly.client.core import Core
from duly.features.breakers import circuit
from duly.features.breakers.cache import OPTION as BREAKER_OPTION
from duly.features.fusion.failures import FAILED, SUSPECTS, UNTRIED
from duly.features.fusion.members import membership_of
from duly.features.fusion.settlement import SETTLING
from duly.features.gates.controls import OVERRIDE, PAUSE, control_keys, is_in_force, whole
from duly.features.gates.gate import gate_name, read_route
from duly.features.inspection.limits import limits_ahead
from duly.features.inspection.permit_holders import permit_holders
from duly.features.inspection.types import Wait
from duly.features.limits.names import KIND, PREFIX, LimitName, parse_name
from duly.features.limits.permits import PermitState, decode_permit_state
from duly.features.tenants.lines import LINE_PREFIX, split_line
from duly.features.tenants.states import STATE_PREFIX, TenantState, decode_tenant_state
from duly.features.unique import keys
from duly.model.clock import NEVER, to_datetime
from duly.model.notes import Notes
from duly.model.reads import JobsInLane, LineSizes, Messages, RecordsByKey, SearchFilter
from duly.model.rows import Row
from duly.runtime.procedures import Procedure, Request, read, together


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
    if limit.by == "key":  # a named limit does not say what its tasks go by
        return f"{limit.scope}, for this job's key,"
    return f"{limit.scope}, for its value of `{limit.by}`," if limit.by else limit.scope


def at_limit(job: Row, notes: Notes, key: str, paused_queues: list[str]) -> Procedure[Wait]:
    """Returns the wait for the limit whose gate has this key."""
    name = gate_name(key)
    limit, shown = parse_name(name), name.removeprefix(PREFIX)
    stored, override = yield from together([_read_value(key), _read_value(OVERRIDE + whole(name))])
    permits = decode_permit_state(stored) if stored else PermitState(0)
    gate = next((gate for gate in read_route(notes)[0] if gate.key == key), None)
    size = int(override or 0) or permits.size or (gate.size if gate else 0)
    scope, allows = _scope_of(limit), f"{'has been overridden, and ' if override else ''}allows {size:,}"
    cost = ""
    if gate and gate.cost is not None:
        cost = f" This job costs {gate.cost:,}{', so it waits until none is in use' if gate.cost > size else ''}."
    until = None
    if limit.kind == "rate":
        refills = [each.due for each in (yield from read(Messages(1, (key, 2, 0)))) if each.key == key]
        until = to_datetime(refills[0]) if refills else None
    holders, hint = [], ""
    if permits.in_use and not until:  # a rate's permit too stays with its job until that starts
        like = SearchFilter() if limit.is_named else SearchFilter(task=job.task)
        holders = yield from permit_holders(job, like, lambda held: held == key, paused_queues)
        if paused_queues and not holders:
            hint = f" A job in a paused queue, such as {paused_queues[0]}, keeps its permit."
    if limit.kind == "rate":
        cause = f"The rate limit of {scope} {allows} per {limit.per:g} s, with {permits.in_use:,} used.{cost}"
        return Wait("rate", f"{cause} Raise the rate if the line keeps growing.{hint}", shown, until, holders)
    if limit.kind == "order":
        cause = f"Jobs of {scope} run in strict order, and an earlier one has not finished."
        fix = "It keeps its place through retries; cancel it to move on."
        return Wait("order", f"{cause} {fix}{hint}", shown, jobs=holders)
    cause = f"The concurrency limit of {scope} {allows} at a time, with {permits.in_use:,} in use.{cost}"
    return Wait("concurrency", f"{cause} Wait for one to end, or raise the limit.{hint}", shown, jobs=holders)


def at_breaker(core: Core, job: Row, notes: Notes) -> Procedure[Wait | None]:
    """Returns the wait for a job's breaker, if that stops it. A job joins its line only when it is about to start."""
    name, passed_at = notes.features.get(circuit.FEATURE) or ("", 0)
    if is_in_line := job.place.startswith(circuit.PREFIX):
        name = job.place.removeprefix(circuit.PREFIX)
    elif not name and (task := core.tasks.get(job.task)) and (breaker := task.options.extra.get(BREAKER_OPTION)):
        name = breaker.name
    if not name:
        return None
    state = circuit.decode_circuit((yield from _read_value(circuit.PREFIX + name)))
    if not is_in_line and (state.position == "closed" or passed_at >= state.serial):
        return None
    if state.position == "closed":
        return Wait("breaker", f"The breaker {name} has closed, and is letting its jobs go.", name)
    fix = "Reset the breaker if the fault is mended."
    if state.options and state.options.kills:
        fix = f"Jobs that come to it meanwhile are marked dead. {fix}"
    if state.position == "half_open":
        return Wait("breaker", f"The breaker {name} is half open, and waits for its probes to succeed. {fix}", name)
    until = to_datetime(state.since + state.options.reset) if state.options else None
    return Wait("breaker", f"The breaker {name} is open after too many failures. {fix}", name, until)


def in_tenants_line(job: Row, notes: Notes, paused_queues: list[str]) -> Procedure[Wait]:
    tenant, pool = split_line(job.place)
    stored = yield from _read_value(STATE_PREFIX + tenant)
    state = decode_tenant_state(stored) if stored else TenantState()
    in_use = f"(jobs let through: {state.in_use:,})"
    if (share := state.shares.get(pool)) and not share.key:
        cause = f"The tenant {tenant} is at its cap on concurrency or rate {in_use}."
        waits_for_rate = state.recent_releases and state.alarm > state.recent_releases[-1][0]
        until, like = to_datetime(state.alarm) if waits_for_rate else None, SearchFilter(tenant=tenant)
        holders = [] if until else (yield from permit_holders(job, like, _is_tenants_gate, paused_queues))
        return Wait("tenant", f"{cause} An override or another tier would raise it.", tenant, until, holders)
    # The scheduler keeps jobs back while those that it has let through wait at a limit.
    ahead = limits_ahead(notes)
    sizes = (yield from read(LineSizes(ahead, 1))) if ahead else []
    if full := [key for key, size in zip(ahead, sizes, strict=True) if size]:
        return (yield from at_limit(job, notes, full[0], paused_queues))
    cause = f"The tenant {tenant} is using its fair share of the queue {job.queue} {in_use}."
    return Wait("tenant", f"{cause} Add workers, or give the tenant more weight.", tenant)


def _is_tenants_gate(key: str) -> bool:
    return key.startswith(LINE_PREFIX)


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
