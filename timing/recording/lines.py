"""Adds up, for each line of the user's code, what it waited for, uploaded and allocated."""

from typing import NamedTuple

from timing.log.records import Record
from timing.sources import sites
from timing.support.units import MS


class LineCost(NamedTuple):
    table: str
    """`waits`, `uploads` or `allocations`."""
    site: int
    calls: int
    length: int
    nbytes: int = 0
    is_marked: bool = False
    """Whether the program made the call through the recorder, and so knows of it."""


def line_of(site: int) -> tuple[str | None, int | None]:
    """Return a site's file and line. Both are None for a thread that runs no Python."""
    found = sites.by_key.get(site)
    return (found.file, found.line) if found else (None, None)


class LineTotals:
    def __init__(self) -> None:
        self._totals: dict[tuple[str, int, bool], list[int]] = {}

    def add(self, costs: list[LineCost]) -> None:
        for table, site, calls, length, nbytes, is_marked in costs:
            totals = self._totals.setdefault((table, site, is_marked), [0, 0, 0])
            totals[0] += calls
            totals[1] += length
            totals[2] += nbytes

    def take(self) -> list[Record]:
        """The log's record of what has been added since the last time, if anything has."""
        totals, self._totals = self._totals, {}
        record: Record = {"type": "lines"}
        for (table, site, is_marked), (calls, length, nbytes) in totals.items():
            file, line = line_of(site)
            row = {"file": file, "line": line, "calls": calls, "total_ms": length / MS, "bytes": nbytes}
            record.setdefault(table, []).append(row | {"marked": True} if is_marked else row)
        return [record] if totals else []
