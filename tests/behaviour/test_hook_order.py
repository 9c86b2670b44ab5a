"""The order in which features' hooks run. A job must join its batch before it takes a key, and so on."""

from functools import partial

import pytest

import duly
from duly.chaos import Chaos


@pytest.fixture
def hooks(tmp_path):
    """The hooks of an app that uses every feature."""

    class Watcher(duly.Plugin):
        def before_enqueue(self, job):
            pass

    with duly.App(
        f"sqlite:///{tmp_path}/jobs.db",
        offline=duly.Offline(tmp_path / "outbox.db", auto_sync=False),
        tenants=duly.Tenants({"free": duly.Tier()}, default="free"),
        backpressure={"default": duly.Backpressure(critical_depth=10)},
        audit=True,
    ) as app:
        app.use(Watcher())
        app.task(lambda: None, name="guarded", breaker=duly.Breaker("mail"))
        app.use(Chaos(enabled=True, scenarios=[duly.chaos.Crash(0.1)]))
        assert app.remote
        yield app.core.hooks


def features_of(hooks):
    """Name the feature that each hook belongs to, in one string."""
    functions = [hook.func if isinstance(hook, partial) else hook for hook in hooks]
    return " ".join(each.__module__.removeprefix("duly.").removeprefix("features.").split(".")[0] for each in functions)


def test_a_new_job_meets_its_batch_then_its_key_then_its_gates(hooks):
    assert (
        features_of(entry[-1] for entry in hooks._enqueue)
        == "offline deadline groups groups fusion unique gates breakers audit plugins chaos remote"
    )


def test_backpressure_rejects_a_job_before_its_tenant_is_charged(hooks):
    assert features_of(entry[-1] for entry in hooks.admit) == "backpressure tenants"


def test_a_starting_job_frees_its_key_only_after_it_has_passed_its_gates(hooks):
    assert (
        features_of(entry[-1] for entry in hooks._start)
        == "deadline fusion gates groups unique workflow workflow breakers chaos"
    )


def test_the_audit_log_sees_a_move_after_every_feature_that_can_change_it(hooks):
    assert (
        features_of(entry[-1] for entry in hooks._move)
        == "cron deadline fusion fusion fusion merging unique unique gates breakers workflow workflow workflow "
        "groups groups audit streams"
    )


@pytest.mark.parametrize(
    ("name", "order"),
    [
        ("on_declare", "plugins versions versions versions limits breakers"),
        ("task_checks", "versions"),
        (
            "on_worker",
            "client offline versions versions cron fusion gates limits breakers tenants tenants backpressure "
            "workflow eviction chaos",
        ),
        ("on_wait", "gates"),
        ("middleware", "plugins chaos"),
        ("unrepeatable", "workflow groups audit"),
    ],
)
def test_other_hooks_run_in_the_order_in_which_the_app_installs_its_features(hooks, name, order):
    assert features_of(getattr(hooks, name)) == order
