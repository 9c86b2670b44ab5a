"""Times each case through each interface on each store, at a usual size and at ten times that."""

import gc
import json
import sys
from pathlib import Path

from choices import add_choice, positive
from features import figures
from harness import Bench
from matrix.cases import CASES
from matrix.report import gaps, growth
from matrix.ways import WAYS, Trial
from stores import FAR, NEAR, store
from tables import save

WORKLOADS = {"schedules": 0.02, "workflows": 0.005, "transfer": 0.01, "inspection": 0.001, "offline": 0.1}
"""What is not a kind of job has no plain path to be compared with, and is checked for growth, from these scales."""


def declare(parser):
    add_choice(parser, "--only", [*CASES, *WORKLOADS])
    add_choice(parser, "--ways", WAYS)
    add_choice(parser, "--stores", NEAR + FAR)
    parser.add_argument("--scale", type=positive(float), default=1, help="multiplies both sizes")
    parser.add_argument("--repeat", type=positive(int), default=1, help="the best of each figure counts")
    parser.add_argument("--json", type=Path, help="add the figures to this file, and list all that it holds")


def of_case(name, bench, ways):
    gc.collect()
    with bench.app(**CASES[name].app) as app:
        trial = Trial(bench, CASES[name], app)
        rates = {way: getattr(trial, way)() for way in WAYS if way in ways or way == "bulk"}
    return {way: rate for way, rate in rates.items() if rate}


def of_workload(name, bench):
    """Return a workload's rates, with its times turned into rates. Times for a whole growing input are left out."""
    found = [(what, figure, unit) for what, figure, unit in figures(name, bench) if "start" not in what or unit != "ms"]
    return {what: 1000 / n if unit == "ms" else n for what, n, unit in found if unit == "ms" or unit.endswith("/s")}


def both_sizes(name, kind, url, options):
    def best(scale):
        bench = Bench(kind, url, scale * options.scale * WORKLOADS.get(name, 1))
        runs = [
            of_case(name, bench, options.ways) if name in CASES else of_workload(name, bench)
            for _ in range(options.repeat)
        ]
        return {way: max(run[way] for run in runs) for way in runs[0]}

    usual, tenfold = best(1), best(10)
    # By position, since a workload's labels have its sizes in them.
    return {way: [rate, large] for (way, rate), large in zip(usual.items(), tenfold.values(), strict=True)}


def run(options):
    results = json.loads(options.json.read_text()) if options.json and options.json.exists() else {}
    yardsticks = [CASES[name].against[0] for name in options.only if name in CASES]
    for kind in options.stores:
        with store(kind) as url:
            for name in dict.fromkeys(yardsticks + options.only):
                if kind in NEAR or (name in CASES and CASES[name].far):
                    print(f"{kind}: {name}", file=sys.stderr)
                    results.setdefault(kind, {}).setdefault(name, {}).update(both_sizes(name, kind, url, options))
                    if options.json:
                        options.json.write_text(json.dumps(results, indent=1))
    print(growth(results), gaps(results), sep="\n\n")
    if options.save:
        source = f"From `scripts/benchmark matrix --scale {options.scale:g} --repeat {options.repeat}`."
        save("matrix", f"{gaps(results, 20)}\n\n{growth(results)}\n\n{source}")
