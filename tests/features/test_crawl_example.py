"""The example of a crawl: a group, a paused limit, a workflow's branches and a stream, through a killed worker."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "crawl.py"


@pytest.mark.slow
def test_a_crawl_draws_few_429s_and_outlives_its_worker(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DULY_")}
    ended = subprocess.run(
        [sys.executable, EXAMPLE], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=90
    )
    assert ended.returncode == 0, ended.stderr
    killed, crawled, *report = ended.stdout.splitlines()
    assert 100 <= int(re.search(r"after (\d+) requests", killed)[1]) < 300
    assert 1 <= int(re.fullmatch(r"Crawled 300 of 300 pages, with (\d+) replies of 429\.", crawled)[1]) <= 8
    assert report == [
        "fruit: 300 words, mostly apple.",
        "birds: 300 words, mostly wren.",
        "tools: 300 words, mostly saw.",
    ]
