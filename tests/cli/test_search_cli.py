"""`--search`, `--since` and `--until` on the command line."""

import pytest

pytestmark = pytest.mark.stores("sqlite")


def test_jobs_are_searched_and_removed_by_their_text(cli, shop):
    first, bob, second = (shop.send.enqueue(to).id for to in ("Zoë@example.com", "bob", "zoë@example.org"))
    assert cli("jobs", "--search", "ZOË@", "--since", "1h", "--ids").stdout.split() == [second, first]
    assert [job["id"] for job in cli.json("jobs", "--search", "zoë", "-n", 1)] == [second]
    assert cli("jobs", "--search", "zoë", "--until", "1h").stdout == "No job matches.\n"
    assert "since must be a time with its zone" in cli("jobs", "--since", "noon", code=2).stderr
    assert "would remove 2 jobs with search zoë" in cli("remove", "--search", "zoë", code=2).stderr
    assert "it is empty" in cli("remove", "--search", "", "--yes", code=2).stderr
    assert cli.json("remove", "--search", "zoë", "--yes")["removed"] == 2
    assert [job.id for job in shop.app.jobs()] == [bob]
