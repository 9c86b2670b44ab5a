"""`Celery` is Celery's own app, with duly in place of its broker, its result backend and its worker."""

import threading
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

import celery
from celery.app.amqp import AMQP

from duly.app import App
from duly.client.extend.ports import WorkerDefaults
from duly.contrib.celery import chords, schedules, settings, transport
from duly.contrib.celery.backend import Backend
from duly.contrib.celery.control import Control
from duly.contrib.celery.endings import Endings
from duly.contrib.celery.sender import IS_EXPOSED, Sender
from duly.contrib.celery.tasks import Tasks
from duly.contrib.celery.worker import Worker
from duly.model.clock import to_datetime
from duly.model.errors import InvalidOption

_TASK_ID_POSITION = 4  # among the arguments of `send_task`, after the name


class _AMQP(AMQP):
    """Celery's maker of messages, with duly's producer."""

    Producer = transport.Producer

    @property
    def producer_pool(self) -> Any:
        pool = super().producer_pool
        pool.Producer = transport.Producer
        return pool

    publisher_pool = producer_pool


class Celery(celery.Celery):
    """A Celery app that runs on duly. `broker` is the URL of a store, and `duly worker` runs its tasks.

    The setting `duly` takes a dict of `duly.App`'s options, such as `{"namespace": "shop"}`, or an app to use.
    """

    amqp_cls = _AMQP
    control_cls = Control

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._duly: App | None = None
        self._duly_lock = threading.RLock()
        self._is_loaded = False
        super().__init__(*arguments, **options)
        schedules.keep_beat_from_repeating(self)

    @property
    def duly(self) -> App:
        """The duly app underneath. It is made at first use, so configure the Celery app before that."""
        if self._duly is None:
            self.conf.finalize()  # this runs the program's own code, which may come back here
            with self._duly_lock:
                self._duly = self._duly or self._install(settings.open_app(self))
        return self._duly

    @property
    def duly_tasks(self) -> Tasks:
        _ = self.duly
        return self._duly_tasks

    @property
    def duly_sender(self) -> Sender:
        _ = self.duly
        return self._duly_sender

    def __duly_app__(self) -> App:
        """Return the duly app with all its tasks and schedules, importing their modules as Celery's worker does."""
        self.loader.init_worker()
        self.finalize()
        app = self.duly
        if self.conf.broker_write_url != self._opened_url:
            raise InvalidOption("broker_url has changed since app.duly was first used. Configure the app before that.")
        for name in list(self.tasks):
            self.duly_tasks.find(name)
        if not self._is_loaded:
            schedules.declare(self, app)
            self._is_loaded = True
        return app

    def _install(self, app: App) -> App:
        core, self._opened_url = app.core, self.conf.broker_write_url
        self._duly_tasks = tasks = Tasks(self, core)
        self._duly_sender = Sender(self, core)
        Endings(self, core)
        chords.install(self, core)
        worker, find_other = Worker(self, core, tasks.hostname), core.ports.find_task
        app.lifespan(worker.lifespan)
        core.ports.around_supervisor = worker.around_supervisor
        core.ports.worker_defaults = self._worker_defaults
        core.ports.find_task = lambda name: tasks.find(name) or (find_other(name) if find_other else None)
        core.hooks.on_worker.insert(0, self._load)
        core.hooks.on_worker.append(lambda: worker.send_heartbeat)
        return app

    def _load(self) -> None:
        self.__duly_app__()

    def _worker_defaults(self) -> WorkerDefaults:
        return settings.worker_defaults(self, self.__duly_app__().core)

    # The methods below replace Celery's.

    def send_task(self, name: str, *arguments: Any, **options: Any) -> Any:
        """Send a task by its name. If a unique key turns it away, return the result of the task that has the key."""
        if options.get("task_id") or len(arguments) > _TASK_ID_POSITION:
            options[IS_EXPOSED] = True
        result = super().send_task(name, *arguments, **options)
        result.id = self.duly_sender.owners.pop(str(result.id), result.id)
        return result

    def producer_or_acquire(self, producer: Any = None) -> AbstractContextManager[Any]:
        return nullcontext(producer or self._shared_producer)

    default_producer = producer_or_acquire

    @cached_property
    def _shared_producer(self) -> transport.Producer:
        return transport.shared_producer(self)

    def _connection(self, *arguments: Any, **options: Any) -> transport.Connection:
        return transport.connect(self)

    def _get_backend(self) -> Any:
        backend = Backend(app=self) if settings.uses_own_backend(self) else super()._get_backend()
        chords.Chords(backend)
        return backend

    def now(self) -> datetime:
        """Return the time in the app's zone. Under `app.duly.testing()`, that is the test's time."""
        clock = self._duly and self._duly.core.client.test_clock
        return to_datetime(clock()).astimezone(self.timezone) if clock else super().now()

    def Worker(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InvalidOption("this app runs on duly. Start a worker with `duly worker MODULE:NAME`.")

    WorkController = Worker

    def close(self) -> None:
        super().close()
        if self._duly:
            self._duly.close()
