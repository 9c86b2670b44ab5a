"""Runs a test on every store: ask for `url` and `namespace`, or for a fixture that does.

Without `--all`, each test runs on one store only, and tests marked `slow` are left out.
"""

import secrets
import signal

import pytest

from support.missing import skip_or_fail
from support.servers import SERVERS

STORES = ("sqlite", *SERVERS)
MISSING = "{kind} is not installed. To test it too, run: sudo apt-get install {package}"


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run each test on every store, and the slow tests too")


def pytest_configure(config):
    # Under `nohup` or `&` these are ignored, which the processes that tests signal would inherit.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "slow: a long campaign or wait, which runs only with --all")
    config.addinivalue_line("markers", "stores(*kinds): run only on these of sqlite, redis and postgres")


def pytest_generate_tests(metafunc):
    if "store_kind" not in metafunc.fixturenames:
        return
    kinds = list(SERVERS if "own_server" in metafunc.fixturenames else STORES)
    for marker in metafunc.definition.iter_markers("stores"):
        if not marker.args or not set(marker.args) <= set(STORES):
            pytest.fail(f"the `stores` marker takes some of {STORES}; got {marker.args}", pytrace=False)
        kinds = [kind for kind in kinds if kind in marker.args]
    tests_the_stores = "conformance" in metafunc.definition.path.parts
    if not (metafunc.config.getoption("all") or tests_the_stores):
        kinds = kinds[:1]
    metafunc.parametrize("store_kind", kinds, indirect=True)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("all"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_terminal_summary(terminalreporter):
    # Reports are all that xdist's workers send back, so the reasons are read from them.
    reasons = [report.longrepr[2] for report in terminalreporter.stats.get("skipped", [])]
    for kind in SERVERS:
        if skipped := sum(_missing(kind) in reason for reason in reasons):
            terminalreporter.write_line(f"Skipped {skipped} tests: {_missing(kind)}", yellow=True)


def _missing(kind):
    return MISSING.format(kind=kind, package=SERVERS[kind].package)


def _installed(kind):
    """Return the server's class. Without its programs the test is skipped, or fails if DULY_REQUIRE_SERVERS is 1."""
    if SERVERS[kind].program() is None:
        skip_or_fail(_missing(kind))
    return SERVERS[kind]


@pytest.fixture(scope="session")
def redis_server():
    with _installed("redis")() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    with _installed("postgres")() as server:
        yield server


@pytest.fixture
def store_kind(request):
    if request.param in SERVERS:
        _installed(request.param)
    return request.param


@pytest.fixture
def own_server(store_kind):
    """A server that this test alone uses, and so may stop or kill. The test does not run on SQLite."""
    with SERVERS[store_kind]() as server:
        yield server


@pytest.fixture
def server(request, store_kind):
    """The server behind `url`: `own_server` if the test asks for that, else the shared one. None for SQLite."""
    if store_kind == "sqlite":
        return None
    return request.getfixturevalue("own_server" if "own_server" in request.fixturenames else f"{store_kind}_server")


@pytest.fixture
def url(server, tmp_path):
    return server.url if server else f"sqlite:///{tmp_path / 'jobs.db'}"


@pytest.fixture
def namespace():
    return f"test_{secrets.token_hex(6)}"


pytest_plugins = ["support.apps"]
