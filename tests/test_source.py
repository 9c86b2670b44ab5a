"""Rules that keep the source readable, and that the linters cannot check."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from support.manual import fences

SRC = Path(__file__).parents[1] / "src"
MOST_FILES_IN_A_FOLDER = 12


@pytest.fixture(scope="module")
def modules():
    """The syntax tree of every module, by its dotted name."""
    names = {path: ".".join(path.relative_to(SRC).with_suffix("").parts) for path in SRC.rglob("*.py")}
    return {name.removesuffix(".__init__"): ast.parse(path.read_text()) for path, name in names.items()}


def imports_of(tree, modules):
    """Yield the modules of duly that a module imports, also under `TYPE_CHECKING` and inside functions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in modules)
        elif isinstance(node, ast.ImportFrom) and node.module in modules:
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in modules else node.module


def test_every_module_and_class_has_a_docstring(modules):
    missing = [
        f"{name} {getattr(node, 'name', '')}"
        for name, tree in modules.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Module | ast.ClassDef) and not ast.get_docstring(node)
    ]
    assert missing == []


def test_there_is_no_import_cycle(modules):
    graph = {name: set(imports_of(tree, modules)) for name, tree in modules.items()}
    assert set(TopologicalSorter(graph).static_order()) == modules.keys()  # a cycle raises, and is named


def test_no_folder_of_the_worker_or_the_client_is_too_large_to_scan():
    files = Counter(path.parent for package in ("worker", "client") for path in (SRC / "duly" / package).rglob("*.py"))
    assert {folder: count for folder, count in files.items() if count > MOST_FILES_IN_A_FOLDER} == {}


def test_the_feature_in_the_contributors_guide_works(app, jobs):
    (example,) = [fence for fence in fences(SRC.parent / "CONTRIBUTING.md") if fence.language == "python"]
    exec(example.compiled(), feature := {})
    feature["install"](app.core)
    streaks = []
    app.on("task.streak")(lambda event: streaks.append(event.data["key"]))

    @app.task(name="invert", streak=2, retry=0)
    def invert(number: int) -> float:
        return 1 / number

    for number in (0, 1, 0, 0, 0):
        invert.enqueue(number)
        jobs.advance(1)
    assert streaks == ["streak:invert"]
