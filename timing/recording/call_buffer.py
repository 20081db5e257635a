"""Keeps the calls that the sources hand over, until the frames that they belong to can be written."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence

from timing.recording.kernels import KernelTable
from timing.sources.calls import RETURN_TIME, Activity, Call, Kind
from timing.sources.conditions import Conditions
from timing.sources.protocol import CallSink, Source


class CallBuffer(CallSink):
    """The part of a `CallSink` that a recorder and `timing run` share. Its methods need the collecting lock."""

    def __init__(self, sources: Sequence[Source], conditions: Conditions, kernels: bool, allows_gates: bool) -> None:
        self.sources, self.conditions, self.allows_gates = sources, conditions, allows_gates
        self.complete_until = 0
        """No call that returned by this time is still to come."""
        self.calls: list[Call] = []
        self.wants_kernels = kernels
        self.kernels = {on_gpu: KernelTable() for on_gpu in (False, True)} if kernels else {}
        """The table of the GPU's kernels is under True, and that of the CPU's under False."""

    def note_conditions(self, **facts: str | None) -> None:
        self.conditions.note(**facts)

    def attach(self) -> None:
        for source in self.sources:
            source.attach(self)

    def detach(self, now: Callable[[], int]) -> None:
        """The sources first hand over all that they have."""
        ends = [source.detach(self, now()) for source in self.sources if self in source.sinks]
        self.complete_until = min(ends, default=0)
        self.calls.sort(key=RETURN_TIME)

    def add_kernels(self, activities: Iterable[Activity], on_gpu: bool) -> None:
        self.kernels[on_gpu].add(activities)

    def collect_calls(self, until: int, is_urgent: bool) -> int:
        """Fill `calls`, in the order of their returns. Returns the time up to which none is missing."""
        for source in self.sources:
            until = min(until, source.collect(until, is_urgent))
        self.calls.sort(key=RETURN_TIME)
        self.complete_until = until
        return until


def compacted(calls: Sequence[Call], marks: Sequence[int]) -> list[Call]:
    """Merge each run of plain launches that no mark divides, so that a very long frame takes little memory.

    A merged launch keeps the sum of the lengths, and the end of the last. That is exact for one stream.
    """
    kept: list[Call] = []
    latest: dict[tuple[int, int, int], int] = {}
    segment = 0
    for call in calls:
        if call.kind not in (Kind.LAUNCH, Kind.CPU_WORK) or call.site or call.compiling:
            kept.append(call)
            continue
        if (here := bisect_right(marks, call.end - 1)) != segment:
            segment, latest = here, {}
        key = call.kind, call.thread, call.stream
        if (index := latest.get(key)) is None:
            latest[key] = len(kept)
            kept.append(call)
        elif call.kind == Kind.CPU_WORK:
            kept[index] = call._replace(start=call.start - (kept[index].end - kept[index].start))
        else:
            earlier = kept[index]
            kept[index] = call._replace(
                work_start=call.work_start - (earlier.work_end - earlier.work_start),
                blocked=call.blocked + earlier.blocked,
                unsure=call.unsure + earlier.unsure,
            )
    return sorted(kept, key=RETURN_TIME)
