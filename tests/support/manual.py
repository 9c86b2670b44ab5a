"""Reads the manual's examples. Run as a program, it runs one of them: `manual.py PAGE LINE`.

A page's `python` code blocks (fences) form one program, and a block that makes an app starts a new one. Each program
begins with `duly` and `app` defined. A block marked `py` is an excerpt: only its syntax and names are checked.
"""

import ast
import asyncio
import re
import sys
from pathlib import Path
from textwrap import dedent
from types import ModuleType
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


class Fence(NamedTuple):
    """A fenced code block on a page of the manual."""

    page: Path
    line: int
    language: str
    text: str
    lead: str  # the paragraph before it, if no other fence stands between

    def compiled(self):
        padded = "\n" * self.line + self.text  # so that a traceback gives the page's own lines
        return compile(padded, self.page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def fences(page):
    text, end = page.read_text(), 0
    for found in _FENCE.finditer(text):
        lead = text[end : found.start()].strip().rpartition("\n\n")[2]
        yield Fence(page, text.count("\n", 0, found.start(3)), found[2], dedent(found[3]), " ".join(lead.split()))
        end = found.end()


def programs(page):
    """Group a page's Python blocks into the programs that they form."""
    found = []
    for fence in fences(page):
        if fence.language == "python":
            if not found or "duly.App(" in fence.text:
                found.append([])
            found[-1].append(fence)
    return found


def run(page, line):
    """Run the program that starts at this line, and then any tests that it defines."""
    (program,) = [each for each in programs(page) if each[0].line == line]
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = "shop.py"
    exec("import duly\napp = duly.App()\n", vars(module))
    for fence in program:
        if awaiting := eval(fence.compiled(), vars(module)):
            asyncio.run(awaiting)
    for name, test in list(vars(module).items()):
        if name.startswith("test_"):
            test()


if __name__ == "__main__":
    run(Path(sys.argv[1]), int(sys.argv[2]))
