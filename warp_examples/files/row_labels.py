"""Finds a table's summary rows, such as a spreadsheet's `Total`, which have numbers but are not particles."""

import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.text import is_number, quoted

_SUMS = (
    "(grand |sub-?|zwischen|gesamt)?(totals?|totale|totaal|sums?|summe|suma|somme|somma|soma|gesamt|ergebnis)|"
    "Σ|合计|合計|итого"
)
_STATISTICS = (
    "means?|averages?|avg|median|mode|min(imum)?|max(imum)?|count|std ?(dev)?|st ?dev|sd|standard deviation|variance|"
    "all|overall|mittel(wert)?|durchschnitt|moyenne|m[eé]dia|promedio|gemiddelde|平均值?|среднее"
)
_SUMMARY = re.compile(rf"(?i)\W*({_SUMS}|{_STATISTICS})\b(\D*|\s*\(.*)")
_SUM = re.compile(rf"(?i)\W*({_SUMS})\b(\D*|\s*\(.*)")


def _refusal(path: Path, number: int, label: str) -> InputError:
    return InputError(
        f"{path}, line {number}: the row is labelled {quoted(label)}, so it may sum up the table. "
        "If it does, delete it. If it is a particle, label it as the others are."
    )


def count_before_summaries(path: Path, labels: Sequence[str], numbers: Sequence[int], is_first_column: bool) -> int:
    """Return how many rows come before the summary rows at the end, judging by the cells of one column.

    `labels` are those cells, and `numbers` their lines. Only a label that starts its row leaves no doubt.
    """
    count = len(labels)
    while count > 1 and _SUMMARY.fullmatch(labels[count - 1]) and labels.count(labels[count - 1]) == 1:
        count -= 1
    if count < len(labels):
        if not is_first_column:
            raise _refusal(path, numbers[count], labels[count])
        listed = ", ".join(map(quoted, labels[count:]))
        warnings.warn(f"{path}, line {numbers[count]}: {listed} sums up the table, and is not read", stacklevel=2)
    return count


def refuse_odd_labels(path: Path, labels: Sequence[str], numbers: Sequence[int]) -> None:
    """Refuse a column of labels that holds a subtotal, or that ends in a word although the rest are numbers."""
    words = [label for label in labels if label and not is_number(label)]
    ends_numbers = len(labels) > 2 and is_number(labels[0]) and words == [labels[-1]]
    if odd := next((word for word in words if ends_numbers or _SUM.fullmatch(word)), None):
        raise _refusal(path, numbers[labels.index(odd)], odd)


def refuse_unlabelled_sum(path: Path, columns: Mapping[str, np.ndarray], numbers: Sequence[int]) -> None:
    """Refuse a last row whose position and size are the sums of the three or more rows above it."""
    names = [name for name in ("x", "y", "z", "radius", "diameter") if name in columns]
    if len(names) > 3 and len(numbers) > 3:
        with np.errstate(all="ignore"):  # The table refuses what is not finite.
            is_sum = all(np.isclose(columns[name][-1], columns[name][:-1].sum(), rtol=1e-3, atol=0) for name in names)
        if is_sum:
            raise InputError(f"{path}, line {numbers[-1]}: the row is the sum of those above it; delete it")
