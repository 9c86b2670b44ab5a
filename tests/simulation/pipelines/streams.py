"""Handlers that emit, and readers that follow them from other processes."""

import asyncio
from collections import Counter, defaultdict
from contextlib import suppress

from msgspec import json

import duly
from duly.features.streams import chunks
from duly.model.notes import decode_notes
from duly.model.writes import Move, Put
from simulation.observer import require
from simulation.pipelines.scenario import Scenario
from simulation.shop import RETRY


class Streams(Scenario):
    """Checks that streams are in order and whole, as stored and as read. An item is its run's number and its index."""

    def __init__(self, *parts):
        super().__init__(*parts)
        self._emitted = Counter()  # by a run's number
        self._has_raised = set()  # the runs whose handlers have failed by themselves
        self._stored = defaultdict(list)  # by a job's id
        self._readers = []

    def declare(self, shop):
        def speak(token: str) -> int:
            with self._observer.running(duly.current(), ()) as number:
                for pause in self._emitting(shop, number):
                    self._work_or_hang(pause)
                return self._end(shop, number)

        async def async_speak(token: str) -> int:
            with self._observer.running(duly.current(), ()) as number:
                for pause in self._emitting(shop, number):
                    await asyncio.sleep(pause)
                return self._end(shop, number)

        def chorus(account: str, items: list[str]) -> duly.Each[int]:
            return duly.Each([speak("")] * len(items))

        shop.speak = shop.app.task(self._rng.choice([speak, async_speak]), name="speak", retry=RETRY, timeout=1)
        shop.chorus = shop.app.batch(name="chorus", size=2, window=0.3, retry=RETRY)(chorus)

    def _emitting(self, shop, number):
        """Emit a run's items, and yield the pauses around them."""
        for index in range(self._rng.randrange(7)):
            if self._rng.random() < 0.6:
                yield shop.length() / 2
            duly.current().emit([number, index])
            self._emitted[number] += 1
            if self._rng.random() < 0.1:
                duly.current().progress(0.5)
        if self._rng.random() < 0.5:
            yield shop.length() / 2

    def _end(self, shop, number):
        try:
            return shop.return_or_raise(number)
        except Exception:
            self._has_raised.add(number)
            raise

    def actions(self):
        return [self._speak] * 4

    def call(self, shop):
        token, chance = next(self._tokens), self._rng.random()
        if chance < 0.2:
            return shop.chorus.bind("a", token)
        options = {"key": "s", "on_conflict": "replace"} if chance < 0.4 else {"retry": 0} if chance < 0.6 else {}
        return shop.speak.using(**options).bind(token)

    def _speak(self, shop):
        for handle in self._enqueue(shop, self.call(shop), self.call(shop)):
            self._readers.append(self._scheduler.spawn(lambda id=handle.id: self._read(shop.app, id)))

    def before_change(self, process, writes):
        for write in writes:
            if type(write) is Put and write.key.startswith("stream:"):
                self._store(self._observer.jobs[write.key.split(":")[1]], chunks.decode(write))
        for write in writes:
            if type(write) is Move and write.job.task in ("speak", "chorus"):
                job = self._observer.jobs[write.job.id]
                if write.state != "running":
                    self._check_whole(process, job, write)
                elif (notes := decode_notes(write.notes)).overdue and notes.features.keys() == {chunks.FEATURE}:
                    require(not notes.reason, "stuck jobs", f"{job} has no retry, and stays running after its timeout")

    def _store(self, job, chunk):
        stored = self._stored[job.id]
        for position, text in chunk.numbered():
            number, index = item = json.decode(text)
            run = self._observer.runs[number]
            require(run.job is job and run.holds_its_job, "no stale item", f"{run} stored an item")
            if position > len(stored):
                follows = stored[-1:] == [[number, index - 1]] if index else all(number > each for each, _ in stored)
                require(follows, "stream order", f"{item} was stored after {stored}")
                stored.append(item)
            require(stored[position - 1 : position] == [item], "stream order", f"{item} is no. {position} of {stored}")

    def _check_whole(self, process, job, outcome):
        """A job that is handed back or has timed out may lose items. One that ends by its handler may not."""
        notes = decode_notes(outcome.notes)
        has_failed = notes.attempts > decode_notes(job.notes).attempts and notes.failures
        for number, run in enumerate(self._observer.runs):
            if run.job is job and run.process is process and run.holds_its_job:
                is_its_failure = number in self._has_raised and has_failed and notes.failures[-1].reason != "TIMEOUT"
                if outcome.state == "done" or outcome.place.endswith("-settling") or is_its_failure:
                    stored = sum(each == number for each, _ in self._stored[job.id])
                    require(stored == self._emitted[number], "whole stream", f"{run} ended with {stored} items stored")

    def _read(self, app, id):
        """Follow a stream to its end, now and then with a new reader that resumes from the last one's cursor."""
        ends = duly.JobFailed, duly.JobCancelled, duly.JobNotFound
        with self._observer.keeping_violations(), suppress(*ends):
            stream, read = app.handle(id).stream(timeout=self._rng.choice([None, 0.3])), []
            while True:
                try:
                    read.append(next(stream))
                except (TimeoutError, duly.StoreUnavailable):
                    self._scheduler.sleep(0.1)
                    continue
                except StopIteration:
                    return self._check_end(self._observer.merge_target(self._observer.jobs[id]), read)
                self._check_item(stream, read)
                if self._rng.random() < 0.2 and self._observer.jobs[id].task != "chorus":
                    self._scheduler.sleep(self._rng.random())
                    stream = app.handle(id).stream(after=stream.cursor)

    def _check_item(self, stream, read):
        self._counts["items read"] += 1
        number, index = item = read[-1]
        stored = self._stored[self._observer.runs[number].job.id]
        follows = read[-2:-1] == [[number, index - 1]] if index else item not in read[:-1]
        is_in_place = stored[stream.number - 1 : stream.number] == [item]
        is_marked = stream.restarted == (index == 0 and len(read) > 1)
        require(follows and is_in_place and is_marked, "stream order", f"a reader of {stored} got {read}")

    def _check_end(self, job, read):
        """The stream of a batch that is taken apart is only for readers that have begun it."""
        require(job.state == "done", "whole stream", f"a reader stopped before the end of {job}")
        source = self._observer.runs[json.decode(decode_notes(job.notes).result)].job
        got = [item for item in read if self._observer.runs[item[0]].job is source]
        is_whole = got == self._stored[source.id] or (source is not job and not got)
        require(is_whole, "whole stream", f"a reader of {job} got {read} of {self._stored[source.id]}")

    def is_busy(self, shop):
        return any(not (thread.dead or thread.process.killed) for thread in self._readers)

    def check(self, shop):
        require(not self.is_busy(shop), "whole stream", "a reader still waits for a job that has ended")
