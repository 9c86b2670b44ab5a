"""This module calls the app's `credentials` function, which gives the login for each new connection."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from duly.model.errors import StoreError, StoreUnavailable

Credentials: TypeAlias = Callable[[], str | Sequence[str | None]]
"""A function that returns the current password, or a user name and a password."""


def fetch_login(credentials: Credentials) -> tuple[str | None, str]:
    """Call the function, and return the user name (None if it gives none) and the password."""
    try:
        login = credentials()
    except Exception as error:  # its text may hold a secret
        raise StoreUnavailable(f"the app's `credentials` function raised {type(error).__name__}.") from None
    match [login] if isinstance(login, str) else login:
        case [str(password)] | [None, str(password)]:
            return None, password
        case [str(user), str(password)]:
            return user or None, password
    raise StoreError(
        f"the app's `credentials` function must return a password, or a user name and a password, as strings; got a "
        f"{type(login).__name__}."
    )
