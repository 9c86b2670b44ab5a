"""Declares the entries of `beat_schedule` as duly's schedules."""

import sys
from datetime import timedelta
from functools import partial
from typing import Any, Final

from celery import beat, schedules, signals
from celery.app.defaults import DEFAULTS
from celery.utils.functional import maybe_list
from kombu import serialization
from msgspec.structs import replace

from duly.app import App
from duly.client.extend.events import log
from duly.client.extend.plan import EnqueuePlan
from duly.client.extend.stages import Stage
from duly.client.tasks.call import Call, with_option
from duly.contrib.celery.messages import NOTE
from duly.model.clock import after, to_datetime
from duly.model.errors import InvalidOption
from duly.model.ids import created_at

_CLEANUP: Final = "celery.backend_cleanup"
_LINKS: Final = {"callbacks": "link", "errbacks": "link_error"}
_PER_FIRING: Final = ("expires", "countdown", "eta", "task_id")


def entries_of(celery: Any) -> dict[str, Any]:
    """Return the entries that duly fires. A program that names a `beat_scheduler` leaves them all to `celery beat`."""
    conf = celery.conf
    if conf.beat_scheduler != DEFAULTS["beat_scheduler"]:
        return {}
    entries = dict(conf.beat_schedule or {})
    if conf.result_expires and not celery.backend.supports_autoexpire:
        entries.setdefault(_CLEANUP, {"task": _CLEANUP, "schedule": schedules.crontab(minute=0, hour=4)})
    return entries


def declare(celery: Any, app: App) -> None:
    app.core.hooks.on_enqueue(partial(_skip_other_weekdays, celery), [NOTE], stage=Stage.PREPARE)
    for name, entry in entries_of(celery).items():
        try:
            _declare_entry(celery, app, name, entry)
        except InvalidOption as error:
            raise InvalidOption(
                f"duly cannot fire the entry {name!r} of beat_schedule: {error} To leave every entry to `celery beat`, "
                'set beat_scheduler="celery.beat.PersistentScheduler".'
            ) from None


def keep_beat_from_repeating(celery: Any) -> None:
    """Have `celery beat` skip the entries that duly's workers fire, or exit if its scheduler may have edited them."""

    def on_beat(sender: Any, **details: Any) -> None:
        if sender.app is celery and (names := entries_of(celery)):
            scheduler = type(sender.scheduler)
            if scheduler not in (beat.Scheduler, beat.PersistentScheduler) and celery.conf.beat_schedule:
                sys.exit(  # Celery would only log an exception
                    "duly's workers fire beat_schedule, and cannot see what --scheduler does to its entries. To leave "
                    f'them to beat, add the setting beat_scheduler="{scheduler.__module__}:{scheduler.__name__}".'
                )
            log.warning("duly's workers fire these entries, so beat skips them: %s", ", ".join(names))
            apply_entry = sender.scheduler.apply_entry
            sender.scheduler.apply_entry = lambda entry, **how: entry.name in names or apply_entry(entry, **how)

    celery.duly_on_beat = signals.beat_init.connect(on_beat)  # the signal holds it weakly


def _declare_entry(celery: Any, app: App, name: str, entry: dict[str, Any]) -> None:
    when, call = schedules.maybe_schedule(entry["schedule"], entry.get("relative", False)), _call_for(celery, entry)
    if type(when) is schedules.schedule and not when.relative:
        app.cron(call, every=when.run_every, name=name, overlap=True)
    elif type(when) is schedules.crontab and not when.nowfun:
        days, weekdays = _field(when.day_of_month, range(1, 32)), _field(when.day_of_week, range(7))
        if days != "*" and weekdays != "*":  # Celery needs both to match, where cron takes either
            call = with_option(call, NOTE, call.options.extra[NOTE] | {"weekdays": sorted(when.day_of_week)})
            weekdays = "*"
        times = _field(when.minute, range(60)), _field(when.hour, range(24))
        expression = " ".join([*times, days, _field(when.month_of_year, range(1, 13)), weekdays])
        app.cron(expression, call, tz=celery.timezone, name=name, overlap=True)
    else:
        raise InvalidOption("only a crontab with no nowfun, or an interval that is not relative, can be its schedule.")


def _call_for(celery: Any, entry: dict[str, Any]) -> Call[Any]:
    """Return the call that an entry makes. It must be the same in every process, so it has no id and no origin."""
    name, args, kwargs = entry["task"], tuple(entry.get("args") or ()), dict(entry.get("kwargs") or {})
    if (task := celery.tasks.get(name)) is None:
        raise InvalidOption(f"this app has no task named {name}.")
    if any(isinstance(value, beat.BeatLazyFunc) for value in (*args, *kwargs.values())):
        raise InvalidOption("it has an argument that is a BeatLazyFunc.")
    options = task._get_exec_options() | {"ignore_result": task.ignore_result} | dict(entry.get("options") or {})
    expires, countdown, *fixed = (options.pop(each, None) for each in _PER_FIRING)
    if any(fixed):
        raise InvalidOption("one eta or task_id cannot serve all of its firings.")
    options = celery.amqp.router.route(options, name, args, kwargs, task)
    links = {part: maybe_list(options.pop(option, None)) for part, option in _LINKS.items()}
    is_relative = isinstance(expires, int | float | timedelta)
    headers, _, body, _ = celery.amqp.as_task_v2(
        None, name, args, kwargs, **options | links | {"expires": None if is_relative else expires, "origin": "beat"}
    )
    del headers["id"], headers["root_id"]
    headers |= {**(options.get("headers") or {}), "celery_beat_task": True}
    content_type, encoding, data = serialization.dumps(body, options.get("serializer") or celery.conf.task_serializer)
    properties = {"priority": options.get("priority") or 0} | {k: options[k] for k in ("duly",) if k in options}
    form = {"content_type": content_type, "content_encoding": encoding}
    message = {"body": data, "headers": headers, "properties": properties, **form}
    sender, exchange, key = celery.duly_sender, options.get("exchange"), options.get("routing_key")
    route = (getattr(exchange, "name", exchange), key) if exchange and key else ("", options["queue"].name)
    queue, *others = sender.queues_for(*route)
    if others:
        raise InvalidOption("it is routed to more than one queue.")
    call: Call[Any] = sender.call_for(message, queue)
    if is_relative:
        seconds = expires.total_seconds() if isinstance(expires, timedelta) else expires
        call = with_option(call, NOTE, call.options.extra[NOTE] | {"lasts": seconds})
    return replace(call, options=replace(call.options, due=after(countdown or 0)))


def _field(chosen: set[int], every: range) -> str:
    """Return one field of a cron expression."""
    if chosen == set(every):
        return "*"
    steps = [step for step in range(2, len(every) // 2 + 1) if not every.start and chosen == set(every[::step])]
    return f"*/{steps[0]}" if steps and len(every) > 7 else ",".join(map(str, sorted(chosen)))


def _skip_other_weekdays(celery: Any, plan: EnqueuePlan) -> None:
    if weekdays := plan.call.options.extra[NOTE].get("weekdays"):
        firing = to_datetime(created_at(plan.job.id)).astimezone(celery.timezone)
        plan.vetoed = firing.isoweekday() % 7 not in weekdays
