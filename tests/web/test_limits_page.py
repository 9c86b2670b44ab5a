"""The buttons of the dashboard's page of limits."""

import duly


def test_an_operator_pauses_and_overrides_a_limit(app, jobs, operator):
    ask = app.task(lambda: None, name="ask", limit=duly.Limit(rate=duly.Rate(100, per=60), name="<llm>"))
    name = "starts per 60s named <llm>"

    def press(action, **fields):
        assert f"do/{action}" in operator.get("/limits").text
        return operator.post(f"/do/{action}", data={"name": name, "back": "limits", **fields})

    assert "Paused the limit" in press("pause-limit").text
    handle = ask.enqueue()
    assert jobs.drain() == 0
    assert "The limit &lt;llm&gt; has been paused by an operator" in operator.get(f"/jobs/{handle.id}").text
    assert "The limit on starts per 60s named &lt;llm&gt; is paused" in operator.get("/").text
    assert f"Paused: {name}." in [finding.text for finding in app.checkup.doctor()]
    page = press("override-limit", rate="7").text
    assert "overridden from 100" in page and "<llm>" not in page
    for wrong in ("", "0", "-1", "many", "9" * 5000, "9" * 12):
        assert press("override-limit", rate=wrong).status_code == 400
    assert app.inspect.limits()[0].size == 7
    assert "overridden" not in press("clear-override").text
    press("resume-limit")
    assert jobs.drain() == 1
