"""Import paths that users' programs and stored jobs depend on, and that therefore must not move."""

from pkgutil import resolve_name

import pytest

# A failure stores its exception's module and name, and Django imports that path when it reads the result.
EXCEPTIONS = """
    duly.client.retry.Abort duly.client.retry.Snooze duly.features.backpressure.settings.QueueFull
    duly.features.buffer.buffer.BufferFull duly.features.chaos.scenarios.ChaosError
    duly.features.cron.expression.InvalidSchedule duly.features.offline.settings.OfflineFull
    duly.features.groups.group.GroupClosed duly.features.groups.info.GroupNotFound
    duly.features.plugins.performing.Vetoed duly.features.remote.once.KeyReused duly.features.tenants.quota.RateLimited
    duly.features.transfer.outcome.TransferError duly.features.transfer.sealing.Taken
    duly.features.unique.enqueueing.DuplicateJob duly.features.workflow.flow.WaitTimeout duly.model.errors.DulyError
    duly.model.errors.InvalidOption duly.model.errors.InvalidValue duly.model.errors.JobCancelled
    duly.model.errors.JobFailed duly.model.errors.JobNotFound duly.model.errors.LeaseLost duly.model.errors.NoCurrentJob
    duly.model.errors.ResultTimeout duly.model.errors.StoreError duly.model.errors.StoreFull
    duly.model.errors.StoreUnavailable
""".split()  # noqa: SIM905

# The reference shows these under paths longer than `duly.Name`.
DOCUMENTED = """
    duly.features.limits.Limits
    duly.chaos duly.client.options.JobOptions duly.contrib.django duly.contrib.flask duly.contrib.otel
    duly.contrib.prometheus duly.contrib.pytest duly.features.audit.AuditLog duly.features.audit.reading.AuditEntry
    duly.features.audit.reading.AuditPage duly.features.audit.verifying.AuditProblem
    duly.features.audit.verifying.AuditReport duly.features.backpressure.Pressures duly.features.breakers.Breakers
    duly.features.checkup.Checkup duly.features.cron.schedules.Schedules duly.features.cron.schedules.Schedules.declare
    duly.features.fusion.Fusion.declare duly.features.history.History duly.features.inspection.DeadGroup
    duly.features.inspection.Inspector duly.features.inspection.JobDetails duly.features.inspection.LimitInfo
    duly.features.inspection.Page duly.features.inspection.QueueInfo duly.features.inspection.UnknownJobs
    duly.features.inspection.Wait duly.features.offline.Outbox duly.features.options.TaskOptions
    duly.features.plugins.Plugins.use duly.features.remote.ClaimedJob duly.features.remote.Done
    duly.features.remote.Enqueued duly.features.remote.Failed duly.features.remote.Held duly.features.remote.KeyReused
    duly.features.remote.Progressed duly.features.remote.Receipt duly.features.remote.RemoteError
    duly.features.remote.RemoteWork duly.features.remote.RemoteWorker duly.features.remote.Snoozed
    duly.features.remote.Stop duly.features.tenants.Tenancy duly.features.transfer.Moved duly.features.transfer.Transfer
    duly.features.transfer.TransferError duly.features.workflow.Workflows.declare
    duly.features.workflow.Workflows.signal duly.features.workflow.Workflows.steps duly.store.caretaker.Finding
    duly.testing.Jobs duly.web duly.worker.leases.WorkerInfo
""".split()  # noqa: SIM905


def test_each_exception_class_is_defined_where_stored_failures_say():
    classes = map(resolve_name, EXCEPTIONS)
    assert [f"{each.__module__}.{each.__qualname__}" for each in classes] == EXCEPTIONS


@pytest.mark.parametrize("path", DOCUMENTED)
def test_a_documented_path_can_be_imported(path):
    assert resolve_name(path) is not None
