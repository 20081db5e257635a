"""A run, built up from its records: live by the recorder, or afterwards by the reader."""

from pathlib import Path

import orjson

from timing.log.counts import ParticleCounts
from timing.log.pauses import PauseTotals
from timing.log.records import Record
from timing.log.table import ALL_PHASES, FrameTable
from timing.support.units import counted

DETAILED_FRAMES = 20_000
LINE_TABLES = ("waits", "uploads", "allocations")


class Frames:
    """A series of frames: numbers for all, and whole records for the first `DETAILED_FRAMES`."""

    def __init__(self, limit: int) -> None:
        self.measured = FrameTable(limit)
        self.warmup = FrameTable(limit)
        self.last: Record | None = None
        self._lines: list[bytes] = []  # kept as text, which the garbage collector never has to walk
        self._parsed: list[Record] = []

    @property
    def count(self) -> int:
        return self.measured.count + self.warmup.count

    def add(self, record: Record, line: bytes) -> None:
        (self.warmup if record["warmup"] else self.measured).add(record)
        self.last = record
        if len(self._lines) < DETAILED_FRAMES:
            self._lines.append(memoryview(line).tobytes())  # orjson's own buffers are oversized

    @property
    def detail(self) -> list[Record]:
        self._parsed += map(orjson.loads, self._lines[len(self._parsed) :])
        return self._parsed


