import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

_AT_ONCE = 25


def simulate(*options):
    """In a process of its own, since it replaces duly's threads and needs a fixed order of sets."""
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-m", "simulation", *map(str, options)]
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 200, _AT_ONCE))
def test_every_promise_holds(first):
    ran = simulate("--first", first, "--seeds", _AT_ONCE)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert all(
        counted in ran.stdout
        for counted in (f"{_AT_ONCE} seeds", "standby_claims", "kills", "lost replies", "pauses past")
    )


@pytest.mark.slow
@pytest.mark.stores("redis", "postgres")
def test_every_promise_holds_on_a_server(url):
    ran = simulate("--first", 1000, "--seeds", 8, "--url", url)
    assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.mark.slow
def test_every_promise_of_pipelines_holds(url):
    options = ("--seeds", 20) if url.startswith("sqlite") else ("--first", 1000, "--seeds", 4, "--url", url)
    ran = simulate("--pipelines", *options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    seen = "group members", "paused limits", "items read", "pipelines", "item outcomes", "kills", "lost replies"
    assert not url.startswith("sqlite") or all(counted in ran.stdout for counted in seen)


@pytest.mark.slow
def test_a_seed_replays_in_another_process():
    once, again, other = (simulate("--first", first, "--seeds", 2).stdout.split()[-1] for first in (7, 7, 9))
    assert once == again != other


@pytest.mark.slow
@pytest.mark.parametrize(
    ("guard", "broken"),
    [
        ("fencing", "no stale write"),
        ("recovery", "ends once"),
        ("keepers_claim", "[a-z ]+"),  # which promise breaks depends on the keeper
        ("permits", "limits|order"),
        ("handoff", "limits"),
        ("taking_a_key", "unique"),
        ("freeing_a_key", "nothing is left"),
        ("firings", "one job a firing"),
    ],
)
def test_a_broken_guard_is_caught(guard, broken):
    first = 250 if guard == "fencing" else 0  # few seeds need that guard, and the first is near here
    ran = simulate("--sabotage", guard, "--first", first, "--seeds", 300)
    assert ran.returncode == 1
    assert re.match(rf"seed \d+: ({broken}): ", ran.stdout)
    assert "Traceback" not in ran.stdout + ran.stderr


@pytest.mark.slow
def test_a_job_wakes_one_worker_and_no_wakeup_is_lost():
    ran = simulate("--wakeups", "--seeds", 30)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert all(episode in ran.stdout for episode in ("killed", "frozen", "full", "stopped", "lost", "burst", "unknown"))


@pytest.mark.parametrize("guard", ["polling", "passing_on"])
def test_a_lost_wakeup_is_caught(guard):
    ran = simulate("--wakeups", "--sabotage", guard, "--seeds", 30)
    assert ran.returncode == 1
    assert re.match(r"seed \d+: starts promptly: ", ran.stdout)
