"""This package has one module for each command of manage.py, where Django looks for it."""
