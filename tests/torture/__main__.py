"""Runs jobs through real processes under real faults. Exits with 1 if any promise is broken."""

import argparse
import secrets
import shutil
import sys
import tempfile
from pathlib import Path

from torture.run import Run
from torture.stores import STORES

parser = argparse.ArgumentParser("scripts/torture", description=__doc__)
parser.add_argument("--stores", nargs="+", choices=STORES, default=list(STORES))
parser.add_argument("--jobs", type=int, default=1_000_000, help="for each store (default: a million)")
parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="picks the faults and their victims")
parser.add_argument("--calm", type=float, default=2, help="mean seconds of work between faults (default: 2)")
parser.add_argument("--backlog", type=int, default=10_000, help="producers wait at this many (default: 10,000)")
options = vars(parser.parse_args())

failed = False
for kind in options.pop("stores"):
    folder = Path(tempfile.mkdtemp(prefix=f"duly-torture-{kind}-"))
    run = Run(kind, folder, **options).execute()
    print(*run.report, sep="\n", flush=True)
    if run.violations:
        failed = True
        print(f"  The evidence and the logs are in {folder}")
    else:
        shutil.rmtree(folder)
sys.exit(failed)
