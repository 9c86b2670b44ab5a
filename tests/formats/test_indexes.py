"""The first format had no totals, and no index of rare tasks or of the lanes to prune. An upgrade builds them."""

from contextlib import closing

from duly.client.search.job_search import iter_rows
from duly.model.clock import NEVER
from duly.model.reads import ALL_QUEUES, Counts, SearchFilter, SearchTag
from duly.model.rows import FINISHED
from duly.runtime.procedures import read
from formats.dumps import DUMPS, FOLDER
from formats.sample import SampleApp
from support.sender import Sender


def test_old_jobs_are_in_the_totals_and_the_index_of_tasks_and_are_pruned(store_kind, url):
    dump, sample = DUMPS[store_kind](url), SampleApp()
    dump.restore((FOLDER / "1" / dump.name).read_text(encoding="utf-8"))
    with sample.at(url):
        app, client = sample.app, sample.app.core.client
        jobs = list(app.jobs())
        assert sum(count.jobs for count in client.run(read(Counts([ALL_QUEUES])))) == len(jobs)
        for task in {job.task for job in jobs}:
            hits = client.run(read(SearchTag("task", task, None, SearchFilter(), 999, 999)))
            assert {hit.id for hit in hits} == {job.id for job in jobs if job.task == task}
        finished = [job for job in iter_rows(client) if job.state in FINISHED]
        kept_for_ever = {job.id for job in finished if job.due == NEVER}
        assert len(finished) > len(kept_for_ever)

        with closing(Sender(client.store, now=NEVER - 1)) as later:
            later.apply(prune=10_000)
        assert {job.id for job in app.jobs() if job.state in FINISHED} == kept_for_ever
