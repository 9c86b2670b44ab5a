"""This module has `manage.py duly`."""

from duly.contrib.django.management.command_proxy import CommandProxy


class Command(CommandProxy):
    """A proxy for every `duly` command."""

    help = "Run any `duly` command on this project's jobs."
