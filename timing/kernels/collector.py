"""Totals for each kernel, and the first kernels one by one, in bounded memory."""

import functools
import math
import re
import struct
import tempfile
from collections.abc import Iterator

from timing.log.run import Record
from timing.units import MS

KEPT_ACTIVITIES = 200_000
_OWN = ("timing_gate", "timing_stamp", "timing_empty")
_ROW = struct.Struct("5q")  # the name's number, the stream, the start, the length, and the bytes or -1


@functools.cache
def readable(name: str) -> str:
    """A kernel's name without Warp's hash and suffix, or C++ mangling."""
    if name.startswith("_Z"):
        parts, rest = [], name[2:].lstrip("NL")
        while match := re.match(r"\d+", rest):
            end = match.end() + int(match[0])
            parts.append(rest[match.end() : end])
            rest = rest[end:]
        return "::".join(dict.fromkeys(parts[:1] + parts[-1:])) or name
    backward = name.startswith("backward kernel") or name.endswith("_backward")
    name = re.sub(r"^(forward|backward|builtin) kernel |_cuda_kernel_(for|back)ward$", "", name)
    name = re.sub(r"(_[0-9a-f]{8})+$", "", name).replace("__locals__", ".")
    return re.sub(r"(?<=\w)[<(].*", "", name) + (" (backward)" if backward else "")


class Collector:
    """Keeps every kernel in a temporary file, since which of them count may be known only at the end."""

    source = ""
    limits = ""
    """What this source misses, for the report."""
    sees_graphs = False
    readback_name = "copy, device to host"
    has_start_times = True

    def __init__(self) -> None:
        self.queue_full: list[tuple[int, int]] = []
        self.incomplete: list[str] = []
        """Why the table may lack kernels that ran."""
        self._names: dict[str, int] = {}
        self._rows = tempfile.TemporaryFile()  # noqa: SIM115  it is closed once the records are made

    def add(self, name: str, start: int, length: int, stream: int = 0, nbytes: int | None = None) -> None:
        """One kernel or copy; times in ns, on the host's clock."""
        name = readable(name)
        if name not in _OWN:
            number = self._names.setdefault(name, len(self._names))
            self._rows.write(_ROW.pack(number, stream, start, length, -1 if nbytes is None else nbytes))

    def add_readback(self, start: int, end: int, nbytes: int) -> None:
        """The recorder's own copy to the host, which only the driver sees."""
        self.add(self.readback_name, start, end - start, nbytes=nbytes)

    def collect(self) -> None:
        """Called between frames."""

    def close(self) -> None:
        """Stop collecting."""

    def _between(self, since: float, until: float) -> Iterator[tuple[int, ...]]:
        with self._rows:
            self._rows.seek(0)
            while block := self._rows.read(_ROW.size * 4096):
                yield from (row for row in _ROW.iter_unpack(block) if since <= row[2] <= until)

    def records(self, origin: int, since: float, until: float = math.inf) -> list[Record]:
        """The log's records of the kernels that began between two times. Call it once, after `close`."""
        names = list(self._names)
        totals: dict[int, Record] = {}
        kept: list[list[float]] = []
        for number, stream, start, length, nbytes in self._between(since, until):
            ms = length / MS
            if number not in totals:
                totals[number] = {"name": names[number], "calls": 0, "total_ms": 0.0, "min_ms": ms, "max_ms": ms}
            row = totals[number]
            row["calls"] += 1
            row["total_ms"] += ms
            row["min_ms"], row["max_ms"] = min(row["min_ms"], ms), max(row["max_ms"], ms)
            if nbytes >= 0:
                row["bytes"] = row.get("bytes", 0) + nbytes
            if self.has_start_times and len(kept) < KEPT_ACTIVITIES:
                kept.append([number, stream, (start - origin) / MS, ms])
        stalls = [(start, end) for start, end in sorted(self.queue_full) if since <= start <= until]
        table = {
            "type": "kernels",
            "source": self.source,
            "limits": self.limits,
            "incomplete": self.incomplete,
            "rows": list(totals.values()),
            "queue_full": [[(start - origin) / MS, (end - start) / MS] for start, end in stalls],
        }
        complete = len(kept) < KEPT_ACTIVITIES and not self.incomplete
        return [table, {"type": "activity", "complete": complete, "names": names, "rows": kept}]
