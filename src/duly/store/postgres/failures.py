"""This module turns PostgreSQL's errors into `StoreError`s: an outage, a full disk, or a permanent refusal."""

import re
from typing import Final

from duly.model.errors import StoreError, StoreFull, StoreUnavailable

# libpq gives no SQLSTATE for a failed connection. Any message but these is taken for an outage.
_PERMANENT: Final = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|(database|role) \".*\" does not exist"
    r"|permission denied for|not permitted to log in|no such (database|user)|unsupported startup parameter"
    r"|unrecognized configuration parameter|invalid .*value|invalid port|does not support SSL|certificate"
    r"|definition of service|service file|could not match \d+",
    re.IGNORECASE,
)
_TRANSIENT: Final = (
    "08",  # the connection failed
    "25006",  # read-only: a standby, or the old primary after a failover
    "25P03",  # idle in a transaction for too long
    "25P04",  # in a transaction for too long
    "26000",  # a pooler has lost the prepared statement
    "3F000",  # the schema has been dropped; the next connection makes it anew
    "40",  # rolled back because of other transactions
    "42883",  # a migration has replaced the routines; the next connection finds out to which format
    "53",  # out of memory or connections
    "55P03",  # a table is locked, as by a migration
    "57",  # cancelled, or shutting down
    "58",  # an I/O error
)
# The setting behind each timeout. Its SQLSTATE may be shared with other causes, or lost with the connection.
_TIMEOUTS: Final = {
    "idle-in-transaction timeout": "idle_in_transaction_session_timeout",
    "idle-session timeout": "idle_session_timeout",
    "lock timeout": "lock_timeout",
    "statement timeout": "statement_timeout",
    "transaction timeout": "transaction_timeout",
}
FULL_QUEUE_FIX: Final = (
    "A session that has run LISTEN is not reading, most often because it is idle in a transaction. The server's log "
    "has its process id: end it with pg_terminate_backend."
)


def connection_failure(message: str, where: str, login_rotates: bool = False) -> StoreError:
    """Return the error for a failure to connect. `login_rotates` means that the app has a `credentials` function."""
    message = " ".join(message.split())
    if login_rotates and "authentication failed" in message:  # the server and the function may not change together
        return StoreUnavailable(f"{where} refused the login from the app's `credentials` function: {message}")
    if _PERMANENT.search(message):
        return StoreError(f"{where} refused the connection: {message}. Check the URL.")
    return StoreUnavailable(f"cannot reach {where}: {message}")


def statement_failure(sqlstate: str | None, message: str, where: str) -> StoreError:
    """Return the error for a failed statement. Pass only the primary message: the detail can quote a job's data."""
    if sqlstate == "53100":
        return StoreFull(f"{where} has no room: {message}. Free some disk space on the server.")
    if sqlstate == "54000" and "NOTIFY" in message:
        return StoreUnavailable(f"the notification queue of {where} is full. {FULL_QUEUE_FIX}")
    if not sqlstate or sqlstate.startswith(_TRANSIENT) or "cache lookup failed" in message:  # same cause as 42883
        return StoreUnavailable(_timeout(message, where) or f"{where} is unavailable: {' '.join(message.split())}")
    if sqlstate == "42501":
        return StoreError(
            f"{where} refused: {message}. duly's role needs CREATE on the database, or to own duly's schema, or rights "
            f"to the tables, sequences and functions in it. If it may not change the schema, have an administrator run "
            f"the SQL that `duly migrate --sql` prints."
        )
    if sqlstate.startswith("22"):
        message = "a name or a number is not one that it can store"  # the server's words would quote it
    return StoreError(f"{where} refused: {message} (SQLSTATE {sqlstate}).")


def _timeout(message: str, where: str) -> str | None:
    """Return a message that names the server's timeout which ran out, or None if none did."""
    setting = next((setting for words, setting in _TIMEOUTS.items() if f"due to {words}" in message), None)
    if setting is None:
        return None
    if setting == "lock_timeout":  # duly sets its own
        fix = "Another transaction holds a lock on duly's tables; pg_locks shows which."
    else:
        fix = f"If that happens again, raise it for duly's role, as in ALTER ROLE name SET {setting} = '30s'."
    return f"{where} ended the request, because {setting} ran out. {fix}"
