"""Workers and producers in a process that gevent has monkey-patched, before or after duly is imported."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from support.jobs import counts, wait_for_state

only_sqlite = pytest.mark.stores("sqlite")

PATCH = "from gevent import monkey\nmonkey.patch_all()\n"
SHOP = """
    import multiprocessing, subprocess

    @app.task(retry=0)
    def add(a, b):
        return a + b

    @app.task(retry=0)
    def meet(count):
        note("began")
        while len(lines()) < count:
            time.sleep(0.01)
        duly.current().save("met")
        return add.enqueue(1, 2).result(20)

    @app.task(retry=0)
    async def on_the_loop():
        await asyncio.sleep(0.01)
        await duly.current().asave("slept")
        return await asyncio.to_thread(int, "7") + await (await add.aenqueue(1, 2)).aresult(20)

    @app.task(retry=0)
    def own_loop():
        return asyncio.run(asyncio.sleep(0, "ran"))

    @app.task(retry=0)
    def start_programs():
        child = multiprocessing.get_context("fork").Process(target=enqueue_and_wait)
        child.start()
        child.join()
        return [child.exitcode, subprocess.check_output(["echo", "hello"], text=True)]

    def enqueue_and_wait():
        assert whose.enqueue().result(20) == os.getppid()

    @app.task(retry=0)
    def whose():
        return os.getpid()

    @app.task(timeout=0.2, retry=0)
    def doze():
        try:
            time.sleep(3600)
        finally:
            note("unwound", to="ends")

    @app.task(retry=0)
    def patch():
        from gevent import monkey
        monkey.patch_all()

    def site(environ, respond):
        assert add.enqueue(1, 2).result(20) == 3
        respond("200 OK", [])
        return [b"done"]
"""


def check_worker(shop, worker):
    earlier = len(worker.log)
    assert [each.result(30) for each in shop.app.enqueue_many([shop.meet.bind(5)] * 5)] == [3] * 5
    assert shop.on_the_loop.enqueue().result(20) == 10
    assert shop.own_loop.enqueue().result(20) == "ran"
    assert shop.start_programs.enqueue().result(30) == [0, "hello\n"]
    assert (worker.stop(), worker.log.count("is serving"), "Traceback" in worker.log[earlier:]) == (0, 1, False)


def test_the_command_runs_every_kind_of_job(project):
    shop = project.module(SHOP)
    project.write("green", f"from shop import app, note\n{PATCH}app.on('job.dead')(lambda _: note('heard', to='ends'))")
    worker = project.worker(app="green:app")
    assert wait_for_state(shop.app, shop.doze.enqueue(), "dead").reason == "TIMEOUT"
    assert project.wait_for_lines(2, "ends") == ["unwound", "heard"]
    worker.wait_for_log("TimeoutError")
    check_worker(shop, worker)


@only_sqlite
def test_a_script_that_patches_first_can_work(project):
    shop = project.module(SHOP)
    check_worker(shop, project.script(PATCH + "from shop import app\napp.work()"))


@only_sqlite
def test_a_job_that_tries_to_patch_a_running_worker_is_told_where_to_do_it(project):
    shop = project.module(SHOP)
    worker = project.worker()
    shop.patch.enqueue().result(20)
    assert "at the top of the app's module" in worker.log
    check_worker(shop, worker)


@only_sqlite
def test_a_worker_runs_where_threads_are_left_unpatched(project):
    shop = project.module(SHOP)
    project.write("green", "import gevent.monkey\ngevent.monkey.patch_all(thread=False)\nfrom shop import app")
    worker = project.worker(app="green:app")
    assert [each.result(30) for each in shop.app.enqueue_many([shop.meet.bind(5)] * 5)] == [3] * 5
    assert (worker.stop(), "Traceback" in worker.log) == (0, False)


@pytest.mark.parametrize("threads", [True, False], ids=["all", "but threads"])
def test_greenlets_enqueue_and_buffer_through_an_app_that_was_used_before_the_patch(project, threads):
    shop = project.module(SHOP)
    producer = project.script(f"""
        import duly
        from shop import add, app
        offline = duly.App(app.core.client.url, namespace=app.core.client.namespace, offline=duly.Offline("spool.db"))
        buffer = duly.Buffer(lambda items: [add.enqueue(1, 0) for _ in items], size=5)
        add.enqueue(0, 0)

        import gevent.monkey
        gevent.monkey.patch_all(thread={threads})
        calls = [lambda: add.enqueue(1, 2), lambda: offline.send("shop.add", dict(a=1, b=2)), lambda: buffer.add(1)]
        gevent.joinall([gevent.spawn(call) for call in calls * 20], raise_error=True)
        buffer.close()
    """)
    assert (producer.wait(), counts(shop.app)) == (0, {"ready": 61})


@pytest.mark.stores("redis", "postgres")
def test_a_preloaded_gunicorn_enqueues_and_awaits_results(project):
    project.module(SHOP)
    project.work()
    flags = ["--worker-class", "gevent", "--preload", "--bind", "127.0.0.1:0", "--no-control-socket"]
    server = project.start(sys.executable, "-m", "gunicorn", *flags, "shop:site")
    server.wait_for_log("Booting worker")
    (address,) = re.findall(r"Listening at: (\S+)", server.log)
    with httpx.Client(timeout=30, trust_env=False) as client, ThreadPoolExecutor(10) as pool:
        assert set(pool.map(lambda _: client.get(address).text, range(40))) == {"done"}
