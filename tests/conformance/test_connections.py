"""A connection does no I/O until it is used, releases everything when closed, and survives Ctrl-C."""

import gc
import itertools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest

from duly.model.reads import RecordsByKey
from duly.model.writes import Add
from duly.store.urls import open_store
from support.proxy import Proxy
from support.sender import insert
from support.waiting import wait_until


def resources():
    """Return this process's threads, and the sockets and files that it has open."""
    held = set(threading.enumerate())
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            held.add((descriptor, os.readlink(f"/proc/self/fd/{descriptor}")))
    return held


def make_everything(url, namespace):
    store = open_store(url, namespace)
    for each in (store.connection(), store.listener("work"), store.listener("results")):
        each.close()


@pytest.mark.stores("sqlite")
def test_making_a_connection_or_listener_touches_no_file(url, namespace, tmp_path):
    make_everything(url, namespace)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.stores("redis", "postgres")
def test_making_a_connection_or_listener_sends_nothing(server, namespace):
    with Proxy(server) as proxy:
        make_everything(proxy.url, namespace)
        assert proxy.bytes_passed == 0


@pytest.mark.stores("redis", "postgres")
def test_the_description_has_the_address_and_no_password(server, namespace):
    scheme, _, address = server.url.replace("postgres@", "").partition("://")
    description = open_store(f"{scheme}://someone:hunter2@{address}", namespace).description
    assert str(server.port) in description
    assert "hunter2" not in description


def test_closing_lets_go_of_everything_and_a_later_exchange_connects_again(store, sender):
    gc.collect()
    before = resources()
    for count in (1, 2):
        with closing(store.listener("work")) as listener:
            listener.wait()
            sender.apply(Add("added", 1), wake=["mail"])
            assert sender.record("added").count == count
            assert resources() - before
        sender.close()
        sender.close()
        wait_until(lambda: resources() <= before, timeout=5)


def test_a_connection_may_pass_from_thread_to_thread(sender):
    for _ in range(3):
        sender.apply(Add("added", 1))
        with ThreadPoolExecutor() as pool:
            pool.submit(sender.apply, Add("added", 1)).result()
    assert sender.record("added").count == 6
    with ThreadPoolExecutor() as pool:
        pool.submit(sender.close).result()


@contextmanager
def interrupted_at(step):
    """Press Ctrl-C as the step-th call into C returns, which is where Python looks for signals. Yields the presses."""
    steps, presses = itertools.count(), []

    def watch(frame, event, function):
        if event == "c_return" and frame.f_code.co_filename != __file__ and next(steps) == step:
            presses.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            raise KeyboardInterrupt

    gc.disable()  # a finaliser that ran now would swallow the interrupt
    try:
        with suppress(KeyboardInterrupt):
            sys.setprofile(watch)
            yield presses
    finally:
        sys.setprofile(None)
        gc.enable()


@pytest.mark.parametrize("resend", [False, True], ids=["moving on", "resending"])
def test_the_call_after_a_keyboard_interrupt_starts_clean(sender, resend):
    step = 0
    while True:
        key = f"step {step}"
        sender.apply(Add("connect first", 1))
        exchange = sender.prepare((insert(step), Add(key, 1)), Add(f"{key} too", 1), reads=[RecordsByKey([key])])
        with interrupted_at(step) as presses:
            sender.connection.exchange(exchange)
        if not presses:
            break
        if resend:
            assert sender.connection.exchange(exchange).refusals == {}, presses
        records = sender.read(RecordsByKey([key, f"{key} too"]))
        stored = [record.count for record in records], sender.job(step) is not None
        assert stored in ([([1, 1], True)] if resend else [([1, 1], True), ([], False)]), presses
        step += 1 + step // 200
    assert step > 0
