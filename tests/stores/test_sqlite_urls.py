"""SQLite URLs name the file that people expect, and a wrong one is refused with the fix."""

import os
import sqlite3

import pytest

import duly


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("DULY_URL", raising=False)


@pytest.mark.parametrize(
    ("url", "file"),
    [
        (None, "duly.db"),
        ("sqlite:///jobs.db", "jobs.db"),
        ("sqlite:///./jobs.db", "jobs.db"),
        ("sqlite:///{here}/jobs.db", "jobs.db"),
        ("sqlite:///~/jobs.db", "jobs.db"),
        ("  SQLite:///Jobs.db\n", "Jobs.db"),
        ('"sqlite:///jobs.db"', "jobs.db"),
        ("sqlite3:///jobs.db", "jobs.db"),
        ("sqlite+aiosqlite:///jobs.db", "jobs.db"),
        ("sqlite:///jobs.db?synchronous=NORMAL", "jobs.db"),
        ("sqlite:///my jobs #1 é 100%.db", "my jobs #1 é 100%.db"),
        ("sqlite:///my%20jobs%3F.db", "my jobs?.db"),
    ],
)
def test_a_url_as_people_write_it_names_the_file(tmp_path, url, file):
    with duly.App(url and url.format(here=tmp_path)) as app:
        app.send("work")
    assert sorted(os.listdir()) == [file, f"{file}-lock"]


@pytest.mark.parametrize(("variable", "file"), [("sqlite:///set.db", "set.db"), (" ", "duly.db")])
def test_the_environment_gives_the_default(monkeypatch, variable, file):
    monkeypatch.setenv("DULY_URL", variable)
    with duly.App() as app:
        app.send("work")
    assert os.path.exists(file)


def test_a_relative_path_is_fixed_when_the_app_is_made(tmp_path, monkeypatch):
    with duly.App("sqlite:///jobs.db") as app:
        os.mkdir("elsewhere")
        monkeypatch.chdir("elsewhere")
        app.send("work")
    assert (os.listdir(), (tmp_path / "jobs.db").exists()) == ([], True)


def test_a_link_and_its_target_share_one_lock():
    os.symlink("jobs.db", "link.db")
    with duly.App("sqlite:///link.db") as app:
        app.send("work")
    assert sorted(os.listdir()) == ["jobs.db", "jobs.db-lock", "link.db"]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("sqlite://", "must name a file"),
        ("sqlite:///:memory:", r"app\.testing\(\)"),
        ("sqlite://jobs.db", "this one has two"),
        ("sqlite:///jobs.db?timeout=5", "takes one parameter.*got timeout"),
        ("sqlite:///jobs.db?synchronous=off", "got synchronous=off"),
    ],
)
def test_a_wrong_url_is_refused_with_the_fix(url, message):
    with pytest.raises(duly.InvalidOption, match=message):
        duly.App(url)


def test_a_missing_folder_is_named():
    with duly.App("sqlite:///var/lib/jobs.db") as app, pytest.raises(duly.StoreError, match=r"not exist.*four"):
        app.send("work")


def test_a_file_that_is_no_database_is_left_as_it_is(tmp_path):
    (tmp_path / "notes.txt").write_text("my notes\n" * 100)
    with duly.App("sqlite:///notes.txt") as app, pytest.raises(duly.StoreError, match="not a database"):
        app.send("work")
    assert (tmp_path / "notes.txt").read_text() == "my notes\n" * 100


@pytest.mark.parametrize(("query", "level"), [("", 2), ("?synchronous=normal", 1)])
def test_commits_wait_for_the_disk_unless_the_url_says_otherwise(monkeypatch, query, level):
    opened, connect = [], sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: opened.append(connect(*a, **k)) or opened[-1])
    with duly.App(f"sqlite:///jobs.db{query}") as app:
        app.send("work")
        assert opened[0].execute("PRAGMA synchronous").fetchall() == [(level,)]
