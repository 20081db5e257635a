"""The one way in which a user's argument is checked, whether it comes from Python or from a scene file.

An argument's type annotation says what it may be. `checked` reads that annotation, and either returns a clean copy of
the value or raises an `InputError` that names the argument. A range or a shape is a check inside `Annotated`.
"""

import difflib
import functools
import inspect
import math
import os
import sys
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, fields, is_dataclass
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

import numpy as np

from warp_examples.errors import InputError

Table = dict[str, Any]
Function = TypeVar("Function", bound=Callable[..., Any])
LARGEST_NUMBER = 1e30
MOST_STEPS_A_FRAME = 100_000_000
"""A frame's length is limited because a run can stop and save only between frames."""
_LONGEST_PATH = 4096


@contextmanager
def within(place: object) -> Iterator[None]:
    """Put `place` before the message of any `InputError` that is raised in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def as_list(value: Any) -> list[Any]:
    """Return the value as a list. A single item becomes a list of one."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


# Each check takes the argument's name and its value, and returns the clean value.


def _is_finite(number: Any) -> bool:
    """Like `math.isfinite`, which would raise for an integer too large for a float."""
    return abs(number) <= sys.float_info.max if isinstance(number, int) else math.isfinite(number)


def is_finite_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and _is_finite(value)


@dataclass(frozen=True)
class Number:
    """A finite number from `low` to `high`. With `above`, `low` itself is refused."""

    low: float = 0.0
    high: float = math.inf
    above: bool = False
    may_be_infinite: bool = False

    def __call__(self, name: str, value: Any) -> float:
        if is_finite_number(value) or (self.may_be_infinite and isinstance(value, float)):
            number = float(value)
            if (self.low < number if self.above else self.low <= number) and number <= self.high:
                return number
        span = f"{'above' if self.above else 'at least'} {self.low:g}"
        span += f" and at most {self.high:g}" if self.high < math.inf else ""
        raise InputError(f"{name} must be a number {span}, not {value!r}")


@dataclass(frozen=True)
class Whole:
    low: int = 0
    high: int = 2**31 - 1

    def __call__(self, name: str, value: Any) -> int:
        if not is_finite_number(value) or value % 1 or not self.low <= value <= self.high:
            raise InputError(f"{name} must be a whole number from {self.low:,} to {self.high:,}, not {value!r}")
        return int(value)


def hint_for(word: object, known: Sequence[str], plural: str) -> str:
    if close := difflib.get_close_matches(str(word)[:100].lower(), known, 1):
        return f"Did you mean {close[0]}?"
    return f"The {plural} here are: {', '.join(known)}." if known else f"There are no {plural}."


@dataclass(frozen=True)
class OneOf:
    known: tuple[str, ...]
    plural: str

    def __call__(self, name: str, value: Any) -> str:
        if not isinstance(value, str) or value not in self.known:
            raise InputError(f"{name} names {value!r}, which is unknown. {hint_for(value, self.known, self.plural)}")
        return str(value)


