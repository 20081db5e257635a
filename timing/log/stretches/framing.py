"""Turns a log of stretches into a log of frames."""

import itertools
import math
import tempfile
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from timing.clocks.agreement import CLOCK_SLACK_MS
from timing.log.records import Record, device_ends
from timing.log.stretches.finder import Boundary, FoundFrames, Key, WorkDone, find_frames
from timing.log.stretches.merge import FrameBuilder
from timing.log.stretches.names import REAL_COMPILE_MS, without_numbers

_LONGEST_CYCLE = 32  # The most numbered names that are taken for different timers, such as "layer 1" and "layer 2".
_FIRST_FORMAT_WITH_PAUSES = 3
_HOST_WEIGHT = 0.001  # host time only breaks ties between loops that do no work


class _Entry(NamedTuple):
    start: float
    end: float
    offset: int
    """The stretch's offset in the temporary file."""
    work: float
    compiling: float
    gpu_ms: float
    cpu_ms: float
    copy_ms: float


class _Pause(NamedTuple):
    """The parts of some time between frames that were the timer's own, and the garbage collector's."""

    overhead_ms: float = 0.0
    gc_ms: float = 0.0


class _Extent(NamedTuple):
    """Where a frame lies, and the pauses before and after it."""

    start: float
    end: float
    before: _Pause = _Pause()
    after: _Pause = _Pause()


def _take_pause(quiet: list[Record], neighbour: Record, side: str) -> _Pause:
    """Take a pause out of the totals of the stretches that it lies in."""
    taken = {}
    for key in _Pause._fields:
        part = min(neighbour.get(key, 0.0), neighbour.get(side, {}).get(key, 0.0))
        neighbour[key] = neighbour.get(key, 0.0) - part
        taken[key] = part + sum(stretch.pop(key, 0.0) for stretch in quiet)
    return _Pause(**taken)


def _without_pauses(stretches: list[Record], start: float, end: float) -> _Extent:
    """Return a frame's extent, from its first timer or call to its last. The rest is time between frames."""
    active = [index for index, stretch in enumerate(stretches) if not stretch.get("quiet")]
    if not active:
        return _Extent(start, end)
    first, last = stretches[active[0]], stretches[active[-1]]
    start = max(start, first["scopes"][0]["start_ms"])
    end = min(end, max(scope["start_ms"] + scope["host_ms"] for scope in last["scopes"]))
    before = _take_pause(stretches[: active[0]], first, "pause_before")
    return _Extent(start, max(start, end), before, _take_pause(stretches[active[-1] + 1 :], last, "pause_after"))


def _uses_gpu(entries: list[_Entry]) -> bool:
    """Whether the stretches use the GPU. Only copying to or from it counts too, unless their work is on the CPU."""
    only_copies = any(entry.copy_ms for entry in entries) and not any(entry.cpu_ms for entry in entries)
    return only_copies or any(entry.gpu_ms for entry in entries)


