"""A later version of duly, whose store has one more migration."""

import re
import shutil
from pathlib import Path

import duly


def future_duly(folder, store_kind, migration="SELECT 1;\n"):
    """Copy duly into `folder`, for use on PYTHONPATH. The copy's store is in format 9999."""
    package = Path(shutil.copytree(Path(duly.__file__).parent, folder / "duly"), "store", store_kind)
    if store_kind == "redis":
        layout = package / "layout.py"
        layout.write_text(re.sub(r"(?m)^(FORMAT\b.*= )\d+", r"\g<1>9999", layout.read_text()))
    else:
        (package / "migrations" / "9999_future.sql").write_text(migration)
    return folder
