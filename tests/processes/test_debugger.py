"""`breakpoint()` in a handler, with pdb on a real terminal."""

import pytest

from support.jobs import reasons, wait_for_state
from support.terminal import Terminal

pytestmark = pytest.mark.stores("sqlite")

SHOP = """
    import subprocess

    @app.task(timeout=1, retry=0)
    def look(number):
        note("began")
        breakpoint()
        return number

    @app.task(timeout=1, retry=0)
    async def look_on_the_loop(number):
        breakpoint()
        return number

    @app.task(timeout=1.5, retry=0)
    def time_out():
        hold()

    @app.task(retry=0)
    def read_in_a_program():
        return subprocess.check_output("cat", text=True)
"""


@pytest.mark.parametrize(("task", "flags"), [("look", []), ("look_on_the_loop", ["--reload"])])
@pytest.mark.slow
def test_a_breakpoint_prompts_in_the_handler_and_lifts_its_timeout(project, task, flags):
    shop = project.module(SHOP, lease=0.4)
    handle = getattr(shop, task).enqueue(6)
    with Terminal(project, "worker", "shop:app", *flags) as terminal:
        terminal.wait_for("(Pdb)")
        wait_for_state(shop.app, shop.time_out.enqueue(), "dead")  # a longer timeout has passed meanwhile
        terminal.type("p number * 700\n")
        terminal.wait_for("4200")
        terminal.type("continue\n")
        assert (handle.result(20), reasons(shop.app, handle)) == (6, [])
        terminal.type("\x03")
        terminal.wait_for("has stopped")
        assert terminal.process.wait() == 0


def test_jobs_take_turns_at_the_prompt_and_programs_do_not_read_it(project):
    shop = project.module(SHOP)
    with Terminal(project, "worker", "shop:app") as terminal:
        assert shop.read_in_a_program.enqueue().result(20) == ""
        handles = shop.app.enqueue_many(shop.look.bind(number) for number in (1, 2))
        project.wait_for_lines(2)
        terminal.wait_for("(Pdb)")
        wait_for_state(shop.app, shop.time_out.enqueue(), "dead")
        assert terminal.screen.count("(Pdb)") == 1
        terminal.type("continue\n")
        terminal.wait_for("(Pdb)", 2)
        terminal.type("continue\n")
        assert [handle.result(20) for handle in handles] == [1, 2]
