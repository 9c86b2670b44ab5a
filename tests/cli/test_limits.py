"""`duly limits`."""


def test_an_operator_lists_pauses_and_overrides_a_limit(project, cli):
    shop = project.module("""
        @app.task(limit=duly.Limit(rate=duly.Rate(90_000, per=60), cost="tokens", name="llm"))
        def ask(tokens: int): ...
    """)
    shop.ask.enqueue(5)
    cli.env["DULY_APP"] = "shop:app"
    assert "Paused llm for 10 min." in cli("limits", "pause", "llm", "--for", 600).stdout
    cli("limits", "override", "llm", "--rate", 500)
    listed = " ".join(cli("limits").stdout.split())
    assert "cost per 60s named llm 500 per 60 s 0 1 paused for 9 min, overridden from 90,000" in listed

    url = ["--url", shop.app.core.client.url, "--namespace", shop.app.core.client.namespace]
    assert "Resumed llm." in cli("limits", "resume", "llm", *url).stdout
    assert "llm was not paused." in cli("limits", "resume", "llm").stdout
    assert "Cleared the override" in cli("limits", "override", "llm", "--clear", *url).stdout
    [limit] = cli.json("limits")
    assert (limit["size"], limit["paused"], limit["overridden"]) == (90_000, False, False)

    assert "Did you mean 'llm'?" in cli("limits", "pause", "lm", code=2).output
    assert "or else --clear" in cli("limits", "override", "llm", code=2).output
    assert "has no concurrency" in cli("limits", "override", "llm", "--concurrency", 2, code=2).output
