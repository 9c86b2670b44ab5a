"""Processes that start together create or upgrade a store once, and a newer format is refused."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from duly.model.errors import StoreError
from duly.model.reads import Counts
from support.future import future_duly
from support.sender import insert

# For each line of input: open that store for the first time, and count the visit there.
CLIENT_PROGRAM = """
import json, sys
from duly.model.writes import Add
from duly.store.urls import open_store
from support.sender import Sender

for line in sys.stdin:
    sender = Sender(open_store(*json.loads(line)))
    sender.apply(Add("visits", 1))
    sender.close()
    print("done", flush=True)
"""


def start_client(*import_first):
    path = os.pathsep.join(map(str, [*import_first, Path(__file__).parents[1]]))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", CLIENT_PROGRAM], env=os.environ | {"PYTHONPATH": path}, **pipes)


def open_in(clients, url, namespaces):
    for client, namespace in zip(clients, namespaces, strict=True):
        print(json.dumps([url, namespace]), file=client.stdin, flush=True)
    assert [client.stdout.readline() for client in clients] == ["done\n"] * len(clients)


@pytest.mark.slow
def test_processes_that_start_together_on_an_empty_store_all_get_in(store_kind, url, namespace, connect):
    with ExitStack() as stack:
        clients = [stack.enter_context(start_client()) for _ in range(4)]
        for round_number in range(8):  # from the second round on, imports no longer stagger them
            empty = f"{url}{round_number}" if store_kind == "sqlite" else url
            shared, apart = f"{namespace}_{round_number}", f"{namespace}_{round_number}_apart"
            open_in(clients, empty, [shared, shared, shared, apart])
            assert [connect(empty, each).record("visits").count for each in (shared, apart)] == [3, 1]


def test_the_first_exchange_may_be_a_read_and_a_later_first_one_keeps_the_data(connect):
    assert connect().counts() == {}
    connect().apply(insert(1))
    assert connect().counts() == {("mail", "send", "ready"): 1}


def test_a_newer_format_is_refused_by_name_and_left_as_it_is(url, namespace, connect, store_kind, tmp_path):
    with start_client(future_duly(tmp_path / "future", store_kind)) as client:
        open_in([client], url, [namespace])
        sender = connect()
        for attempt in (lambda: sender.apply(insert(1)), lambda: sender.read(Counts())):
            with pytest.raises(StoreError, match=r"format 9999\b.*format \d+.*Upgrade") as refused:
                attempt()
            assert refused.type is StoreError  # trying again will not help
        open_in([client], url, [namespace])
    connect(namespace=f"{namespace}_older").apply(insert(1))


@pytest.mark.stores("sqlite", "postgres")
def test_processes_that_upgrade_together_apply_each_migration_once(store_kind, url, namespace, sender, tmp_path):
    future = future_duly(tmp_path / "future", store_kind, "CREATE TABLE $ns_fails_if_made_twice (id integer);\n")
    sender.apply(insert(1))
    with ExitStack() as stack:
        clients = [stack.enter_context(start_client(future)) for _ in range(3)]
        open_in(clients, url, [f"{namespace}_warm_up"] * 3)
        open_in(clients, url, [namespace] * 3)
    sender.close()
    with pytest.raises(StoreError, match="format 9999"):
        sender.counts()
