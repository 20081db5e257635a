"""A user's struct of history, to and from the springs that the list of contacts keeps.

Each vector takes a spring, and numbers and switches share springs in threes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import warp as wp

from warp_examples.dem.laws.custom.functions import UserFunction, field_kinds
from warp_examples.dem.laws.law import Spring, springs_type

MOST_NUMBERS = 24


@dataclass(frozen=True)
class HistoryAccess:
    springs: tuple[Spring, ...]
    unpack: wp.Function
    """`unpack(springs, history)` fills the history."""
    pack: wp.Function
    """`pack(history, blank)` returns the springs."""


def _numbers_of(law: UserFunction) -> list[str]:
    """Each number of the history, as C++ names it."""
    in_vectors, alone = [], []
    for name, kind in field_kinds(law.history).items():
        if np.any(vars(law.history.cls).get(name, 0)):
            raise law.mistake(f"has a history, which starts at zero; set its field {name} when contact.is_new")
        if kind == "wp.vec3":
            in_vectors += [f"history.{name}.c[{axis}]" for axis in range(3)]
        elif kind in ("float", "bool"):
            alone.append(f"history.{name}")
        else:
            raise law.mistake(f"has a history whose field {name} is not a float, a bool or a wp.vec3")
    if len(in_vectors) + len(alone) > MOST_NUMBERS:
        raise law.mistake(f"has a history of over {MOST_NUMBERS} numbers")
    return in_vectors + alone


def history_access(law: UserFunction) -> HistoryAccess:
    """A law with no history still has one spring, since only a contact that has any is known to be new or not."""
    numbers = _numbers_of(law)
    count = max(1, -(-len(numbers) // 3))
    History: Any = law.history
    Springs: Any = springs_type(count)
    places = [f"springs.data[{index // 3}][{index % 3}]" for index in range(len(numbers))]
    pairs = list(zip(numbers, places, strict=True))

    @wp.func_native("".join(f"{number} = {place};\n" for number, place in pairs))
    def unpack(springs: Springs, history: wp.ref[History]) -> None: ...

    @wp.func_native("".join(f"{place} = {number};\n" for number, place in pairs) + "return springs;")
    def pack(history: History, springs: Springs) -> Springs: ...

    # A contact's first particle never changes, so a history is only ever swapped there and back, and needs no sign.
    springs = tuple(Spring(f"contact_history_{number}", sign_if_swapped=1.0) for number in range(1, count + 1))
    return HistoryAccess(springs, unpack, pack)
