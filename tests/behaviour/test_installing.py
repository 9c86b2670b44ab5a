"""The package works as users get it: without its checkout, and with only the dependencies that it declares."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--quiet"]
JOBS = """
import duly
app = duly.App()

@app.task
def add(a: int, b: int) -> int:
    return a + b
"""


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_package_runs_a_job(tmp_path, monkeypatch, source):
    for variable in ("DULY_URL", "PYTHONPATH", "GIT_DIR", "GIT_INDEX_FILE"):
        monkeypatch.delenv(variable, raising=False)
    shutil.copytree(ROOT / "src", (copy := tmp_path / "copy") / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        run(copy, *UV, "build", "--wheel", "--out-dir", tmp_path)
        [package] = tmp_path.glob("*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        for command in (["init"], ["add", "."], [*identity, "commit", "--message", "Copy"]):
            run(copy, "git", *command)
        package = f"git+{copy.as_uri()}"
    python = tmp_path / "venv/bin/python"
    run(tmp_path, *UV, "venv", "--python", sys.executable, "venv")
    run(tmp_path, *UV, "pip", "install", "--python", python, package)
    shutil.rmtree(copy)

    (tmp_path / "jobs.py").write_text(JOBS)
    id = run(tmp_path, python, "-c", "from jobs import add; print(add.enqueue(1, 2).id)")
    run(tmp_path, "venv/bin/duly", "worker", "jobs:app", "--burst")
    assert run(tmp_path, python, "-c", f"from jobs import add; print(add.handle({id!r}).result(0))") == "3"
    assert list(tmp_path.glob("venv/lib/*/site-packages/duly/py.typed"))
    for url, extra in [("redis://localhost", "redis"), ("postgresql://localhost", "postgres")]:
        program = f"import duly\ntry: duly.App({url!r})\nexcept duly.InvalidOption as error: print(error)"
        assert f"Install duly[{extra}]" in run(tmp_path, python, "-c", program)
