"""Did a change help? Ratios between two sets of runs, with honest intervals.

Neighbouring frames are correlated, so a run counts as ten batches and not as its frames. Whole runs
differ too: with three or more on each side that spread is measured, and with fewer it is assumed.
The typical frame and the total are judged apart, since a few slow frames change only the total.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from timing.analysis.pauses import unscoped_pause_ms
from timing.analysis.summary import ROUNDING_MS, summarize
from timing.log.run import Run
from timing.log.table import ALL_PHASES

BETWEEN_FRAMES = "between frames"
CONFIDENCE = 0.98
SAME_WITHIN = 0.04
RUN_SPREAD = {"device": 0.01, "host": 0.03}  # assumed standard deviations between runs
_NOTICEABLE = 0.01
_BATCHES = 10
_ENOUGH_RUNS = 3
_STALL_SPREAD = 0.06  # assumed between the totals of runs, when a machine's stalls may be in one and not the other
_FEW_FRAMES_SPREAD = 0.15  # assumed between totals of under five frames, whose own scatter cannot be measured
_FREEDOM_OF_KNOWN = 1000
_MOST_CORRELATION = 0.8
_USELESS_HALF_WIDTH = 10


@dataclass(frozen=True)
class Change:
    phase: str
    before_ms: float
    after_ms: float
    ratio: float | None
    low: float | None
    high: float | None
    verdict: str
    """`faster`, `slower`, `same` or `cannot tell`."""
    is_total: bool = False
    """Whether the times are the total over the number of frames, and not those of a typical frame."""

    @property
    def label(self) -> str:
        return f"total {self.phase}" if self.is_total else self.phase


@dataclass(frozen=True)
class Comparison:
    before: Sequence[Run]
    after: Sequence[Run]
    changes: list[Change]
    unit: str = "frame"
    """What each time is measured for: a `frame` or a `call`."""


def _with_asides(run: Run, phase: str) -> np.ndarray:
    """Each frame's time, and that of any scopes between the frame before and it."""
    table, asides = run.frames.measured, run.asides.measured
    values = table[f"{phase}_ms"].copy()
    if run.frames is not run.asides and asides.count and not table.sampled:
        frames, warmup = np.searchsorted(table["start_ms"], asides["start_ms"]), run.frames.warmup
        since = warmup.peak("start_ms") if warmup.count else table["start_ms"][0]
        between = (asides["start_ms"] > since) & (frames < values.size)
        np.add.at(values, frames[between], asides[f"{phase}_ms"][between])
    return values


def _batches(run: Run, phase: str, is_total: bool) -> np.ndarray:
    table = run.frames.measured
    if phase == "wall" and run.mode == "async":  # a frame's own wall time says little until the queue is full
        return np.full(min(_BATCHES, table.count), summarize(run).elapsed_ms / table.count)
    if phase == BETWEEN_FRAMES:
        values = table["idle_ms"]
    elif not is_total or (phase == "execute" and table.total("unseen")):
        values = table.seen(f"{phase}_ms")
    elif phase == "wall" and run.pauses_hold_asides:  # The time between frames, which is added below, has the asides.
        values = table["wall_ms"]
    else:
        values = _with_asides(run, phase)
    if is_total and phase == "wall" and not run.is_paced:
        values = values + table["idle_ms"]
    parts = np.array_split(values, min(_BATCHES, values.size))
    if is_total:  # weighted so that their mean is the run's, however unevenly the frames divide
        return np.array([part.mean() for part in parts]) * _exact_mean_scale(run, phase, values, parts)
    typical = np.median if values.min() > 0 else np.mean  # a phase of only some frames has a median of 0
    return np.array([typical(part) for part in parts])


def repeats_among(runs: Sequence[Run]) -> list[list[Run]]:
    """Group runs into repeats. One run's children share a machine and may do unlike work, so they are one repeat."""
    repeats: dict[object, list[Run]] = {}
    for index, run in enumerate(runs):
        repeats.setdefault(run.parents_log or index, []).append(run)
    return list(repeats.values())


