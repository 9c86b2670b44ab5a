"""Delivers webhooks in batches, one stream for each endpoint, to a local HTTP server that sometimes refuses.

    python examples/webhooks.py [--events 200]

Each endpoint gets its events in order, at most 25 to a request. A refused batch is sent again whole, under the same
Idempotency-Key, and the batches behind it wait.
"""

import argparse
import asyncio
import json
import logging
import sys
import tempfile
import threading
from collections import defaultdict
from dataclasses import asdict, dataclass
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import quote, urlsplit

import duly

CUSTOMERS = ("acme", "globex", "initech")


@dataclass
class Event:
    number: int
    kind: str


def post(endpoint: str, events: list[Event]) -> None:
    url, body = urlsplit(endpoint), json.dumps([asdict(event) for event in events])
    headers = {"Content-Type": "application/json", "Idempotency-Key": duly.current().id}
    connection = HTTPConnection(url.netloc, timeout=10)
    try:
        connection.request("POST", url.path, body, headers)
        status = HTTPStatus(connection.getresponse().status)
    finally:
        connection.close()
    if status >= HTTPStatus.MULTIPLE_CHOICES:
        raise ConnectionError(f"the endpoint answered {status}")


async def send_events(app: duly.App, server: str, count: int) -> None:
    in_order = duly.Limit(ordered=True, by="endpoint")
    deliver = app.batch(size=25, window=0.5, limit=in_order, retry=duly.Retry(8, base=0.1))(post)
    async with app.worker():
        handles = [
            await deliver.aenqueue(f"{server}/{CUSTOMERS[number % len(CUSTOMERS)]}", Event(number, "order.paid"))
            for number in range(count)
        ]
        for handle in handles:
            await handle.aresult()


class Customers(ThreadingHTTPServer):
    """Stands in for the customers' servers. Each endpoint refuses its first request."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Endpoint)
        self.refused: set[str] = set()
        self.batches: defaultdict[str, dict[str, list[int]]] = defaultdict(dict)


class Endpoint(BaseHTTPRequestHandler):
    """Receives one batch of webhooks, and ignores a repeat by its Idempotency-Key."""

    server: Customers

    def do_POST(self) -> None:
        numbers = [event["number"] for event in json.loads(self.rfile.read(int(self.headers["Content-Length"])))]
        if self.path in self.server.refused:
            self.server.batches[self.path].setdefault(self.headers["Idempotency-Key"], numbers)
            status = HTTPStatus.NO_CONTENT
        else:
            self.server.refused.add(self.path)
            status = HTTPStatus.SERVICE_UNAVAILABLE
        sys.stdout.write(f"POST {self.path:<9} {len(numbers):>2} events, {numbers[0]} to {numbers[-1]}: {status}\n")
        self.send_response(status)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description="Deliver webhooks in batches to a local HTTP server.")
    parser.add_argument("--events", type=int, default=200, help="how many to send (default: 200)")
    if (count := parser.parse_args().events) < 1:
        parser.error("--events must be 1 or more")
    logging.getLogger("duly").setLevel(logging.ERROR)  # the refusals show in the server's own lines

    with Customers() as server, tempfile.TemporaryDirectory() as scratch:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with duly.App(f"sqlite:///{quote(scratch)}/jobs.db") as app:
            asyncio.run(send_events(app, f"http://127.0.0.1:{server.server_port}", count))
        server.shutdown()

    print()
    for path, batches in sorted(server.batches.items()):
        numbers = [number for batch in batches.values() for number in batch]
        order = "in order" if numbers == sorted(numbers) else "OUT OF ORDER"
        print(f"{path}: events: {len(numbers)}, batches: {len(batches)}, {order}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
