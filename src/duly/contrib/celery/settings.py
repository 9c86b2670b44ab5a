"""Reads a Celery app's settings: which store it uses, how its workers run, and which settings duly cannot honour."""

import re
from collections.abc import Mapping
from tempfile import TemporaryDirectory
from typing import Any, Final
from urllib.parse import quote, urlencode
from weakref import finalize

from celery.app.defaults import DEFAULTS
from kombu.common import Broadcast
from kombu.transport import TRANSPORT_ALIASES

from duly.app import App
from duly.client import checks
from duly.client.core import Core
from duly.client.extend.ports import WorkerDefaults
from duly.model.errors import InvalidOption
from duly.worker.supervisor.resources import allowed_cores

_UNTIL_DONE: Final = 365 * 24 * 3600.0  # Celery's warm shutdown waits for running tasks
_OTHER_BROKERS: Final = {name.lower() for name in TRANSPORT_ALIASES} - {"redis", "rediss", "sentinel", "memory"}
_LOGIN: Final = ("username", "password")
_READ: Final = ("master_name", "sentinel_kwargs", "global_keyprefix")
_IN_THE_URL: Final = "Put the store's whole address in broker_url."

_REFUSED_FOR_THE_STORE: Final = {
    "task_protocol": "Remove it: only protocol 2 is supported.",
    **dict.fromkeys(("broker_transport", "broker_user", "broker_password", "broker_port", "broker_vhost"), _IN_THE_URL),
}
_REFUSED_FOR_WORKERS: Final = {
    "worker_direct": "Give each worker a queue of its own, with --queues.",
    "worker_consumer": "Remove it: duly's worker has no consumer to replace.",
}
_HONOURED: Final = re.compile(
    r"broker_(host|.*url|use_ssl|transport_options)|worker_(concurrency|pool|max_.*_per_child|disable_rate_limits|deduplicate_successful_tasks"
    r"|hijack_root_logger|redirect_stdouts.*|(task_)?log_.*)"
)
_OF_BROKER_OR_WORKER: Final = re.compile(r"(broker|worker|event|control)_.*|task_(send_sent_event|acks_on_.*timeout)")
_SET_BY_CELERY: Final = {
    "name": "name",
    "queue": "queue",
    "priority": "priority",
    "retry": "autoretry_for",
    "timeout": "time_limit",
    "on_crash": "acks_late",
    "delay": "countdown",
    "at": "eta",
    "label": "task_id",
}


def open_app(celery: Any) -> App:
    """Return the duly app for a Celery app: on its broker's URL, with the options in its `duly` setting."""
    conf = celery.conf
    _refuse_any(conf, _REFUSED_FOR_THE_STORE)
    if isinstance(options := conf.get("duly") or {}, App):
        return options
    if not isinstance(options, Mapping):
        raise InvalidOption(
            f"the setting duly must be a duly.App or a dict of its options; got {checks.kind_of(options)}."
        )
    transport_options = conf.broker_transport_options or {}
    if transport_options.get("global_keyprefix") and "namespace" not in options:
        raise _refusal("global_keyprefix", 'To keep apps apart, give each its own duly={"namespace": ...}.')
    if conf.broker_read_url != conf.broker_write_url:
        raise _refusal("broker_read_url and broker_write_url", _IN_THE_URL)
    return App(_store_url(celery, conf.broker_write_url), **options)


def uses_own_backend(celery: Any) -> bool:
    """Return whether results go in duly's store: the app names no backend, or one that is its broker."""
    named = celery.backend_cls or celery.conf.result_backend
    return not named or named == celery.conf.broker_url or (isinstance(named, str) and named.split(":")[0] == "rpc")


def check_own_options(given: object) -> dict[str, Any]:
    """Check what a task or a call has under `duly=`, as far as duly's own checks do not."""
    if not isinstance(given, Mapping):
        raise InvalidOption(f"duly= takes a dict of duly's options; got {checks.kind_of(given)}.")
    for name in given.keys() & _SET_BY_CELERY.keys():
        raise InvalidOption(f"duly= cannot have {name!r}. Use Celery's {_SET_BY_CELERY[name]}= for that.")
    for name in given.keys() & {"version", "min_version", "remote"}:
        raise InvalidOption(f"duly= cannot have {name!r}, which only a task of app.duly can use.")
    return dict(given)


def _check_for_workers(celery: Any) -> None:
    """Raise for a setting that a worker cannot honour, and without which the program would do something else."""
    _refuse_any(celery.conf, _REFUSED_FOR_WORKERS)
    if any(isinstance(queue, Broadcast) for queue in celery.amqp.queues.values()):
        raise _refusal("a Broadcast queue in task_queues", "A job goes to one worker. Give each a queue of its own.")
    if celery.steps["consumer"]:
        raise _refusal("a consumer bootstep", "Run that consumer as a program of its own.")


