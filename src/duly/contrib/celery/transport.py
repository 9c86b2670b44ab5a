"""A kombu transport that passes Celery's messages to duly.

Celery's own path for sending stays as it is, with its signals and whatever Sentry has patched into it.
"""

from typing import Any, NoReturn

import kombu
from kombu.transport import base

from duly.model.errors import DulyError, StoreUnavailable


class Channel(base.StdChannel):
    """A channel that can only publish. It holds no state, so any number of threads may share it."""

    def __init__(self, connection: "Transport") -> None:
        self.connection = connection
        self._celery = connection.client.transport_options["app"]

    def prepare_message(
        self, body: Any, priority: Any, content_type: str, content_encoding: str, headers: Any, properties: Any
    ) -> dict[str, Any]:
        properties["priority"] = priority or 0
        form = {"content_type": content_type, "content_encoding": content_encoding}
        return {"body": body, "headers": headers, "properties": properties, **form}

    def basic_publish(self, message: dict[str, Any], exchange: str, routing_key: str, **options: Any) -> None:
        if "task" in message["headers"]:
            self._celery.duly_sender.send(message, exchange, routing_key)
        elif exchange != self._celery.conf.event_exchange:  # nothing listens for events
            self._refuse()

    def exchange_declare(self, *arguments: Any, **options: Any) -> None:
        """Do nothing: routes are read from the app's settings."""

    def close(self) -> None:
        pass

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise DulyError(
            "this app's broker is duly's store, which takes only Celery's task messages, for `duly worker`. To count "
            "jobs, use app.duly.counts(). For other messages, open a kombu.Connection to a broker of your own."
        )

    queue_declare = queue_bind = queue_purge = queue_delete = basic_consume = basic_get = basic_qos = _refuse


class Transport(base.Transport):
    """The transport of an app's connections. Connecting only checks that the store answers."""

    driver_type = driver_name = "duly"
    connection_errors = (StoreUnavailable,)  # Celery raises these as `OperationalError`

    def establish_connection(self) -> "Transport":
        self.client.transport_options["app"].duly.paused()
        return self

    def create_channel(self, connection: object) -> Channel:
        return Channel(self)

    def close_connection(self, connection: object) -> None:
        pass

    def close_channel(self, channel: object) -> None:
        pass


class Connection(kombu.Connection):
    """What `app.connection()` returns."""

    def as_uri(self, *arguments: Any, **options: Any) -> str:
        return str(self.transport_options["app"].duly.core.client.store.description)


class Producer(kombu.Producer):
    """A producer that declares nothing, and leaves retries to duly, whose resends cannot store a job twice."""

    def publish(self, body: Any, *arguments: Any, **options: Any) -> Any:
        options["retry"], options["declare"] = False, None
        return super().publish(body, *arguments, **options)


def connect(celery: Any) -> Connection:
    """Return a connection for an app. This does no I/O."""
    return Connection(transport=f"{__name__}:Transport", transport_options={"app": celery})


def shared_producer(celery: Any) -> Producer:
    """Return a producer that all of an app's threads can use at once."""
    producer = Producer(connection := connect(celery), auto_declare=False)
    producer.channel = Channel(connection.transport)
    return producer
