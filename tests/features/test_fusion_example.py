"""The example of batched webhooks works as its page says."""

import re
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "webhooks.py"


def test_every_endpoint_gets_its_events_in_order_and_in_batches(tmp_path):
    run = subprocess.run([sys.executable, EXAMPLE, "--events", "180"], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    requests = re.findall(r"POST \S+ +(\d+) events, \d+ to \d+: (\d+)", run.stdout)
    sizes = [int(size) for size, status in requests if status == "204"]
    assert (sum(sizes), len(requests) - len(sizes)) == (180, 3)
    assert 1 < max(sizes) <= 25
    assert len(re.findall(r"events: 60, batches: \d+, in order", run.stdout)) == 3
    assert list(tmp_path.iterdir()) == []
