"""Stores Celery's messages as jobs."""

from datetime import datetime
from functools import cached_property
from typing import Any, Final
from uuid import NAMESPACE_OID, uuid5

from celery.app.task import Context
from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu.transport.virtual.exchange import TopicExchange
from msgspec.structs import replace

from duly.client import checks
from duly.client.core import Core
from duly.client.enqueue.pipeline import build_job, enqueue, plan_job
from duly.client.enqueue.tenant_inheritance import current_tenant, with_tenant
from duly.client.extend.plan import EnqueuePlan
from duly.client.extend.stages import Stage
from duly.client.options import Options
from duly.client.tasks.call import Call, with_option
from duly.contrib.celery.commit import Commit, current_commit
from duly.contrib.celery.messages import NOTE, Note, read_body, write_body, write_envelope
from duly.contrib.celery.settings import check_own_options
from duly.model.errors import InvalidOption, InvalidValue
from duly.model.rows import MAX_PRIORITY
from duly.model.writes import Post

IS_EXPOSED: Final = "duly_is_exposed"
"""The property of a message whose id was known before it was sent, so that it may have been revoked already."""

_WRITES: Final = "celery writes"
_PLAIN: Final = Options()


class Sender:
    """Turns an app's messages into calls, and enqueues them."""

    def __init__(self, celery: Any, core: Core) -> None:
        self._celery = celery
        self._core = core
        self.owners: dict[str, str] = {}
        """For the id of a task that a unique key has just turned away, the id of the task that has the key."""
        core.hooks.on_enqueue(_add_note, [NOTE], stage=Stage.PREPARE)
        core.hooks.on_enqueue(_add_writes, [_WRITES])

    def send(self, message: dict[str, Any], exchange: str, routing_key: str) -> None:
        """Store a job in each queue that a message is routed to."""
        for queue in self.queues_for(exchange, routing_key):
            call, commit = self.call_for(message, queue), current_commit(self._core)
            if commit and (commit.take_retry(call, message["headers"].get("retries")) or defer(commit, call)):
                continue
            if commit and commit.with_next_job:
                call = with_option(call, _WRITES, commit.with_next_job)
            handle = self._core.client.run(enqueue(self._core, (call,)))[0]
            if not handle.created:
                self._turn_away(message, call, None if handle.vetoed else handle.id)
            elif commit:
                commit.with_next_job = []

    def call_for(self, message: dict[str, Any], queue: str) -> Call[Any]:
        """Return the call that stores a message in a queue. A message with no id gets one as it is stored."""
        core, headers, properties = self._core, message["headers"], message["properties"].copy()
        task = checks.name("a task's name", headers["task"])
        id = checks.name("task_id", str(headers["id"])) if "id" in headers else ""
        definition = core.tasks.get(task) or self._celery.duly_tasks.find(task)
        options = definition.options if definition else _PLAIN
        if (own := properties.pop("duly", None)) is not None:
            options = options.using(check_own_options(own), core.hooks.job_options, "apply_async(duly=...)")
        is_exposed = properties.pop(IS_EXPOSED, False) or headers.get("stamps")
        note: Note = {"envelope": write_envelope(id, task, headers, properties)}
        if is_exposed:
            note["is_exposed"] = True
        if len(body := write_body(message)) > core.max_size:
            raise InvalidValue(
                f"cannot enqueue {task}: its arguments take {len(body):,} bytes, over the limit of {core.max_size:,}. "
                'Store the data elsewhere and pass its address, or raise duly={"max_size": ...}.'
            )
        limit = (headers.get("timelimit") or (None,))[0]
        options = replace(
            options,
            queue=checks.name("queue", queue),
            priority=self._priority_of(properties["priority"]),
            due=checks.instant("eta", moment_of(self._celery, headers["eta"])) if headers.get("eta") else 0,
            timeout=checks.duration("time_limit", limit) if limit else None,
            label=id,
            extra=options.extra | {NOTE: note},
        )
        return Call(task, options, body, definition, core)

    def queues_for(self, exchange: str, routing_key: str) -> list[str]:
        """Return the queues that a broker would route a message to, by the bindings in `task_queues`."""
        if not exchange:
            return [routing_key]
        queues = [
            queue.name
            for queue in self._celery.amqp.queues.values()
            if any(_matches(binding, exchange, routing_key) for binding in (queue, *queue.bindings))
        ]
        if not queues:
            raise InvalidOption(
                f"no queue in task_queues is bound to the exchange {exchange!r} with the routing key {routing_key!r}, "
                "so the task would be lost. Add one, or route the task by its queue."
            )
        return queues

    def _priority_of(self, priority: Any) -> int:
        if not priority:
            return 0
        try:
            return max(-MAX_PRIORITY, min(self._priority_sign * int(priority), MAX_PRIORITY - 1))
        except (TypeError, ValueError):
            raise InvalidOption(f"priority must be a whole number; got {checks.kind_of(priority)}.") from None

    @cached_property
    def _priority_sign(self) -> int:
        """On Redis, Celery runs 0 first. On RabbitMQ it runs 0 last, and only if queues declare a maximum."""
        queues = self._celery.amqp.queues.values()
        has_maximum = any(each.max_priority or "x-max-priority" in (each.queue_arguments or ()) for each in queues)
        return 1 if has_maximum or self._celery.conf.task_queue_max_priority else -1

    def _turn_away(self, message: dict[str, Any], call: Call[Any], owner: str | None) -> None:
        """Mark a task that was not stored as revoked, so that neither its chord nor a caller waits for ever."""
        id, headers = call.options.label, message["headers"]
        job = self._celery.duly.get(owner) if owner else None
        if job and job.label == id:
            return
        payload = read_body(call.body, None)  # this process has just written it
        request = Context(headers, **(payload[2] if payload else {}))
        reason, is_stored = "duplicate" if owner else "vetoed", not headers.get("ignore_result")
        self._celery.backend.mark_as_revoked(id, reason, request=request, store_result=is_stored)
        if job and job.label:
            self.owners[id] = job.label


def defer(commit: Commit, call: Call[Any]) -> bool:
    """Add a new job to an open commit, and return whether that was possible. A unique key's guard rules it out."""
    if not commit.is_open:
        return False
    if tenant := current_tenant():
        (call,) = with_tenant([call], tenant)
    plan = plan_job(commit.core, call, build_job(commit.core, call))
    if plan.vetoed or not all(isinstance(write, Post) for write in plan.writes):
        return False
    commit.add(plan.change())
    return True


def moment_of(celery: Any, header: Any) -> datetime:
    """Return the time in a header such as `eta`, as Celery's worker reads it."""
    return maybe_make_aware(maybe_iso8601(header), celery.timezone)  # type: ignore[no-any-return]


def _matches(binding: Any, exchange: str, routing_key: str) -> bool:
    if binding.exchange is None or binding.exchange.name != exchange:
        return False
    if binding.exchange.type == "topic":
        topic = TopicExchange(None)
        return bool(topic._match(topic.key_to_pattern(binding.routing_key), routing_key))
    return bool(binding.exchange.type == "fanout" or binding.routing_key == routing_key)


def _add_note(plan: EnqueuePlan) -> None:
    plan.notes.features[NOTE] = plan.call.options.extra[NOTE].copy()
    plan.job.label = plan.job.label or str(uuid5(NAMESPACE_OID, plan.job.id))


def _add_writes(plan: EnqueuePlan) -> None:
    plan.writes += plan.call.options.extra[_WRITES]
