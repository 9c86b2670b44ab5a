"""Groups in the dashboard."""


def test_the_page_of_a_member_or_a_callback_has_its_group(app, jobs, operator):
    task = app.task(lambda: None, name="<b>task")
    with app.group(then=task.bind()) as group:
        member = group.add(task.bind())
    assert "1 member, 1 pending" in operator.get(f"/jobs/{member.id}").text
    jobs.drain()
    then = group.info().then_job
    for id in (member.id, then):
        page = operator.get(f"/jobs/{id}").text
        assert group.id in page and "1 member, 1 done" in page and f"jobs/{then}" in page and "<b>" not in page
    assert ">Group<" not in operator.get(f"/jobs/{task.enqueue().id}").text
