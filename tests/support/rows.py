"""Reaches under the public interface, to damage what is stored, or to see what is sent and what is left."""

from duly.client.jobs import control, dead_groups, queries
from duly.model.clock import NEVER
from duly.model.writes import Move, writes_of
from duly.runtime.procedures import write


def damage(app, id, *, body=None, notes=None):
    client = app.core.client
    row = client.run(control.find_job(id))
    move = Move(row, row.state, row.place, row.rank, row.due, row.notes if notes is None else notes, body)
    assert client.run(write(move)) is None


def watch_changes(app):
    """Return a list that collects every change sent from now on, each as a tuple of writes."""
    sent = []

    def record(exchange, send):
        sent.extend(map(writes_of, exchange.changes))
        return send(exchange)

    app.core.client.store.interceptor = record
    return sent


def record_keys(app):
    """Return the keys of the records in the store, without those that may stay after all jobs are gone.

    Those are the history, workers' capabilities and readings of the clock, which all expire, and the dead groups.
    A history record that would never expire is returned.
    """
    records = app.core.client.run(queries.records(""))
    lasting = "repertoire ", "declared workflow:", "clock:", dead_groups.PREFIX
    records = [record for record in records if not record.key.startswith(lasting)]
    return [record.key for record in records if not record.key.startswith("history:") or record.expires == NEVER]
