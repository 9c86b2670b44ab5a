"""Fixtures for a Django project.

Django can be set up only once in a process, so each test runs a copy of examples/django_shop in its own processes.
"""

import os
import shutil
import sys
from pathlib import Path
from textwrap import dedent
from urllib.parse import urlsplit

import pytest

from support.django_versions import for_installed_django
from support.postgres import Database
from support.processes import Project

EXAMPLE = Path(__file__).parents[2] / "examples" / "django_shop"
collect_ignore = ["project", "upstream"]


class Shop(Project):
    """A copy of the example project, with the modules of ./project added."""

    def __init__(self, folder):
        super().__init__(folder, None, None)
        for source in (EXAMPLE, Path(__file__).with_name("project")):
            shutil.copytree(source, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("db.sqlite3*"))
        for path in folder.rglob("*.py"):
            path.write_text(for_installed_django(path.read_text()))
        self.configure()

    def configure(self, *lines):
        self.write("probe_settings", "\n".join(["from probe.settings import *", *lines]))

    def start(self, *command, env=None):
        return super().start(*command, env={"DJANGO_SETTINGS_MODULE": "probe_settings"} | (env or {}))

    def manage(self, *arguments):
        return self.start(sys.executable, "manage.py", *arguments)

    def run(self, *arguments, code=0, env=None):
        """Runs Python to its end, and returns what it printed."""
        process = self.start(sys.executable, *arguments, env=env)
        assert process.wait(90) == code, process.log
        return process.log

    def migrate(self):
        """Migrates both of the project's databases."""
        self.shell("""
            from django.core.management import call_command
            call_command("migrate", verbosity=0)
            call_command("migrate", "duly", database="other", verbosity=0)
        """)

    def shell(self, source, code=0):
        return self.run("manage.py", "shell", "-v", 0, "-c", for_installed_django(dedent(source)), code=code)

    def pytest(self, *arguments):
        plain = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return self.run("-m", "pytest", "-q", "--tb=short", "-c", os.devnull, "--rootdir=.", *arguments, env=plain)


@pytest.fixture
def shop(tmp_path):
    with Shop(tmp_path) as shop:
        yield shop


@pytest.fixture
def on_postgres(postgres_server, namespace):
    """A line of settings that puts the project in a new database."""
    url = urlsplit(Database(postgres_server, namespace).create())
    database = {"NAME": url.path[1:], "USER": url.username, "HOST": url.hostname, "PORT": url.port, "OPTIONS": {}}
    return f"DATABASES['default'] = {database | {'ENGINE': 'django.db.backends.postgresql'}!r}"
