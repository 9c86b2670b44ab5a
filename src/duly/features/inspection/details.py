"""This module gathers all that is stored about one job."""

from contextlib import suppress
from typing import Any, Final

from msgspec import json

from duly.client.core import Core
from duly.client.jobs import control
from duly.client.jobs.job import job_of
from duly.client.serialization import codec
from duly.features.groups.info import find_group
from duly.features.groups.notes import group_in
from duly.features.inspection.outlines import outline_of
from duly.features.inspection.types import JobDetails
from duly.features.inspection.waits import causes_of_wait, combined
from duly.features.streams.tail import tail
from duly.features.workflow.names import PARENT_NOTE, RESTARTS_NOTE, RUN_NOTE
from duly.model.notes import decode_notes
from duly.runtime.procedures import Procedure

_LARGEST_VALUE: Final = 256 * 1024
_EXCERPT: Final = 4096


def job_details(core: Core, id: str) -> Procedure[JobDetails | None]:
    if (row := (yield from control.find_job(id, bodies=True))) is None:
        return None
    notes = decode_notes(row.notes)
    values: dict[str, Any] = {}
    cut = []
    fields = {"arguments": row.body or b"", "result": notes.result, "saved": notes.state, "meta": notes.meta}
    masked = {field: codec.masked_json(stored) for field, stored in fields.items()}
    for field in ("arguments", "result", "saved"):
        stored = masked[field]
        if len(stored) <= _LARGEST_VALUE:
            with suppress(ValueError, RecursionError):  # a damaged value is shown as text
                values[field] = json.decode(stored)
                continue
        values[field] = bytes(stored)[:_EXCERPT].decode(errors="replace")
        cut.append(field)
    definition = core.tasks.get(row.task)
    causes = yield from causes_of_wait(core, row, notes)
    return JobDetails(
        job=job_of(row),
        waiting=combined(causes),
        causes=causes,
        is_workflow=RUN_NOTE in notes.features or bool(definition and RUN_NOTE in definition.options.extra),
        parent=notes.features.get(PARENT_NOTE),
        restarts=notes.features.get(RESTARTS_NOTE, 0),
        cut=cut,
        outlines={field: outline for field, stored in masked.items() if (outline := outline_of(stored))},
        retries=notes.retry["times"] if isinstance(notes.retry, dict) else notes.retry,
        stream=(yield from tail(row.id, notes)),
        group=(yield from find_group(group)) if (group := group_in(notes)) else None,
        **values,
    )
