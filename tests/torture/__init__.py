"""Real processes under real faults, judged from files that duly does not write. See docs/reliability-tests.md.

Start with `run.py`. `faults.py` has the faults, and `analysis.py` checks the guarantees.
"""
