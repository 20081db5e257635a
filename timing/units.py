"""Numbers as people read them."""

import math

MS = 1e6
"""Nanoseconds in a millisecond."""


def number(value: float) -> str:
    """About three significant digits, with no exponent."""
    if value == 0 or not math.isfinite(value):
        return f"{value:.0f}"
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


def counted(count: float, noun: str) -> str:
    plural = "es" if noun.endswith(("ch", "s")) else "s"
    return f"{count:,.0f} {noun}{plural if count != 1 else ''}"
