"""Groups inside Django's `atomic()`, with the store in the project's database and through the outbox."""

import pytest

STORY = """
import duly
from asgiref.sync import async_to_sync
from django.db import transaction
from duly.contrib.django import app
from duly.model.writes import Check

@app.task(name="leaf")
def leaf(): ...

@app.task(name="spread")
def spread():
    with transaction.atomic():
        duly.current().group.add(leaf.bind())
        async_to_sync(duly.current().group.aadd)(leaf.bind())
    assert not fenced
    duly.current().group.add(leaf.bind())
    assert fenced

fenced = []
app.core.hooks.on_enqueue(lambda plan: fenced.extend(each for each in plan.writes if type(each) is Check), ["group"])

for commits in (False, True):
    with transaction.atomic():
        with app.group(then=leaf.bind()) as group:
            group.add(spread.bind())
        transaction.set_rollback(not commits)
app.work(burst=True)
assert [(each.id, each.state, each.done) for each in app.groups.list()] == [(group.id, "done", 4)]
assert app.counts()["done"] == 5
"""


@pytest.mark.slow
@pytest.mark.parametrize("has_outbox", [False, True])
def test_a_group_commits_or_rolls_back_with_atomic(shop, has_outbox):
    if has_outbox:
        shop.configure(f"OPTIONS |= {{'url': 'sqlite:///{shop.folder}/jobs.db'}}")
    shop.migrate()
    shop.shell(STORY)
