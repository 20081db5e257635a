"""Which counts of particles and of ranks to run."""

import math
import re
from argparse import ArgumentTypeError

from warp_examples.runner import values

_MOST = 60


def parse_counts(text: str) -> list[int]:
    """Parse a list such as `10k,100k,1M`, or a geometric range such as `10k..64M` (×4) or `10k..1M:10`."""
    if match := re.fullmatch(r"(.+?)(?:\.\.|:)([^:]+)(?::x?(.+))?", text.strip()):
        first, last, factor = values.count(match[1]), values.count(match[2]), values.positive(match[3] or "4")
        if factor <= 1 or last < first:
            raise ArgumentTypeError(f"the range {text!r} must rise, by a factor above 1")
        return geometric(first, last, factor)
    parts = [part.strip() for part in text.split(",")]
    if any(part.startswith("0") and part.isdigit() for part in parts[1:]):
        raise ArgumentTypeError(f"in {text!r}, commas separate counts; write a million as 1M or 1_000_000")
    return sorted({values.count(part) for part in parts})


def parse_ranks(text: str) -> list[int]:
    """Parse a list such as `1,2,4`."""
    return sorted({values.whole(1)(part.strip()) for part in text.split(",")})


def geometric(first: int, last: int, factor: float) -> list[int]:
    """Return counts that grow by `factor` from `first` to `last`, both included."""
    counts: list[int] = []
    while math.log(factor) * (len(counts) + 0.3) < math.log(last / first):  # one too near the last is left out
        if len(counts) == _MOST:
            raise ArgumentTypeError(f"that range has over {_MOST} counts; use a larger factor")
        counts.append(round(first * factor ** len(counts)))
    return sorted({first, *counts, last})
