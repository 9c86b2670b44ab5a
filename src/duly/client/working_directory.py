"""Reads the working directory, which a program may change or delete at any time."""

import os


def current_folder() -> str:
    """Return the working directory, or an empty string if it has been deleted."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""
