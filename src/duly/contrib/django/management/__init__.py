"""This package adds duly's commands to manage.py. Read `commands/duly.py` first."""
