"""While nothing changes, nothing large travels between the store and a worker, a waiting caller or an operator."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import duly
from support.jobs import wait_for_state
from support.traffic import Traffic
from support.waiting import wait_until

LARGE = "x" * 200_000


def test_large_arguments_states_results_and_errors_are_not_read_again(app, monkeypatch):
    monkeypatch.setattr("duly.client.jobs.results._POLL", 0.05)
    app.core.lease, release, saved = 1, threading.Event(), threading.Event()

    @app.task(retry=0)
    def work(final_state, text):
        duly.current().save(text)
        if final_state == "running":
            saved.set()
            release.wait(60)
        elif final_state == "dead":
            raise ValueError(text)
        elif final_state == "scheduled":
            raise duly.Snooze(3600)
        return text

    def story(worker):
        handles = {state: work.enqueue(state, LARGE) for state in ("running", "dead", "scheduled", "done")}
        assert saved.wait(20)
        for state, handle in handles.items():
            wait_for_state(app, handle, state)

        def look():
            assert len(app.inspect.page(patience=20).jobs) == 4
            assert [job.id for job in app.inspect.running(worker.id)] == [handles["running"].id]
            assert len(app.inspect.dead_groups()) == len(app.inspect.queues()) == 1
            assert all(app.inspect.job(handle.id) for handle in handles.values())

        def is_quiet_for_a_heartbeat():
            traffic.reset()
            look()
            wait_until(lambda: traffic.exchanges > 60)  # the worker's and the waiting caller's too
            return traffic.received < len(LARGE)

        traffic = Traffic(app.core.client.store)
        with ThreadPoolExecutor() as threads:
            result = threads.submit(handles["running"].result, 60)
            try:
                wait_until(is_quiet_for_a_heartbeat)
            finally:
                release.set()
            assert result.result() == LARGE

    async def main():
        async with app.worker() as worker:
            await asyncio.to_thread(story, worker)

    asyncio.run(main())
