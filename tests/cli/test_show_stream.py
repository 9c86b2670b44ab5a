"""`duly show` gives the end of a job's stream."""

import duly


def test_the_last_items_are_shown_with_their_attempts(cli, shop):
    @shop.app.task(name="talk", retry=duly.Retry(1, base=0, cap=0))
    def talk() -> None:
        for number in range(15):
            duly.current().emit(f"\x1b[2J{number}")
        assert duly.current().attempt == 2

    handle = talk.enqueue()
    shop.app.work(burst=True)
    shown = cli("show", handle.id).stdout
    assert "Stream (last 20 of 30)" in shown
    assert ["16", "2", "(restarted)", '"\\u001b[2J0"'] in [line.split() for line in shown.splitlines()]
    assert cli.json("show", handle.id)["stream"][-1]["number"] == 30
