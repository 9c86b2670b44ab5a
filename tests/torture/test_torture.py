"""A short torture run, and tests that its analysis does notice violations."""

import pytest

from torture import mix
from torture.analysis import MIB, Analysis, early_and_late, has_grown
from torture.event_log import Entry
from torture.faults import InjectedFault
from torture.run import Run


@pytest.mark.slow
@pytest.mark.timeout(240)
def test_each_fault_is_injected_once_and_nothing_is_lost(store_kind, tmp_path):
    run = Run(store_kind, tmp_path, jobs=1, seed=1, calm=0.1, backlog=3000).execute()
    assert not run.violations, "\n".join(run.report)


def first(kind):
    return mix.KINDS.index(kind)


def ran(number, at, pid=1, event="ran", seconds=0):
    return Entry(at, at + seconds, event, number, pid)


def violations(*added, without=(), injected_faults=()):
    """Analyse one round that was enqueued at second 100, and whose job n ran at second 110 + n."""
    produced = [Entry(100, 100, event, 0, 9) for event in ("offered", "accepted")]
    handled = [ran(number, 110 + number) for number in range(mix.ROUND_SIZE) if number not in without]
    return Analysis(produced, sorted([*handled, *added]), injected_faults).violations


def test_a_lost_or_invented_job_is_a_violation():
    assert violations() == {}
    assert violations(without=[7]) == {"accepted and never ran": [7]}
    assert violations(ran(mix.ROUND_SIZE, 200)) == {"ran and were never offered": [mix.ROUND_SIZE]}


def test_each_repeat_needs_a_fault_in_that_process_at_that_time():
    again, unexplained = ran(0, 200, pid=2), {"ran again with no fault to explain it": [0]}
    assert violations(again) == unexplained
    assert violations(again, injected_faults=[InjectedFault("kill", 111, 111, {1})]) == {}
    assert violations(again, injected_faults=[InjectedFault("kill", 111, 111, {3})]) == unexplained
    assert violations(again, injected_faults=[InjectedFault("kill", 120, 120, {1})]) == unexplained
    assert violations(again, ran(0, 300, pid=2), injected_faults=[InjectedFault("kill", 111, 111, {1})]) == unexplained


@pytest.mark.parametrize(
    ("number", "promise"),
    [
        (first("delayed"), "ran before they were due"),
        (first("step") + 2, "ran before an earlier step of their workflow"),
    ],
)
def test_a_job_that_runs_too_soon_is_a_violation(number, promise):
    assert violations(ran(number, 100.1), without=[number]) == {promise: [number]}


def test_a_broken_order_key_or_limit_is_a_violation():
    head, twin, crowd = first("ordered"), first("unique"), range(first("limited"), first("limited") + mix.LIMIT + 1)
    assert violations(ran(head + 10, 101), without=[head + 10]) == {"ran out of order": [head]}
    assert violations(ran(twin, 101, event="duplicate")) == {"ran twice under one key": [twin]}
    together = [ran(number, 101, seconds=1) for number in crowd]
    assert violations(*together, without=crowd) == {"ran over their limit": [crowd[-1]]}


def test_growth_counts_only_after_the_warm_up():
    samples = [{"leaks": n * MIB, "settles": min(n, 25) * MIB} for n in range(100)]
    assert {metric: has_grown(*pair) for metric, pair in early_and_late(samples).items()} == {
        "leaks": True,
        "settles": False,
    }
