"""The log's entries for the captured scopes that ran in a frame."""

from bisect import bisect_left
from operator import attrgetter, itemgetter

import numpy as np

from timing.log.records import Record
from timing.recording.frames import Frame
from timing.recording.graphs.runs import FrameRuns, Replay
from timing.recording.graphs.sites import Label, labels_by_site
from timing.sources.calls import Call
from timing.support.units import MS

MOST_LISTED = 1024
"""A frame with more runs than this gives each scope's as one sum."""
MOST_LISTED_WITH_EXCHANGES = 48
_START, _START_MS = attrgetter("start"), itemgetter("start_ms")


def _depth_of(launch: Call, frame: Frame) -> int:
    """The depth of the scope in which the launch was made."""
    index = bisect_left(frame.scopes, launch.end, key=_START)
    scope = frame.scopes[index - 1] if index else None
    while scope and scope.end < launch.end:
        scope = scope.parent
    return scope.depth if scope else -1


def _entry(label: Label, outer_depth: int, start: int, length: int, nbytes: int = 0) -> Record:
    entry = {"name": label.path[-1], "depth": outer_depth + len(label.path), "start_ms": start / MS}
    entry["communicate_ms" if label.communicates else "execute_ms"] = length / MS
    if label.communicates:
        entry |= {"phase": "communicate"} | {k: v for k, v in (("waiting", label.waiting), ("bytes", nbytes)) if v}
    return entry


def plain_entries(replays: list[Replay], frame: Frame, origin: int) -> list[Record]:
    """The same as `captured_entries`, and quicker, for a few runs with no exchange among them."""
    entries = []
    for launch, offset, starts, ends, sites in replays:
        depth = _depth_of(launch, frame)
        for start, end, site in zip(starts, ends, sites, strict=True):
            entries.append(_entry(labels_by_site[site], depth, start + offset - origin, end - start))
    return sorted(entries, key=_START_MS)


def captured_entries(runs: FrameRuns, lengths: np.ndarray, frame: Frame, origin: int, most: int) -> list[Record]:
    """Return the runs' entries in order of their starts, so that each is followed by the entries inside it."""

    def entry(index: int, length: int, nbytes: int) -> Record:
        depth, start = _depth_of(runs.launches[runs.replay[index]], frame), int(runs.starts[index]) - origin
        return _entry(labels_by_site[runs.labels[index]], depth, start, int(length), int(nbytes))

    order = np.argsort(runs.starts, kind="stable")  # Runs that begin in the same tick keep their order.
    if len(order) <= most:
        return [entry(index, lengths[index], runs.nbytes[index]) for index in order.tolist()]
    labels, firsts = runs.labels[order], np.full(max(runs.present) + 1, len(order))
    np.minimum.at(firsts, labels, np.arange(len(order)))
    calls, totals, nbytes = (np.bincount(runs.labels, weights) for weights in (None, lengths, runs.nbytes))
    return [
        entry(order[firsts[label]], totals[label], nbytes[label]) | {"calls": int(calls[label])}
        for label in sorted(runs.present, key=firsts.__getitem__)
    ]
