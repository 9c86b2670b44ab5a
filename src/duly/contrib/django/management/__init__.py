"""This package adds duly's commands to manage.py. Read `command_proxy.py` first."""
