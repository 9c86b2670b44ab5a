"""What can be declared as a task, what it is named, and how its arguments reach it."""

import asyncio
import functools
import inspect
import pickle
import subprocess
import sys
import time
from datetime import date

import pytest

import duly

MODULE = """
import duly
app = duly.App()

@app.task
def greet(): ...

print(greet.name)
"""


def python(folder, *arguments):
    run = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout.strip()


def test_a_task_is_still_a_plain_function():
    app = duly.App()

    @app.task
    def add(a: int, b: int = 2) -> int:
        """Adds."""
        return a + b

    @app.task(name="later")
    async def negate(a: int) -> int:
        return -a

    assert (add(1), asyncio.run(negate(1))) == (3, -1)
    assert (add.__name__, add.__doc__, list(inspect.signature(add).parameters)) == ("add", "Adds.", ["a", "b"])
    assert (add.name, negate.name) == (f"{__name__}.add", "later")


@pytest.mark.parametrize(
    ("files", "command", "name"),
    [
        (["jobs.py"], ["jobs.py"], "jobs"),
        (["jobs.py"], ["{folder}/jobs.py"], "jobs"),
        (["shop/jobs.py"], ["./shop/jobs.py"], "jobs"),
        (["shop/jobs.py", "shop/__init__.py"], ["{folder}/shop/jobs.py"], "jobs"),
        (["shop/jobs.py", "shop/__init__.py"], ["-m", "shop.jobs"], "shop.jobs"),
    ],
)
def test_a_task_has_one_name_whether_its_file_is_run_or_imported(tmp_path, files, command, name):
    (tmp_path / "shop").mkdir()
    for file in files:
        (tmp_path / file).write_text("" if "__init__" in file else MODULE)
    assert python(tmp_path, *(part.format(folder=tmp_path) for part in command)) == f"{name}.greet"
    assert python((tmp_path / files[0]).parents[name.count(".")], "-c", f"import {name}") == f"{name}.greet"


def test_a_script_that_is_a_link_goes_by_the_name_of_the_link(tmp_path):
    (tmp_path / "release_7.py").write_text(MODULE)
    (tmp_path / "jobs.py").symlink_to("release_7.py")
    assert python(tmp_path, "jobs.py") == python(tmp_path, "-c", "import jobs") == "jobs.greet"


def test_importing_an_app_opens_no_connection_and_starts_no_thread(tmp_path, url):
    program = f"""
import os, threading
before = os.listdir("/dev/fd")
import duly
app = duly.App({url!r})

@app.task(retry=5)
def add(a: int, b: int) -> int: ...

app.on("job.*")(print)
add.using(delay=5).bind(1, 2)
print(threading.active_count(), os.listdir("/dev/fd") == before, os.listdir())
"""
    assert python(tmp_path, "-c", program) == "1 True []"


def test_every_kind_of_parameter_arrives_where_it_was_given(app, jobs):
    seen = []

    @app.task
    def handler(a, /, b, c=3, *rest: date, d, e=5, **others: date):
        seen.append((a, b, c, rest, d, e, others))

    day = date(2030, 1, 2)
    calls = [((1, 2), {"d": 4}), ((1,), {"d": 4, "b": 2, "e": 0}), ((1, 2, 0, day, day), {"d": 4, "self": day})]
    for args, kwargs in calls:
        handler.enqueue(*args, **kwargs)
    jobs.drain()
    for args, kwargs in calls:
        handler(*args, **kwargs)
    assert seen[:3] == seen[3:] != []


def test_parameters_may_have_the_names_of_options(app, jobs):
    @app.task
    def handler(self, queue, delay, result, task, _private):
        return [self, queue, delay, result, task, _private]

    handle = handler.enqueue(self=1, queue=2, delay=3, result=4, task=5, _private=6)
    jobs.drain()
    assert handle.result() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("keyword", ["first", "args"])
def test_a_keyword_never_slips_into_a_positional_parameter(keyword):
    @duly.App().task
    def handler(first=0, /, *args, **kwargs): ...

    with pytest.raises(duly.InvalidValue, match="positional"):
        handler.bind(**{keyword: [1]})


def test_a_default_is_not_stored_so_it_can_be_anything(app, jobs):
    missing = object()

    @app.task
    def handler(a: int = None, b=missing) -> bool:  # noqa: RUF013
        return a is None and b is missing

    handles = [handler.enqueue(), handler.enqueue(None)]
    jobs.drain()
    assert [handle.result() for handle in handles] == [True, True]


def year_of(offset: int, day: "date") -> "int":
    return day.year + offset


class Calendar:
    def method(self, day: "date") -> int:
        return day.year

    async def __call__(self, day: "date") -> int:
        return day.year


def wrapped(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@wrapped
async def hidden_coroutine(day: "date") -> int:
    await asyncio.sleep(0)
    return day.year


def test_any_callable_can_be_a_handler(app, jobs):
    callables = [functools.partial(year_of, 0), Calendar().method, Calendar(), hidden_coroutine]
    handles = [app.task(each, name=f"t{n}").enqueue(date(2030, 1, 1)) for n, each in enumerate(callables)]
    jobs.drain()
    assert [handle.result() for handle in handles] == [2030] * 4


def test_a_function_without_a_signature_is_refused():
    with pytest.raises(duly.InvalidOption, match="Wrap it in a `def`"):
        duly.App().task(time.strftime).bind("%Y")


@duly.App().task
def double(n: int) -> int:
    return 2 * n


def test_a_task_can_be_pickled_like_a_plain_function():
    assert pickle.loads(pickle.dumps(double))(2) == 4