class Stretches:
    """Keeps the stretches in a temporary file, since a long run has millions."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  it is closed once the frames are made
        self._entries: list[_Entry] = []
        self._timer_names: Counter[str] = Counter()

    def add(self, stretch: Record) -> None:
        start, wall, compiling = (stretch.get(key, 0.0) for key in ("start_ms", "wall_ms", "compile_ms"))
        gpu_ms, cpu_ms = stretch.get("execute_ms", 0.0), stretch.get("cpu_busy_ms", 0.0)
        copy_ms = stretch.get("readback_ms", 0.0) + stretch.get("upload_ms", 0.0)
        work = gpu_ms + cpu_ms + copy_ms
        work += _HOST_WEIGHT * (stretch["scopes"][0]["host_ms"] * (not stretch.get("quiet")) - compiling)
        self._entries.append(_Entry(start, start + wall, self._file.tell(), work, compiling, gpu_ms, cpu_ms, copy_ms))
        if stretch.get("opens_timer"):
            self._timer_names[stretch["timers"][-1][0]] += 1
        self._file.write(orjson.dumps(stretch, option=orjson.OPT_APPEND_NEWLINE))

    def _load(self, entry: _Entry) -> Record:
        self._file.seek(entry.offset)
        return orjson.loads(self._file.readline())  # type: ignore[no-any-return]

    def _shown_names(self) -> dict[str, str]:
        """Map timers' names to the names shown. A number that counts frames is dropped, but not one that recurs."""
        families: defaultdict[str, list[str]] = defaultdict(list)
        for name in self._timer_names:
            families[without_numbers(name)].append(name)
        shown: dict[str, str] = {}
        for family, names in families.items():
            uses = sum(self._timer_names[name] for name in names)
            counts_frames = len(names) > _LONGEST_CYCLE or (len(names) > 1 and uses < 2 * len(names))
            shown |= {name: family if counts_frames else name for name in names}
        return shown

    def _boundaries(self, uploads_are_work: bool) -> list[Boundary]:
        """The places at which a frame could begin or end, in order.

        Waits at one line with no work between them are one read, as when a batch is uploaded piece by piece. With
        `uploads_are_work`, an upload counts as work there, unless it is outside all of the user's loops.
        """
        names = self._names
        boundaries: list[Boundary] = []
        open_timers: dict[int, Boundary] = {}
        last_reads: dict[int, Boundary] = {}
        keys: dict[Key, Key] = {}

        def add(kind: str, around: tuple[str, ...], site: int, name: str, loops: Any = None, *more: bool) -> Boundary:
            key = Key(kind, name, site, around, None if loops is None else tuple(loops), *more)
            boundaries.append(Boundary(keys.setdefault(key, key), thread, entry.start, entry.end))
            return boundaries[-1]

        for entry in self._entries:
            stretch = self._load(entry)
            thread, timers = stretch["thread"], stretch.get("timers", ())
            path = tuple(names.setdefault(name, name) for name, _ in timers)
            last_read = last_reads.pop(thread, None)
            if stretch.get("opens_timer"):
                open_timers[timers[-1][1]] = add("timer", path[:-1], 0, path[-1])
            if "graph" in stretch:
                add("graph", path, *stretch["graph"])
            if "read" in stretch:
                site, _, *nesting = stretch["read"]
                may_be_in_loop = not nesting or bool(nesting[0])  # The loops are not known if the source was not read.
                is_users_upload = "upload_bytes" in stretch and may_be_in_loop
                has_work = entry.gpu_ms or "cpu_ms" in stretch or (uploads_are_work and is_users_upload)
                if last_read and last_read.key.site == site and not has_work:
                    last_read.end, last_reads[thread] = entry.end, last_read
                else:
                    last_reads[thread] = add("read", path, *stretch["read"])
            if "closes_timer" in stretch and (timer := open_timers.pop(timers[-1][1], None)):
                timer.end = entry.end
        return boundaries

    def _find_frames(self, what: str | None) -> FoundFrames:
        work = WorkDone(self._starts, [entry.work for entry in self._entries])
        found = find_frames(self._boundaries(uploads_are_work=False), work, what)
        in_frames = work.between(found.starts[0], found.end) if found else 0.0
        if 2 * in_frames < sum(entry.copy_ms for entry in self._entries):  # The main loop may do nothing but copy.
            found = find_frames(self._boundaries(uploads_are_work=True), work, what) or found
        return found or self._only_frame()

    def _only_frame(self) -> FoundFrames:
        """Return the one frame of a program in which nothing repeats: its busiest part that compiled nothing."""
        parts = [
            list(entries)
            for compiles, entries in itertools.groupby(self._entries, lambda entry: entry.compiling > REAL_COMPILE_MS)
            if not compiles
        ]
        part = max(parts, key=lambda entries: sum(entry.work for entry in entries), default=self._entries)
        sentence = (
            "No timer, graph launch or read repeats, so the program's work counts as one frame. "
            "--frame module:function makes each call of a function a frame."
        )
        return FoundFrames([part[0].start], max(entry.end for entry in part), "nothing", sentence)

    def as_frames(self, header: Record, gpu: Record | None) -> Iterator[Record]:
        """The log's first record, completed; then the frames, what came before and after them, and the drain."""
        with self._file:
            entries = self._entries
            if not entries:
                yield header
                return
            entries.sort()
            self._starts = [entry.start for entry in entries]
            self._names = self._shown_names()
            self._has_pauses = header["format"] >= _FIRST_FORMAT_WITH_PAUSES
            what = header.get("frame")
            found = self._find_frames(what)
            sentence = found.sentence
            if what and found.source != "--frame":
                timers = ", ".join(repr(name) for name in list(dict.fromkeys(self._names.values()))[:12]) or "none"
                sentence = f"The program never reached --frame {what!r} (its timers: {timers}). {sentence}"
            self._on_gpu = gpu is not None and _uses_gpu(self._within(found.starts[0], found.end))
            yield header | (gpu if gpu and self._on_gpu else {}) | {"frames_by": found.source, "frames_found": sentence}
            yield from self._aside(0, entries[0].start, found.starts[0])
            yield from self._frames(found, 0 if found.source == "nothing" else header.get("warmup", 0), header)
            yield from self._aside(1, found.end, max(entry.end for entry in entries))

    def _within(self, start: float, end: float) -> list[_Entry]:
        # A stretch begins where the last one ended, to within rounding.
        return self._entries[bisect_left(self._starts, start - 1e-7) : bisect_left(self._starts, end - 1e-7)]

    def _merged(self, start: float, end: float) -> tuple[Record, _Extent]:
        stretches = [self._load(entry) for entry in self._within(start, end)]
        thread = stretches[0]["thread"] if stretches else 0
        own = [stretch for stretch in stretches if stretch["thread"] == thread]
        extent = _without_pauses(own, start, end) if self._has_pauses else _Extent(start, end)
        return FrameBuilder(stretches, thread, self._on_gpu, self._names).record(extent.start, extent.end), extent

    def _aside(self, number: int, start: float, end: float) -> Iterator[Record]:
        """Yield the time before or after the frames, with totals only, since setup may have any number of scopes."""
        if entries := self._within(start, end):
            totals = FrameBuilder([], 0, self._on_gpu, {}).record(start, end)
            totals["compile_ms"] = sum(entry.compiling for entry in entries)
            totals["execute_ms"] = sum(entry.gpu_ms if self._on_gpu else entry.cpu_ms for entry in entries)
            if not self._on_gpu:
                totals["other_ms"] = max(0.0, totals["other_ms"] - totals["execute_ms"])
            yield {"type": "aside", "frame": number, "warmup": False, "in_flight": 0, **totals}

    def _frames(self, found: FoundFrames, warmup: int, header: Record) -> Iterator[Record]:
        windows = list(itertools.pairwise([*found.starts, found.end]))
        compiles = [sum(e.compiling for e in self._within(start, end)) > 0.5 * (end - start) for start, end in windows]
        if sum(compiles[warmup:]) > max(1, len(windows) / 4):  # then compiling is what the program does
            compiles = [False] * len(windows)
        unfinished: deque[float] = deque()
        finished, last_end, after_last = -math.inf, None, _Pause()
        for index, (start, end) in enumerate(windows):
            frame, extent = self._merged(start, end)
            end = frame["start_ms"] + frame["wall_ms"]
            pause = 0.0 if last_end is None or not self._has_pauses else max(0.0, frame["start_ms"] - last_end)
            frame["logging_ms"] = min(pause, after_last.overhead_ms + extent.before.overhead_ms)
            frame["idle_ms"] = pause - frame["logging_ms"]
            frame["idle_gc_ms"], after_last = min(pause, after_last.gc_ms + extent.before.gc_ms), extent.after
            finished, last_end = max([finished, *device_ends(frame)]), end
            unfinished.append(finished)
            while unfinished and unfinished[0] <= end + CLOCK_SLACK_MS:
                unfinished.popleft()
            is_warmup = index < warmup or (compiles[index] and len(windows) > 1)
            yield {"type": "frame", "frame": index, "warmup": is_warmup, "in_flight": len(unfinished), **frame}
        if self._on_gpu and (header.get("mode") == "async" or unfinished):
            wait = max(0.0, finished - end)
            yield {"type": "drain", "start_ms": end, "wait_ms": wait, "frames": len(unfinished)}
