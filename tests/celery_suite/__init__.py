"""Runs the integration tests in Celery's source package, unchanged, on Celery and on duly: `scripts/celery-suite`.

`__main__.py` fetches and runs them, `plugin.py` puts duly under them, and `exclusions.toml` lists the exceptions.
"""
