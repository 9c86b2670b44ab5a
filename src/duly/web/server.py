"""This module runs the uvicorn server behind `duly web`."""

import signal
import socket
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp


def serve(site: ASGIApp, listener: socket.socket) -> None:
    """Serves `site` on `listener` until SIGTERM or Ctrl-C."""
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets this only on its own sockets
    # Remote workers would flood an access log, and their long polls would delay the shutdown.
    config = uvicorn.Config(site, access_log=False, timeout_graceful_shutdown=2, log_config=None, log_level="warning")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises the signal again once it has stopped
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
