"""The benchmarks still run, and their lists say what the figures do."""

import json
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def benchmark(*arguments):
    command = [sys.executable, ROOT / "benchmarks" / "run.py", *map(str, arguments)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def test_the_matrix_lists_the_widest_gap_first_and_flags_a_rate_that_falls(tmp_path):
    earlier = {"plain": {"drain": [900, 900]}, "unique": {"drain": [450, 450]}, "tenants": {"drain": [300, 0.09]}}
    (results := tmp_path / "matrix.json").write_text(json.dumps({"redis": earlier}))
    printed = benchmark("matrix", "--stores", "sqlite", "--only", "ordered", "--scale", 0.01, "--json", results)
    growth, gaps = printed.split("| times slower |")
    assert "| 0% | tenants | drain | redis |" in growth
    assert "unique" not in growth
    assert gaps.splitlines()[2].startswith("| 10000.0 | tenants | drain | redis |")
    ways = {"bulk", "sync", "concurrent", "transaction", "http", "cli", "dashboard", "drain"}
    assert json.loads(results.read_text())["sqlite"]["ordered"].keys() >= ways


def test_every_workload_has_a_place_for_its_figures():
    pages = ROOT / "docs" / "performance.md", ROOT / "benchmarks" / "RESULTS.md"
    places = re.findall(r"<!-- figures: (\w+) -->", "".join(page.read_text() for page in pages))
    workloads = [path.stem for path in (ROOT / "benchmarks" / "workloads").glob("*.py")]
    assert sorted(places) == sorted([*workloads, "peers", "entries", "matrix"])