def _pooled_batches(repeat: list[Run], phase: str, is_total: bool) -> np.ndarray:
    """Pool a repeat's batches. Each run counts the same, so a new share of the frames is not taken for a new speed.

    A run with fewer batches than the others is stretched, which keeps its mean.
    """
    series = [_batches(run, phase, is_total) for run in repeat]
    if len(series) == 1:
        return series[0]
    size = max(batches.size for batches in series)
    stretched = [np.repeat(batches, size).reshape(size, -1).mean(axis=1) for batches in series]
    return np.asarray(np.mean(stretched, axis=0))


def _exact_mean_scale(run: Run, phase: str, values: np.ndarray, parts: list[np.ndarray]) -> float:
    table = run.frames.measured
    in_pauses = run.pauses.total(f"{phase}_ms") + (unscoped_pause_ms(run) if phase == "wall" else 0.0)
    is_sampled = table.sampled or run.asides.measured.sampled
    exact = (table.total(f"{phase}_ms") + in_pauses) / table.count if is_sampled else values.mean()
    return float(exact / (np.mean([part.mean() for part in parts]) or 1.0))


def _batch_variance(logs: np.ndarray) -> float:
    """The variance of the mean of batches, allowing for correlation that outlasts a batch."""
    centred = logs - logs.mean()
    if not (spread := float(centred @ centred)):
        return 0.0
    lag = min(
        _MOST_CORRELATION, max(0.0, (float(centred[1:] @ centred[:-1]) / spread * logs.size + 1) / (logs.size - 1))
    )
    return spread / (logs.size - 1) / logs.size * (1 + lag) / (1 - lag)


def _half_width(terms: Sequence[tuple[float, float]]) -> float:
    """Welch's interval from independent (variance, degrees of freedom) terms."""
    total = sum(variance for variance, _ in terms)
    if not total:
        return 0.0
    freedom = total**2 / sum(variance**2 / degrees for variance, degrees in terms)
    return math.sqrt(total) * float(stdtrit(freedom, (1 + CONFIDENCE) / 2))


def _assumed(variance: float, sides: list[list[np.ndarray]]) -> tuple[float, float]:
    """The term for a variance between runs that is taken as known."""
    return sum(variance / len(side) for side in sides), _FREEDOM_OF_KNOWN


def _uncertainty(sides: list[list[np.ndarray]], paired: bool, assumed: float) -> float:
    means = [np.array([run.mean() for run in side]) for side in sides]
    between = [(float(m.var(ddof=1)) / m.size, m.size - 1) for m in means if m.size > 1]
    if min(map(len, sides)) >= _ENOUGH_RUNS:
        return _half_width(between)
    if min(run.size for side in sides for run in side) < _BATCHES / 2:
        return math.inf
    if paired:  # the same frames do the same work, so a workload that changes over time is not noise
        series = [np.mean(sides[1], axis=0) - np.mean(sides[0], axis=0)]
    else:
        series = [side[0] for side in sides]
    spread = max([assumed**2, *(variance * (degrees + 1) for variance, degrees in between)])
    within = [(_batch_variance(logs), logs.size - 1.0) for logs in series]
    return _half_width([*within, _assumed(spread, sides)])


def _linearized(batches: np.ndarray) -> np.ndarray:
    """Values on the scale of logarithms whose mean is the logarithm of the mean, so that slow batches count fully."""
    mean = batches.mean()
    return np.asarray(np.log(mean) + batches / mean - 1)


def _uncertainty_of_totals(sides: list[list[np.ndarray]], paired: bool, assumed: float) -> float:
    half = _uncertainty(sides, paired, assumed)
    if min(map(len, sides)) >= _ENOUGH_RUNS:
        return half
    if math.isinf(half):
        return _half_width([_assumed(_FEW_FRAMES_SPREAD**2, sides)])
    # Slow frames on one side are the change itself, yet they widen the interval as noise would. If both sides
    # were alike, both would scatter as the faster one does, so that one's scatter is also a fair measure.
    faster = min(sides, key=lambda side: np.mean([run.mean() for run in side]))
    scatter = [(_batch_variance(faster[0]), faster[0].size - 1.0)] * 2
    return min(half, _half_width([*scatter, _assumed(_STALL_SPREAD**2, sides)]))