class Run:
    """Everything that a log says."""

    def __init__(self, header: Record, limit: int = 100_000) -> None:
        self.header = header
        self.parameters: Record = dict(header.get("parameters") or {})
        self.asides = Frames(limit)
        self.pauses = PauseTotals()
        self.gaps: list[str] = []
        """What the reader could not use, such as a last line that was cut off."""
        self.parents_log: Path | None = None
        """For a child process's run, the log of its parent. `compare` sets it, to tell siblings from repeats."""
        self._frames = Frames(limit)
        self._counts = ParticleCounts()
        self._rank_counts = ParticleCounts("rank_particles")
        self.lines: dict[str, dict[tuple[str | None, int | None], Record]] = {table: {} for table in LINE_TABLES}
        """The totals of each of the `LINE_TABLES`, by the file and the line of the user's code."""
        self._others: dict[str, list[Record]] = {}

    def add(self, record: Record, line: bytes) -> None:
        kind = record["type"]
        if kind == "frame":
            self._frames.add(record, line)
            self.pauses.add_frame(record)
            if self.count_changes:
                self._counts.add(record)
            if "ranks" in self.header:
                self._rank_counts.add(record)
        elif kind == "aside":
            self.asides.add(record, line)
            self.pauses.add_aside(record)
        elif kind == "note":
            self.parameters.update(record["values"])
        elif kind == "card":
            self.header |= {key: record[key] for key in ("device", "device_name")}
        elif kind == "lines":
            self._add_lines(record)
        else:
            self._others.setdefault(kind, []).append(record)

    def _add_lines(self, record: Record) -> None:
        for table, totals in self.lines.items():
            for row in record.get(table, ()):
                place = row["file"], row["line"]
                if not (isinstance(place[0], str | None) and isinstance(place[1], int | None)):
                    raise TypeError(place)  # The reader names the damaged line.
                blank = {"file": place[0], "line": place[1], "calls": 0, "total_ms": 0.0, "bytes": 0, "marked": True}
                total = totals.setdefault(place, blank)
                total["marked"] &= bool(row.get("marked"))
                for key in ("calls", "total_ms", "bytes"):
                    total[key] += row[key]

    @property
    def frames(self) -> Frames:
        """The frames; for a program that has none, its scopes, each as one frame."""
        return self._frames if self._frames.count or not self.asides.count else self.asides

    def records(self, kind: str) -> list[Record]:
        return self._others.get(kind, [])

    def last(self, kind: str) -> Record:
        """The last record of a kind, or an empty one."""
        return (self.records(kind) or [{}])[-1]

    @property
    def has_no_loop(self) -> bool:
        """Whether `timing run` found nothing that repeats, and made the program's work one frame."""
        return self.header.get("frames_by") == "nothing"

    @property
    def execute_outside_frames_ms(self) -> float:
        """What ran before or after the frames that `timing run` found."""
        return self.asides.measured.total("execute_ms") if "frames_by" in self.header else 0.0

    @property
    def drain_ms(self) -> float:
        return float(sum(record["wait_ms"] for record in self.records("drain")))

    @property
    def between_frames_ms(self) -> float:
        """The program's own time before each measured frame, unless that is pacing."""
        return 0.0 if self.is_paced else self.frames.measured.total("idle_ms")

    @property
    def pauses_hold_asides(self) -> bool:
        """Whether `between_frames_ms` includes the scopes that were opened between frames."""
        return self.header.get("format", 3) >= 3 and not self.is_paced

    @property
    def length_ms(self) -> float:
        """The measured frames, the time between them, and the final drain."""
        total = self.frames.measured.total
        return total("wall_ms") + total("logging_ms") + self.between_frames_ms + self.drain_ms

    @property
    def queued(self) -> bool:
        """Whether work ran behind a queue, and not at once as on the plain CPU."""
        return bool(self.header.get("queued", self.header.get("device") != "cpu"))

    @property
    def emulated(self) -> bool:
        return bool(self.header.get("emulated"))

    @property
    def mode(self) -> str:
        return str(self.header.get("mode", "sync"))

    @property
    def rank(self) -> int:
        return int(self.header.get("rank", 0))

    @property
    def ranks(self) -> int:
        """The number of ranks in this run's job."""
        return int(self.header.get("ranks", 1))

    @property
    def communicates(self) -> bool:
        return self.ranks > 1 or self.frames.measured.total("communicate_ms") > 0

    @property
    def phases(self) -> tuple[str, ...]:
        """The phases to show."""
        is_shown = {"communicate": self.communicates, "upload": self.frames.measured.total("upload_ms") > 0}
        return tuple(phase for phase in ALL_PHASES if is_shown.get(phase, True))

    @property
    def is_paced(self) -> bool:
        """Whether the program pauses between frames on purpose, so that this time is no cost."""
        return bool(self.parameters.get("rate_hz")) or bool(self.records("idle"))

    @property
    def rank_particles(self) -> float | None:
        """The mean number of this rank's own particles, if every measured frame gives it."""
        total, frames = self._rank_counts.measured_total, self._frames.measured.count
        return total / frames if total is not None and frames and self.ranks > 1 else None

    @property
    def count_changes(self) -> bool:
        """Whether particles enter or leave, so that only each frame's values can say how many there are."""
        return self.parameters.get("count_changes") is True

    @property
    def fixed_count(self) -> int | None:
        """The number of particles, if it is known and the same in every frame."""
        count = self.parameters.get("particles")
        return count if isinstance(count, int) and not self.count_changes else None

    @property
    def particle_frames(self) -> int | None:
        """The number of particles, summed over the measured frames, if it is known for them all."""
        if self.count_changes:
            return self._counts.measured_total
        return None if self.fixed_count is None else self.fixed_count * self.frames.measured.count

    def _describe_count(self) -> str | None:
        if not self.count_changes:
            return None if self.fixed_count is None else counted(self.fixed_count, "particle")
        if self._counts.span is None or self._counts.measured_total is None:
            return "a changing number of particles"
        fewest, most = self._counts.span
        return counted(most, "particle") if fewest == most else f"{fewest:,} to {most:,} particles"

    @property
    def title(self) -> str:
        device, name = self.header.get("device"), self.header.get("device_name")
        where = f"{name} ({device})" if name else device
        return self.title_on(f"rank {self.rank} of {self.ranks} on {where}" if self.ranks > 1 else where)

    def title_on(self, where: str | None) -> str:
        parts = [self.header.get("name"), where, f"{self.mode} mode"]
        threads = self.parameters.get("threads")
        if self.header.get("device") == "cpu" and isinstance(threads, int) and threads > 1:
            parts.insert(2, f"up to {threads} threads")
        if limit := self.header.get("max_in_flight"):
            parts.append(f"at most {limit} in flight")
        parts.insert(1, self._describe_count())
        return ", ".join(str(part) for part in parts if part) + (", emulated queue" if self.emulated else "")
