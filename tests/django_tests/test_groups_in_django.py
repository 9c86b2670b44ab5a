"""Groups inside Django's `atomic()`, with the store in the project's database and through the outbox."""

import pytest

STORY = """
import duly
from django.db import transaction
from duly.contrib.django import app

@app.task(name="leaf")
def leaf(): ...

@app.task(name="spread")
def spread():
    with transaction.atomic():
        duly.current().group.add(leaf.bind())

for commits in (False, True):
    with transaction.atomic():
        with app.group(then=leaf.bind()) as group:
            group.add(spread.bind())
        transaction.set_rollback(not commits)
app.work(burst=True)
assert [(each.id, each.state, each.done) for each in app.groups.list()] == [(group.id, "done", 2)]
assert app.counts()["done"] == 3
"""


@pytest.mark.slow
@pytest.mark.parametrize("has_outbox", [False, True])
def test_a_group_commits_or_rolls_back_with_atomic(shop, has_outbox):
    if has_outbox:
        shop.configure(f"OPTIONS |= {{'url': 'sqlite:///{shop.folder}/jobs.db'}}")
    shop.migrate()
    shop.shell(STORY)
