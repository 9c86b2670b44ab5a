"""Fetches Celery's tests, runs them on each target, and compares duly's outcomes with Celery's."""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from support.servers import HOST, PostgresServer, RedisServer

HERE = Path(__file__).parent
FILES = ("t/integration/test_canvas.py", "t/integration/test_tasks.py")
TARGETS = ("celery", "sqlite", "redis", "postgres")


def fetch(folder):
    """Return the unpacked source of the Celery that is installed."""
    source = folder / f"celery-{version('celery')}"
    if not source.exists():
        download = ["download", "--quiet", "--no-binary", "celery", "--no-deps", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", *download, f"celery=={version('celery')}"], check=True)
        with tarfile.open(f"{source}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
    return source


def run_part(source, target, part, options):
    """Run one part of the tests, with servers of its own. Return each test's outcome."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis = stack.enter_context(RedisServer())  # the tests' own tasks count in it, whatever the target
        broker = stack.enter_context(PostgresServer()).url if target == "postgres" else redis.url
        environment = {
            "TEST_BROKER": f"sqlite:///{folder}/jobs.db" if target == "sqlite" else broker,
            "TEST_BACKEND": redis.url,
            "REDIS_HOST": HOST,
            "REDIS_PORT": str(redis.port),
            "WORKER_LOGLEVEL": "INFO",
            "PYTHONPATH": str(HERE.parent),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        plugins = ["celery.contrib.pytest", "pytest_timeout", "pytest_rerunfailures", "celery_suite.plugin"]
        command = [sys.executable, "-m", "pytest", *FILES, "-v", "-k", options.k, "-p", "no:cacheprovider"]
        command += [f"--target={target}", f"--part={part}/{options.parts}", f"--outcomes={folder}/outcomes.json"]
        with open(source.with_name(f"{source.name}-{target}-{part}.log"), "w") as log:
            command += [f"-p{name}" for name in plugins]
            subprocess.run(command, cwd=source, env=os.environ | environment, stdout=log, stderr=log)
        return json.loads((folder / "outcomes.json").read_text())


def run(source, target, options):
    with ThreadPoolExecutor(options.parts) as pool:  # the tests mostly wait
        parts = pool.map(lambda part: run_part(source, target, part, options), range(options.parts))
        return {test: outcome for outcomes in parts for test, outcome in outcomes.items()}


def compare(target, outcomes, on_celery):
    """Print how duly did on the tests that pass on Celery, and return whether it passed all that it must."""
    expected = [test for test in outcomes if on_celery.get(test) == "passed"]
    excluded = [test for test in expected if outcomes[test] == "excluded"]
    failed = [test for test in expected if outcomes[test] not in ("passed", "excluded")]
    passed = len(expected) - len(excluded) - len(failed)
    print(f"{target}: of {len(expected)} that pass on Celery, {passed} pass and {len(excluded)} are excluded")
    for test in failed:
        print(f"  {outcomes[test]}: {test}")
    return bool(expected) and not failed


def main():
    parser = argparse.ArgumentParser(prog="scripts/celery-suite", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"some of {', '.join(TARGETS)}; by default, all")
    parser.add_argument("-k", default="", help="run only the tests that match, as in pytest")
    parser.add_argument("--parts", type=int, default=8, help="how many tests to run at once")
    parser.add_argument("--folder", type=Path, default=Path(".celery-suite"), help="for the source, logs and outcomes")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"there is no target {unknown.pop()}")
    source, targets = fetch(options.folder.resolve()), options.targets or TARGETS
    saved = source.with_name(f"{source.name}.json")
    on_celery = json.loads(saved.read_text()) if saved.exists() else {}
    if "celery" in targets or not on_celery:
        on_celery |= run(source, "celery", options)
        saved.write_text(json.dumps(on_celery, indent=1))
    print(f"Celery {version('celery')}: {list(on_celery.values()).count('passed')} of {len(on_celery)} pass")
    results = [compare(each, run(source, each, options), on_celery) for each in targets if each != "celery"]
    if not all(results):
        sys.exit(f"The logs are in {options.folder}.")


main()
