"""The values of `--vary` and `--match`, and the flags that go with them."""

import math
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from warp_examples.core.checks import is_finite_number
from warp_examples.runner import values

MOST_WORLDS = 100_000
_FLAGS_FOR_ONE_RUN = ("resume", "save", "dump", "log", "output", "render", "fields")
_FLAGS_FOR_TIMING = (
    "kernels",
    "rate",
    "time_limit",
    "per_frame",
    "max_in_flight",
    "emulate_queue",
    "warmup",
    "readback",
)


class Variation(NamedTuple):
    key: str
    values: list[Any]
    is_open: bool = False
    """Whether the values are only the ends of a range, for `--match` to search."""
    is_whole: bool = False
    """Whether that search may try only whole numbers."""


class Target(NamedTuple):
    name: str
    value: float
    tolerance: float | None


def _parsed(key: str, text: str) -> Any:
    value = values.setting(f"{key}={text}")[1]
    numbers = _numbers_between_colons(value) if isinstance(value, str) and ":" not in value else None
    return numbers[0] if numbers else value  # TOML takes no number such as .5.


def _numbers_between_colons(text: str) -> list[float] | None:
    try:
        numbers = [float(part) for part in text.split(":")]
    except ValueError:
        return None
    return numbers if all(map(math.isfinite, numbers)) else None


def _range(key: str, text: str, numbers: list[float]) -> Variation:
    low, high, *count = numbers
    if low == high or (count and (count[1:] or count[0] % 1 or not 2 <= count[0] <= MOST_WORLDS)):
        raise ArgumentTypeError(
            f"{text!r} is not a range such as 0.2:0.8:7, which is its two ends and then its number of values"
        )
    spaced = [float(f"{value:.12g}") for value in np.linspace(low, high, int(count[0]) if count else 2)]
    are_whole = all(part.strip().lstrip("+-").isdecimal() for part in text.split(":")) and not any(np.mod(spaced, 1))
    return Variation(key, list(map(int, spaced)) if are_whole else spaced, is_open=not count)


def variation(text: str) -> Variation:
    """Parse KEY=A,B,C, KEY=LOW:HIGH:COUNT or KEY=LOW:HIGH. Each value of a list is read as that of `--set` is."""
    key, _, given = (part.strip() for part in text.partition("="))
    if not key or not given:
        raise ArgumentTypeError(f"{text!r} is not of the form KEY=0.2,0.4,0.6 or KEY=0.2:0.8:7")
    if ":" in given and (numbers := _numbers_between_colons(given)):
        return _range(key, given, numbers)
    listed = _parsed(key, f"[{given}]")
    if not isinstance(listed, list):  # Some values are bare words.
        listed = [_parsed(key, part) for part in given.split(",") if part.strip()]
    if not listed or len(set(map(repr, listed))) < len(listed):
        raise ArgumentTypeError(f"{text!r} must give one or more values, and each of them once")
    return Variation(key, listed)


def target(text: str) -> Target:
    """Parse REPORT=VALUE, or REPORT=LOW:HIGH."""
    name, _, given = (part.strip() for part in text.rpartition("="))
    numbers = _numbers_between_colons(given)
    if not name or not numbers or numbers[2:] or numbers != sorted(set(numbers)):
        raise ArgumentTypeError(f"{text!r} is not of the form REPORT=27, or REPORT=26:28 for any value between those")
    return Target(name, sum(numbers) / len(numbers), (numbers[-1] - numbers[0]) / 2 or None)


def is_sweep(options: Namespace) -> bool:
    return bool(options.vary or options.match or options.table)


def check_sweep(options: Namespace, refuse: Callable[[str], NoReturn]) -> None:
    for flag in (*_FLAGS_FOR_ONE_RUN, *_FLAGS_FOR_TIMING):
        if getattr(options, flag) not in (None, False):
            hint = "Run the same command again to go on" if flag == "resume" else "Run one world with --set for that"
            refuse(f"--{flag.replace('_', '-')} does not go with --vary, --match or --table. {hint}")
    keys = [own.key for own in options.vary] + list(options.set) + ["seed"] * (options.seed is not None)
    if twice := next((key for key in keys if keys.count(key) > 1), None):
        refuse(f"{twice} is given twice, among --vary, --set and --seed")
    if options.table and options.table.suffix.lower() != ".csv":
        refuse(f"--table writes CSV, so {options.table} must end in .csv")
    if options.match and not options.vary:
        refuse("--match needs the values to search, as in --vary contact.friction=0.2:0.8")
    for own in options.vary:
        if own.is_open and not options.match:
            refuse(f"give {own.key} a number of values too, as in {own.key}={own.values[0]}:{own.values[1]}:7")
        if options.match and own.key == "seed":
            refuse("--match varies the seed by itself; --seed gives the first")
        if options.match and not (own.values[1:] and all(map(is_finite_number, own.values))):
            refuse(f"--match searches a range of numbers, so give one for {own.key}, as in {own.key}=0.2:0.8")
    if (count := math.prod(len(own.values) for own in options.vary)) > MOST_WORLDS:
        refuse(f"those values make {count:,} worlds, and a sweep may have {MOST_WORLDS:,}")
