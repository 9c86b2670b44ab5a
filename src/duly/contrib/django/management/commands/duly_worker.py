"""This module has `manage.py duly_worker`."""

from duly.contrib.django.management.commands import duly


class Command(duly.Command):
    """A proxy for `duly worker`."""

    help = "Run this project's jobs. It takes the options of `duly worker`."
    leading_arguments = ("worker",)
