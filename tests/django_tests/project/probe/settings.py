"""The example's settings, with this app, a second database and a second task backend."""

from mysite.settings import *  # noqa: F403
from mysite.settings import BASE_DIR, DATABASES, INSTALLED_APPS, TASKS

INSTALLED_APPS += ["probe"]
ROOT_URLCONF = "probe.urls"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
DATABASES["other"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "other.sqlite3"}
TASKS["default"]["QUEUES"] = []
TASKS["inline"] = {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"}
OPTIONS = TASKS["default"]["OPTIONS"]
JOBS_IN_DATABASE = True