def ignored_settings(celery: Any) -> list[str]:
    """Return the settings that the program has changed, and that have no effect on duly."""
    conf = celery.conf
    names = [
        name for name in sorted(DEFAULTS) if _OF_BROKER_OR_WORKER.fullmatch(name) and not _HONOURED.fullmatch(name)
    ]
    ignored = [name for name in names if _is_changed(conf, name)]
    ignored += [f"the transport option {name}" for name in conf.broker_transport_options or () if name not in _READ]
    if conf.broker_url and isinstance(conf.get("duly"), App):
        ignored.append("broker_url (the app in the setting duly has its own store)")
    if pool_of(celery) not in ("prefork", "solo", "thread"):
        ignored.append("worker_pool (jobs run on threads, which are greenlets if the program has patched them)")
    return ignored + ["worker bootsteps"] * bool(celery.steps["worker"])


def pool_of(celery: Any) -> str:
    pool = celery.conf.worker_pool
    name = (pool if isinstance(pool, str) else pool.__module__).partition(":")[0].rpartition(".")[2]
    return {"processes": "prefork", "threads": "thread"}.get(name, name)


def worker_defaults(celery: Any, core: Core) -> WorkerDefaults:
    """Return the options with which `duly worker` runs jobs as `celery worker` would."""
    _check_for_workers(celery)
    conf, pool = celery.conf, pool_of(celery)
    count = _whole_number(conf, "worker_concurrency") or allowed_cores()
    kilobytes = _whole_number(conf, "worker_max_memory_per_child")
    native = [each for name, each in core.tasks.items() if name not in celery.tasks and not name.startswith("celery.")]
    queues = {*celery.amqp.queues.consume_from, *(each.options.queue for each in native)}
    return WorkerDefaults(
        queues=sorted(queues) if conf.task_queues else None,
        concurrency=1 if pool in ("prefork", "solo") else count,
        grace=_UNTIL_DONE,
        processes=str(count if pool == "prefork" else 1),
        max_memory=f"{kilobytes}K" if kilobytes else None,
        max_jobs=_whole_number(conf, "worker_max_tasks_per_child"),
        main_thread=True,
    )


def _store_url(celery: Any, url: object) -> str | None:
    if url is None:
        return None
    if not isinstance(url, str):
        raise InvalidOption(f"broker_url must be one URL; got {checks.kind_of(url)}.")
    scheme = re.split("[+:]", url.strip().lower())[0]
    if scheme in _OTHER_BROKERS:
        raise InvalidOption(
            f"duly keeps jobs in a database, and cannot use the broker {scheme}://. Set broker_url to a URL such as "
            "redis://localhost:6379/0, postgresql://localhost/shop or sqlite:///jobs.db."
        )
    if scheme == "memory":  # a test's broker, which lasts as long as the app
        finalize(celery, (folder := TemporaryDirectory(prefix="duly-")).cleanup)
        return f"sqlite:///{quote(folder.name)}/jobs.db?synchronous=normal"
    if parameters := _redis_parameters(celery.conf):
        if not scheme.startswith(("redis", "sentinel", "valkey")):
            raise _refusal("broker_use_ssl or master_name with this store", _IN_THE_URL)
        return f"{url}{'&' if '?' in url else '?'}{urlencode(parameters, quote_via=quote)}"
    return url


def _redis_parameters(conf: Any) -> dict[str, Any]:
    """Return the settings for TLS and Sentinel that Celery takes beside a URL, and duly takes in it."""
    options, tls = conf.broker_transport_options or {}, conf.broker_use_ssl
    parameters = {"master_name": options.get("master_name"), "ssl": "true" if tls else None}
    parameters |= {f"sentinel_{name}": (options.get("sentinel_kwargs") or {}).get(name) for name in _LOGIN}
    parameters |= tls if isinstance(tls, Mapping) else {}
    if isinstance(mode := parameters.get("ssl_cert_reqs"), int):
        parameters["ssl_cert_reqs"] = ("none", "optional", "required")[mode]
    return {name: value for name, value in parameters.items() if value is not None}


def _whole_number(conf: Any, name: str) -> int | None:
    """Return a setting's number. It may be text, as from the environment."""
    if (value := conf.get(name)) in (None, 0, "0", "", "auto"):
        return None
    return checks.integer(name, int(value) if isinstance(value, str) and value.strip().isdecimal() else value, 1)


def _is_changed(conf: Any, name: str) -> bool:
    return bool((conf.get(name) or None) != (DEFAULTS[name] or None))


def _refuse_any(conf: Any, advice: Mapping[str, str]) -> None:
    for name in advice:
        if _is_changed(conf, name):
            raise _refusal(f"the setting {name}", advice[name])


def _refusal(what: str, advice: str) -> InvalidOption:
    return InvalidOption(f"duly cannot honour {what}, and ignoring it would change what the program does. {advice}")
