"""This module defines the errors that duly raises to its users."""


class DulyError(Exception):
    """The base of every error that duly raises."""


class InvalidOption(DulyError, ValueError, TypeError):
    """An option, a URL or a declaration is wrong."""


class InvalidValue(DulyError, ValueError, TypeError):
    """An argument, a result or a saved state would not come back from the store as it was given."""


class StoreError(DulyError):
    """The store refused, and asking again will not help: a wrong password, say, or a newer format."""


class StoreUnavailable(StoreError):
    """The store cannot be reached for now. What was being written may or may not have been stored."""


class StoreFull(StoreError):
    """The store has no room. What was being written was not stored."""


class JobNotFound(DulyError, LookupError):
    """No job has this id: it was never stored, was removed, or has outlived `keep`."""


class JobCancelled(DulyError):
    """The job was cancelled, so it has no result."""


class JobFailed(DulyError):
    """The job is dead. `type`, `message` and `traceback` describe its last error."""

    def __init__(self, id: str, reason: str, type: str, message: str, traceback: str) -> None:
        super().__init__(id, reason, type, message, traceback)
        self.id = id
        self.reason = reason
        self.type = type
        self.message = message
        self.traceback = traceback

    def __str__(self) -> str:
        summary = f"job {self.id} is dead ({self.reason}): {self.type}: {self.message}"
        return f"{summary}\n\n{self.traceback}".rstrip()


class ResultTimeout(DulyError, TimeoutError):
    """The job did not finish while the caller waited. The job itself goes on."""


class LeaseLost(DulyError):
    """This attempt's worker no longer holds the job, so the attempt may not write to it."""


class NoCurrentJob(DulyError, LookupError):
    """`duly.current()` was called outside a handler."""
