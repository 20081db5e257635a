"""The rows of a table that sum it up, such as a spreadsheet's `Total`, which have numbers and are no particles."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from warp_examples.errors import InputError
from warp_examples.files.text import is_number, quoted

_SUMS = (
    "(grand |sub-?|zwischen|gesamt)?(totals?|totale|totaal|sums?|summe|suma|somme|somma|soma|gesamt|ergebnis)|"
    "Σ|合计|合計|итого"
)
_STATISTICS = (
    "means?|averages?|avg|median|mode|min(imum)?|max(imum)?|count|std ?(dev)?|st ?dev|sd|standard deviation|variance|"
    "mittel(wert)?|durchschnitt|moyenne|m[eé]dia|promedio|gemiddelde|平均值?|среднее"
)
_SUMMARY = re.compile(rf"(?i)\W*({_SUMS}|{_STATISTICS})\b\D*")
_SUM = re.compile(rf"(?i)\W*({_SUMS})\b\D*")


def _refusal(path: Path, number: int, label: str) -> InputError:
    return InputError(
        f"{path}, line {number}: the row is labelled {quoted(label)}, so it may sum up the table. "
        "If it does, delete it. If it is a particle, label it as the others are."
    )


def count_particles(path: Path, labels: Sequence[str], numbers: Sequence[int], is_first_column: bool) -> int:
    """How many of the rows come before those that sum up the table, by one column that is not otherwise read.

    `labels` are that column's cells, and `numbers` their lines. Where a row's meaning is in doubt, it is refused.
    """
    times, count = Counter(labels), len(labels)
    while count > 1 and times[labels[count - 1]] == 1 and _SUMMARY.fullmatch(labels[count - 1]):
        count -= 1
    if count < len(labels):
        if not is_first_column:
            raise _refusal(path, numbers[count], labels[count])
        listed = ", ".join(map(quoted, labels[count:]))
        warnings.warn(f"{path}, line {numbers[count]}: {listed} sums up the table, and is not read", stacklevel=2)
    if is_first_column:
        words = {label for label in set(labels[:count]) if label and not is_number(label)}
        is_numbered = count > 2 and is_number(labels[0]) and len(words) == 1 and times[labels[count - 1]] == 1
        for label in sorted(words):
            if _SUM.fullmatch(label) or (is_numbered and label == labels[count - 1]):
                raise _refusal(path, numbers[labels.index(label)], label)
    return count
