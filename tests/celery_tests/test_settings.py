"""Which store a Celery app uses, how its workers run, and what duly refuses."""

import ssl
import subprocess
import sys

import pytest
from kombu import Queue
from kombu.common import Broadcast
from kombu.exceptions import OperationalError

import duly
from duly.contrib.celery import Celery
from duly.worker.supervisor.resources import allowed_cores
from support.celery_tasks import task
from support.servers import HOST, reserve_port


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"broker": "amqp://guest:secret@rabbit//"}, "cannot use the broker amqp://. Set broker_url to a URL such as"),
        ({"broker": "sqs://key:secret@"}, "cannot use the broker sqs://"),
        ({"task_protocol": 1}, "task_protocol"),
        ({"broker_password": "secret"}, "broker_password"),
        ({"broker_transport_options": {"global_keyprefix": "shop"}}, "namespace"),
        ({"task_queues": [Broadcast("all")]}, "Broadcast"),
        ({"worker_direct": True}, "worker_direct"),
        ({"worker_concurrency": "many"}, "worker_concurrency"),
        ({"task_annotations": {"job": {"duly": {"retry": 5}}}}, "autoretry_for"),
        ({"task_annotations": {"job": {"duly": {"limt": 5}}}}, "the Celery task job"),
    ],
)
def test_a_setting_that_would_change_results_is_refused(settings, text):
    with (
        Celery(**{"broker": "memory://"} | settings) as celery,
        pytest.raises(duly.InvalidOption, match=text) as raised,
    ):
        task(celery, "job", lambda: None)
        celery.duly.work(burst=True)
    assert "secret" not in str(raised.value)


def test_eager_tasks_need_no_store():
    celery = Celery(broker="amqp://rabbit", task_always_eager=True)
    double = task(celery, "double", lambda number: 2 * number)
    assert (double.s(1) | double.s()).delay().get() == 4


def test_tls_and_sentinel_settings_go_into_the_url():
    options = {"master_name": "main", "sentinel_kwargs": {"password": "a&b"}}
    tls = {"ssl_cert_reqs": ssl.CERT_NONE}
    celery = Celery(broker="sentinel://one;sentinel://two", broker_transport_options=options, broker_use_ssl=tls)
    assert celery.duly.core.client.url.endswith("?master_name=main&ssl=true&sentinel_password=a%26b&ssl_cert_reqs=none")


@pytest.mark.parametrize(
    ("settings", "defaults"),
    [
        ({}, {"processes": str(allowed_cores()), "concurrency": 1, "queues": None}),
        ({"worker_concurrency": "3"}, {"processes": "3", "concurrency": 1}),
        ({"worker_concurrency": 3, "worker_pool": "threads"}, {"processes": "1", "concurrency": 3}),
        ({"worker_concurrency": 3, "worker_pool": "solo"}, {"processes": "1", "concurrency": 1}),
        ({"worker_max_memory_per_child": 200_000}, {"max_memory": "200000K"}),
        ({"task_queues": [Queue("b"), Queue("a")]}, {"queues": ["a", "b"]}),
    ],
)
def test_a_workers_defaults_follow_the_settings(settings, defaults):
    found = Celery(broker="memory://", **settings).duly.core.ports.worker_defaults()
    assert {name: getattr(found, name) for name in defaults} == defaults


def test_what_needs_a_broker_or_celerys_worker_says_what_to_use():
    with Celery(broker="memory://") as celery:
        with pytest.raises(duly.DulyError, match="no remote commands"):
            celery.control.inspect().active()
        with pytest.raises(duly.InvalidOption, match="duly worker"):
            celery.Worker()
        with celery.connection() as connection, pytest.raises(duly.DulyError, match="counts"):
            connection.ensure_connection(max_retries=1).default_channel.queue_declare("celery", passive=True)
        celery.send_task("job")
        assert (celery.control.ping(), celery.control.purge()) == ([], 1)


@pytest.mark.slow
def test_an_outage_raises_the_error_that_celery_programs_catch():
    with reserve_port() as unused, pytest.raises(OperationalError):
        Celery(broker=f"redis://{HOST}:{unused.getsockname()[1]}").send_task("job")


def test_another_version_of_celery_is_refused_by_name():
    source = "import celery; celery.VERSION, celery.__version__ = (5, 4), '5.4.0'; import duly.contrib.celery"
    ended = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert "Celery 5.5 to 5.7, and this is Celery 5.4.0" in ended.stderr
