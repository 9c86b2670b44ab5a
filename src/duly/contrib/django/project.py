"""This module sets Django up and exposes the app, as in `duly status duly.contrib.django.project:app`."""

import os
from typing import Final

import django
from django.apps import apps
from django.conf import ENVIRONMENT_VARIABLE, settings

from duly.contrib.django.project_app import project_app
from duly.model.errors import InvalidOption

if not settings.configured and not os.environ.get(ENVIRONMENT_VARIABLE):
    raise InvalidOption(f"set {ENVIRONMENT_VARIABLE}, as in mysite.settings, or run this as `manage.py duly ...`.")
if not apps.ready:
    django.setup()

app: Final = project_app()
