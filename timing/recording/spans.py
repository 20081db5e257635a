"""Sums a scope's launches into *spans*: runs of work on one stream, with at most short gaps in them."""

import functools

from timing.log.records import Record
from timing.sources.calls import Call, card_of
from timing.support.units import MS

EMULATED_STREAM = -1
_LONGEST_GAP_NS = 100_000
_MOST_SPANS = 12  # Beyond this many in a scope, a span also takes in longer gaps.


@functools.lru_cache(maxsize=1024)
def stream_name(stream: int) -> str:
    return "emulated queue" if stream == EMULATED_STREAM else f"cuda:{card_of(stream)} stream {stream & 0xFFFF_FFFF}"


def _entry(stream: int, start: int, end: int, busy: int, submitted: int, origin: int) -> Record:
    return {
        "stream": stream_name(stream),
        "start_ms": (start - origin) / MS,
        "end_ms": (end - origin) / MS,
        "execute_ms": busy / MS,
        "submitted_ms": (submitted - origin) / MS,
    }


def span_entries(calls: list[Call], origin: int, will_be_folded: bool = False) -> list[Record]:
    """The log's entries for the work of these calls. A span's `submitted_ms` is when the device last ran dry in it."""
    if len(calls) == 1:
        call = calls[0]
        return [_entry(call.stream, call.work_start, call.work_end, call.work_end - call.work_start, call.end, origin)]
    by_stream: dict[int, list[tuple[int, int, int]]] = {}
    for _, _, _, returned, _, _, stream, start, end, _, _, _ in calls:
        if stream in by_stream:
            by_stream[stream].append((start, end, returned))
        else:
            by_stream[stream] = [(start, end, returned)]
    entries: list[Record] = []
    for stream, work in by_stream.items():
        work.sort()
        first, reached, submitted = work[0]
        busy = reached - first
        for start, end, returned in work:
            if end <= reached:
                continue
            if start - reached > _LONGEST_GAP_NS and (will_be_folded or len(entries) < _MOST_SPANS):
                entries.append(_entry(stream, first, reached, busy, submitted, origin))
                first, busy, submitted = start, 0, returned
            elif returned > reached:
                submitted = returned
            busy += end - (start if start > reached else reached)
            reached = end
        entries.append(_entry(stream, first, reached, busy, submitted, origin))
    return entries
