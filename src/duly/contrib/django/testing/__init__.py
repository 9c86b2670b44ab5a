"""This package keeps a Django test run away from the real store, and runs its jobs. Read `isolation.py` first."""
