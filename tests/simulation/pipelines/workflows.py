"""A workflow with branches, a race, a restart, undos that take results, and signals with ids."""

from collections import Counter
from contextlib import suppress

from msgspec import json

import duly
from duly.model.notes import decode_notes
from duly.model.writes import Insert, Move
from simulation.observer import require
from simulation.pipelines.scenario import Scenario
from simulation.shop import KEEP, RETRY

_SIGNALS = "yes", "no"


class Workflows(Scenario):
    """Checks that each step's work is used or undone once, each signal is taken once, and a restart keeps its key.

    A step's token is its workflow's, its round and its name, joined by dots.
    """

    def __init__(self, *parts):
        super().__init__(*parts)
        self._flows = []
        self._has_restarted_with_key = False

    def declare(self, shop):
        app = shop.app
        shop.voted = app.signal("voted", str, keep=KEEP)

        @app.task(name="book", retry=RETRY)
        def book(token: str, after: list[str]) -> int:
            return shop.handle()

        @app.task(name="refund", retry=RETRY)
        def refund(token: str, booking: int) -> int:
            return shop.handle()

        @app.workflow(name="pipeline")
        async def pipeline(
            flow: duly.Flow, token: str, rounds: int, key: str, kept: list[int], votes: list[str]
        ) -> dict:
            order = []  # the branches share it, so a replay in another order would make other steps

            async def branch(name, steps):
                numbers = []
                for index in range(steps):
                    step = f"{token}.{rounds}.{name}{index}"
                    call = book.bind(step, list(order))
                    numbers.append(await flow.run(call, undo=lambda number, step=step: refund.bind(step, number)))
                    order.append(name)
                return numbers

            async def nested():
                return await flow.race([branch("d", 2), branch("e", 1)])

            branches = [branch("a", 2)] if rounds == 1 else []
            for numbers in await flow.all([*branches, branch("b", 1), nested()], limit=2):
                kept = kept + numbers
            winner = await flow.race([flow.wait(shop.voted, key=token), branch("r", 2), flow.sleep(1)])
            kept, votes = (kept, [*votes, winner]) if isinstance(winner, str) else (kept + (winner or []), votes)
            if rounds > 1:
                for numbers in await flow.all([branch("x", 1), branch("y", 1)], errors="return"):
                    kept = kept if isinstance(numbers, Exception) else kept + numbers
                return await flow.restart(token, rounds - 1, key, kept, votes)
            while len(votes) < len(_SIGNALS):
                votes = [*votes, await flow.wait(shop.voted, key=token)]
            with suppress(duly.WaitTimeout):
                votes = [*votes, await flow.wait(shop.voted, key=token, timeout=0.3)]
            return {"kept": kept, "votes": votes}

        shop.pipeline = pipeline

    def actions(self):
        return [lambda shop: self._enqueue(shop, self.call(shop))] * 2 + [self._vote] * 3

    def call(self, shop, key=None):
        self._flows.append(token := next(self._tokens))
        key = key or self._rng.choice(["", "", "k"])
        return shop.pipeline.using(key=key or None).bind(token, self._rng.randint(1, 2), key, [], [])

    def _vote(self, shop):
        if self._flows:
            shop.voted.send(self._rng.choice(self._flows[-3:]), vote := self._rng.choice(_SIGNALS), id=vote)

    def let_work_end(self, shop):
        self._scheduler.spawn(lambda: self._keep_voting(shop))  # a group's members may still add workflows

    def _keep_voting(self, shop):
        """Send every signal, in case it is missing. Those that have been sent before must be ignored."""
        while True:
            if self._has_restarted_with_key:  # a rival must be turned away
                self._has_restarted_with_key = False
                self._enqueue(shop, self.call(shop, "k"))
            while self._flows:
                token = self._flows.pop()
                for vote in _SIGNALS:
                    shop.voted.send(token, vote, id=vote)
            self._scheduler.sleep(0.5)

    def after_change(self, writes):
        for job in [self._observer.jobs[write.job.id] for write in writes if type(write) is Move and write.body]:
            self._has_restarted_with_key |= job.task == "pipeline" and bool(job.arguments["key"])
        for job in [self._observer.jobs[write.id] for write in writes if type(write) is Insert]:
            if job.task == "refund":
                run = self._observer.runs[job.arguments["booking"]]
                require(run.succeeded and run.job.token == job.token, "undos", f"{job} undoes {run}")
            elif job.task == "pipeline" and job.arguments["key"] and not self._observer.retried:
                owners = [each for each in self._jobs_of("pipeline") if each.arguments["key"] and not each.is_over]
                require(owners == [job], "unique", f"{owners} hold one key")

    def check(self, shop):
        observer = self._observer
        for flow in self._jobs_of("pipeline"):
            self._counts["pipelines"] += 1
            steps = [job for job in self._jobs_of("book", "refund") if job.token.startswith(f"{flow.token}.")]
            retries = sum(observer.retried[job.id] for job in [flow, *steps])
            was_meddled_with = any(job.id in observer.ended_by_operator or observer.retried[job.id] for job in steps)
            if not retries:
                made = Counter((job.task, job.token) for job in steps)
                require(set(made.values()) <= {1}, "steps", f"{flow} made {made}")
            if flow.state == "done":
                votes = json.decode(decode_notes(flow.notes).result)["votes"]
                require(sorted(votes) == sorted(_SIGNALS), "signals", f"{flow} received {votes}")
            self._check_undos(flow, steps, was_meddled_with)
            observer.ended_by_operator |= {job.id for job in steps}  # any step can lose a race
            for job in [flow, *steps] if retries else ():
                observer.retried[job.id] = retries

    def _check_undos(self, flow, steps, was_meddled_with):
        refunds = [job for job in steps if job.task == "refund"]
        undone = Counter(job.arguments["booking"] for job in refunds if job.state == "done")
        require(set(undone.values()) <= {1}, "undos", f"{flow} undid the runs {undone}")
        is_done = flow.state == "done"
        kept = set((json.decode(decode_notes(flow.notes).result) if is_done else flow.arguments)["kept"])
        require(not kept & undone.keys(), "undos", f"{flow} both used and undid the runs {kept & undone.keys()}")
        if not was_meddled_with and all(job.state == "done" for job in refunds):
            bookings = [job for job in steps if job.task == "book" and job.state == "done"]
            forgotten = [job for job in bookings if json.decode(decode_notes(job.notes).result) not in kept | {*undone}]
            require(not forgotten, "undos", f"{flow} neither used nor undid {forgotten}")
