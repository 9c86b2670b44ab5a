"""A batch task that returns `duly.Each`."""

from collections import Counter

from msgspec import json

import duly
from duly.features.merging import merged_ids
from duly.model.notes import decode_notes
from duly.model.writes import Move
from simulation.observer import require
from simulation.pipelines.scenario import Scenario
from simulation.shop import RETRY
from simulation.threads import work_for


class Items(Scenario):
    """Checks that each member gets its own item's outcome, and that one whose success is stored does not run again."""

    def __init__(self, *parts):
        super().__init__(*parts)
        self._outcomes = {}  # by a run: what it returned for each item
        self._results = {}  # by an item: its result, once that is stored
        self._failures = Counter()  # by an item: how many of its failures are stored

    def declare(self, shop):
        def outcome(number, item):
            try:
                return shop.return_or_raise(f"{item} in {number}")
            except (Exception, duly.Snooze, duly.Abort) as error:
                return error

        @shop.app.batch(name="lookup", size=3, window=0.4, retry=RETRY, limit=duly.Limit(ordered=True, by="account"))
        def lookup(account: str, items: list[str]) -> duly.Each[str]:
            with self._observer.running(duly.current(), ()) as number:
                work_for(shop.length())
                shop.return_or_raise(number)
                if any(item.endswith("17") for item in items):
                    raise ValueError("poison")
                outcomes = self._outcomes[self._observer.runs[number]] = {item: outcome(number, item) for item in items}
                return duly.Each(outcomes.values())

        shop.lookup = lookup

    def actions(self):
        return [lambda shop: self._enqueue(shop, *(self.call(shop) for _ in range(self._rng.randint(1, 4))))] * 4

    def call(self, shop):
        return shop.lookup.bind(self._rng.choice("ab"), next(self._tokens))

    def on_start(self, run):
        if run.job.task == "lookup":
            items = run.job.arguments["items"]
            is_new = len(set(items)) == len(items) and not self._results.keys() & items
            require(is_new, "each item once", f"{items} ran, and these had succeeded: {self._results.keys() & items}")

    def before_change(self, process, writes):
        """A run's outcome is stored when its worker moves the job on, unless that hands it back or times it out."""
        moves = [write for write in writes if type(write) is Move and write.state not in ("running", "ready")]
        for move in [move for move in moves if move.job.task == "lookup"]:
            for run, outcomes in self._outcomes.items():
                if run.job.id == move.job.id and run.process is process and run.holds_its_job:
                    self._counts["item outcomes"] += len(outcomes)
                    self._results |= {item: each for item, each in outcomes.items() if isinstance(each, str)}
                    self._failures.update(
                        item for item, each in outcomes.items() if isinstance(each, OSError | duly.Abort)
                    )

    def check(self, shop):
        ended = self._observer.ended_by_operator
        for batch in self._jobs_of("lookup"):  # a late cancel of a batch goes to the members that would run again
            ids = {batch.id, *merged_ids(decode_notes(batch.notes))}
            ended |= ids if ids & ended and batch.place.endswith("-settling") else set()
        for job in self._jobs_of("lookup"):
            item, notes = job.arguments["items"], decode_notes(job.notes)
            if isinstance(item, list) or job.removed or notes.merged_into:
                continue
            require(json.decode(notes.result) == self._results.get(item), "each item once", f"{job} has {notes.result}")
            require((job.state == "done") == (item in self._results), "each item once", f"{job} is not as its item")
            require(len(notes.failures) == self._failures[item], "each item once", f"{job} has {notes.failures}")
