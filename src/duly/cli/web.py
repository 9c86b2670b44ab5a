"""This module has `duly web`."""

import ipaddress
import os
import signal
import socket
from contextlib import suppress
from typing import TYPE_CHECKING, Final
from urllib.parse import urlencode

import click

from duly.cli.exits import CommandError
from duly.cli.output import print_note
from duly.cli.target import AppCommand, store_address

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from duly.app import App
    from duly.web import Token

_SHORTEST_NAMED_TOKEN: Final = 20


@click.command(cls=AppCommand, creates=True)
@click.option("--host", default="127.0.0.1", help="The address to listen on. 0.0.0.0 lets other machines in.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 picks a free port.")
@click.option("--read-only", is_flag=True, help="Refuse every change.")
def web(app: "App", host: str, port: int, read_only: bool) -> None:
    """Serve the dashboard, the HTTP API, /metrics and /healthz.

    It prints a link that holds a fresh token. Set $DULY_TOKEN to use your own, which is never printed and lasts across
    restarts. To tell operators apart in the audit log, set $DULY_TOKENS to NAME:TOKEN,NAME:TOKEN.
    """
    import logging

    from duly.web import create
    from duly.web.auth import TemporaryToken
    from duly.worker.launch.logs import log_to_stderr

    given, temporary = _given_tokens(), TemporaryToken()
    site = create(app, auth=given or temporary, read_only=read_only)
    log_to_stderr(logging.INFO)
    with _listen(host, port) as listener:
        bound, port = listener.getsockname()[:2]
        address = ipaddress.ip_address(bound)
        shown = "localhost" if address.is_unspecified else f"[{host}]" if ":" in host else host
        if not address.is_loopback:
            print_note("Other machines can connect, and the token travels unencrypted: put an HTTPS proxy in front.")
        print_note(f"Serving {store_address(app)}{', read-only' if read_only else ''}. Ctrl-C stops it.")
        if not given:
            print_note("This link works until it stops. To stay signed in across restarts, set $DULY_TOKEN.")
        how = "your token" if os.environ.get("DULY_TOKENS") else "$DULY_TOKEN"
        suffix = f" (sign in with {how})" if given else f"?{urlencode({'token': temporary.secret})}"
        click.echo(f"http://{shown}:{port}/{suffix}")
        _serve(site, listener)


def _given_tokens() -> "list[Token]":
    """Returns the tokens in $DULY_TOKEN and $DULY_TOKENS. An error quotes neither, since any part may be a secret."""
    from duly.web import Token

    tokens = [Token(secret)] if (secret := os.environ.get("DULY_TOKEN", "").strip()) else []
    for number, entry in enumerate(os.environ.get("DULY_TOKENS", "").replace(",", " ").split(), 1):
        name, _, secret = entry.partition(":")
        # The length also catches a pair that is the wrong way round, whose token would be shown as a name.
        if not name or len(secret) < _SHORTEST_NAMED_TOKEN:
            raise CommandError(
                f"entry {number} of $DULY_TOKENS must be NAME:TOKEN, with a token of {_SHORTEST_NAMED_TOKEN} "
                "characters or more. Make one with `openssl rand -hex 20`, and put commas between entries."
            )
        tokens.append(Token(secret, name=name))
    return tokens


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise CommandError(f"cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from None


def _serve(site: "ASGIApp", listener: socket.socket) -> None:
    """Serves `site` on `listener` until SIGTERM or Ctrl-C."""
    import uvicorn

    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets this only on its own sockets
    # Remote workers would flood an access log, and their long polls would delay the shutdown.
    config = uvicorn.Config(site, access_log=False, timeout_graceful_shutdown=2, log_config=None, log_level="warning")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises the signal again once it has stopped
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
