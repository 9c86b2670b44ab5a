"""What mypy and pyright, both strict and with no plugin, make of uses.py and django_uses.py."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

USES = "uses.py"
NEEDS_DJANGO = pytest.mark.skipif(sys.version_info < (3, 12), reason="Django 6 needs Python 3.12 or later")


def run(folder, *command):
    return subprocess.run([sys.executable, "-m", *command, USES], cwd=folder, capture_output=True, text=True).stdout


def mypy(folder):
    printed = run(folder, "mypy", "--strict", "--follow-imports=silent", "--output=json")
    found = map(json.loads, printed.splitlines())
    return {each["line"]: each["message"] for each in found if each["severity"] == "error"}


def pyright(folder):
    if not shutil.which("node"):
        pytest.skip("pyright needs Node.js")
    (folder / "pyrightconfig.json").write_text('{"typeCheckingMode": "strict"}')
    found = json.loads(run(folder, "pyright", "--pythonpath", sys.executable, "--outputjson"))["generalDiagnostics"]
    return {each["range"]["start"]["line"] + 1: each["message"] for each in found if each["severity"] == "error"}


@pytest.mark.slow
@pytest.mark.parametrize("checker", [mypy, pyright])
@pytest.mark.parametrize("name", [USES, pytest.param("django_uses.py", marks=NEEDS_DJANGO)])
def test_each_wrong_use_is_caught_and_each_right_one_passes(checker, name, tmp_path):
    uses = shutil.copy(Path(__file__).with_name(name), tmp_path / USES)
    lines = dict(enumerate(uses.read_text().splitlines(), 1))
    wrong = {number for number, line in lines.items() if line.endswith("# wrong")}
    errors = checker(tmp_path)
    assert {lines[number]: errors[number] for number in errors.keys() - wrong} == {}
    assert [lines[number] for number in wrong - errors.keys()] == []
