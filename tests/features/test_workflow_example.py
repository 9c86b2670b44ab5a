"""The example of a sign-up workflow, run over HTTP with workers that are killed."""

import re
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

import duly
from support.processes import Project
from support.waiting import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "sign_up.py"


@pytest.mark.slow
def test_a_sign_up_over_http_outlives_its_workers(tmp_path):
    def ask(method, path, body=None):
        with closing(HTTPConnection("127.0.0.1", port, timeout=20)) as connection:
            connection.request(method, path, body)
            response = connection.getresponse()
            return response.status, response.read().decode().strip()

    def steps():
        return [step.state for job in app.jobs(task="sign_up") for step in app.steps(job.id)]

    def start_worker():
        return project.worker(app="sign_up:app", env={"PORT": str(port)})

    with Project(tmp_path, "", "") as project, duly.App(f"sqlite:///{tmp_path}/sign_up.db") as app:
        project.write("sign_up", EXAMPLE.read_text())
        server = project.script("import sign_up\nsign_up.main()", env={"PORT": "0"})
        server.wait_for_log("listening")
        port = int(wait_until(lambda: re.search(r"port (\d+)\n", server.log))[1])
        assert ask("POST", "/users", "email=ada@example.com") == (201, "/users/1")
        assert ask("POST", "/users", "email=ada@example.com")[0] == 409
        assert [ask("POST", "/users", body)[0] for body in ("", "email=ada", "email=a%0Ab@example.com")] == [400] * 3

        worker = start_worker()
        wait_until(lambda: steps() == ["done", "waiting"])
        worker.kill()
        link = re.search(r"/activate/\S+", (tmp_path / "mail.txt").read_text())[0]
        assert [ask("GET", path)[0] for path in ("/activate/wrong", link, link)] == [404, 200, 404]

        server.freeze()  # the third party does not answer, so this worker dies before the last steps
        worker = start_worker()
        wait_until(lambda: steps() == ["done", "done", "waiting"])
        worker.kill()
        server.thaw()
        start_worker()
        wait_until(lambda: ask("GET", "/users/1") == (200, "active"))
    mails = (tmp_path / "mail.txt").read_text().splitlines()
    assert mails[1:] == ["To ada@example.com: welcome, your account is P-1"]
