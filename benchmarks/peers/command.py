"""Times duly beside the fastest other queues on each store. Peers are installed on first use."""

import json
import sys
from pathlib import Path
from statistics import median

from choices import add_choice, positive
from peers.chart import draw
from peers.entries import GROUPS, WORKLOADS
from peers.install import Unavailable, command_for
from peers.report import comparison, entries_table, machine
from peers.trials import Failed, Trial, emptied
from stores import store
from tables import DOCS, save


def declare(parser):
    add_choice(parser, "--stores", GROUPS)
    add_choice(parser, "--only", WORKLOADS)
    parser.add_argument("--repeat", type=positive(int), default=3, help="the tables show medians")
    parser.add_argument("--json", type=Path, help="add the figures to this file, and print all that it holds")


def available(entry):
    try:
        return command_for(entry.adapter)
    except Unavailable as reason:
        print(f"Skipping {entry.name}, which cannot be installed here: {reason}", file=sys.stderr)
        return None


def measure(group, options, failures):
    """Entries take turns, so that a drift in the machine's speed falls on all alike."""
    entries = [entry for entry in GROUPS[group][1] if set(options.only) & set(entry.workloads.split())]
    entries, samples = list(filter(available, entries)), {}
    with store(group.partition("-")[0]) as server:
        for workload in options.only * options.repeat:
            for entry in (entry for entry in entries if workload in entry.workloads.split()):
                try:
                    with emptied(server) as url:
                        figure = Trial(entry, workload, url).figure()
                except Failed as failure:
                    figure = f"failed: {failure}"
                    failures.append(failure)
                else:
                    samples.setdefault(entry.name, {}).setdefault(workload, []).append(round(figure, 3))
                    figure = f"{figure:,.2f}"
                print(f"{group}, {entry.name}, {workload}: {figure}", file=sys.stderr)
    return samples


def run(options):
    results = json.loads(options.json.read_text()) if options.json and options.json.exists() else {"figures": {}}
    results["machine"], failures = machine(), []
    for group in options.stores:
        for name, samples in measure(group, options, failures).items():
            found = results["figures"].setdefault(group, {}).setdefault(name, {})
            found |= {workload: median(figures) for workload, figures in samples.items()}
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))
    how = "One run" if options.repeat == 1 else f"Medians of {options.repeat} runs"
    text = f"{comparison(results['figures'])}\n\n{how} on {results['machine']}."
    print(text)
    if options.save and not failures:
        save("peers", text)
        save("entries", entries_table())
        (DOCS / "speed.svg").write_text(draw(results))
    return bool(failures)
