"""Did a change help? Ratios between two sets of runs, with honest intervals.

Neighbouring frames are correlated, so a run counts as ten batches and not as its frames. Whole runs
differ too: with three or more on each side that spread is measured, and with fewer it is assumed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from timing.analysis.summary import summarize
from timing.log.run import Run
from timing.log.table import PHASES

CONFIDENCE = 0.98
SAME_WITHIN = 0.04
RUN_SPREAD = {"device": 0.01, "host": 0.03}  # assumed standard deviations between runs
_NOTICEABLE = 0.01
_BATCHES = 10
_ENOUGH_RUNS = 3
_STUDENT = {1: 31.82, 2: 6.965, 3: 4.541, 4: 3.747, 5: 3.365, 6: 3.143, 8: 2.896, 12: 2.681, 30: 2.457, 1000: 2.330}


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


def _batches(run: Run, phase: str) -> np.ndarray:
    table = run.frames.measured
    if phase == "wall" and run.mode == "async":  # a frame's own wall time says little until the queue is full
        return np.full(min(_BATCHES, table.count), summarize(run).elapsed_ms / table.count)
    values = table[f"{phase}_ms"]
    parts = np.array_split(values, min(_BATCHES, values.size))
    typical = np.median if values.min() > 0 else np.mean  # a phase of only some frames has a median of 0
    return np.array([typical(part) for part in parts])


def _batch_variance(logs: np.ndarray) -> float:
    """The variance of the mean of batches, allowing for correlation that outlasts a batch."""
    centred = logs - logs.mean()
    if not (spread := float(centred @ centred)):
        return 0.0
    lag = min(0.8, max(0.0, (float(centred[1:] @ centred[:-1]) / spread * logs.size + 1) / (logs.size - 1)))
    return spread / (logs.size - 1) / logs.size * (1 + lag) / (1 - lag)


def _half_width(terms: Sequence[tuple[float, float]]) -> float:
    """Welch's interval from independent (variance, degrees of freedom) terms."""
    total = sum(variance for variance, _ in terms)
    if not total:
        return 0.0
    freedom = total**2 / sum(variance**2 / degrees for variance, degrees in terms)
    return math.sqrt(total) * float(np.interp(math.log(freedom), np.log(list(_STUDENT)), list(_STUDENT.values())))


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
    return _half_width([*within, (sum(spread / len(side) for side in sides), 1000)])


def _change(phase: str, before: Sequence[Run], after: Sequence[Run]) -> Change | None:
    sides = [[_batches(run, phase) for run in runs] for runs in (before, after)]
    a, b = (float(np.mean([run.mean() for run in side])) for side in sides)
    if not a and not b:
        return None
    if any(run.min() <= 0 for side in sides for run in side):
        return Change(
            phase, a, b, b / a if a else None, None, None, "cannot tell" if a and b else "slower" if b else "faster"
        )
    runs = [*before, *after]
    on_device = all(run.queued and not run.emulated for run in runs) and (
        phase == "execute" or (phase in ("wall", "wait") and all(summarize(run).bound == "device" for run in runs))
    )
    paired = len({run.frames.measured.count for run in runs}) == 1
    logs = [[np.log(run) for run in side] for side in sides]
    half = _uncertainty(logs, paired, RUN_SPREAD["device" if on_device else "host"])
    a, b = (math.exp(np.mean([run.mean() for run in side])) for side in logs)
    if half > 10:
        return Change(phase, a, b, b / a, None, None, "cannot tell")
    low, high = b / a * math.exp(-half), b / a * math.exp(half)
    if (low > 1 or high < 1) and abs(b / a - 1) > _NOTICEABLE:
        verdict = "slower" if b > a else "faster"
    else:
        verdict = "same" if low > 1 - SAME_WITHIN and high < 1 + SAME_WITHIN else "cannot tell"
    return Change(phase, a, b, b / a, low, high, verdict)


def compare(before: Sequence[Run], after: Sequence[Run]) -> list[Change]:
    """The change of each phase that either side has. Every run must have a measured frame."""
    return [change for phase in ("wall", *PHASES) if (change := _change(phase, before, after))]


def spread_is_measured(before: Sequence[Run], after: Sequence[Run]) -> bool:
    return min(len(before), len(after)) >= _ENOUGH_RUNS


def _circumstances(run: Run) -> dict[str, str]:
    header, conditions = run.header, dict(run.last("conditions"))
    facts = {key: header.get(key) for key in ("device_name", "mode", "max_in_flight", "emulated")}
    for key, step in (("clock_mhz", 100), ("memory_clock_mhz", 100), ("temperature_c", 15)):
        if key in conditions:  # readings always differ a little
            conditions[key] = f"about {round(conditions[key][-1] / step) * step}"
    facts |= {**header.get("versions", {}), **header.get("machine", {}), **run.parameters, **conditions}
    return {key: str(value) for key, value in facts.items() if value not in (None, []) and key not in ("type", "card")}


def differences(before: Sequence[Run], after: Sequence[Run]) -> list[tuple[str, str, str]]:
    """Each condition or parameter that is not the same on both sides, and its values."""
    sides = [[_circumstances(run) for run in runs] for runs in (before, after)]
    rows = []
    for key in dict.fromkeys(key for side in sides for facts in side for key in facts):
        a, b = (", ".join(sorted({facts.get(key, "not set") for facts in side})) for side in sides)
        if a != b:
            rows.append((key, a, b))
    return rows
