"""Writes a sweep's rows as CSV."""

import csv
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from timing.report.exports import csv_text


def write_rows(path: Path, rows: Sequence[Any]) -> None:
    """`rows` are one or more dataclasses of one type, whose fields are the columns."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, [field.name for field in fields(rows[0])])
        writer.writeheader()
        writer.writerows({key: csv_text(value) for key, value in asdict(row).items()} for row in rows)
