"""`duly show` and `duly status` on jobs that are held, asked to stop, or very large."""

import duly


def test_a_cancel_that_a_running_job_ignores_is_shown_until_the_job_is_retried(cli, shop):
    seen = []

    @shop.app.task(name="export")
    def export() -> None:
        for actor in ("web:ada", "web:bo"):
            with shop.app.audit.acting_as(actor):
                shop.app.cancel(duly.current().id)
        seen.append(cli("show", duly.current().id).stdout)

    handle = export.enqueue()
    shop.app.work(burst=True)
    assert ["cancel", "asked", "by", "web:ada,"] in [line.split()[:4] for line in seen[0].splitlines()]
    job = cli.json("show", handle.id)["job"]
    assert (job["state"], job["cancel_request"]["by"]) == ("cancelled", "web:ada")
    shop.app.retry(handle.id)
    assert shop.app.get(handle.id).cancel_request is None


def test_status_counts_held_jobs_as_waiting(cli, shop):
    task = shop.app.task(name="export", queue="slow", limit=duly.Limit(concurrency=1))(lambda: None)
    shop.app.enqueue_many(task.bind() for _ in range(3))
    shown = cli("status").stdout
    rows = {line.split()[0]: line.split()[1] for line in shown.splitlines() if line}
    assert (rows["QUEUE"], rows["slow"]) == ("WAITING", "3")
    assert "No worker serves slow" in shown


def test_a_huge_argument_leaves_the_others_in_sight(cli, shop):
    @shop.app.task(name="render")
    def render(html: str, customer: int) -> None: ...

    shown = cli("show", render.enqueue("h" * 400_000, 4711).id).stdout
    assert '"customer": 4711' in shown and "Arguments: html (cut short)" in shown and len(shown) < 4000
