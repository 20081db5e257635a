"""What `compare` prints."""

from timing.analysis.compare import CONFIDENCE, RUN_SPREAD, SAME_WITHIN, Comparison, differences, spread_is_measured
from timing.analysis.regression import what_slowed
from timing.report.blocks import Block, Note, Table
from timing.units import counted, number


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
    footnotes = [
        "A phase is that of a typical frame. A total is all the frames' time over their number, so slow frames count.",
        f"Same means that the whole interval is within {SAME_WITHIN:.0%}.",
    ]
    if not spread_is_measured(before, after):
        footnotes.append(
            f"Runs are assumed to differ by {RUN_SPREAD['device']:.0%} on the device and {RUN_SPREAD['host']:.0%} on "
            "the host. Give folders of three or more runs to measure that."
        )
    emulated = " (emulated)" if any(run.emulated for run in (*before, *after)) else ""
    title = f"B ({counted(len(after), 'run')}) against A ({counted(len(before), 'run')}), ms a frame{emulated}"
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
