"""`app.control`, which acts on the store and not on workers."""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any, Final
from urllib.parse import quote

from celery import states
from celery.app import control
from celery.utils.functional import maybe_list

from duly.client import checks
from duly.client.core import Core
from duly.client.jobs.control import change_job, plan_cancel, rewrite_notes
from duly.contrib.celery.messages import NOTE
from duly.model.clock import after
from duly.model.errors import DulyError, InvalidOption
from duly.model.notes import Notes
from duly.model.reads import SearchFilter, SearchTag
from duly.model.rows import FINISHED, Row
from duly.model.writes import Change, Put
from duly.runtime.procedures import Procedure, Request, read, together

_REVOKED_FOR: Final = after(24 * 3600)
_LONGEST_KEY: Final = 600  # a chord's part has two in one
_MOST_JOBS_WITH_AN_ID: Final = 1000
_NOT_STARTED: Final = (states.PENDING, states.RECEIVED, states.RETRY, states.REJECTED)


class Control(control.Control):
    """Revokes and purges tasks, and answers `ping`. Other commands raise, since workers take none."""

    def revoke(self, task_id: Any, destination: Any = None, terminate: bool = False, *args: Any, **options: Any) -> Any:
        """Cancel these tasks, and any sent with their ids within a day. `terminate` also stops running ones."""
        ids = [str(each) for each in maybe_list(task_id) or ()]
        core, backend = self.app.duly.core, self.app.backend
        self._remember(revocation_keys(ids, {}))
        found = core.client.run(together(_revoke(core, id, terminate) for id in ids))
        for id, is_running in zip(ids, found, strict=True):
            if not is_running and backend.get_state(id) in _NOT_STARTED:
                backend.mark_as_revoked(id, "revoked")
        return _reply(options, f"tasks {ids} flagged as revoked")

    def revoke_by_stamped_headers(
        self, headers: Any, destination: Any = None, terminate: bool = False, *args: Any, **options: Any
    ) -> Any:
        """Keep tasks with these stamps from starting, for a day."""
        if terminate:
            raise InvalidOption("duly cannot find running tasks by their stamps. Terminate them by their ids.")
        self._remember(revocation_keys([], headers))
        return _reply(options, f"headers {headers} flagged as revoked, but not terminated")

    def purge(self, connection: Any = None) -> int:
        """Remove the jobs that are waiting in the app's queues, and return how many there were."""
        remove_all, queues = self.app.duly.inspect.remove_all, self.app.amqp.queues.consume_from
        return sum(remove_all(queue=queue, state=state) for queue in queues for state in ("scheduled", "held", "ready"))

    discard_all = purge

    def broadcast(
        self, command: str, arguments: Any = None, destination: Any = None, *args: Any, **options: Any
    ) -> Any:
        if command != "ping":
            raise DulyError(
                f"duly's workers take no remote commands, such as {command!r}. Use app.duly.workers(), app.duly.jobs() "
                "and app.duly.pause(), or the `duly` command."
            )
        names = sorted({f"celery@{worker.host}" for worker in self.app.duly.workers()})
        return [{name: {"ok": "pong"}} for name in names if not destination or name in maybe_list(destination)]

    def _remember(self, keys: list[str]) -> None:
        def put() -> Procedure[None]:
            yield Request([Put(key, b"", expires=_REVOKED_FOR) for key in keys])

        self.app.duly.core.client.run(put())


def key_for(name: str | bytes) -> str:
    """Return a record's key, with no spaces, for any text that a program has chosen."""
    key = quote(name, safe=":", errors="surrogatepass") if isinstance(name, str) else quote(name, safe=":")
    return "celery:" + (key if len(key) <= _LONGEST_KEY else sha256(key.encode()).hexdigest())


def revocation_keys(ids: Iterable[str], stamps: Mapping[str, Any]) -> list[str]:
    """Return the keys of the records that say that tasks with these ids or stamps are revoked."""
    values = [f"stamp:{name}={each!r}" for name, given in stamps.items() for each in maybe_list(given) or ()]
    return list({key_for(f"revoked:{each}") for each in (*(f"id:{id}" for id in ids), *values)})


def unfinished_jobs(task_id: str) -> Procedure[list[str]]:
    """Return the ids of the unfinished jobs that have a Celery task's id. There is seldom more than one."""
    try:
        label = checks.name("task_id", str(task_id))
    except InvalidOption:  # no job can have it
        return []
    hits = yield from read(
        SearchTag("label", label, None, SearchFilter(), _MOST_JOBS_WITH_AN_ID, _MOST_JOBS_WITH_AN_ID)
    )
    return [hit.id for hit in hits if hit.fits and hit.state not in FINISHED]


def _revoke(core: Core, task_id: str, terminate: bool) -> Procedure[bool]:
    """Revoke a task's jobs, and return whether a worker has one."""

    def plan(job: Row, notes: Notes) -> Change | None:
        if job.state in FINISHED or NOTE not in notes.features:
            return None
        notes.features[NOTE]["revoked"] = "terminate" if terminate else "unless started"
        # Only the worker that has claimed a job knows whether it has started.
        return rewrite_notes(job, notes) if job.state == "running" and not terminate else plan_cancel(core, job, notes)

    is_running = False
    for id in (yield from unfinished_jobs(task_id)):
        if job := (yield from change_job(id, plan)):
            is_running |= job.state == "running"
            core.ports.count_cancelled([] if job.state == "running" else [job])
    return is_running


def _reply(options: Mapping[str, Any], text: str) -> Any:
    return [{"duly": {"ok": text}}] if options.get("reply") else None
