"""The comparison as tables. Figures are `{group: {entry: {workload: median}}}`."""

import os
import platform
import re
import sqlite3
import subprocess

from peers.entries import GROUPS, PACKAGES, WORKLOADS
from stores import PostgresServer, RedisServer
from tables import number, table


def figure_of(found, workload):
    """A peer with one kind of handler is compared with both of duly's."""
    other = {"drain-async": "drain-sync", "drain-sync": "drain-async"}.get(workload)
    return found.get(workload) or found.get(other)


def comparison(figures):
    def cell(ours, theirs, workload):
        if theirs is None:
            return "-"
        lead = theirs / ours if workload == "latency" else ours / theirs
        text = f"{number(theirs)} ({lead:.2f}x)"
        return text if lead > 1 else f"**{text}**"

    tables = []
    for group, entries in figures.items():
        peers = {name: found for name, found in entries.items() if name != "duly"}
        rows = [
            [title, number(ours), *(cell(ours, figure_of(found, workload), workload) for found in peers.values())]
            for workload, title in WORKLOADS.items()
            if (ours := entries.get("duly", {}).get(workload))
        ]
        tables.append(table([GROUPS[group][0], "duly", *peers], rows))
    return "\n\n".join(tables)


def entries_table():
    rows = [
        [
            title,
            entry.name,
            re.split("==|@", PACKAGES[entry.adapter][0])[1] if entry.adapter in PACKAGES else "this one",
            ", ".join(f"`{name}={value}`" for name, value in entry.settings.items()) or "the defaults",
            entry.guarantee,
        ]
        for title, entries in GROUPS.values()
        for entry in entries
    ]
    return table(["store", "queue", "version", "settings", "guarantee"], rows)


def machine():
    versions = [f"Python {platform.python_version()}", f"SQLite {sqlite3.sqlite_version}"]
    for name, server in (("Redis", RedisServer), ("PostgreSQL", PostgresServer)):
        if program := server.program():
            said = subprocess.check_output([program, "--version"], text=True)
            versions.append(f"{name} {re.search('[0-9][0-9.]+', said)[0]}")
    return f"{os.cpu_count()} cores ({platform.machine()}), {', '.join(versions)}"
