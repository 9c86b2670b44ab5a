"""A worker on Linux, without what Python 3.11 lacks on macOS. `mypy --platform darwin` checks the names themselves."""

import pytest

from support.jobs import reasons, wait_for_state

SITECUSTOMIZE = """
import fcntl, os, resource, select, signal, socket, time
import psutil

LINUX_ONLY = {
    os: "waitid P_PIDFD pidfd_open memfd_create eventfd pipe2 fdatasync posix_fadvise posix_fallocate getrandom splice "
        "copy_file_range sched_getaffinity sched_setaffinity getresuid setresuid O_TMPFILE O_DIRECT O_PATH O_NOATIME",
    select: "epoll POLLRDHUP",
    signal: "sigtimedwait sigwaitinfo pidfd_send_signal SIGRTMIN SIGRTMAX SIGPWR",
    fcntl: "F_SETPIPE_SZ F_GETPIPE_SZ F_SETSIG F_OFD_SETLK F_OFD_SETLKW",
    socket: "TCP_KEEPIDLE TCP_USER_TIMEOUT TCP_QUICKACK TCP_CORK SO_PEERCRED SOCK_CLOEXEC SOCK_NONBLOCK MSG_MORE",
    resource: "prlimit RUSAGE_THREAD",
    time: "pthread_getcpuclockid CLOCK_BOOTTIME",
}
for module, names in LINUX_ONLY.items():
    for name in names.split():
        vars(module).pop(name, None)

def refuse(process):
    raise psutil.AccessDenied(process.pid)

psutil.Process.threads = refuse
"""
SHOP = """
    import ctypes

    @app.task(timeout=0.5, retry=0)
    def runaway():
        note("stalled")
        ctypes.PyDLL(None).sleep(3600)

    @app.task(retry=0)
    def neighbour():
        while not lines():
            time.sleep(0.01)
        time.sleep(0.1)

    @app.task
    def lacks():
        return not hasattr(os, "waitid")
"""


@pytest.fixture
def start(project):
    project.write("sitecustomize", SITECUSTOMIZE)
    return lambda *flags: project.worker(*flags, env={"PYTHONPATH": f"{project.folder}:{project.import_path}"})


@pytest.mark.stores("sqlite")
def test_a_worker_is_measured_runs_jobs_and_stops(project, start):
    shop = project.module(SHOP, lease=0.8)
    worker = start("--processes", "1:2", "--max-memory", "2G")
    assert shop.lacks.using(delay=1.5).enqueue().result(20)
    assert (worker.stop(), "ERROR" in worker.log, "Traceback" in worker.log) == (0, False, False)


@pytest.mark.slow
@pytest.mark.stores("redis")
def test_where_threads_cannot_be_inspected_each_suspect_runs_alone_to_find_who_holds_the_gil(project, start):
    shop = project.module(SHOP, lease=0.8)
    neighbour, runaway = shop.app.enqueue_many([shop.neighbour.bind(), shop.runaway.bind()])
    start()
    wait_for_state(shop.app, runaway, "dead", timeout=40)
    neighbour.result(20)
    assert (reasons(shop.app, runaway), reasons(shop.app, neighbour)) == (["TIMEOUT"], [])
