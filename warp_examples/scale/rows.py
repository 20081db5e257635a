"""Writes a sweep's rows as CSV."""

from collections.abc import Sequence
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

from timing.report.exports import csv_text, write_table


def write_rows(path: Path, rows: Sequence[Any]) -> None:
    """`rows` are one or more dataclasses of one type, whose fields are the columns."""
    cells = ([csv_text(value) for value in astuple(row)] for row in rows)
    write_table(path, [[field.name for field in fields(rows[0])], *cells])
