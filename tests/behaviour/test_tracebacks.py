"""A failed job's traceback is the one that Python would print, from the handler on."""

import traceback

import pytest

from duly.client.error_text import describe


def fail(how, number):
    if how == "here":
        raise ValueError(number)
    if how == "there":
        return [][number] + {}[number]
    if how == "noted":
        error = OSError(number)
        error.add_note(f"note {number}")
        raise error
    if how == "chained":
        raise KeyError(number) from ValueError(number)
    if how == "group":
        raise ExceptionGroup("many", [ValueError(number)])
    if how == "syntax":
        return compile(f"{number} +", "text", "eval")
    return number.rael


@pytest.mark.parametrize("how", ["here", "there", "noted", "chained", "group", "syntax", "misspelt"])
def test_a_traceback_is_what_python_prints_however_often_the_same_place_has_failed(how):
    for number in range(3):
        with pytest.raises(Exception) as raised:
            fail(how, number)
        assert describe(raised.value).traceback == "".join(traceback.format_exception(raised.value))


@pytest.mark.stores("sqlite")
def test_a_job_s_traceback_begins_in_its_handler(app, jobs):
    @app.task(retry=0)
    def plain(how: str):
        fail(how, 1)

    @app.task(retry=0)
    async def awaited(how: str):
        fail(how, 1)

    handles = {"plain": plain.enqueue("here"), "awaited": awaited.enqueue("misspelt")}
    jobs.drain()
    for name, handle in handles.items():
        assert app.get(handle.id).error.traceback.splitlines()[1].endswith(f", in {name}")
