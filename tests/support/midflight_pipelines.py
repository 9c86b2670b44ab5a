"""Adds a group, a paused limit, a stream, a race and `duly.Each` to an app, and leaves their work half done."""

import duly


class Pipelines:
    """Tasks that use those features. Call `start` and `finish` inside `app.testing()`, with its `jobs`."""

    def __init__(self, app):
        self.app, self.reports, self.is_mended = app, [], False
        quota = duly.Limit(rate=duly.Rate(10, per=60), cost="tokens", name="quota")

        @app.task(name="ask", limit=quota)
        def ask(tokens: int) -> int:
            duly.current().emit(f"asked with {tokens}")
            if tokens == 3 and not self.is_mended:
                raise duly.Snooze(100, limit=quota)
            return tokens

        @app.task(name="report")
        def report() -> None:
            self.reports.append((duly.current().group.total, duly.current().group.done))

        @app.batch(size=2, window=0.5, name="double", retry=duly.Retry(1, base=50, jitter=0))
        def double(numbers: list[int]) -> duly.Each[int]:
            return duly.Each(2 * number if number == 1 or self.is_mended else ConnectionError() for number in numbers)

        @app.workflow(name="branches")
        async def branches(flow: duly.Flow) -> list[int]:
            async def branch(number: int) -> int:
                return await flow.race([double.bind(number), flow.sleep(1000)])

            return await flow.all([branch(1), branch(2)])

        self.ask, self.report, self.branches = ask, report, branches

    def start(self, jobs):
        with self.app.group(then=self.report.bind()) as group:
            group.add(self.branches.using(label="branches").bind())
            for tokens in (1, 3, 8):
                group.add(self.ask.using(label=f"ask {tokens}").bind(tokens))
        jobs.advance(1)
        assert (group.total, group.done) == (4, 1)

    def finish(self, jobs):
        self.is_mended = True
        jobs.advance(400)
        assert self.reports == [(4, 4)]
        assert self._job("branches", "branches").result(0) == [2, 4]
        assert list(self._job("ask", "ask 3").stream()) == ["asked with 3"] * 2
        assert self._job("ask", "ask 8").result(0) == 8

    def _job(self, task, label):
        (job,) = self.app.jobs(task=task, label=label)
        return self.app.handle(job.id)
