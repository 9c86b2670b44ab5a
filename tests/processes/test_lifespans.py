"""Lifespans begin before a worker's first job, and end after its last."""

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager

import pytest

import duly
from support.jobs import counts

pytestmark = pytest.mark.stores("sqlite")


@pytest.fixture
def log():
    return []


@pytest.fixture
def tasks(app, log):
    @app.lifespan
    def pool():
        log.append("open pool")
        yield "pool"
        log.append("close pool")

    @app.lifespan
    async def client():
        log.append(f"open client on {pool.value}")
        task = asyncio.current_task()
        yield asyncio.get_running_loop()
        log.append(f"close client on {pool.value}" if asyncio.current_task() is task else "closed by another task")

    @app.task
    async def fetch():
        log.append("fetch" if client.value is asyncio.get_running_loop() else "fetch on another loop")

    @app.task
    def query():
        log.append(f"query {pool.value}")

    return fetch, query, pool


def in_a_burst(app):
    app.work(burst=True, concurrency=1)


def embedded(app):
    async def serve():
        async with app.worker(concurrency=1):
            for job in list(app.jobs()):
                await app.handle(job.id).aresult(20)

    asyncio.run(serve())


@pytest.mark.parametrize("way", ["burst", "embedded", "drain", "adrain", "drain beside a loop"])
def test_lifespans_run_around_the_jobs_and_on_their_loop(request, app, tasks, log, way):
    fetch, query, pool = tasks
    jobs = request.getfixturevalue("jobs") if "drain" in way else None

    async def beside_a_loop():
        jobs.drain()

    work = {
        "burst": lambda: in_a_burst(app),
        "embedded": lambda: embedded(app),
        "drain": lambda: jobs.drain(),
        "adrain": lambda: asyncio.run(jobs.adrain()),
        "drain beside a loop": lambda: asyncio.run(beside_a_loop()),
    }[way]
    for _ in range(2):
        fetch.enqueue(), query.enqueue()
        assert log == []
        work()
        assert log == ["open pool", "open client on pool", "fetch", "query pool", "close client on pool", "close pool"]
        log.clear()
    with pytest.raises(duly.DulyError, match="pool has no value"):
        _ = pool.value


def test_two_workers_of_one_process_share_one_run(app, tasks, log):
    async def serve():
        async with app.worker(queues=["mail"]):
            async with app.worker():
                pass
            log.append("one is left")

    asyncio.run(serve())
    assert log == ["open pool", "open client on pool", "one is left", "close client on pool", "close pool"]


@pytest.mark.parametrize("work", [in_a_burst, embedded])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_failed_start_runs_no_job_and_undoes_what_had_started(app, tasks, log, work, is_async):
    def broken():
        raise OSError("no route to the warehouse")
        yield

    async def abroken():
        yield next(broken())

    app.lifespan(abroken if is_async else broken)
    tasks[0].enqueue()
    threads = set(threading.enumerate())
    with pytest.raises(duly.DulyError, match=r"broken raised OSError at .*test_lifespans.*no route") as caught:
        work(app)
    assert isinstance(caught.value.__cause__, OSError)
    assert log == ["open pool", "open client on pool", "close client on pool", "close pool"]
    assert counts(app) == {"ready": 1}
    for thread in set(threading.enumerate()) - threads:
        thread.join(5)
        assert not thread.is_alive()


def test_a_failed_shut_down_is_logged_and_the_others_still_run(app, tasks, log, caplog):
    @app.lifespan
    @asynccontextmanager
    async def clumsy():
        yield
        raise OSError

    @app.lifespan
    @contextmanager
    def twice():
        yield
        yield

    in_a_burst(app)
    assert log[2:] == ["close client on pool", "close pool"]
    assert "clumsy raised OSError" in caplog.text
    assert "twice raised RuntimeError" in caplog.text


def test_what_is_no_generator_is_refused_where_it_is_written(app):
    async def start(): ...

    def like_fastapis(api):
        yield

    for wrong, hint in [(start, "one `yield`"), (3, "one `yield`"), (like_fastapis, "no arguments")]:
        with pytest.raises(duly.InvalidOption, match=hint):
            app.lifespan(wrong)


def test_each_worker_process_starts_before_its_first_job_and_stops_after_its_last(project):
    shop = project.module("""
        @app.lifespan
        async def client():
            note(os.getpid(), "start")
            yield
            note(os.getpid(), "stop")

        @app.task
        async def fetch():
            note(os.getpid(), "began")
            await ahold()
            note(os.getpid(), "ended")
    """)
    shop.fetch.enqueue(), shop.fetch.enqueue()
    worker = project.worker("--processes", 2, "--concurrency", 1)
    project.wait_for_lines(4)
    children = worker.children
    worker.signal(15)
    worker.wait_for_log("is stopping", 2)
    project.release()
    assert worker.wait() == 0
    by_process = sorted(project.lines(), key=lambda line: int(line.split()[0]))
    assert by_process == [f"{pid} {stage}" for pid in children for stage in ("start", "began", "ended", "stop")]


@pytest.mark.parametrize(
    ("fault", "said"), [("raise OSError('no route')", "client raised OSError"), ("os._exit(3)", "exit code 3")]
)
def test_a_failed_start_ends_the_command_with_no_second_try(project, fault, said):
    project.module(f"""
        @app.lifespan
        async def client():
            note("start")
            {fault}
            yield

        @app.task
        def fetch(): ...
    """)
    worker = project.worker()
    assert (worker.wait(), project.lines()) == (1, ["start"])
    assert said in worker.log


def test_a_stop_cancels_a_start_that_hangs(project):
    project.module("""
        @app.lifespan
        async def first():
            yield
            await asyncio.sleep(0.1)
            note("closed")

        @app.lifespan
        async def second():
            note("hanging")
            await ahold()
            yield

        @app.task
        def fetch(): ...
    """)
    worker = project.worker()
    project.wait_for_lines(1)
    assert (worker.stop(), project.lines()) == (0, ["hanging", "closed"])
