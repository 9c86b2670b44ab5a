"""`manage.py duly`."""

from duly.contrib.django.management.command_proxy import CommandProxy


class Command(CommandProxy):
    help = "Run any `duly` command on this project's jobs."
