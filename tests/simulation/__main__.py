"""Runs seeds of the simulation, and names each that breaks a promise."""

import argparse
import logging
import os
import pkgutil
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import nullcontext
from hashlib import sha256
from importlib import import_module

import duly
from simulation.pipelines.run import PipelineSimulation
from simulation.run import Simulation, simulate
from simulation.sabotage import SABOTAGES
from simulation.wakeups import WakeupSimulation


def load_duly():
    """Only modules that are loaded by now get the scheduler's threads and clocks."""
    for layer in ("runtime", "store", "client", "worker", "features"):
        for module in pkgutil.walk_packages([f"{duly.__path__[0]}/{layer}"], f"duly.{layer}."):
            import_module(module.name)


def main():
    parser = argparse.ArgumentParser(prog="scripts/simulate", description=__doc__)
    parser.add_argument("--seeds", type=int, default=100, help="how many")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--url", help="a Redis or PostgreSQL server to fill; default: temporary SQLite files")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--wakeups", action="store_true", help="check that a job wakes one worker, and never none")
    kinds.add_argument("--pipelines", action="store_true", help="check groups, costs, streams, branches and Each")
    parser.add_argument("--trace", action="store_true", help="print every write, claim and run")
    parser.add_argument("--sabotage", choices=SABOTAGES, help="break this guard, and stop when that is caught")
    options = parser.parse_args()
    load_duly()
    logging.getLogger("duly").propagate = False
    logging.getLogger("duly").addHandler(logging.NullHandler())
    totals, digest, failed = Counter(), sha256(), 0
    kind, flags = Simulation, "--trace"
    if options.wakeups:
        kind, flags = WakeupSimulation, "--wakeups --trace"
    elif options.pipelines:
        kind, flags = PipelineSimulation, "--pipelines --trace"
    for seed in range(options.first, options.first + options.seeds):
        namespace = f"simulation_{os.urandom(4).hex()}" if options.url else "duly"
        sabotage = SABOTAGES[options.sabotage]() if options.sabotage else nullcontext()
        with tempfile.TemporaryDirectory() as folder, sabotage:
            url = options.url or f"sqlite:///{folder}/jobs.db?synchronous=normal"
            try:
                counts, history = simulate(kind, seed, url, namespace, print if options.trace else None)
            except Exception as error:
                failed += 1
                print(f"seed {seed}: {error}" if hasattr(error, "rule") else f"seed {seed}: {traceback.format_exc()}")
                print(f"  replay it with: scripts/simulate --first {seed} --seeds 1 {flags}", flush=True)
                if options.sabotage:
                    break
            else:
                totals += counts + Counter(seeds=1)
                digest.update(history.encode())
    print(", ".join(f"{number:,} {what}" for what, number in sorted(totals.items())))
    print(f"{failed} failed. History: {digest.hexdigest()[:16]}")
    return bool(failed)


if __name__ == "__main__":
    if os.environ.get("PYTHONHASHSEED") != "0":  # or sets of strings would not come in the same order at a replay
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    sys.exit(main())
