"""How long to warm up, how many samples to take, and what they say."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

_WARM_UP_NS = 25_000_000
_LEAST_SAMPLING_NS = 25_000_000
_FEWEST, _MOST = 6, 100_000  # the range of six samples holds their median with 97% confidence
_BATCHES = 10
_PRECISION = 0.005
_RESOLUTION_MS = 0.00005
Sample = TypeVar("Sample")


@dataclass(frozen=True)
class Job:
    fn: Callable[[], object]
    setup: Callable[[], object] | None
    seconds: float

    def prepare(self, flush: Callable[[], None] | None) -> None:
        if self.setup is not None:
            self.setup()
        if flush is not None:
            flush()


class Estimate(NamedTuple):
    median: float
    low: float
    high: float


def estimate(values: Sequence[float]) -> Estimate:
    """The median, and an interval that holds it with at least 95% confidence.

    Neighbouring samples are alike, so they count as ten batches. The second lowest and the second highest of ten
    independent medians enclose the true one 98% of the time, whatever their distribution.
    """
    median = float(np.median(values))
    if len(values) < _BATCHES:
        return Estimate(median, min(values), max(values))
    medians = sorted(float(np.median(batch)) for batch in np.array_split(np.array(values), _BATCHES))
    return Estimate(median, min(median, medians[1]), max(median, medians[-2]))


def warm_up(take: Callable[[], object], now: Callable[[], int], has_begun: bool = False) -> None:
    """Make one call, which may compile, and then enough calls for the clocks and the caches to settle."""
    if not has_begun:
        take()
    until = now() + _WARM_UP_NS
    while now() < until:
        take()


def take_samples(
    take: Callable[[], Sample], time_of: Callable[[Sample], float], now: Callable[[], int], seconds: float
) -> list[Sample]:
    """Sample until the time is known well enough, or `seconds` are up. `time_of` gives a sample's time [ms]."""
    start, samples, next_look = now(), [], _BATCHES
    while True:
        samples.append(take())
        elapsed = now() - start
        if len(samples) >= _MOST or (len(samples) >= _FEWEST and elapsed >= seconds * 1e9):
            return samples
        # Looking after every sample would stop on a lucky streak, so it looks only as their number doubles.
        if len(samples) == next_look:
            next_look *= 2
            if elapsed >= _LEAST_SAMPLING_NS and _is_precise(estimate([time_of(sample) for sample in samples])):
                return samples


def _is_precise(found: Estimate) -> bool:
    return (found.high - found.low) / 2 <= max(_PRECISION * found.median, _RESOLUTION_MS)
