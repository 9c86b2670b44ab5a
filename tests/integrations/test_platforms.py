"""duly can be imported on a platform without POSIX."""

import subprocess
import sys

# The standard library and other packages are loaded first: they choose by `sys.platform`, which stays as it is.
WITHOUT_POSIX = """
import importlib, os, pkgutil, select, signal, sys

def import_everything():
    import duly
    for module in pkgutil.walk_packages(duly.__path__, "duly.", onerror=lambda name: None):
        if not module.name.startswith(("duly.__main__", "duly.contrib.django")):
            importlib.import_module(module.name)
    return duly

import_everything()
for name in [name for name in sys.modules if name.partition(".")[0] == "duly"]:
    del sys.modules[name]
sys.modules |= dict.fromkeys(["fcntl", "grp", "pwd", "resource", "syslog", "termios", "tty", "uvloop"])
del os.fork, os.register_at_fork, os.geteuid, os.mkfifo, os.O_NONBLOCK, select.poll, select.POLLIN
del signal.SIGKILL, signal.SIGHUP, signal.SIGALRM, signal.pthread_sigmask

duly = import_everything()
for url in ("sqlite:///jobs.db", "redis://localhost", "postgresql://localhost"):
    duly.App(url).task(name="one")(lambda: None)
"""


def test_nothing_that_only_posix_has_is_needed_to_import_duly_and_declare_tasks(tmp_path):
    ended = subprocess.run([sys.executable, "-c", WITHOUT_POSIX], cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
