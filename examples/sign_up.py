"""A sign-up service. In this folder, start the server and a worker, each in a terminal of its own:

    python sign_up.py
    duly worker sign_up:app

    curl -d email=ada@example.com http://127.0.0.1:8000/users
    cat mail.txt                                                  # open the link in it
    curl http://127.0.0.1:8000/users/1

Stop or kill either at any point, and start it again: the sign-up goes on from where it was. Users and jobs share the
file sign_up.db. Mail goes to mail.txt, and the server also plays a partner's API, at /partner.
"""

import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from email.errors import MessageError
from email.headerregistry import Address
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import duly

FILE = "sign_up.db"
HOST, PORT = "127.0.0.1", int(os.environ.get("PORT", "8000"))

app = duly.App(f"sqlite:///{FILE}", lease=2)
activated = app.signal("activated")


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(FILE, timeout=30)) as db, db:
        db.execute("begin immediate")
        yield db


def call_partner(method: str, user: int) -> str:
    """Call the partner's API. A step may repeat after a crash, so the URL names the user and repeats are harmless."""
    with closing(HTTPConnection(HOST, PORT, timeout=10)) as connection:
        connection.request(method, f"/partner/{user}")
        response = connection.getresponse()
        if response.status != HTTPStatus.OK:
            raise ConnectionError(f"the partner answered {response.status}")
        return response.read().decode().strip()


@app.task(name="mail")
def mail(to: str, text: str) -> None:
    with open("mail.txt", "a") as file:
        file.write(f"To {to}: {text}\n")


@app.task(name="register", retry=10)
def register(user: int) -> str:
    return call_partner("PUT", user)


@app.task(name="unregister", retry=10)
def unregister(user: int) -> None:
    call_partner("DELETE", user)


@app.task(name="set_status")
def set_status(user: int, status: str) -> None:
    with transaction() as db:
        db.execute("update users set status = ? where id = ?", (status, user))


@app.workflow(name="sign_up")
async def sign_up(flow: duly.Flow, user: int, email: str, token: str) -> str | None:
    await flow.run(mail.bind(email, f"to activate your account, open http://{HOST}:{PORT}/activate/{token}"))
    try:
        await flow.wait(activated, key=token, timeout=timedelta(days=3))
    except TimeoutError:
        await flow.run(set_status.bind(user, "expired"))
        return None
    account = await flow.run(register.bind(user), undo=unregister.bind(user))
    await flow.run(mail.bind(email, f"welcome, your account is {account}"))
    await flow.run(set_status.bind(user, "active"))
    return account


class Service(BaseHTTPRequestHandler):
    """The web service: it signs users up, activates them and shows their status."""

    def do_POST(self) -> None:
        if self.path != "/users":
            return self.answer(HTTPStatus.NOT_FOUND)
        try:
            form = parse_qs(self.rfile.read(min(abs(int(self.headers["Content-Length"] or 0)), 4096)).decode())
            email = Address(addr_spec=form["email"][0]).addr_spec
        except (LookupError, ValueError, MessageError):
            return self.answer(HTTPStatus.BAD_REQUEST, "Send the field `email`, with an address in it.")
        token = secrets.token_urlsafe()
        try:
            with transaction() as db:  # the user and the workflow are stored together, or not at all
                (user,) = db.execute("insert into users (email, token) values (?, ?) returning id", (email, token))
                sign_up.within(db).enqueue(user[0], email, token)
        except sqlite3.IntegrityError:
            return self.answer(HTTPStatus.CONFLICT, "That address has signed up already.")
        return self.answer(HTTPStatus.CREATED, f"/users/{user[0]}")

    def do_GET(self) -> None:
        page, _, name = self.path.lstrip("/").partition("/")
        found = []
        with transaction() as db:
            if page == "users":
                found = db.execute("select status from users where id = ?", (name,)).fetchall()
            elif page == "activate":
                use_token = "update users set status = 'activating' where token = ? and status = 'new' returning status"
                if found := db.execute(use_token, (name,)).fetchall():
                    activated.within(db).send(name)
        return self.answer(HTTPStatus.OK, found[0][0]) if found else self.answer(HTTPStatus.NOT_FOUND)

    def do_PUT(self) -> None:
        """Play the partner's API, which registers and unregisters users."""
        page, _, user = self.path.lstrip("/").partition("/")
        return self.answer(HTTPStatus.OK, f"P-{user}") if page == "partner" else self.answer(HTTPStatus.NOT_FOUND)

    do_DELETE = do_PUT

    def answer(self, status: HTTPStatus, text: str = "") -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(f"{text or status.phrase}\n".encode())


def main() -> None:
    app.counts()  # makes duly's tables, before any transaction needs them
    with transaction() as db:
        columns = "id integer primary key, email unique, token unique, status default 'new'"
        db.execute(f"create table if not exists users ({columns})")
    with ThreadingHTTPServer((HOST, PORT), Service) as server:
        print(f"listening on port {server.server_port}")
        server.serve_forever()


if __name__ == "__main__":
    main()
