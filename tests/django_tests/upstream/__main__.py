"""Runs the `tests/tasks` of the installed version of Django against duly's backend, on each store.

The tests come from Django's source package, and run unchanged. `exclusions.py` lists those that do not apply.
"""

import argparse
import os
import subprocess
import sys
import tarfile
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import django

from support.servers import SERVERS

STORES = ["sqlite", *SERVERS]


def fetch_tests(folder):
    """Unpacks Django's tests in `folder`, and returns the folder that has the package `tasks`."""
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--dest", folder]
    subprocess.run([*pip, "--no-deps", "--no-binary", "django", f"django=={django.__version__}"], check=True)
    (package,) = folder.glob("*.tar.gz")
    with tarfile.open(package) as archive:
        archive.extractall(folder, [each for each in archive if "/tests/tasks/" in each.name], filter="data")
    (tests,) = folder.glob("*/tests")
    return tests


def passes_on(store, tests):
    """Runs the tests in a new process, since Django can be set up only once."""
    with SERVERS.get(store, nullcontext)() as server, TemporaryDirectory() as folder:
        print(f"\nDjango {django.__version__} on {store}", flush=True)
        command = [sys.executable, "-m", "django_tests.upstream.runner", server.url if server else ""]
        path = os.pathsep.join(map(str, [Path(__file__).resolve().parents[2], tests]))
        return subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}).returncode == 0


def main():
    parser = argparse.ArgumentParser("scripts/django-suite", description=__doc__)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES)
    stores = parser.parse_args().stores
    if django.VERSION < (6,):
        parser.error(f"Django {django.__version__} has no tests/tasks. Set $PYTHON to 3.12 or later, and a new $VENV.")
    with TemporaryDirectory() as folder:
        tests = fetch_tests(Path(folder))
        failed = [store for store in stores if not passes_on(store, tests)]
    sys.exit(f"\nFailed on {', '.join(failed)}." if failed else 0)


main()
