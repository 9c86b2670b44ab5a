"""The tests of Django's `tests/tasks` that do not apply to duly, each with its reason."""

_DUMMY = "test_dummy_backend.DummyBackendTestCase"
_IMMEDIATE = "test_immediate_backend.ImmediateBackendTestCase"

EXCLUSIONS = {
    "test_custom_backend": "These define backends of their own, so none reaches duly.",
    f"{_DUMMY}.test_refresh_result": "It changes a result in the backend's memory. duly's are in the store.",
    f"{_DUMMY}.test_refresh_result_async": "It changes a result in the backend's memory. duly's are in the store.",
    f"{_IMMEDIATE}.test_cannot_get_result": "It expects no support for get_result, which duly has.",
    f"{_IMMEDIATE}.test_cannot_refresh_result": "It expects no support for refresh, which duly has.",
    f"{_IMMEDIATE}.test_cannot_pass_run_after": "It expects no support for run_after, which duly has.",
    f"{_IMMEDIATE}.test_throws_keyboard_interrupt": (
        "It expects a task's KeyboardInterrupt to reach the caller of enqueue. In a worker, that fails the job."
    ),
    "test_immediate_backend.ImmediateBackendTransactionTestCase.test_doesnt_wait_until_transaction_commit_by_default": (
        "It expects a job to run before its transaction commits. duly's jobs commit with the caller's rows."
    ),
}
