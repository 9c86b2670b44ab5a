"""`manage.py duly_worker`."""

from duly.contrib.django.management.command_proxy import CommandProxy


class Command(CommandProxy):
    help = "Run this project's jobs. It takes the options of `duly worker`."
    leading_arguments = ("worker",)
