"""When a supervisor grows and shrinks, how it reads its flags, and how it finds spare CPU."""

import os
import time
from types import SimpleNamespace

import pytest

import duly
from duly.worker.supervisor import resources
from duly.worker.supervisor.process_limits import MemoryLimit, ProcessLimits, parse_limits
from duly.worker.supervisor.scaling import Load, Scaler

SLOTS = 10
M = 2**20


def simulate(demand, seconds, computes=False, cores=64, auto=False):
    """`demand(t)` is in processes' worth of work. Gives each change as (time, processes)."""
    scaler, count, waiting, changes = Scaler(ProcessLimits(1, 8, 30, is_auto=auto), SLOTS), 1, 0.0, []
    for tick in range(seconds * 2):
        waiting += demand(tick / 2)
        done = min(waiting, count, cores if computes else count)
        waiting -= done
        cpu, jobs = (done, count * (SLOTS if waiting else 1)) if computes else (0.01 * count, round(done * SLOTS))
        load = Load(count, cpu, jobs)
        measured = (int(waiting * SLOTS), cores - cpu) if scaler.needs_backlog(load) else (0, 0)
        if (wanted := scaler.decide(tick / 2, load, *measured)) != count:
            changes.append((tick / 2, count := wanted))
    return changes


@pytest.mark.parametrize(("computes", "auto"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("demand", [1.05, 1.9, 2.5, 4.2])
def test_a_steady_load_settles_on_enough_processes(demand, computes, auto):
    when, count = simulate(lambda t: demand, 3600, computes, auto=auto)[-1]
    assert when < 300
    assert demand <= count <= demand / 0.6 + 1


def test_the_number_of_processes_stays_within_its_range():
    counts = [count for _, count in simulate(lambda t: 20 if t < 30 else 0, 600)]
    assert counts == [2, 4, 8, 2, 1]


def test_jobs_that_compute_get_no_more_processes_than_there_are_cores():
    assert [count for _, count in simulate(lambda t: 20, 60, computes=True, cores=3)] == [2, 3]


def test_jobs_that_wait_get_processes_under_a_small_quota():
    assert simulate(lambda t: 20, 60, cores=0.25)[-1][1] == 8


def test_by_default_only_jobs_that_compute_get_more_processes():
    assert simulate(lambda t: 20, 600, auto=True) == []
    changes = simulate(lambda t: 20 if t < 30 else 0, 600, computes=True, auto=True)
    assert [count for _, count in changes][:3] == [2, 4, 8]
    assert changes[-1][1] == 1


def test_by_default_processes_are_retired_once_the_jobs_only_wait():
    scaler, load = Scaler(ProcessLimits(1, 8, 30, is_auto=True), SLOTS), Load(4, 0.1, 4 * SLOTS)
    assert not scaler.needs_backlog(load)
    assert [scaler.decide(now, load, 0, 0) for now in range(31)] == [4] * 30 + [1]


def test_a_brief_job_now_and_then_keeps_no_process_but_a_load_that_has_just_begun_does():
    def after(cpu):
        scaler = Scaler(ProcessLimits(1, 2, 30, is_auto=True), SLOTS)
        return [scaler.decide(now, Load(2, cpu(now), 1), 0, 0) for now in range(31)][-1]

    assert after(lambda now: now % 10 == 5) == 1
    assert after(lambda now: 1.2 * (now > 28)) == 2


def test_no_more_processes_are_added_than_jobs_are_waiting():
    scaler = Scaler(ProcessLimits(1, 8), SLOTS)
    assert max(scaler.decide(now, Load(4, 4, 8), 1, 60) for now in range(9)) == 5


def test_a_moment_of_backlog_adds_nothing():
    assert simulate(lambda t: 2.5 if t % 10 == 0 else 0, 600) == []


def test_a_load_that_comes_in_waves_stops_causing_changes():
    changes = simulate(lambda t: 1.9 if t % 60 < 5 else 0, 3600)
    assert changes
    assert changes[-1][0] < 600


def test_no_process_is_added_while_backpressure_slows_the_workers():
    scaler = Scaler(ProcessLimits(1, 8), SLOTS)
    assert {scaler.decide(now, Load(1, 0.1, SLOTS, is_throttled=True), 10_000, 8) for now in range(60)} == {1}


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


@pytest.mark.parametrize("text", ["0", "0:8", "8:1", ":8", "1:", "1:2:3", "all", "", "1.5", "1:99999"])
def test_a_bad_range_is_refused(text):
    with pytest.raises(duly.InvalidOption, match=r"--processes .* as in 1:8"):
        parse_limits(text, 30, None)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine with eight cores. Call it with this process's cgroups, and their files."""
    monkeypatch.setattr(resources, "_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_own_cores", lambda: set(range(8)))

    def write(groups, files):
        texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in (texts | {"proc/self/cgroup": groups}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}".strip() + "\n")

    return write


def version_2(group, quota):
    return lambda used: {f"{group}/cpu.max": f"{quota} 100000", f"{group}/cpu.stat": f"usage_usec {used}000000\nx 1\n"}


def version_1(group, quota):
    limits = {f"cpu/{group}/cpu.cfs_quota_us": quota, f"cpu/{group}/cpu.cfs_period_us": 100000}
    return lambda used: limits | {f"cpuacct/{group}/cpuacct.usage": used * 10**9}


@pytest.mark.parametrize(
    ("groups", "files", "spare", "most"),
    [
        ("0::/", version_2(".", 150000), 0.5, 2),
        ("0::/pod/worker", version_2("pod", 100000), 0, 1),
        ("0::/pod/worker", version_2("pod/worker", "max"), 6, 8),
        ("0::/pod/worker", version_2("other", 100000), 6, 8),
        ("0::/", version_2(".", 6400000), 6, 8),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/abc", version_1(".", 200000), 1, 2),
        ("2:cpu:/worker", version_1("worker", -1), 6, 8),
    ],
)
def test_a_cgroup_quota_limits_the_spare_cpu_and_the_default_processes(
    machine, monkeypatch, groups, files, spare, most
):
    """Over ten seconds the machine has six of its eight cores idle, and the cgroup uses one."""

    def at(seconds):
        monkeypatch.setattr(resources, "monotonic", lambda: seconds)
        monkeypatch.setattr(resources, "_idle_seconds", lambda: 6 * seconds)
        machine(groups, files(seconds))

    at(100)
    meter = resources.CpuMeter()
    at(110)
    assert meter.spare() == pytest.approx(spare)
    assert parse_limits("auto", 30, None) == ProcessLimits(1, most, is_auto=True)


def test_the_affinity_limits_the_default_processes():
    cores = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, [min(cores)])
        assert not parse_limits("auto", 30, None).can_scale
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/pod/worker", {"pod/memory.max": 500 * M, "pod/memory.stat": f"anon {250 * M}\nfile {250 * M}"}),
        ("4:memory:/abc", {"memory/memory.limit_in_bytes": 500 * M, "memory/memory.stat": f"total_rss {250 * M}"}),
    ],
)
def test_a_cgroup_limits_how_many_processes_fit_in_memory(machine, monkeypatch, groups, files):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10_000 * M))
    monkeypatch.setattr("duly.worker.supervisor.process_limits.memory_of", lambda pid: 100 * M)
    machine("0::/", {"memory.max": "max"})
    assert ProcessLimits().fitting([1, 2]) == 101
    machine(groups, files)
    assert ProcessLimits().fitting([1, 2]) == 3
    assert ProcessLimits(max_memory=200 * M).fitting([1, 2]) == 1