def _name(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise InputError(f"{name} must be text in quotes, not {value!r}")
    return str(value)


def _path(name: str, value: Any) -> Path:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text or "\0" in text or len(text) > _LONGEST_PATH:
        raise InputError(f"{name} must be a path in quotes, not {value!r}")
    return Path(os.path.expanduser(text))


def _vector(name: str, value: Any) -> tuple[float, float, float]:
    parts = [] if isinstance(value, str | bytes | Mapping | set) or not np.iterable(value) else list(value)
    if len(parts) != 3 or not all(map(is_finite_number, parts)):
        raise InputError(f"{name} must be three numbers, such as [0.0, 0.0, 1.0], not {value!r}")
    return float(parts[0]), float(parts[1]), float(parts[2])


def _direction(name: str, value: Any) -> tuple[float, float, float]:
    x, y, z = _vector(name, value)
    if not (length := math.hypot(x, y, z)):
        raise InputError(f"{name} is a direction, so it cannot be zero")
    if abs(length - 1.0) < 1e-12:  # A direction that is checked again, or was saved, keeps its bits.
        return x, y, z
    return x / length, y / length, z / length


def interval(name: str, axis: str, value: Any) -> tuple[float, float]:
    """Return the low and the high bound that the argument gives for one axis."""
    if len(ends := as_list(value)) != 2:
        raise InputError(f"{name} must have a low and a high bound for {axis}, not {value!r}")
    low = Number(-LARGEST_NUMBER)(f"the low {axis} of {name}", ends[0])
    return low, Number(low, LARGEST_NUMBER, above=True)(f"the high {axis} of {name}", ends[1])


def _box(name: str, value: Any) -> tuple[tuple[float, float], ...]:
    if [len(as_list(pair)) for pair in as_list(value)] != [2, 2, 2]:
        raise InputError(f"{name} must be [[x low, x high], [y low, y high], [z low, z high]], not {value!r}")
    return tuple(interval(name, axis, ends) for axis, ends in zip("xyz", as_list(value), strict=True))


NotNegative = Annotated[float, Number()]
Positive = Annotated[float, Number(above=True)]
Amount = Annotated[float, Number(high=LARGEST_NUMBER)]
"""Like `NotNegative`, for a value that kernels hold in float32."""
PositiveAmount = Annotated[float, Number(high=LARGEST_NUMBER, above=True)]
Coordinate = Annotated[float, Number(-LARGEST_NUMBER, LARGEST_NUMBER)]
Fraction = Annotated[float, Number(high=1.0)]
Step = Annotated[float, Number(1e-20, 1e20)]
"""A time step [s]. Outside this range, its product with a force or a speed would not fit in float32."""
Index = Annotated[int, Whole()]
Seed = Annotated[int, Whole(0, 2**128)]
Count = Annotated[int, Whole(1)]
StepsInFrame = Annotated[int, Whole(1, MOST_STEPS_A_FRAME)]
Name = Annotated[str, _name]
FilePath = Annotated[str | os.PathLike[str], _path]
"""The check returns a `Path`."""
Vector = Annotated[tuple[float, float, float], _vector]
Direction = Annotated[tuple[float, float, float], _direction]
"""A vector, scaled to length 1."""
Box = Annotated[tuple[tuple[float, float], tuple[float, float], tuple[float, float]], _box]
"""The low and the high bound along x, y and z [m]."""
_PLAIN_TYPES: dict[type, tuple[Any, str]] = {
    bool: (bool | np.bool_, "true or false"),
    str: (str, "text in quotes"),
    dict: (Mapping, "a table of keys"),
}


# Tables of keys


def checked_keys(table: Any, known: Iterable[str], required: Iterable[str] = ()) -> Table:
    if not isinstance(table, Mapping):
        raise InputError(f"this must be a table of keys, not {table!r}")
    known = list(known)
    for key in table:
        if key not in known:
            raise InputError(f"the key {key!r} is unknown. {hint_for(key, known, 'keys')}")
    for key in required:
        if key not in table:
            raise InputError(f"the key {key} is missing; add it")
    return dict(table)


def keys_of(kind: Any) -> tuple[list[str], list[str]]:
    """Return the names of a dataclass's fields, and the names of the fields that have no default."""
    given = [field for field in fields(kind) if field.init]
    return [field.name for field in given], [
        field.name for field in given if field.default is field.default_factory is MISSING
    ]


def from_table(kind: Any, table: Any) -> Any:
    """Make the dataclass `kind` from a table whose keys are its fields."""
    return kind(**checked_keys(table, *keys_of(kind)))


def require_one_of(**choices: object) -> None:
    """Raise `InputError` unless exactly one of these keys has a value."""
    given = [key for key, value in choices.items() if value is not None]
    if len(given) != 1:
        found = f", not {' and '.join(given)}" if given else ""
        raise InputError(f"give one of the keys {', '.join(choices)}{found}")


# Reading annotations


def _instance(name: str, value: Any, kind: type) -> Any:
    """Check that the value is a `kind`. A class whose `is_inner_table` is true may be given as a table of keys."""
    if kind in _PLAIN_TYPES:
        accepted, words = _PLAIN_TYPES[kind]
        if isinstance(value, accepted):
            return kind(value)
    elif isinstance(value, kind):
        return value
    elif is_dataclass(kind) and getattr(kind, "is_inner_table", False):
        with within(name):
            return from_table(kind, value)
    else:
        package = kind.__module__.partition(".")[2].partition(".")[0]
        words = getattr(kind, "in_words", f"{'an' if package in ('sph', 'nbody') else 'a'} {package}.{kind.__name__}")
    raise InputError(f"{name} must be {words}, not {value!r}")


def checked(name: str, value: Any, annotation: Any) -> Any:
    """Return the checked value. Numbers come back as Python's own, and lists, tables and arrays as copies."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is Any:
        return value
    if origin is Annotated:
        return arguments[-1](name, value)
    # A value of a later choice's class passes. The first choice checks any other.
    if origin in (typing.Union, types.UnionType):
        is_taken = any(isinstance(choice, type) and isinstance(value, choice) for choice in arguments[1:])
        return value if is_taken else checked(name, value, arguments[0])
    if origin is Sequence:
        return [checked(f"each of {name}", item, arguments[0]) for item in as_list(value)]
    return _instance(name, value, origin or annotation)


def checks_arguments(function: Function) -> Function:
    """Make the function check each argument that it is given against that argument's annotation."""
    signature, annotations = inspect.signature(function), function.__annotations__

    @functools.wraps(function)
    def checking(*arguments: Any, **options: Any) -> Any:
        bound = signature.bind(*arguments, **options)
        for name, value in bound.arguments.items():
            bound.arguments[name] = checked(name, value, annotations.get(name, Any))
        return function(*bound.args, **bound.kwargs)

    return cast(Function, checking)
