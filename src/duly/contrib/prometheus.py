"""This module exports metrics for Prometheus. Each scrape reads the store, so one target covers every worker."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Final

from duly.app import App
from duly.client import checks
from duly.client.extend.events import log
from duly.features.history.totals import read_totals
from duly.features.inspection import QueueInfo
from duly.model.clock import SECOND, to_instant
from duly.model.errors import InvalidOption, StoreError
from duly.model.rows import STATES
from duly.model.stats import BOUNDS, JobStats

try:
    from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, generate_latest
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
    from prometheus_client.registry import Collector as BaseCollector
except ModuleNotFoundError:
    raise InvalidOption(
        "metrics need duly's `prometheus` extra. Install duly[prometheus]: in a clone of duly, that is pip install "
        '".[prometheus]".'
    ) from None

__all__ = ["Collector", "exposition"]

_OTHER: Final = "(other)"
_BUCKET_LABELS: Final = [*map(str, BOUNDS), "+Inf"]
_OUTCOMES: Final = {
    "done": ("done",),
    "retried": ("retry",),
    "dead": ("dead",),
    "cancelled": ("cancel", "remove"),
    "snoozed": ("snooze",),
    "interrupted": ("interrupt",),
}


class Collector(BaseCollector):
    """A Prometheus collector of an app's metrics, for your own registry: `REGISTRY.register(Collector(app))`.

    Every metric's name starts with `prefix`. Queues past the first `max_queues` are reported together, as "(other)".
    """

    def __init__(self, app: App, *, prefix: str = "duly", max_queues: int = 200) -> None:
        if not isinstance(app, App):
            raise InvalidOption(f"metrics are collected from a duly.App; got {checks.kind_of(app)}.")
        if not (isinstance(prefix, str) and prefix.isascii() and prefix.isidentifier()):
            raise InvalidOption('prefix must be letters, digits and underscores, as in prefix="shop_jobs".')
        self._app = app
        self._prefix = prefix
        self._max_queues = checks.integer("max_queues", max_queues, 1)

    def describe(self) -> Iterable[Metric]:
        """Returns the metrics without reading the store, so that registering needs no connection."""
        return self._metrics([], {}, 0)

    def collect(self) -> Iterable[Metric]:
        """Reads the metrics. If the store does not answer, returns only `duly_up 0`: other zeros would mislead."""
        app = self._app
        try:
            return list(self._metrics(app.inspect.queues(), app.core.client.run(read_totals()), len(app.workers())))
        except StoreError as error:
            log.warning("cannot collect metrics: %s", error)
            return [self._up(False)]

    def _up(self, is_up: bool) -> Metric:
        return GaugeMetricFamily(f"{self._prefix}_up", "Whether the store answered this scrape.", is_up)

    def _metrics(
        self, queues: list[QueueInfo], totals: dict[tuple[str, str], JobStats], workers: int
    ) -> Iterator[Metric]:
        yield self._up(True)
        yield GaugeMetricFamily(f"{self._prefix}_workers", "Live worker processes.", workers)
        yield from self._queue_metrics(queues, {queue for queue, _ in totals})
        yield from self._run_metrics(totals)

    def _queue_metrics(self, queues: list[QueueInfo], established: set[str]) -> list[Metric]:
        """Returns each queue's gauges. `established` queues come first, so that new names cannot displace them."""
        groups = defaultdict(list)
        for index, queue in enumerate(sorted(queues, key=lambda queue: (queue.name not in established, queue.name))):
            groups[queue.name if index < self._max_queues else _OTHER].append(queue)
        jobs = GaugeMetricFamily(f"{self._prefix}_jobs", "Jobs in the store.", labels=["queue", "state"])
        age = self._queue_gauge("oldest_due_age_seconds", "How long the next ready job has waited; 0 if there is none.")
        paused = self._queue_gauge("paused", "Whether the queue is paused.")
        workers = self._queue_gauge("workers", "Live worker processes that serve the queue.")
        now = self._app.core.client.clock()
        for name, group in groups.items():
            for state in STATES:
                jobs.add_metric([name, state], sum(queue.counts[state] for queue in group))
            oldest = min([now, *(to_instant(queue.oldest_due) for queue in group if queue.oldest_due)])
            age.add_metric([name], (now - oldest) / SECOND)
            paused.add_metric([name], all(queue.paused for queue in group))
            workers.add_metric([name], min(queue.workers for queue in group))
        return [jobs, age, paused, workers]

    def _queue_gauge(self, name: str, description: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"{self._prefix}_queue_{name}", description, labels=["queue"])

    def _run_metrics(self, totals: dict[tuple[str, str], JobStats]) -> list[Metric]:
        prefix, labels = self._prefix, ["queue", "task"]
        outcomes = CounterMetricFamily(f"{prefix}_outcomes", "How jobs' runs have ended.", labels=[*labels, "outcome"])
        waited = HistogramMetricFamily(f"{prefix}_wait_seconds", "From being due to starting.", labels=labels)
        ran = HistogramMetricFamily(f"{prefix}_run_seconds", "From starting to ending.", labels=labels)
        for (queue, task), stats in sorted(totals.items()):
            names = [queue or _OTHER, task or _OTHER]
            for outcome, causes in _OUTCOMES.items():
                outcomes.add_metric([*names, outcome], sum(stats.outcomes.get(cause, 0) for cause in causes))
            for family, times in ((waited, stats.waited), (ran, stats.ran)):
                buckets = list(zip(_BUCKET_LABELS, accumulate(times.buckets), strict=True))
                family.add_metric(names, buckets, times.total / SECOND)
        return [outcomes, waited, ran]


def exposition(app: App) -> tuple[bytes, str]:
    """Returns the body and content type of a scrape's response. It blocks, for a few seconds if the store is down."""
    registry = CollectorRegistry()
    registry.register(Collector(app))
    return generate_latest(registry), CONTENT_TYPE_LATEST
