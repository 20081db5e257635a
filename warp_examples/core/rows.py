"""The checks of arguments that are arrays, for use in annotations as `checks.py` describes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from warp_examples.core.checks import LARGEST_NUMBER
from warp_examples.errors import InputError

Locate = Callable[[int], str]
"""Names a row in a message."""
_NEEDS = {
    "finite": "finite",
    "positive": "positive and finite",
    "not negative": "finite, and not negative",
    "whole": "a whole number",
}


def numbered(row: int) -> str:
    return f"particle {row}"


def _as_array(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
        return array.astype(float) if array.dtype == object else array
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"{name} must be an array of numbers on the host, in rows of one length: {error}") from None


@dataclass(frozen=True)
class Rows:
    """An array with `width` numbers in each row, or with one number for each row. The result is a new array."""

    width: int | None = None
    need: Literal["finite", "positive", "not negative", "whole"] = "finite"
    locate: Locate = numbered
    largest: float = LARGEST_NUMBER

    def __call__(self, name: str, value: Any, count: int | None = None, locate: Locate | None = None) -> np.ndarray:
        """Return the checked array. If `count` is given, a single row is repeated that many times."""
        array, row = _as_array(name, value), (self.width,) if self.width else ()
        if array.dtype.kind not in "iuf":
            raise InputError(f"{name} must be numbers, not {value!r}")
        if count is None:
            if array.shape[1:] != row or not array.ndim or not len(array):
                shape = f"(N, {self.width})" if row else "(N,)"
                raise InputError(f"{name} must have shape {shape} with N at least 1, not {array.shape}")
        elif array.shape in ((count, *row), (1, *row), row) or (not array.ndim and array == 0):
            array = np.broadcast_to(array, (count, *row))
        else:
            one = f"one row of {self.width} numbers" if row else "one number"
            raise InputError(f"{name} must have shape {(count, *row)}, or be {one} for all, not {array.shape}")
        if (wrong := ~self._fits(array)).any():
            at = int(np.argwhere(wrong)[0][0])
            where, is_huge = (locate or self.locate)(at), self.largest <= float(np.abs(array[at]).max()) < np.inf
            need = f"under {self.largest:g}" if is_huge else _NEEDS[self.need]
            raise InputError(f"{where}: {name} is {array[at].tolist()}, and must be {need}")
        return array.astype(np.int64 if self.need == "whole" else float, order="C")

    def _fits(self, array: np.ndarray) -> np.ndarray:
        fits = np.abs(array) < np.float64(2**63 if self.need == "whole" else self.largest)
        if self.need == "whole":
            return np.asarray(fits & (array == np.floor(array)))
        least = {"positive": 1 / LARGEST_NUMBER, "not negative": 0.0}.get(self.need)
        return np.asarray(fits if least is None else fits & (array >= np.float64(least)))


def _mask(name: str, value: Any, count: int, locate: Locate) -> np.ndarray:
    """Check a boolean mask. Ones and zeros count too, for several particles. Other numbers may be meant as rows."""
    array = _as_array(name, value)
    if array.dtype == bool:
        is_mask = array.shape in ((), (count,))
    else:
        is_mask = array.shape == (count,) and bool(np.isin(array, (0, 1)).all()) and count > 1
    if not is_mask:
        raise InputError(
            f"{name} must be True or False, either for all or for each of the {count:,} particles, not {value!r}. "
            f"To choose particles by their rows, give numpy.isin(range({count}), rows)."
        )
    return np.broadcast_to(array, count).astype(bool)


def _names(name: str, value: Any, count: int, locate: Locate) -> Any:
    if value is None or isinstance(value, str):
        return value
    array = np.asarray(value, dtype=None if isinstance(value, np.ndarray) else object)
    is_text = array.dtype.kind == "U" or all(isinstance(item, str) for item in array.flat)
    if array.shape not in ((), (count,)) or not is_text:
        raise InputError(f"{name} must be one name, or one for each of the {count:,} rows of position, not {value!r}")
    return array.astype(str)


def _named_numbers(name: str, value: Any, count: int, locate: Locate) -> dict[str, np.ndarray]:
    if not isinstance(value, Mapping):
        raise InputError(f'{name} must be a table of names, such as {{"water": 1e-6}}, not {value!r}')
    return {key: Rows()(f"{name}[{key!r}]", numbers, count, locate) for key, numbers in value.items()}


Vectors = Annotated[np.ndarray, Rows(3)]
Numbers = Annotated[np.ndarray, Rows()]
PositiveNumbers = Annotated[np.ndarray, Rows(need="positive")]
WholeNumbers = Annotated[np.ndarray, Rows(need="whole")]
Mask = Annotated[np.ndarray, _mask]
NamedNumbers = Annotated[dict[str, Any], _named_numbers]
Names = Annotated[Any, _names]
"""None, one name for all rows, or an array with a name for each."""


def for_each(count: int | None, name: str, value: Any, annotation: Any, locate: Locate = numbered) -> Any:
    """Check an argument that has `count` rows, or one row for all. `annotation` is one of the aliases above."""
    return annotation.__metadata__[-1](name, value, count, locate)
