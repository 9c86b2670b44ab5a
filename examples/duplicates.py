"""Finds the files under a folder that have the same content. Each file is hashed as one job.

    python examples/duplicates.py [FOLDER]

Without a folder, it looks through Python's own standard library.
"""

import argparse
import asyncio
import hashlib
import logging
import os
import stat
import sys
import sysconfig
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import quote

import duly


def digest(path: bytes) -> tuple[int, str]:
    """Return a file's size and hash. The path is bytes, because a file's name need not be text."""
    try:
        with open(path, "rb") as file:
            return os.fstat(file.fileno()).st_size, hashlib.file_digest(file, "sha256").hexdigest()
    except (PermissionError, FileNotFoundError) as error:
        raise duly.Abort(error.strerror) from None  # any other error is retried


async def find_duplicates(app: duly.App, paths: list[Path]) -> list[tuple[int, list[Path]]]:
    """Return each set of equal files with their size, starting with the set that wastes the most space."""
    task = app.task(digest)
    handles = await app.aenqueue_many(task.bind(bytes(path)) for path in paths)
    copies = defaultdict(list)
    async with app.worker(concurrency=8):
        for count, (path, handle) in enumerate(zip(paths, handles, strict=True), 1):
            try:
                copies[await handle.aresult()].append(path)
            except duly.JobFailed as failure:
                skip(path, failure.message)
            show_progress(count, len(paths))
    groups = [(size, group) for (size, _), group in copies.items() if len(group) > 1]
    return sorted(groups, key=lambda each: -each[0] * (len(each[1]) - 1))


def files_under(folder: Path, without: Collection[str]) -> Iterator[Path]:
    """Yield regular files that are not empty. Symbolic links are skipped, and hard links to one file count once."""
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=lambda error: skip(error.filename, error.strerror)):
        folders[:] = sorted(name for name in folders if name not in without)
        for path in (Path(parent, name) for name in sorted(names)):
            try:
                status = path.lstat()
            except OSError as error:
                skip(path, error.strerror)
                continue
            if stat.S_ISREG(status.st_mode) and status.st_size and (status.st_dev, status.st_ino) not in seen:
                seen.add((status.st_dev, status.st_ino))
                yield path


def shown(path: Path | str) -> str:
    """Return a path for printing. It is quoted and escaped if it has control characters or undecodable bytes."""
    return str(path) if str(path).isprintable() else repr(os.fsencode(path))[1:]


def skip(path: Path | str, why: str | None) -> None:
    print(f"skipped {shown(path)}: {why}", file=sys.stderr)


def show_progress(count: int, total: int) -> None:
    """Print progress: on a terminal as one changing line, and otherwise as a line for each quarter."""
    steps, end = (100, "\r") if sys.stderr.isatty() else (4, "\n")
    if count * steps // total > (count - 1) * steps // total:
        print(f"hashed {count:,} of {total:,}", end=end if count < total else "\n", file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the files under a folder that have the same content.")
    parser.add_argument("folder", nargs="?", type=Path, help="default: Python's standard library")
    given = parser.parse_args().folder
    folder = given or Path(sysconfig.get_path("stdlib"))
    if not os.path.isdir(folder):
        parser.error(f"{shown(folder)} is not a folder")
    paths = list(files_under(folder, without=() if given else ("site-packages", "dist-packages", "__pycache__")))

    logging.getLogger("duly").addHandler(logging.NullHandler())  # dead jobs are reported as skipped files
    with tempfile.TemporaryDirectory() as scratch, duly.App(f"sqlite:///{quote(scratch)}/jobs.db") as app:
        groups = asyncio.run(find_duplicates(app, paths))

    for size, group in groups:
        print(f"\n{len(group)} copies of {size:,} bytes")
        for path in group:
            print(f"  {shown(path.relative_to(folder))}")
    spare = sum(size * (len(group) - 1) for size, group in groups)
    print(f"\n{shown(folder)}: files: {len(paths):,}, sets of duplicates: {len(groups):,}, bytes to spare: {spare:,}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
