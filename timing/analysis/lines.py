"""The lines of the user's code that waited, uploaded or allocated."""

from pathlib import PureWindowsPath

from timing.log.records import Record
from timing.log.run import Run

UNKNOWN_LINE = "(no Python line)"


def lines_of(run: Run, table: str) -> list[Record]:
    """The rows of `waits`, `uploads` or `allocations` for the whole run, the longest first."""
    rows = sorted(run.lines[table].values(), key=lambda row: (-row["total_ms"], -row["calls"]))
    return [{key: value for key, value in row.items() if key != "marked"} for row in rows]


def has_unmarked_waits(run: Run) -> bool:
    """Whether the program waits anywhere but through its recorder."""
    return not all(row["marked"] for row in run.lines["waits"].values())


def line_label(row: Record, folders: int = 0) -> str:
    """Return a label such as `train.py:41`, with that many `folders` before the file's name."""
    if row["file"] is None:
        return UNKNOWN_LINE
    # A Windows path splits at both slashes.
    return f"{'/'.join(PureWindowsPath(row['file']).parts[-1 - folders :])}:{row['line']}"


def costliest_line(run: Run, table: str) -> str | None:
    """The line that took the most time, among those that ran about as often as the frames did, if any."""
    rows = [row for row in lines_of(run, table) if row["file"]]
    repeated = [row for row in rows if row["calls"] >= run.frames.measured.count / 20 + 1]
    return line_label((repeated or rows)[0]) if rows else None
