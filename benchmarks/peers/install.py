"""Installs each peer on first use, in an environment of its own outside the project."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from peers.entries import PACKAGES

HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "duly", "peers")
HERE = Path(__file__).parent


class Unavailable(Exception):
    """A peer cannot be installed on this machine."""


@cache
def command_for(adapter):
    """Return the command that starts this adapter's child process."""
    if adapter == "duly":
        return [sys.executable, HERE / "child.py"]
    home, packages, uv = HOME / adapter, PACKAGES[adapter], Path(sys.executable).with_name("uv")
    if adapter == "bullmq":
        steps = [["npm", "install", "--no-audit", "--no-fund", "--prefix", home, *packages]]
        command = ["env", f"NODE_PATH={home / 'node_modules'}", "node", HERE / "adapters" / "bullmq.cjs"]
    else:
        home = home.with_name(f"{adapter}-{sys.implementation.cache_tag}")
        install = [uv, "pip", "install", "--compile-bytecode", "--only-binary", ":all:", "--python", home]
        steps = [[uv, "venv", "--python", sys.executable, home], [*install, "uvloop==0.24.0", *packages]]
        command = [home / "bin" / "python", HERE / "child.py"]
    stamp, wanted = home / "installed", " ".join(packages)
    if not (stamp.exists() and stamp.read_text() == wanted):
        print(f"Installing {packages[0]} in {home} ...", file=sys.stderr)
        shutil.rmtree(home, ignore_errors=True)
        for step in steps:
            _run(step)
        stamp.write_text(wanted)
    return command


def _run(step):
    if not shutil.which(step[0]):
        raise Unavailable(f"{step[0]} is not installed")
    done = subprocess.run(step, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(" ".join(done.stderr.split())[:600])
