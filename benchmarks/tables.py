"""Formats figures as Markdown, and writes them into the pages that show them."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
COMPARISON = DOCS / "performance.md"
RESULTS = Path(__file__).with_name("RESULTS.md")


def number(figure):
    """Format a figure to three digits, which is more than repeats from run to run."""
    if figure is None:
        return "-"
    rounded = float(f"{figure:.3g}")
    return f"{rounded:,.{0 if abs(rounded) >= 100 else 1 if abs(rounded) >= 10 else 2}f}"


def table(heading, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def save(name, text):
    """Replace what stands between `<!-- figures: NAME -->` and the next `<!-- end -->`, in the page that has it."""
    opening = f"<!-- figures: {name} -->"
    place = re.compile(f"{re.escape(opening)}.*?<!-- end -->", re.DOTALL)
    for page in (COMPARISON, RESULTS):
        saved, found = place.subn(lambda _: f"{opening}\n\n{text}\n\n<!-- end -->", page.read_text())
        if found:
            page.write_text(saved)
            return
    raise SystemExit(f"no page has a place for these figures. Add the lines {opening} and <!-- end --> to {RESULTS}.")
