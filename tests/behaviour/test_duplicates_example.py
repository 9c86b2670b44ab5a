"""`examples/duplicates.py` finds the equal files in a folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "files" / "inner").mkdir(parents=True)
    return tmp_path / "files"


@pytest.fixture
def run(tmp_path):
    def run(*arguments, command=(sys.executable, ROOT / "examples" / "duplicates.py")):
        (scratch := tmp_path / "scratch ?%41").mkdir()
        environment = os.environ | {"TMPDIR": str(scratch), "DULY_URL": "not to be used"}
        done = subprocess.run([*command, *arguments], cwd=scratch, env=environment, capture_output=True, text=True)
        assert os.listdir(scratch) == []
        return done

    return run


def test_it_lists_equal_files_and_passes_over_links_pipes_and_empty_files(run, folder):
    for name in (b"plain", b"inner/caf\xc3\xa9 1", b"inner/line\nbreak", b"inner/not\xfftext"):
        (folder / os.fsdecode(name)).write_text("same")
    for name, text in {"big1": "x" * 2000, "big2": "x" * 2000, "lone": "sane", "empty1": "", "empty2": ""}.items():
        (folder / name).write_text(text)
    for name, target in {"link": "lone", "broken": "nowhere", "circle": "."}.items():
        (folder / name).symlink_to(target)
    (folder / "twin").hardlink_to(folder / "lone")
    os.mkfifo(folder / "pipe")
    done = run(folder)
    assert done.stdout.strip().splitlines() == [
        *("2 copies of 2,000 bytes", "  big1", "  big2", ""),
        *("4 copies of 4 bytes", "  plain", "  inner/café 1", r"  'inner/line\nbreak'", r"  'inner/not\xfftext'", ""),
        f"{folder}: files: 7, sets of duplicates: 2, bytes to spare: 2,012",
    ]
    assert (done.returncode, done.stderr.splitlines()[-1]) == (0, "hashed 7 of 7")


def test_it_reports_what_it_cannot_read_and_goes_on(run, folder):
    for name in "abc":
        (folder / name).write_text("same")
    (folder / "c").chmod(0)
    (folder / "inner").chmod(0)
    command = [sys.executable, ROOT / "examples" / "duplicates.py"]
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root can read any file, and setpriv is not here to take that away")
        command = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", *command]
    done = run(folder, command=command)
    (folder / "inner").chmod(0o700)
    assert (done.returncode, "2 copies of 4 bytes" in done.stdout) == (0, True)
    assert [line for line in done.stderr.splitlines() if not line.startswith("hashed")] == [
        f"skipped {folder / name}: Permission denied" for name in ("inner", "c")
    ]


def test_an_empty_folder_has_no_duplicates(run, folder):
    assert "files: 0, sets of duplicates: 0" in run(folder).stdout


def test_a_missing_folder_is_named(run):
    done = run("missing")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (2, "duplicates.py: error: missing is not a folder")


def test_by_default_it_reads_the_standard_library(run):
    done = run()
    assert (done.returncode, "site-packages" in done.stdout) == (0, False)
    assert int(done.stderr.split()[-1].replace(",", "")) > 300
