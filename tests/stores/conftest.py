"""These tests cover what is particular to each store. What all stores share is in `tests/conformance/`."""

import pytest

from support.postgres import Database


@pytest.fixture
def db(server, namespace):
    with Database(server, namespace) as db:
        yield db
