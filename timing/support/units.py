"""Numbers and names as people read them."""

import math
import re
from collections.abc import Iterable

MS = 1e6
"""Nanoseconds in a millisecond."""
_MOST_NAMED = 8


def shortened(text: str, most: int = 1500) -> str:
    """Return the text without its middle, if it is longer than `most`. A message may quote a value of any length."""
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"


def number(value: float) -> str:
    """Format a value with about three significant digits, and no exponent."""
    if not math.isfinite(value):
        return f"{value:.0f}"
    if round(value, 4) == 0:
        return "0"
    return f"{value:,.{min(4, max(0, 2 - math.floor(math.log10(abs(value)))))}f}"


def duration(ms: float) -> str:
    if abs(ms) >= 1000:
        return f"{number(ms / 1000)} s"
    return f"{number(ms * 1000)} µs" if 0 < abs(ms) < 0.1 else f"{number(ms)} ms"


def size(nbytes: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{number(nbytes / scale)} {unit}"
    return f"{nbytes:.0f} B"


def rate(per_second: float) -> str:
    for prefix, scale in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if per_second >= scale:
            return f"{number(per_second / scale)} {prefix}"
    return number(per_second)


def percentage(text: str) -> float:
    """The share that a text such as `5%` stands for."""
    if not (match := re.fullmatch(r"\s*((\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?)\s*%\s*", str(text))):
        raise ValueError(f"{text!r} is not a percentage such as 5%")
    return float(match[1]) / 100


def named_ranks(ranks: Iterable[int]) -> str:
    """Return words such as `rank 2`, or `ranks 0 to 3, 6 and 7`."""
    numbers = sorted(ranks)
    runs: list[list[int]] = []
    for rank in numbers:
        if runs and runs[-1][-1] == rank - 1:
            runs[-1].append(rank)
        else:
            runs.append([rank])
    parts: list[str] = []
    for index, run in enumerate(runs):
        if len(parts) >= _MOST_NAMED:
            parts.append(f"{sum(map(len, runs[index:]))} more")
            break
        parts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else map(str, run)
    listed = f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else parts[0]
    return f"rank {listed}" if len(numbers) == 1 else f"ranks {listed}"


def counted(count: float, noun: str) -> str:
    plural = "es" if noun.endswith(("ch", "s")) else "s"
    return f"{count:,.0f} {noun}{plural if count != 1 else ''}"
