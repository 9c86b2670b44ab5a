"""Checks the manual: its examples run, its walkthroughs work, and what it names exists."""

import inspect
import os
import pkgutil
import re
import signal
import subprocess
import sys
from functools import reduce
from pathlib import Path

import click
import pytest

import duly
from duly.cli import main
from support.django_versions import for_installed_django
from support.manual import PAGES, ROOT, fences, programs
from support.processes import Project
from support.waiting import wait_until

WALKTHROUGHS = ("tutorial", "django")
# Other programs' names, files and labels that look like duly's names.
NOT_NAMES = re.compile(
    r"app\.(py|send_task|config|wsgi_app|request_context)|duly\.(db|sql|mjs|E\d+|task|attempt|outcome|contrib\.django.*)"
    r"|duly\.(job|queue|view_job|change_job)"
)
on_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    """Give each test the environment of a reader who has activated a virtual environment."""
    for name in [name for name in os.environ if name.startswith(("DULY_", "DJANGO_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))


@pytest.mark.parametrize(
    "first",
    [program[0] for page in PAGES if page.stem not in WALKTHROUGHS for program in programs(page)],
    ids=lambda fence: f"{fence.page.name}:{fence.line}",
)
def test_an_example_runs(first, tmp_path):
    command = [sys.executable, "-m", "support.manual", first.page, str(first.line)]
    ended = subprocess.run(command, cwd=tmp_path, input="", capture_output=True, text=True, timeout=60)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def expect(shown, process):
    """Wait until the process has printed what a fence shows, in which `...` stands for anything."""
    pattern = r"\s+".join(".*".join(map(re.escape, word.split("..."))) for word in shown.text.split())
    wait_until(lambda: re.search(rf"(?<!\S){pattern}(?!\S)", process.log), what=f"the text at line {shown.line}")


def follow(steps, folder):
    """Do as a page says: write its files, run its commands, and see what it shows."""
    with Project(folder, None, None) as project:
        terminals, latest = [], None
        for step in steps:
            if step.language == "python":
                verb, path = re.search(r"(Write|Add to the end of) `(\S+)`:$", step.lead).groups()
                with open(folder / path, "w" if verb == "Write" else "a") as file:
                    file.write(for_installed_django(step.text))
            elif step.language == "text":
                expect(step, terminals[0] if "worker's terminal" in step.lead else latest)
            elif re.match(r"In a \w+ terminal", step.lead):
                latest = project.start(*step.text.replace("duly web", "duly web --port 0").split())
                terminals.append(latest)
            else:
                script = re.sub(r".*(-m venv|pip install).*\n", "", step.text)  # the tests' own environment stands in
                latest = project.start("sh", "-ec", script)
                assert latest.wait(timeout=90) == 0
        for terminal in terminals:
            terminal.signal_group(signal.SIGINT)
            assert terminal.wait() == 0


@pytest.mark.slow
def test_the_tutorial_works(tmp_path):
    follow(fences(ROOT / "docs/tutorial.md"), tmp_path)
    with duly.App(f"sqlite:///{tmp_path}/duly.db") as app:
        assert [job.attempts for job in app.jobs(task="shop.send_receipt", state="done")] == [3]
        assert [schedule.name for schedule in app.schedules.list()] == ["morning", "often"]


@pytest.mark.slow
def test_the_django_walkthrough_works(tmp_path):
    page = ROOT / "docs/django.md"
    end = page.read_text().splitlines().index("## Settings")
    follow([fence for fence in fences(page) if fence.line < end], tmp_path)
    with duly.App(f"sqlite:///{tmp_path}/db.sqlite3") as app:
        (job,) = app.jobs(task="shop.tasks.welcome")
        assert app.handle(job.id).result(timeout=0) == "Welcome, ada"


def code_on(page):
    """Return each line of a page's code blocks, without its comment, and each code span in its prose."""
    lines = [line.partition("# ")[0] for fence in fences(page) for line in fence.text.splitlines()]
    return lines + re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL))


@on_each_page
def test_a_page_names_only_python_that_exists(page):
    for fence in fences(page):
        if fence.language in ("python", "py"):
            fence.compiled()
    app = duly.App()
    for code in code_on(page):
        for name in re.findall(r"(?<![\w./:-])(?:duly|app)(?:\.\w+)+", code):
            if NOT_NAMES.fullmatch(name):
                continue
            if name.startswith("duly"):
                pkgutil.resolve_name(name)
            else:
                reduce(getattr, name.split(".")[1:], app)


@on_each_page
def test_a_page_names_only_commands_and_options_that_exist(page):
    for code in code_on(page):
        for typed in re.findall(r"(?:^|[$|;=/] ?|manage\.py )duly ([a-z][^|;#&>]*)", code):
            words, command = typed.split(), main
            while isinstance(command, click.Group) and words and (command is main or words[0].isalpha()):
                command = command.get_command(click.Context(command), words.pop(0))
                assert command, code
            if isinstance(command, click.Group):
                continue
            known = {name for parameter in command.params for name in parameter.opts} | {"--help"}
            assert set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", " ".join(words))) <= known, code


def test_the_reference_has_every_public_name_and_every_part_of_the_app():
    reference = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    assert set(duly.__all__) <= set(re.findall(r"^::: duly\.(\w+)$", reference, re.MULTILINE))
    assert [name for name in duly.__all__ if not getattr(duly, name).__doc__] == []

    app = duly.App()
    members = {name for name in dir(app) if not name.startswith("_")} - {"core", "signals"}
    parts = {name for name in members if not inspect.isfunction(getattr(duly.App, name, None))}
    assert parts <= set(re.findall(r"heading: app\.(\w+)", reference))
    assert [name for name in members if not getattr(app, name).__doc__] == []
