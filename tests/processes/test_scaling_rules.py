"""When a supervisor grows and shrinks, how it reads its flags, and how it finds spare CPU."""

import os
import time

import pytest

import duly
from duly.worker.supervisor import cpu
from duly.worker.supervisor.process_limits import MemoryLimit, ProcessLimits, parse_limits
from duly.worker.supervisor.protocol import ChildStatus
from duly.worker.supervisor.scaling import Scaler

SLOTS = 10


def simulate(demand, seconds, computes=False, cores=64):
    """`demand(t)` is in processes' worth of work. Gives each change as (time, processes)."""
    scaler, count, waiting, changes = Scaler(ProcessLimits(1, 8, 30), SLOTS), 1, 0.0, []
    for tick in range(seconds * 2):
        waiting += demand(tick / 2)
        done = min(waiting, count, cores if computes else count)
        waiting -= done
        each = done / count
        status = ChildStatus(SLOTS if waiting else 1, each) if computes else ChildStatus(round(each * SLOTS), 0.01)
        if change := scaler.decide(tick / 2, [status] * count, int(waiting * SLOTS), cores - status.cpu * count):
            changes.append((tick / 2, count := count + change))
    return changes


@pytest.mark.parametrize("computes", [False, True])
@pytest.mark.parametrize("demand", [1.05, 1.9, 2.5, 4.2])
def test_a_steady_load_settles_on_enough_processes(demand, computes):
    when, count = simulate(lambda t: demand, 3600, computes)[-1]
    assert when < 300
    assert demand <= count <= demand / 0.6 + 1


def test_the_number_of_processes_stays_within_its_range():
    counts = [count for _, count in simulate(lambda t: 20 if t < 30 else 0, 600)]
    assert counts == [2, 3, 4, 5, 6, 7, 8, 7, 6, 5, 4, 3, 2, 1]


def test_jobs_that_compute_get_no_more_processes_than_there_are_cores():
    assert [count for _, count in simulate(lambda t: 20, 60, computes=True, cores=3)] == [2, 3]


def test_jobs_that_wait_get_processes_under_a_small_quota():
    assert simulate(lambda t: 20, 60, cores=0.25)[-1][1] == 8


def test_a_moment_of_backlog_adds_nothing():
    assert simulate(lambda t: 2.5 if t % 10 == 0 else 0, 600) == []


def test_a_load_that_comes_in_waves_stops_causing_changes():
    changes = simulate(lambda t: 1.9 if t % 60 < 5 else 0, 3600)
    assert changes
    assert changes[-1][0] < 600


def test_no_process_is_added_while_backpressure_slows_the_workers():
    scaler = Scaler(ProcessLimits(1, 8), SLOTS)
    assert {scaler.decide(now, [ChildStatus(SLOTS, 0.1, is_throttled=True)], 10_000, 8) for now in range(60)} == {0}


def test_processes_that_outgrow_the_limit_at_once_are_left_for_longer_each_time():
    limit, pid, now = MemoryLimit(2**20), os.getpid(), time.monotonic
    for age in (0, 1, 2, 4, 8, 10):
        assert limit.excess(pid, now() - age) > 2**20
    assert limit.excess(pid, now()) is None
    assert limit.excess(pid, now() - 3600)
    assert limit.excess(pid, now())


@pytest.mark.parametrize(
    ("text", "megabytes"),
    [("500M", 500), ("500MB", 500), (" 500 mib ", 500), ("512Mi", 512), ("1.5g", 1536), (".5G", 512), ("2097152", 2)],
)
def test_sizes_are_read_as_people_write_them(text, megabytes):
    assert parse_limits("1", 30, text).max_memory == megabytes * 2**20


@pytest.mark.parametrize("text", ["500", "", "0M", "-1G", "1,5G", "5X", "M", "nan", "1e9"])
def test_a_bad_size_is_refused(text):
    with pytest.raises(duly.InvalidOption, match=r"--max-memory .* as in 500M"):
        parse_limits("1", 30, text)


@pytest.mark.parametrize(("text", "span"), [("3", (3, 3)), ("1:8", (1, 8)), (" 2 : 2 ", (2, 2)), ("1-8", (1, 8))])
def test_processes_may_be_a_number_or_a_range(text, span):
    assert parse_limits(text, 30, None) == ProcessLimits(*span)


@pytest.mark.parametrize("text", ["0", "0:8", "8:1", ":8", "1:", "1:2:3", "auto", "1.5", "1:99999"])
def test_a_bad_range_is_refused(text):
    with pytest.raises(duly.InvalidOption, match=r"--processes .* as in 1:8"):
        parse_limits(text, 30, None)


def version_2(group, quota):
    return lambda used: {f"{group}/cpu.max": f"{quota} 100000", f"{group}/cpu.stat": f"usage_usec {used}000000\nx 1\n"}


def version_1(group, quota):
    limits = {f"cpu/{group}/cpu.cfs_quota_us": quota, f"cpu/{group}/cpu.cfs_period_us": 100000}
    return lambda used: limits | {f"cpuacct/{group}/cpuacct.usage": used * 10**9}


@pytest.mark.parametrize(
    ("membership", "files", "spare"),
    [
        ("0::/", version_2(".", 150000), 0.5),
        ("0::/pod/worker", version_2("pod", 100000), 0),
        ("0::/pod/worker", version_2("pod/worker", "max"), 6),
        ("0::/pod/worker", version_2("other", 100000), 6),
        ("0::/", version_2(".", 6400000), 6),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/abc", version_1(".", 200000), 1),
        ("2:cpu:/worker", version_1("worker", -1), 6),
    ],
)
def test_a_cgroup_quota_limits_the_spare_cpu(tmp_path, monkeypatch, membership, files, spare):
    """Over ten seconds the machine has six idle cores, and the cgroup uses one."""

    def at(seconds):
        monkeypatch.setattr(cpu, "monotonic", lambda: seconds)
        monkeypatch.setattr(cpu, "_idle_seconds", lambda: 6 * seconds)
        texts = {f"sys/fs/cgroup/{name}": text for name, text in files(seconds).items()}
        for name, text in (texts | {"proc/self/cgroup": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}".strip() + "\n")

    at(100)
    meter = cpu.CpuMeter(tmp_path)
    at(110)
    assert meter.spare() == pytest.approx(spare)
