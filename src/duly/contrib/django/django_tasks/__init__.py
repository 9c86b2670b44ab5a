"""This package runs the tasks of `django.tasks` as duly tasks. Read `registry.py` first.

`../backend.py` is the class that Django calls. It uses `call_converter.py` to enqueue, and `results.py` to report.
A worker runs `handler.py`. On Django 5.2 with no backport, nothing here is imported.
"""
