"""This program dumps the sample data from each store, into the folder of the format that the store is in."""

import logging
import socket
import sys
from tempfile import TemporaryDirectory

from formats.dumps import DUMPS, FOLDER
from formats.sample import SampleApp
from support.servers import PostgresServer, RedisServer

RELEASED = {1}

logging.disable()  # some of the sample's jobs fail on purpose
sys.tracebacklimit, socket.gethostname = 0, lambda: "host"  # to keep this machine's paths and name out of the dumps
with TemporaryDirectory() as folder, RedisServer() as redis, PostgresServer() as postgres:
    for kind, url in {"sqlite": f"sqlite:///{folder}/jobs.db", "redis": redis.url, "postgres": postgres.url}.items():
        sample, dump = SampleApp(), DUMPS[kind](url)
        sample.start(url)
        with sample.at(url):
            path = FOLDER / str(sample.app.checkup.format()) / dump.name
        if int(path.parent.name) in RELEASED:
            sys.exit(f"{kind} is still in format {path.parent.name}, which is released. Add a migration first.")
        path.parent.mkdir(exist_ok=True)
        path.write_text(dump.save(), encoding="utf-8")
        print(path)
