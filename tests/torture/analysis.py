"""Checks a run's guarantees, from the events that its processes logged and the times of the faults."""

from collections import Counter, defaultdict
from statistics import median

from torture import mix

OUTCOME_DELAY = 4
"""Seconds for which the outcome of a run may be on its way: a silent connection is replaced after 3."""
RESUME_DELAY = 1
MIB = 2**20


class Analysis:
    """The findings of one run. `violations` maps each broken guarantee to the numbers of the jobs that show it."""

    def __init__(self, produced, handled, injected_faults):
        self._injected_faults = injected_faults
        self._offered = {entry.number: entry.began for entry in produced if entry.event == "offered"}
        rounds = {entry.number for entry in produced if entry.event == "accepted"}
        self.accepted, self.in_doubt = len(rounds) * mix.ROUND_SIZE, (len(self._offered) - len(rounds)) * mix.ROUND_SIZE
        self._runs = {"ran": defaultdict(list), "failed": defaultdict(list), "duplicate": defaultdict(list)}
        for entry in handled:
            self._runs[entry.event][entry.number].append(entry)
        self.ran = dict(self._runs["ran"])
        self._by_kind = defaultdict(list)
        for number in self.ran:
            self._by_kind[mix.kind_of(number)].append(number)
        self.retried, self.doomed = len(self._runs["failed"]), len(self._by_kind["doomed"])
        self.repeats = Counter()
        checks = {
            "accepted and never ran": (n for p in rounds for n in range(p, p + mix.ROUND_SIZE) if n not in self.ran),
            "ran and were never offered": (n for n in self.ran if mix.round_of(n) not in self._offered),
            "ran again with no fault to explain it": self._unexplained_repeats(),
            "ran before they were due": self._early(),
            "ran twice under one key": self._duplicates(),
            "ran out of order": self._out_of_order(),
            "ran over their limit": self._over_the_limit(),
            "ran before an earlier step of their workflow": self._steps_out_of_order(),
        }
        self.violations = {promise: found for promise, numbers in checks.items() if (found := sorted(numbers))}

    def _explaining_fault(self, run):
        """Return the fault that hit this run's process as it ran. One with few victims is the likelier cause."""
        near = [
            each
            for each in self._injected_faults
            if each.began - OUTCOME_DELAY <= run.began <= each.ended + RESUME_DELAY
        ]
        near = [each for each in near if run.pid in each.victims]
        return min(near, key=lambda injected: len(injected.victims)).fault if near else None

    def _unexplained_repeats(self):
        """Yield the jobs that ran an attempt more than once, with no fault to explain each repeat."""
        for by_number in self._runs.values():
            for number, runs in by_number.items():
                if len(runs) > 1:
                    faults = list(filter(None, map(self._explaining_fault, runs)))[: len(runs) - 1]
                    self.repeats.update(faults)
                    if len(faults) < len(runs) - 1:
                        yield number

    def _seconds_after_offer(self, run):
        return run.began - self._offered.get(mix.round_of(run.number), 0)

    def _early(self):
        return (n for n in self._by_kind["delayed"] if self._seconds_after_offer(self.ran[n][0]) < mix.DELAY)

    def _duplicates(self):
        """Yield the duplicates that ran while their key was taken. An outage can delay one past that."""
        return (n for n, runs in self._runs["duplicate"].items() if self._seconds_after_offer(runs[0]) < mix.KEY_LASTS)

    def _out_of_order(self):
        """Yield the ordered jobs that ran late, except for a repeat in a worker that was frozen in mid-run."""
        latest = {}
        for run in sorted(run for number in self._by_kind["ordered"] for run in self.ran[number]):
            key = mix.order_key_of(run.number)
            if run.number >= latest.get(key, 0):
                latest[key] = run.number
            elif run is self.ran[run.number][0] or not self._explaining_fault(run):
                yield run.number

    def _over_the_limit(self):
        """Yield the jobs that exceeded their limit. One that ran again lost its permit, and is left out."""
        ends = []
        for run in sorted(self.ran[number][0] for number in self._by_kind["limited"] if len(self.ran[number]) == 1):
            ends = [end for end in ends if end > run.began] + [run.ended]
            if len(ends) > mix.LIMIT:
                yield run.number

    def _steps_out_of_order(self):
        for number in self._by_kind["step"]:
            if mix.step_of(number) == 2:
                earlier = [self.ran.get(number - back) for back in (1, 2)]
                if not all(runs and runs[0].ended <= self.ran[number][0].began for runs in earlier):
                    yield number


def early_and_late(samples):
    """Return each metric's median in the second quarter of the run and in the last. The first is the warm-up."""
    quarter = max(len(samples) // 4, 1)
    parts = samples[quarter : 2 * quarter], samples[-quarter:]
    return {metric: [median(sample[metric] for sample in part) for part in parts] for metric in samples[0]}


def has_grown(early, late):
    return late > 1.25 * early + 4 * MIB
