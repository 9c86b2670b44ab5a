"""The command as a real process, on real terminals and pipes."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support.jobs import counts
from support.waiting import wait_until

sqlite_only = pytest.mark.stores("sqlite")

DULY = [sys.executable, "-P", "-m", "duly"]
ENV = os.environ | {"DULY_APP": "shop:app", "PYTHONPATH": str(Path(__file__).parents[1]), "TERM": "xterm"}


def on_a_terminal(*arguments, typed="", columns=80):
    """Runs `duly` on a pseudo-terminal, and returns its exit code and all its output."""
    terminal, child_end = pty.openpty()
    os.write(terminal, typed.encode())
    streams = {"stdin": child_end, "stdout": child_end, "stderr": child_end}
    with subprocess.Popen([*DULY, *arguments], env=ENV | {"COLUMNS": str(columns)}, **streams) as process:
        os.close(child_end)
        shown = b""
        with suppress(OSError):  # how a terminal says that its other end has closed
            while data := os.read(terminal, 65536):
                shown += data
    os.close(terminal)
    return process.returncode, shown.decode()


@sqlite_only
def test_control_characters_are_escaped_and_a_narrow_terminal_cuts_no_id(cli, shop):
    id = shop.send.using(queue="[red]q\x9b").enqueue("\x1b]0;x\x07[bold]\u202e\r" + "long " * 50).id
    shop.app.work(burst=True)
    for command in (["jobs"], ["dead"], ["show", id]):
        code, shown = on_a_terminal(*command, columns=20)
        assert code == 0
        assert id in shown
        assert not any(text in shown for text in ("\x1b]", "\x07", "\x9b", "\u202e"))
    assert r"no mailbox \x1b]0;x\x07[bold]\u202e\r" in shown
    assert r"[red]q\x9b" in cli("status").stdout
    assert cli("show", id, "--json").stdout.isascii()


@sqlite_only
def test_removing_by_filter_asks_first(shop):
    shop.app.enqueue_many(shop.add.bind(n) for n in range(3))
    code, shown = on_a_terminal("remove", "--state", "ready", typed="\n")
    assert (code, counts(shop.app)) == (1, {"ready": 3})
    assert "3 jobs with state ready" in shown
    code, shown = on_a_terminal("remove", "--state", "ready", typed="y\n")
    assert (code, counts(shop.app)) == (0, {})
    assert "Removing" in shown


@sqlite_only
def test_a_closed_pipe_is_quiet_and_loses_no_job(shop, tmp_path):
    (tmp_path / "many.jsonl").write_text('{"a": 1}\n' * 2500)
    for command in (["enqueue", "add", "--file", "many.jsonl"], ["jobs", "--all"]):
        read, write = os.pipe()
        os.close(read)
        ended = subprocess.run([*DULY, *command], env=ENV, stdout=write, stderr=subprocess.PIPE)
        os.close(write)
        assert (ended.returncode, ended.stderr) == (141, b"")
    assert counts(shop.app) == {"ready": 2500}


@pytest.mark.slow
@pytest.mark.stores("redis")
def test_watching_follows_changes_through_an_outage_until_ctrl_c(project, own_server, shop):
    watch = project.duly("status", "shop:app", "--watch", "--interval", 0.05, "--json")
    watch.wait_for_log("\n")
    own_server.stop()
    watch.wait_for_log('"error"')
    own_server.start()
    shop.add.enqueue(1)
    watch.wait_for_log('"ready": 1')
    watch.signal(signal.SIGINT)
    assert watch.wait() == 0
    assert json.loads(watch.log.splitlines()[0])["counts"]["ready"] == 0


@sqlite_only
@pytest.mark.slow
def test_a_reloading_worker_follows_edits_and_outlives_a_syntax_error(project):
    shop = project.module("@app.task\ndef which() -> int: return 1")
    file = project.folder / "shop.py"
    source = file.read_text()
    worker = project.worker("--reload", "--concurrency", 2).ready()
    assert shop.which.enqueue().result(timeout=20) == 1
    file.write_text(source + "\ndef (")
    worker.wait_for_log("waiting for a change")
    assert "SyntaxError" in worker.log
    file.write_text(source.replace("return 1", "return 2"))
    assert shop.which.enqueue().result(timeout=20) == 2
    assert [each.concurrency for each in shop.app.workers()] == [2]
    worker.signal_group(signal.SIGINT)
    assert worker.wait() == 0
    assert shop.app.workers() == []
    assert "Traceback" not in worker.log


@sqlite_only
def test_a_worker_does_not_outlive_its_reloader(project):
    shop = project.module("@app.task\ndef pack(): pass", lease=None)
    worker = project.worker("--reload").ready()
    wait_until(shop.app.workers)
    worker.signal(signal.SIGKILL)
    wait_until(lambda: not shop.app.workers())
