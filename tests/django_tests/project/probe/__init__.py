"""A Django app with the tasks, URLs and tests that the scenarios use."""
