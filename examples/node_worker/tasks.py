"""Tasks that main.mjs runs. Declaring them is optional: it adds options, and checks arguments and results."""

import duly

app = duly.App()


@app.task(name="text.count", queue="node", remote=True)
def count_words(text: str) -> int:
    raise NotImplementedError


@app.task(name="report.render", queue="node", remote=True, timeout=300, limit=duly.Limit(concurrency=2))
def render(pages: int, seconds: float = 1) -> dict[str, int]:
    raise NotImplementedError
