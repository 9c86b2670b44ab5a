"""A real nginx, as a reverse proxy on loopback."""

import shutil
import signal
import socket
import subprocess

from support.missing import skip_or_fail
from support.servers import HOST, Server

_CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    server {{
        listen {address};
        {locations}
    }}
}}
"""


class Nginx(Server):
    """An nginx process, as a context manager. `locations` is the body of its `server` block."""

    package = "nginx-light"
    stop_signal = signal.SIGTERM

    def __init__(self, locations):
        if self.program() is None:
            skip_or_fail(
                "nginx is not installed. To test the dashboard behind it, run: sudo apt-get install nginx-light"
            )
        self._locations = locations

    @classmethod
    def program(cls):
        return shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")

    @property
    def url(self):
        return f"http://{HOST}:{self.port}"

    def _launch(self, log):
        text = _CONFIGURATION.format(address=f"{HOST}:{self.port}", locations=self._locations)
        (self.folder / "nginx.conf").write_text(text)
        command = [self.program(), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _serves(self):
        try:
            socket.create_connection((HOST, self.port), timeout=5).close()
        except OSError:
            return False
        return True
