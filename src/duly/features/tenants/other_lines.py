"""Counts each tenant's jobs that limits and breakers hold back. Such a job is in none of its tenant's lines."""

from collections import Counter
from typing import Final

from msgspec import Struct

from duly.features.breakers import circuit
from duly.features.gates.gate import gate_key
from duly.features.gates.long_running import gates_held
from duly.features.limits import names as limit_names
from duly.features.tenants.lines import LINE_PREFIX
from duly.model.notes import decode_notes
from duly.model.reads import LANE_START, JobsById, Places, SearchFilter, SearchState
from duly.runtime.procedures import Procedure, read, together

_MOST_JOBS: Final = 2000


class HeldElsewhere(Struct, frozen=True):
    """The jobs in the lines of limits and breakers, by tenant.

    `released` are those of them that have passed their tenant's gate. Unless `exact`, counting was cut short.
    """

    jobs: Counter[str]
    released: Counter[str]
    exact: bool


def held_elsewhere(tenant: str = "") -> Procedure[HeldElsewhere]:
    """Count the jobs of one tenant, or of all. No index has them, so it looks at a bounded number."""
    found = yield from together(_held_under(prefix, tenant) for prefix in (limit_names.PREFIX, circuit.PREFIX))
    ids = [id for ids, _ in found for id in ids]
    rows = [row for row in (yield from read(JobsById(ids, notes=False))) if row.tenant] if ids else []
    broad = [row.id for row in rows if row.place.endswith(gate_key(""))]  # no other gate comes after a tenant's
    released = Counter(
        row.tenant
        for row in ((yield from read(JobsById(broad))) if broad else [])
        if any(key.startswith(LINE_PREFIX) for key in gates_held(decode_notes(row.notes)))
    )
    return HeldElsewhere(Counter(row.tenant for row in rows), released, all(is_all for _, is_all in found))


def _held_under(prefix: str, tenant: str) -> Procedure[tuple[list[str], bool]]:
    """Return the ids of jobs in the lines that start with `prefix`, and whether those are all."""
    if not (yield from read(Places("held", prefix, 1))):
        return [], True
    budget = 10 * _MOST_JOBS if tenant else _MOST_JOBS
    hits = yield from read(SearchState("held", SearchFilter(tenant=tenant), _MOST_JOBS, budget, (prefix, *LANE_START)))
    is_cut = bool(hits) and hits[-1].place.startswith(prefix) and (hits[-1].last or len(hits) == _MOST_JOBS)
    return [hit.id for hit in hits if hit.fits and hit.place.startswith(prefix)], not is_cut
