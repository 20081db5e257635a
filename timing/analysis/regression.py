"""The check for CI: whether a change fails a limit, and which scope grew."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from timing.analysis.compare import Change
from timing.analysis.pauses import asides_in_pauses, unscoped_pause_ms
from timing.log.records import Record, all_scopes
from timing.log.run import Run
from timing.support.units import counted, duration

LIMITED_PHASES = ("wall", "execute")
_NO_SCOPE = "the time outside any scope"
_BETWEEN_FRAMES = "the time between frames"
_MOST_OF_IT = 0.8
_LEAST_SHARE_TO_BLAME = 0.25  # In a run that is not kept whole, a scope must explain this much of the growth.


def unfinished(run: Run) -> str | None:
    """How a run fell short of its end, if it did."""
    summary = run.last("summary")
    if not summary or run.gaps:
        return "is cut off: its run crashed, or is still going"
    if summary.get("status") == "failed":
        return f"is of a run that failed ({summary.get('error')})"
    return "is of a run that was interrupted" if summary.get("status") == "interrupted" else None


def _kind_of(scope: Record) -> str:
    """Scopes of different kinds often share a name."""
    kind = "communicate scope" if scope["phase"] == "communicate" else "scope"
    return f"captured {kind}" if scope.get("captured") else kind


def _costs(frame: Record) -> Iterator[tuple[str, int, float]]:
    """Each scope in words, its depth and its time.

    A wait is the cost of the work that it waits for, so it is left out.
    """
    scopes = all_scopes(frame)
    for scope in scopes:
        if scope["phase"] != "wait":
            host = scope["host_ms"] - scope.get("blocked_ms", 0.0)
            yield (
                f"the {_kind_of(scope)} {scope['name']!r}",
                scope.get("depth", 0),
                max(host, scope.get("execute_ms", 0.0), scope.get("communicate_ms", 0.0)),
            )
    outermost = (scope for scope in scopes if not scope.get("depth") and "thread" not in scope)
    yield _NO_SCOPE, 0, frame["wall_ms"] - sum(scope["host_ms"] for scope in outermost)


def _costs_in_pauses(run: Run) -> Iterator[tuple[str, float]]:
    """The total time of each outermost scope between frames, and of the rest of the time between them [ms]."""
    yield _BETWEEN_FRAMES, unscoped_pause_ms(run)
    for name, totals in run.pauses.by_name.items():
        host = totals["wall_ms"] - totals["wait_ms"] - totals["blocked_ms"]
        yield _BETWEEN_FRAMES if name is None else f"the scope {name!r}", max(host, totals["execute_ms"])


def _costs_a_frame(run: Run) -> Iterator[tuple[str, int, float]]:
    """Costs as `_costs` gives them, each divided by the number of frames that it was added up over."""
    if not (frames := [frame for frame in run.frames.detail if not frame["warmup"]]):
        return
    # A long run keeps only its first frames and asides whole, so their costs are from the time that both cover.
    if run.frames is not run.asides and len(kept := run.asides.detail) < run.asides.count:
        frames = [frame for frame in frames if frame.get("start_ms", 0) < kept[-1].get("start_ms", 0)] or frames
    asides = (aside for aside in asides_in_pauses(run) if aside["start_ms"] < frames[-1].get("start_ms", 0))
    for frame in frames:
        yield from ((name, depth, ms / len(frames)) for name, depth, ms in _costs(frame))
    for aside in asides:  # An aside's outermost scope has an exact total, which comes below.
        yield from ((name, depth, ms / len(frames)) for name, depth, ms in _costs(aside) if depth)
    yield from ((name, 0, ms / run.frames.measured.count) for name, ms in _costs_in_pauses(run))


def _mean_costs(runs: Sequence[Run], depths: dict[str, int]) -> defaultdict[str, float]:
    """Each scope's mean time a frame [ms]. `depths` gets how deeply each is nested."""
    means: defaultdict[str, float] = defaultdict(float)
    for run in runs:
        for name, depth, ms in _costs_a_frame(run):
            means[name] += ms / len(runs)
            depths[name] = max(depth, depths.get(name, 0))
    return means


def _mean_length(runs: Sequence[Run]) -> float:
    return fmean(run.length_ms / max(1, run.frames.measured.count) for run in runs)


def what_grew(before: Sequence[Run], after: Sequence[Run]) -> str | None:
    """The innermost scope that holds most of the largest growth, in words."""
    depths: dict[str, int] = {}
    a, b = _mean_costs(before, depths), _mean_costs(after, depths)
    growth = {name: b[name] - a[name] for name in depths}
    if (most := max(growth.values(), default=0.0)) <= 0:
        return None
    is_whole = all(len(run.frames.detail) == run.frames.count for run in (*before, *after))
    if not is_whole and most < _LEAST_SHARE_TO_BLAME * (_mean_length(after) - _mean_length(before)):
        return None  # The growth is in the later frames, whose scopes are not kept.
    candidates = (name for name in growth if growth[name] >= _MOST_OF_IT * most)
    name = max(candidates, key=lambda name: (depths[name], growth[name]))
    return f"{name}, from {duration(a[name])} to {duration(b[name])} a frame on average"


def what_slowed(before: Sequence[Run], after: Sequence[Run], changes: list[Change]) -> str | None:
    """Like `what_grew`, but return None unless the second side is slower."""
    is_slower = any(change.verdict == "slower" and change.phase in LIMITED_PHASES for change in changes)
    return what_grew(before, after) if is_slower else None


def unlike_frames(before: Sequence[Run], after: Sequence[Run]) -> Iterator[str]:
    """Why the times of a frame may not tell the whole story."""
    a, b = before[0], after[0]
    sources = [run.header.get("frames_by") for run in (a, b)]
    if all(sources) and sources[0] != sources[1]:
        yield f"A's frames come from {sources[0]} and B's from {sources[1]}; give both runs the same --frame"
    counts = [run.frames.measured.count for run in (a, b)]
    if counts[0] != counts[1]:
        yield f"A has {counted(counts[0], 'frame')} and B has {counts[1]:,}, and only times a frame are compared"
    for label, side in (("A", before), ("B", after)):
        if unseen := sum(run.frames.measured.total("unseen") for run in side):
            yield f"work may have gone unseen in {counted(unseen, 'frame')} of {label}, so its execute may be too short"
    outside = [fmean(run.execute_outside_frames_ms for run in side) for side in (before, after)]
    if outside[1] - outside[0] > 0.25 * a.frames.measured.total("execute_ms"):
        yield f"execute outside the frames, which is not judged, grew from {' to '.join(map(duration, outside))}"


def regressions(
    before: Sequence[Run], after: Sequence[Run], changes: list[Change], limit: float
) -> tuple[list[str], list[str]]:
    """The changes that fail the limit, and those that are over it but may be noise; each in words."""
    failures, doubts = [], []
    for change in changes:
        growth = math.inf if change.ratio is None else change.ratio - 1
        if change.phase not in LIMITED_PHASES or growth <= limit:
            continue
        if change.ratio is None:
            failures.append(f"{change.label} grew from 0 to {duration(change.after_ms)}")
        elif change.verdict == "slower":
            failures.append(f"{change.label} is {growth:.1%} slower")
        else:
            doubts.append(f"{change.label} reads {growth:.1%} slower, which may be noise; more repeats would tell")
    if not failures:
        return [], doubts
    grown = what_grew(before, after)
    where = f". Most of the growth is in {grown}" if grown else ""
    return [f"{', '.join(failures)}, over the limit of {limit:.1%}{where}"], []
