"""Converts a user's struct of history to and from the `Spring` vectors that the contact list keeps.

Each vector takes a spring, and numbers and switches share springs in threes.
"""

from typing import Any

import numpy as np
import warp as wp

from warp_examples.dem.laws.custom.functions import UserFunction, field_kinds
from warp_examples.dem.laws.law import Spring, springs_type

MOST_NUMBERS = 24


def _numbers_of(law: UserFunction) -> list[str]:
    """Return the C++ expression for each number of the history."""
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


def history_access(law: UserFunction) -> tuple[tuple[Spring, ...], wp.Function, wp.Function]:
    """Return the law's springs, a function that unpacks them into its history, and one that packs that into springs."""
    numbers = _numbers_of(law)
    count = max(1, -(-len(numbers) // 3))  # Without a spring, a kernel could not tell whether a contact is new.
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
    return springs, unpack, pack
