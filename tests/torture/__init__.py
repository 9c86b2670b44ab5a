"""Real processes under real faults, judged from files that duly does not write. See docs/reliability-tests.md."""
