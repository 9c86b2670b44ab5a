"""Which errors share a dead group."""

import os
import subprocess
import urllib.error

import httpx
import pytest
import requests

from duly.client.error_codes import codes_of
from duly.client.error_text import describe
from duly.client.jobs import dead_groups, queries
from duly.model.notes import Error
from formats.dumps import DUMPS, FOLDER
from formats.sample import SampleApp


def from_requests(status, id):
    response = requests.Response()
    response.status_code, response.reason, response.url = status, "", f"https://shop.test/orders/{id}?status={id}"
    response.raise_for_status()


def from_httpx(status, id):
    httpx.Response(status, request=httpx.Request("GET", f"https://shop.test/{id}?errno={id}")).raise_for_status()


def from_urllib(status, id):
    raise urllib.error.HTTPError(f"https://shop.test/{id}", status, "", None, None)


def from_the_system(status, id):
    raise OSError(status, "the device failed", f"/mnt/{id}")


def from_a_program(status, id):
    raise subprocess.CalledProcessError(status - 400, ["convert", *["-strip"] * 1000, f"{id}.png"])


def from_a_cause(status, id):
    try:
        from_httpx(status, id)
    except httpx.HTTPError as error:
        raise RuntimeError(f"order {id} was not charged") from error


def from_the_handler(status, id):
    raise RuntimeError(f"HTTP {status} for order {id}, of ${id}.50")


def test_errors_are_grouped_by_their_code_and_not_by_ids_urls_or_amounts(app, jobs):
    sources = from_requests, from_httpx, from_urllib, from_the_system, from_a_program, from_a_cause, from_the_handler
    for source in sources:
        task = app.task(source, name=source.__name__, retry=0)
        app.enqueue_many(task.bind(status, id) for status in (404, 502, 503) for id in (7, 404, 90210))
    jobs.drain()
    groups = app.inspect.dead_groups()
    assert [group.jobs for group in groups] == [3] * 3 * len(sources)

    (unavailable,) = [group for group in groups if group.error.message.startswith("HTTP 503")]
    assert app.inspect.retry_all(error=unavailable.key) == 3
    assert [app.inspect.job(job.id).arguments["status"] for job in app.jobs(state="ready")] == [503] * 3


WORDINGS = {
    "ClientResponseError: 503, message='', url='https://shop.test/17'": "503",
    "ClientError: An error occurred (503) when calling the HeadObject operation (reached max retries: 4): ": "503",
    "ClientError: An error occurred (EC2ThrottledException) when calling the Invoke operation": "EC2THROTTLEDEXCEPTION",
    "RetryError: url: /a?status=1 (Caused by ResponseError('too many 502 error responses'))": "502",
    "HttpError: <HttpError 429 when requesting https://shop.test/17 returned 'Slow down'>": "429",
    "APIStatusError: Error code: 529 - {'id': 'req_17'}": "529",
    "ApiException: (409)\nReason: Conflict": "409",
    "HTTPException: 403: order 17 is not yours": "403",
    "ApiError: ApiError(503, 'no shard')": "503",
    "AxiosError: Request failed with status code 502": "502",
    "Exception: upstream said HTTP/1.1 504": "504",
    "Exception: order 17: 503 Service Unavailable": "503",
    "Exception: the gateway answered 502 for order 17": "502",
    "Exception: order 17 failed (status=500)": "500",
    'Exception: {"id": 17, "statusCode": 410}': "410",
    'Exception: {"error": {"code": 403, "id": 17}}': "403",
    "_InactiveRpcError: <RPC that terminated with:\n\tstatus = StatusCode.UNAVAILABLE": "UNAVAILABLE",
    "URLError: <urlopen error [Errno -2] Name or service not known>": "-2",
    "OSError: [WinError 10061] No connection could be made": "10061",
    "ConnectionError: ('Connection aborted.', ConnectionResetError(104, 'Connection reset by peer'))": "104",
    "ConnectionError: Error 111 connecting to cache:6379.": "111",
    "Exception: could not write row 17 (SQLSTATE 40P01)": "40P01",
    "Exception: SQLSTATE[23505]: row 17": "23505",
    "OperationalError: (1213, 'Deadlock found when trying to get lock')": "1213",
    "OperationalError: (pymysql.err.OperationalError) (2006, 'MySQL server has gone away')": "2006",
    "OperationalError: ('HYT00', '[HYT00] Login timeout expired')": "HYT00",
    "DatabaseError: 1205 (HY000): Lock wait timeout exceeded": "1205",
    "DatabaseError: ORA-00060: deadlock detected": "ORA-00060",
    "OperationalError: (psycopg2.errors.QueryCanceled) canceling statement": "QUERYCANCELED",
    "SMTPDataError: (451, b'Try again')": "451",
    "CalledProcessError: Command 'convert 17.png' died with <Signals.SIGKILL: 9>.": "SIGKILL",
    "Exception: ffmpeg exited with code 137": "137",
    "Exception: ffmpeg exited with 1 after 17 s": "1",
    "Exception: CompletedProcess(args=['x', '17'], returncode=-11)": "-11",
    "SystemExit: 3": "3",
}
NO_CODES = (
    "KeyError: 404",
    "KeyError: (404, 'eu')",
    "ValueError: order 503 is not paid",
    "ValueError: 404 is not a valid id",
    "LookupError: order 404 not found",
    "ValueError: the query returned 500 rows",
    "ValueError: expected 100, got 404",
    "ValueError: cannot charge 404.50, or 1,503",
    "ValueError: no such zip code 94110, or promo code 404",
    "ValueError: error: 17 rows are bad",
    "ValueError: status: 17 of 20 are done",
    "ValueError: status 2027-01-05 is late",
    "ValueError: error 550e8400-e29b-41d4",
    "ValueError: cannot get https://shop.test/http/404?status=503&errno=2",
    "ValueError: cannot open '/var/status=500/a'",
    "ApiError: 500 items are too many",
    "TimeoutError: no answer from 10.0.0.7:503 in 500 ms",
)


