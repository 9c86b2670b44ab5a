"""Crawls a local site that has a quota, survives the death of its worker, and streams a report on what it found.

    python examples/crawl.py [--pages 300]

A group holds the crawl, and grows as its members find links. A limit keeps to four requests at a time for each host,
and the site's first 429 pauses all of them. When the group ends, a workflow summarises each section in a branch of its
own, under a budget of tokens. The jobs are in ./duly.db, or at $DULY_URL, where `duly web` shows them afterwards.
"""

import argparse
import math
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urljoin, urlsplit
from urllib.request import ProxyHandler, build_opener

import duly

SECTIONS = {"fruit": ["apple", "pear", "apple"], "birds": ["wren", "wren", "owl"], "tools": ["saw", "awl", "saw"]}

app = duly.App(lease=2)  # shorter than the default, so that the killed worker's jobs come back sooner
host = duly.Limit(concurrency=4, by=lambda url: urlsplit(url).netloc)
model = duly.Limit(rate=duly.Rate(90_000, per=60), cost=lambda text: len(text) / 4, name="model")
http = build_opener(ProxyHandler({}))


@app.task(limit=host)
def fetch(url: str, folder: Path) -> None:
    try:
        with http.open(url, timeout=10) as reply:
            page = reply.read().decode()
    except HTTPError as error:
        if error.code == HTTPStatus.TOO_MANY_REQUESTS:
            raise duly.Snooze(int(error.headers["Retry-After"]), limit=host) from None
        raise
    (folder / urlsplit(url).path.strip("/").replace("/", "-")).write_text(page)
    if group := duly.current().group:
        links = re.findall(r'href="([^"]+)"', page)
        group.add_many(fetch_once(urljoin(url, link), folder, group.id) for link in links)


def fetch_once(url: str, folder: Path, crawl_id: str) -> duly.Call[None]:
    """Return a call that is turned away if this crawl has met the URL, also when a killed member runs again."""
    return fetch.using(key=f"{crawl_id} {url}", until=3600).bind(url, folder)


@app.task
def read_section(folder: Path, section: str) -> str:
    return " ".join(re.sub("<[^>]+>", "", page.read_text()) for page in folder.glob(f"{section}-*"))


@app.task(limit=model)
def summarise(text: str) -> str:
    """Stands in for a call of a language model, which says afterwards how many tokens it took."""
    words = text.split()
    duly.current().spent(model, len(words))
    return f"{len(words)} words, mostly {Counter(words).most_common(1)[0][0]}"


@app.workflow
async def review(flow: duly.Flow, folder: Path) -> list[str]:
    async def describe(section: str) -> str:
        text = await flow.run(read_section.bind(folder, section))
        summary = await flow.race([summarise.bind(text), flow.sleep(60)])
        return f"{section}: {summary or 'the model took too long'}"

    return await flow.all(map(describe, SECTIONS), limit=2)


@app.task
def write_report(findings: list[str]) -> None:
    for finding in findings:
        for word in f"{finding}.\n".split(" "):
            duly.current().emit(word)
            time.sleep(0.02)


class Site(ThreadingHTTPServer):
    """Stands in for a site that serves two thirds of its pages, and then refuses everything for two seconds."""

    def __init__(self, pages: int) -> None:
        super().__init__(("127.0.0.1", 0), Page)
        self.pages = pages
        self.served = self.refused = 0
        self.third_served = threading.Event()
        self._closed_until = 0.0
        self._lock = threading.Lock()

    def seconds_to_wait(self) -> int:
        """Count a request, and return 0 if it may be served."""
        with self._lock:
            if (left := self._closed_until - time.monotonic()) > 0:
                self.refused += 1
                return math.ceil(left)
            self.served += 1
            if self.served == self.pages // 3:
                self.third_served.set()
            if self.served == self.pages * 2 // 3:
                self._closed_until = time.monotonic() + 2
            return 0

    def handle_error(self, request: Any, client_address: Any) -> None:
        pass  # the killed worker leaves requests unread


def path_of(number: int) -> str:
    return f"/{list(SECTIONS)[number % len(SECTIONS)]}/{number}"


class Page(BaseHTTPRequestHandler):
    """Serves one page, which links to the first page and to five others."""

    server: Site

    def do_GET(self) -> None:
        if wait := self.server.seconds_to_wait():
            self.send_response(HTTPStatus.TOO_MANY_REQUESTS)
            self.send_header("Retry-After", str(wait))
            self.end_headers()
            return
        _, section, number = self.path.split("/")
        linked = [0, *range(5 * int(number) + 1, min(5 * int(number) + 6, self.server.pages))]
        links = "".join(f'<a href="{path_of(each)}"></a>' for each in linked)
        self.send_response(HTTPStatus.OK)
        self.end_headers()
        self.wfile.write(f"<p>{' '.join(SECTIONS[section])}</p>{links}".encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def crawl(site: Site, folder: Path) -> None:
    with app.group(then=review.bind(folder)) as group:
        group.add(fetch_once(f"http://127.0.0.1:{site.server_port}{path_of(0)}", folder, group.id))

    command = [sys.executable, __file__, "--work"]
    with subprocess.Popen(command) as worker:
        try:
            site.third_served.wait()
        finally:
            worker.kill()
    print(f"Killed the worker after {site.served} requests. Starting another.")

    with subprocess.Popen(command) as worker:
        try:
            ended = group.wait()
            print(f"Crawled {ended.done} of {ended.total} pages, with {site.refused} replies of 429.")
            assert ended.then_job is not None
            for word in write_report.enqueue(review.handle(ended.then_job).result()).stream():
                print(word, end="" if word.endswith("\n") else " ", flush=True)
        finally:
            worker.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description="Crawl a local site that has a quota, and kill the worker halfway.")
    parser.add_argument("--pages", type=int, default=300, help="how many the site has (default: 300)")
    parser.add_argument("--work", action="store_true", help="only run a worker")
    options = parser.parse_args()
    if options.work:
        return app.work()
    if not 3 <= options.pages <= 10_000:
        parser.error("--pages must be from 3 to 10,000")
    with Site(options.pages) as site, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        crawl(site, Path(folder))
        site.shutdown()
    return None


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
