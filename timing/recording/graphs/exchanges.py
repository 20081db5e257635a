"""Finds when a frame's captured communicate scopes were *exposed*: running with no other known work beside them."""

from typing import NamedTuple

import numpy as np

from timing.recording.graphs.runs import FrameRuns


class Exchanges(NamedTuple):
    exposed: list[int]
    """These are edges, as `merged` gives them."""
    streams: set[int]
    length: int
    waiting: int
    hidden_waiting: int
    in_scopes: np.ndarray | int
    """For each run that is no exchange, the exposed time inside it."""


def find_exchanges(runs: FrameRuns, work: list[tuple[int, int, int]]) -> Exchanges:
    """`work` has the stream, start and end of each launch that counts as `execute`."""
    count, (streams, starts, ends) = len(runs.starts), np.array(work, np.int64).reshape(-1, 3).T
    times = np.concatenate((runs.starts, starts, runs.starts + runs.lengths, ends))
    order, size = np.argsort(times, kind="stable"), count + len(work)
    times, is_end = times[order], order >= size
    which, steps = order - size * is_end, 1 - 2 * is_end
    labels = np.append(runs.labels, np.full(len(work), -1))[which]
    streams = np.append(np.array([launch.stream for launch in runs.launches])[runs.replay], streams)[which]

    def edges_of(numbers: list[int]) -> np.ndarray:
        is_chosen = np.zeros(max(runs.present) + 2, bool)
        is_chosen[numbers] = True
        return np.asarray(is_chosen[labels])

    def running(edges: np.ndarray) -> np.ndarray:
        """How many of the intervals with these edges are open from each of the times to the next."""
        return np.asarray((steps * edges).cumsum()[:-1])

    exchanges = {number: label for number, label in runs.present.items() if label.communicates}
    inside: dict[tuple[str, ...], list[int]] = {}
    for number, label in exchanges.items():
        for depth in range(1, len(label.path)):
            inside.setdefault(label.path[:depth], []).append(number)
    others = {number: label.path for number, label in runs.present.items() if not label.communicates}
    is_exchange, is_launch = edges_of(list(exchanges)), labels < 0
    exchanging = running(is_exchange) > 0
    working = running(edges_of([number for number, path in others.items() if path not in inside])) > 0
    for number, path in others.items():
        if path in inside:  # A scope is work only while its own exchanges are not running.
            working |= running(labels == number) > running(edges_of(inside[path]))
    own_streams, launched = {launch.stream for launch in runs.launches}, np.zeros_like(working)
    for stream in own_streams:  # The same goes for a stream, where a bracket may enclose the graph's launch.
        is_own = streams == stream
        is_busy = running(is_launch & is_own) > 0
        working |= is_busy & (running(is_exchange & is_own) == 0)
        launched |= is_busy
        is_launch &= ~is_own
    exposed = exchanging & launched & ~working & (running(is_launch) == 0)
    waiting = running(edges_of([number for number, label in exchanges.items() if label.waiting])) > 0
    lengths, padded = times[1:] - times[:-1], np.concatenate(([False], exposed, [False]))
    in_scopes = 0
    if inside:
        so_far = np.empty_like(times)
        so_far[order] = np.append(0, (lengths * exposed).cumsum())
        in_scopes = (so_far[size : size + count] - so_far[:count]) * np.isin(runs.labels, list(others))
    length, waited, hidden = (int(lengths @ part) for part in (exchanging, waiting, waiting & ~exposed))
    return Exchanges(times[padded[1:] != padded[:-1]].tolist(), own_streams, length, waited, hidden, in_scopes)
