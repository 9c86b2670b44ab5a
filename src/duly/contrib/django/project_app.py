"""This module makes the project's one `duly.App`, and connects the rest of the Django integration to it."""

import logging
import threading
from contextlib import AbstractContextManager
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Final, cast

from django.conf import settings

from duly.app import App
from duly.client.extend.lifespan import Lifespan
from duly.contrib.django.atomic import AmbientAtomic
from duly.contrib.django.config import Config, read_config
from duly.contrib.django.core import ProjectCore
from duly.contrib.django.orm.connection_cleanup import clean_up_connections, prepare_connections
from duly.contrib.django.outbox.sweeper import sweep_while_working
from duly.contrib.django.requirements import why_no_django_tasks

if TYPE_CHECKING:
    from duly.contrib.django.testing.jobs import ProjectJobs

TARGET: Final = "duly.contrib.django.project:app"

_lock: Final = threading.RLock()
_made: "list[ProjectApp]" = []


class ProjectApp(App):
    """A `duly.App` whose jobs follow `atomic()`, and whose workers also run the tasks of `django.tasks`."""

    _core_type = ProjectCore
    core: ProjectCore

    def __init__(self, config: Config) -> None:
        super().__init__("sqlite:///never-opened", **config.app_options)  # `use_settings` chooses the real store
        core, hooks = self.core, self.core.hooks
        core.use_settings(config, core.client.namespace)
        self.config = config
        if not why_no_django_tasks():
            from duly.contrib.django.django_tasks.registry import DjangoTasks

            self.django_tasks = DjangoTasks(core, config)
        core.ports.ambient, core.ports.import_target = AmbientAtomic(core), TARGET
        hooks.middleware.insert(0, clean_up_connections)
        hooks.on_worker += [_prevent_double_logging, partial(prepare_connections, core)]
        hooks.lifespans.append(Lifespan(partial(sweep_while_working, core), "the outbox's sweeper"))
        self.schedules.default_tz = settings.TIME_ZONE or "UTC"

    def testing(
        self, url: str | None = None, *, now: datetime | None = None, raises: bool = False
    ) -> "AbstractContextManager[ProjectJobs]":
        """As `App.testing`. Handlers share the test's database connection, and so see its rows."""
        from duly.contrib.django.testing.jobs import ProjectJobs
        from duly.testing import testing

        make_jobs = partial(ProjectJobs, None if why_no_django_tasks() else self.django_tasks)
        return cast("AbstractContextManager[ProjectJobs]", testing(self.core, url, now, raises, make_jobs))


def _prevent_double_logging() -> None:
    """Removes Django's console handler. With DEBUG on, the worker's root handler would print each record again."""
    if settings.DEBUG and not settings.LOGGING and logging.root.handlers:
        log = logging.getLogger("django")
        log.handlers = [handler for handler in log.handlers if handler.name != "console"]


def project_app() -> ProjectApp:
    """Returns the project's app, which the first call makes from the settings."""
    if not _made:
        with _lock:
            if not _made:
                _made.append(ProjectApp(read_config()))
    return _made[0]
