"""The module that the web server and the worker both load. Run these in this folder, with DULY_TOKEN set:

gunicorn --preload --workers 3 wsgi:app
duly worker wsgi:jobs
"""

from shop import create_app
from shop.tasks import jobs

__all__ = ["app", "jobs"]

app = create_app()
