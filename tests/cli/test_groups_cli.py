"""Groups on the command line."""


def test_show_has_a_group_and_its_members_and_cancel_takes_its_id(cli, shop):
    with shop.app.group(then=shop.add.bind(0), on_dead=shop.add.bind(-1)) as group:
        member = group.add(shop.add.bind(1))
        group.add(shop.add.bind(2)).cancel()
    assert f"{group.id}, running: 2 members, 1 pending, 1 cancelled" in cli("show", member.id).stdout
    assert cli.json("show", member.id)["group"]["id"] == group.id
    assert cli("cancel", group.id).stdout == f"Cancelled group {group.id}. Workers will cancel its members.\n"
    shop.app.work(burst=True)
    shown = " ".join(cli("show", group.id).stdout.split())
    assert (
        f"state cancelled counts 2 members, 2 cancelled then add then job {group.info().then_job} on dead add" in shown
    )
    assert cli.json("show", group.id)["group"]["cancelled"] == 2
    assert "it is cancelled" in cli("cancel", group.id, code=1).output