def change_in(phase: str, before: Sequence[Run], after: Sequence[Run], is_total: bool = False) -> Change | None:
    repeats = repeats_among(before), repeats_among(after)
    sides = [[_pooled_batches(repeat, phase, is_total) for repeat in side] for side in repeats]
    a, b = (float(np.mean([run.mean() for run in side])) for side in sides)
    if max(a, b) < ROUNDING_MS:
        return None
    if any((run.mean() if is_total else run.min()) <= 0 for side in sides for run in side):
        verdict = "cannot tell" if a and b else "slower" if b else "faster"
        return Change(phase, a, b, b / a if a else None, None, None, verdict, is_total)
    runs = [*before, *after]
    on_device = all(run.queued and not run.emulated for run in runs) and (
        phase == "execute" or (phase in ("wall", "wait") and all(summarize(run).bound == "device" for run in runs))
    )
    counts = {tuple(sorted(run.frames.measured.count for run in repeat)) for side in repeats for repeat in side}
    paired = len(counts) == 1
    logs = [[_linearized(run) if is_total else np.log(run) for run in side] for side in sides]
    uncertainty = _uncertainty_of_totals if is_total else _uncertainty
    half = uncertainty(logs, paired, RUN_SPREAD["device" if on_device else "host"])
    a, b = (math.exp(np.mean([run.mean() for run in side])) for side in logs)
    if half > _USELESS_HALF_WIDTH:
        return Change(phase, a, b, b / a, None, None, "cannot tell", is_total)
    low, high = b / a * math.exp(-half), b / a * math.exp(half)
    if (low > 1 or high < 1) and abs(b / a - 1) > _NOTICEABLE:
        verdict = "slower" if b > a else "faster"
    else:
        verdict = "same" if low > 1 - SAME_WITHIN and high < 1 + SAME_WITHIN else "cannot tell"
    return Change(phase, a, b, b / a, low, high, verdict, is_total)


def compare(before: Sequence[Run], after: Sequence[Run]) -> list[Change]:
    """The change of each phase that either side has, then of the totals. Every run must have a measured frame."""
    between = () if any(run.is_paced for run in (*before, *after)) else (BETWEEN_FRAMES,)
    typical = (change_in(phase, before, after) for phase in ("wall", *ALL_PHASES, *between))
    totals = (change_in(phase, before, after, is_total=True) for phase in ("wall", "execute"))
    return [change for change in (*typical, *totals) if change]


def spread_is_measured(before: Sequence[Run], after: Sequence[Run]) -> bool:
    return min(len(repeats_among(before)), len(repeats_among(after))) >= _ENOUGH_RUNS


def _circumstances(run: Run) -> dict[str, str]:
    header, conditions = run.header, dict(run.last("conditions"))
    facts = {key: header.get(key) for key in ("device_name", "mode", "max_in_flight", "emulated")}
    facts["ranks"] = run.ranks
    facts["frames"] = run.frames.measured.count if run.frames.detail else None
    for key, step in (("clock_mhz", 100), ("memory_clock_mhz", 100), ("temperature_c", 15)):
        if key in conditions:  # readings always differ a little
            conditions[key] = f"about {round(conditions[key][-1] / step) * step}"
    facts |= {**header.get("versions", {}), **header.get("machine", {}), **run.parameters, **conditions}
    facts.pop("findings", None)  # Findings are a run's results, and not its conditions.
    return {key: str(value) for key, value in facts.items() if value not in (None, []) and key not in ("type", "card")}


def differences(before: Sequence[Run], after: Sequence[Run]) -> list[tuple[str, str, str]]:
    """Each condition or parameter that is not the same on both sides, and its values."""
    sides = [[_circumstances(run) for run in runs] for runs in (before, after)]
    headers = [run.header for run in (*before, *after)]
    # The log of a program that was killed under `timing run` does not say where it ran.
    unrecorded = {key for header in headers for part in ("versions", "machine") for key in header.get(part, ())}
    unrecorded = {*unrecorded, "device_name"} if any("machine" not in header for header in headers) else set()
    rows = []
    for key in dict.fromkeys(key for side in sides for facts in side for key in facts):
        a, b = (", ".join(sorted({facts.get(key, "not set") for facts in side})) for side in sides)
        if a != b and not (key in unrecorded and "not set" in (a, b)):
            rows.append((key, a, b))
    return rows
