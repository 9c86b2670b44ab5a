"""The example's URLs, with a view that enqueues and a second dashboard."""

from django.http import HttpResponse
from django.urls import path
from mysite.urls import urlpatterns

from duly.contrib.django import dashboard
from probe.tasks import add, double


def enqueue_both(request, label):
    add.enqueue(label, "")
    double.using(label=label).enqueue(1)
    if "fail" in request.GET:
        raise RuntimeError
    return HttpResponse()


urlpatterns += [
    path("both/<label>/", enqueue_both),
    path("guarded/", dashboard(permission="shop.change_order", read_only=True)),
]