def codes_in(text):
    return codes_of(Error(*text.split(": ", 1)))


def test_a_code_is_found_as_libraries_word_it():
    assert {text: codes_in(text) for text in WORDINGS} == {text: [code] for text, code in WORDINGS.items()}


def test_no_other_number_is_taken_for_a_code():
    assert {text: codes_in(text) for text in NO_CODES if codes_in(text)} == {}


def test_the_source_lines_of_a_cause_hold_no_codes():
    with pytest.raises(RuntimeError) as raised:
        try:
            os.stat("/no such file" or "HTTP 500")  # noqa: SIM222
        except OSError as error:
            raise RuntimeError("no picture") from error
    assert codes_of(describe(raised.value)) == ["2"]


def test_the_groups_that_the_first_release_stored_open_and_empty(store_kind, url):
    dump, sample = DUMPS[store_kind](url), SampleApp()
    dump.restore((FOLDER / "1" / dump.name).read_text(encoding="utf-8"))
    with sample.at(url):
        app = sample.app
        app.checkup.migrate()
        groups = app.inspect.dead_groups()
        assert sum(group.jobs for group in groups) == app.counts()["dead"] > 0
        for group in groups:
            assert len(app.inspect.page(error=group.key).jobs) == group.jobs
            assert app.inspect.retry_all(error=group.key) == group.jobs
        assert app.inspect.dead_groups() == app.core.client.run(queries.records(dead_groups.PREFIX)) == []


def test_a_group_from_before_codes_counted_keeps_its_jobs_until_they_die_again(app, jobs, monkeypatch):
    task = app.task(from_the_handler, name="call", retry=0)
    with monkeypatch.context() as earlier:
        earlier.setattr(dead_groups, "codes_of", lambda error: [])
        task.enqueue(404, 1), task.enqueue(503, 2)
        jobs.drain()
    task.enqueue(503, 3)
    jobs.drain()
    mixed, new = app.inspect.dead_groups()
    assert (mixed.jobs, app.inspect.retry_all(error=mixed.key)) == (2, 2)
    jobs.drain()
    larger, smaller = app.inspect.dead_groups()
    assert (larger.key, larger.jobs, smaller.jobs) == (new.key, 2, 1) and smaller.key != mixed.key
