"""Parsers for the values of flags."""

import math
import re
import tomllib
from argparse import ArgumentTypeError
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from warp_examples.errors import InputError
from warp_examples.files.toml import parse_toml

_COUNT = re.compile(r"(\d{1,3}(?:,\d{3})+|\d+(?:_\d+)*)(\.\d+)?(e\+?\d{1,2})?\s*([kmbg]?)", re.IGNORECASE | re.ASCII)
_LONGEST_COUNT = 30  # characters
_LARGEST_COUNT = 10**18
_LARGEST_WHOLE = 2**31 - 1
MOST_PIXELS = 8192 * 8192
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}


def count(text: str) -> int:
    """Parse a positive whole number, written as 65536, 1e6, 1_000_000, 1,000,000, 250k, 4M or 1B."""
    if len(text.strip()) > _LONGEST_COUNT:
        raise ArgumentTypeError(f"a count has at most {_LONGEST_COUNT} characters, not {len(text):,}")
    match = _COUNT.fullmatch(text.strip())
    if match and match[2] and len(match[2]) == 4 and not (match[3] or match[4]):
        raise ArgumentTypeError(f"{text!r} is ambiguous; write thousands as 1000, 1,000 or 1k")
    if match:
        value = Decimal("".join(match.groups("")[:3]).replace(",", "")) * _SCALES[match[4].lower()]
        if value > _LARGEST_COUNT:
            raise ArgumentTypeError(f"{text!r} is over the largest count, {_LARGEST_COUNT:.0e}")
        if value >= 1 and value == value.to_integral_value():
            return int(value)
    raise ArgumentTypeError(f"{text!r} is not a whole number of at least 1, such as 65536, 1e6, 250k or 4M")


def whole(low: int, high: int = _LARGEST_WHOLE) -> Callable[[str], int]:
    def parse(text: str) -> int:
        try:
            value = 0 if text.strip() == "0" else count(text)
        except ArgumentTypeError:
            value = -1
        if not low <= value <= high:
            raise ArgumentTypeError(f"{text!r} is not a whole number from {low} to {high:,}")
        return value

    return parse


def positive(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise ArgumentTypeError(f"{text!r} is not a number above 0")
    return value


def _numbers(text: str) -> list[float]:
    """Parse finite numbers between commas, spaces or brackets. The result is empty if any is not one."""
    try:
        numbers = [float(word) for word in re.findall(r"[^\s,\[\]()]+", text)]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def cell_size(text: str) -> list[float]:
    if len(sizes := _numbers(text)) not in (1, 3) or min(sizes) <= 0:
        raise ArgumentTypeError(f"{text!r} is not a length above 0, such as 0.02, or three, such as 1,1,0.02")
    return sizes


def box(text: str) -> list[tuple[float, float]]:
    ends = _numbers(text)
    if len(ends) != 6 or any(low >= high for low, high in zip(ends[::2], ends[1::2], strict=True)):
        raise ArgumentTypeError(f"{text!r} is not a box of lows and highs, such as [[-0.1,0.1],[0,0.2],[0,0.5]]")
    return list(zip(ends[::2], ends[1::2], strict=True))


def setting(text: str) -> tuple[str, Any]:
    """Parse KEY=VALUE. The value is read as TOML, or as plain text if it is not one TOML value."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise ArgumentTypeError(f"{text!r} is not of the form KEY=VALUE")
    try:
        document = parse_toml(f"value = {value}")
    except InputError as error:
        raise ArgumentTypeError(f"the value of {key}, {error}") from None
    except tomllib.TOMLDecodeError:
        return key, value
    return key, document["value"] if len(document) == 1 else value


def picture_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})\s*[x×,]\s*(\d{1,9})", text.strip().lower())
    if not match or not all(16 <= int(side) <= 16384 for side in match.groups()):
        raise ArgumentTypeError(f"{text!r} is not a size such as 1920x1080, with sides from 16 to 16384")
    width, height = int(match[1]), int(match[2])
    if width * height > MOST_PIXELS:
        raise ArgumentTypeError(f"{text!r} is too large; a picture may have as many pixels as 8192x8192")
    return width, height
