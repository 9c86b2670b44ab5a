"""A seeded simulation of workers and producers, on the real code and a real store. `scripts/simulate` runs it.

Start with `run.py`. `network.py` injects the faults, and `observer.py` and `final_checks.py` check the guarantees.
`pipelines/` and `wakeups.py` are further simulations, on the same scheduler and network.
"""
