"""The checks on `duly.Limit` and `duly.Rate`."""

from datetime import timedelta

import pytest

import duly
from duly import Limit, Rate


def sync(account, change, **others): ...


async def fetch(account): ...


@pytest.mark.parametrize(
    ("declare", "says"),
    [
        (lambda: Limit(), "limits nothing"),
        (lambda: Limit(by="account"), "limits nothing"),
        (lambda: Limit(concurrency=0), "concurrency must be a whole number of 1 or more"),
        (lambda: Limit(concurrency=True), "concurrency must be a whole number"),
        (lambda: Limit(concurrency=2, ordered=True), "needs concurrency=1"),
        (lambda: Limit(ordered="yes"), "True or False"),
        (lambda: Limit(rate=10), r"duly.Rate\(100, per=60\)"),
        (lambda: Limit(concurrency=1, by=5), "the name of a parameter, or a function"),
        (lambda: Limit(concurrency=1, by=len), "by function takes 'obj', but no parameter of that name"),
        (lambda: Limit(concurrency=1, by=lambda *account: 1), "Leave out the star"),
        (lambda: Limit(concurrency=1, cost=fetch), "that is not async"),
        (lambda: Limit(concurrency=1, cost=1.5), "the name of a parameter"),
        (lambda: Limit(concurrency=1, cost=-1), "cost must be a whole number of 0 or more"),
        (lambda: Limit(concurrency=1, cost="size"), r"cost is 'size', .* Choose one of: account, change\."),
        (lambda: Limit(concurrency=1, cost=lambda size: 1), "cost function takes 'size'"),
        (lambda: Limit(ordered=True, cost="change"), "whatever they cost"),
        (lambda: Limit(concurrency=1, name=""), "name must be 1 to"),
        (lambda: Rate(0.5), "count must be a whole number"),
        (lambda: Rate(1, per=0), "per must be above 0"),
        (lambda: Rate(1, per="minute"), "per must be a number of seconds"),
        (lambda: 5, r"duly.Limit\(concurrency=5\)"),
        (lambda: Rate(5), "must be a Limit or a list"),
        (lambda: Limit(concurrency=1, by="acount"), r"Choose one of: account, change\."),
        (lambda: Limit(concurrency=1, by="others"), "no parameter of that name"),
        (lambda: [Limit(ordered=True), Limit(ordered=True, by="account")], "only one order"),
        (lambda: [Limit(concurrency=1), Limit(concurrency=2)], "two limits on the same thing"),
    ],
)
def test_a_wrong_limit_raises_where_it_is_written(declare, says):
    with pytest.raises(duly.InvalidOption, match=says):
        duly.App().task(sync, limit=declare())


@pytest.mark.parametrize(
    "other",
    [{"concurrency": 3}, *({"concurrency": 2} | each for each in ({"by": "account"}, {"rate": Rate(1)}, {"cost": 1}))],
)
def test_tasks_that_share_a_name_must_agree(other):
    app = duly.App()
    app.task(sync, name="first", limit=Limit(concurrency=2, name="api"))
    with pytest.raises(duly.InvalidOption, match=r"second has .* but first has .* must agree"):
        app.task(sync, name="second", limit=Limit(name="api", **other))
    app.task(sync, name="second", limit=Limit(concurrency=2, name="api"))


def test_a_declaration_that_fails_reserves_no_name():
    app = duly.App()
    with pytest.raises(duly.InvalidOption):
        app.task(sync, limit=[Limit(concurrency=2, name="api"), Limit(concurrency=1, by="nothing")])
    app.task(sync, limit=Limit(concurrency=3, name="api"))


def test_two_ways_to_write_a_limit_are_equal():
    assert Limit(rate=Rate(5, per=timedelta(minutes=1))) == Limit(rate=Rate(5, 60))
    assert Limit(ordered=True) == Limit(concurrency=1, ordered=True)
