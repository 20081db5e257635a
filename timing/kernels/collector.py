"""Totals for each kernel, and the first kernels one by one, in bounded memory."""

import functools
import re
from array import array

from timing.frames import MS
from timing.log.run import Record

KEPT_ACTIVITIES = 200_000
_OWN = "timing_gate"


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
    return re.sub(r"(?<=\w)[<(].*", "", name) + " (backward)" * backward


class Collector:
    source = ""
    limits = ""
    """What this source misses, for the report."""
    sees_graphs = False

    def __init__(self) -> None:
        self._totals: dict[str, list[int]] = {}
        self._names: dict[str, int] = {}
        self._activities = array("q")
        self.queue_full: list[tuple[int, int]] = []

    def add(self, name: str, length: int, start: int | None = None, stream: int = 0, nbytes: int | None = None) -> None:
        """One kernel or copy; times in ns, on the host's clock."""
        name = readable(name)
        if name == _OWN:
            return
        row = self._totals.setdefault(name, [0, 0, length, length, -1])
        row[:4] = row[0] + 1, row[1] + length, min(row[2], length), max(row[3], length)
        if nbytes is not None:
            row[4] = max(0, row[4]) + nbytes
        if start is not None and len(self._activities) < 4 * KEPT_ACTIVITIES:
            self._activities.extend((self._names.setdefault(name, len(self._names)), stream, start, length))

    def frame_ended(self) -> None:
        """Called after each frame."""

    def close(self) -> None:
        """Stop collecting."""

    def restart(self) -> None:
        """Forget start-up and warm-up. The device must be idle."""
        Collector.__init__(self)

    def records(self, origin: int) -> list[Record]:
        rows = [
            {"name": name, "calls": calls, "total_ms": total / MS, "min_ms": least / MS, "max_ms": most / MS}
            | ({"bytes": nbytes} if nbytes >= 0 else {})
            for name, (calls, total, least, most, nbytes) in self._totals.items()
        ]
        full = [[(start - origin) / MS, (end - start) / MS] for start, end in sorted(self.queue_full)]
        table = {"type": "kernels", "source": self.source, "limits": self.limits, "rows": rows, "queue_full": full}
        flat = iter(self._activities)
        kept = [
            [name, stream, (start - origin) / MS, length / MS]
            for name, stream, start, length in zip(flat, flat, flat, flat, strict=True)
        ]
        return [
            table,
            {"type": "activity", "complete": len(kept) < KEPT_ACTIVITIES, "names": list(self._names), "rows": kept},
        ]
