"""What `compare` prints."""

from timing.analysis.compare import (
    CONFIDENCE,
    RUN_SPREAD,
    SAME_WITHIN,
    Comparison,
    differences,
    repeats_among,
    spread_is_measured,
)
from timing.analysis.regression import what_slowed
from timing.report.blocks import Block, Note, Table
from timing.support.units import counted, number


def headline(comparison: Comparison) -> str:
    """How the totals changed, in one sentence."""
    parts = []
    for change in (change for change in comparison.changes if change.is_total):
        subject = "the run's time" if change.phase == "wall" else "the device's work"
        ratio = "" if change.ratio is None else f", at {change.ratio:.2f} times A's"
        verdict = {"same": "the same", "cannot tell": "not clearly different"}.get(change.verdict, change.verdict)
        parts.append(f"{subject} is {verdict}{ratio}")
    return f"In B, {', and '.join(parts)}."


def describe_comparison(comparison: Comparison) -> list[Block]:
    before, after, changes = comparison.before, comparison.after, comparison.changes
    rows = [
        [
            change.label,
            change.verdict,
            number(change.before_ms),
            number(change.after_ms),
            "" if change.ratio is None else f"{change.ratio:.3f}",
            "" if change.low is None else f"{change.low:.3f} to {change.high:.3f}",
        ]
        for change in changes
    ]
    footnotes = [f"Same means that the whole interval is within {SAME_WITHIN:.0%}."]
    if any(change.is_total for change in changes):
        footnotes[:0] = [
            "A phase is that of a typical frame. A total is the mean of all, so slow frames count.",
            "Total wall includes the time between frames, unless the run is paced.",
        ]
    if not spread_is_measured(before, after):
        footnotes.append(
            f"Runs are assumed to differ by {RUN_SPREAD['device']:.0%} on the device and {RUN_SPREAD['host']:.0%} on "
            "the host. Three or more runs on each side would measure that."
        )
    emulated = " (emulated)" if any(run.emulated for run in (*before, *after)) else ""
    a_runs, b_runs = (counted(len(repeats_among(side)), "run") for side in (before, after))
    title = f"B ({b_runs}) against A ({a_runs}), ms a {comparison.unit}{emulated}"
    columns = ["phase", "B is", "A", "B", "B / A", f"{CONFIDENCE:.0%} interval"]
    differing = [list(row) for row in differences(before, after)]
    grown = what_slowed(before, after, changes)
    return [
        Table(title, columns, rows, 2, footnotes),
        *([Note(f"Most of the growth is in {grown}.", "finding")] if grown else []),
        Table("Conditions that differ", ["condition", "A", "B"], differing, 3)
        if differing
        else Note("The recorded conditions are the same."),
    ]
