"""Code that the tests share: real servers, real worker processes, a faulty network, and ways to wait.

Start with `apps.py`, which has the fixtures that most tests use.
"""
