"""Totals for each kernel, and the first kernels one by one, in bounded memory."""

import functools
import math
import re
import struct
import tempfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from timing.clocks.agreement import CLOCK_SLACK_MS
from timing.log.records import Record, device_ends
from timing.sources.calls import Activity
from timing.sources.gpu import gpu_calls
from timing.support.units import MS

KEPT_ACTIVITIES = 200_000
_OWN = ("timing_stamp", "timing_spin")
_ROW = struct.Struct("5q")  # A row has the name's number, the stream, the start, the length, and the bytes or -1.


class KernelTiming(NamedTuple):
    source: str
    limits: str = ""
    """What this source misses, for the report."""
    incomplete: tuple[str, ...] = ()
    """Why the table may lack kernels that ran."""


ON_THE_CPU = KernelTiming(
    "the host's clock",
    "A graph shows as one entry. Work launched without a graph shows kernel by kernel, and runs slower.",
)


def on_the_gpu() -> KernelTiming:
    """Describe how the GPU's kernels are timed. Call this before the source is detached."""
    gaps = tuple(gpu_calls.gaps_in_kernels())
    if gpu_calls.subscription:
        return KernelTiming("CUPTI", incomplete=gaps)
    limits = (
        "Only Warp's work is here, and each time includes some microseconds of launch latency. A graph shows as one "
        f"entry, so our examples use none, and their phases are not those of a normal run ({gpu_calls.why_no_cupti})."
    )
    return KernelTiming("events", limits, gaps)


class MeasuredWindow:
    """When the work of the measured frames ran, counting from the start of the run [ms]."""

    def __init__(self) -> None:
        self.since, self.until, self._warm_until = math.inf, 0.0, 0.0
        self._has_frames = False

    def add(self, record: Record) -> None:
        """Widen the window by a frame. In a program with no frames, the asides count as frames."""
        if record["type"] == "frame" and not self._has_frames:
            self.since, self._has_frames = math.inf, True
        elif record["type"] != "frame" and self._has_frames:
            return
        ends = device_ends(record)
        if record["warmup"]:
            self._warm_until = max([self._warm_until, *ends])
        else:
            self.since = min(self.since, max(record["start_ms"], self._warm_until))
            self.until = max(
                [self.until, record["start_ms"] + record["wall_ms"], *(end + CLOCK_SLACK_MS for end in ends)]
            )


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


class KernelTable:
    """Keeps every kernel in a temporary file, since which of them count may be known only at the end."""

    def __init__(self) -> None:
        self._names: dict[str, int] = {}
        # A forked child would write what a buffer held a second time.
        self._rows = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  It is closed once the records are made.

    def add(self, activities: Iterable[Activity]) -> None:
        rows = []
        for name, stream, start, end, nbytes in activities:
            if (name := readable(name)) not in _OWN:
                number = self._names.setdefault(name, len(self._names))
                rows.append(_ROW.pack(number, stream, start, end - start, -1 if nbytes is None else nbytes))
        self._rows.write(b"".join(rows))

    def _between(self, since: float, until: float) -> Iterator[tuple[int, ...]]:
        with self._rows:
            self._rows.seek(0)
            while block := self._rows.read(_ROW.size * 4096):
                yield from (row for row in _ROW.iter_unpack(block) if since <= row[2] <= until)

    def records(self, timing: KernelTiming, origin: int, window: MeasuredWindow) -> list[Record]:
        """The log's records of the kernels that began in the window. Call it once."""
        since, until = (origin + ms * MS for ms in (window.since, window.until))
        names = list(self._names)
        totals: dict[int, Record] = {}
        kept: list[list[float]] = []
        for number, stream, start, length, nbytes in self._between(since - 1, until):
            ms = length / MS
            if number not in totals:
                totals[number] = {"name": names[number], "calls": 0, "total_ms": 0.0, "min_ms": ms, "max_ms": ms}
            row = totals[number]
            row["calls"] += 1
            row["total_ms"] += ms
            row["min_ms"], row["max_ms"] = min(row["min_ms"], ms), max(row["max_ms"], ms)
            if nbytes >= 0:
                row["bytes"] = row.get("bytes", 0) + nbytes
            if len(kept) < KEPT_ACTIVITIES:
                kept.append([number, stream, (start - origin) / MS, ms])
        table = {"type": "kernels", **timing._asdict(), "rows": list(totals.values())}
        complete = len(kept) < KEPT_ACTIVITIES and not timing.incomplete
        return [table, {"type": "activity", "complete": complete, "names": names, "rows": kept}]
