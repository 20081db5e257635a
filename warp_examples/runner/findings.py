"""What a run found, for the screen and for the log."""

import math
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len

from timing.report.blocks import Note
from warp_examples.core.simulation import Finding


def figure(value: float) -> str:
    """Format a value with four significant digits, or as a whole number from ten thousand to a billion."""
    return f"{value:,.0f}" if 9999.5 <= abs(value) < 1e9 else f"{value:.4g}"


def finding_lines(findings: Sequence[Finding]) -> list[Note]:
    """Return a line for each finding, with the values aligned."""
    widest = max((cell_len(finding.name) for finding in findings), default=0)
    lines = []
    for finding in findings:
        padding = " " * (widest - cell_len(finding.name))
        amount = "not reached" if math.isnan(finding.value) else f"{figure(finding.value)} {finding.unit}"
        if finding.reason:
            amount = f"none, because {finding.reason}"
        lines.append(Note(f"{finding.name}: {padding}{amount}".rstrip()))
    return lines


def finding_records(findings: Sequence[Finding]) -> list[dict[str, Any]]:
    records = []
    for finding in findings:
        value = float(finding.value) if math.isfinite(finding.value) else None
        reason = {"reason": finding.reason} if finding.reason else {}
        records.append({"name": finding.name, "value": value, "unit": finding.unit, **reason})
    return records
