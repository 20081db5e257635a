"""What a particle carries. Each column is declared here once, with the function that reads it in a kernel.

A solver's choice of columns decides which records exist. Sorts move those whole, and copies to and from the host and
the memory estimate follow from them too.
Every particle also has a position, in the first three words of the record of that name.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import warp as wp

from warp_examples.particles.records import Record, load, store


@wp.struct
class Particles:
    """One copy of the particles. A record that holds none of the solver's columns is an empty array."""

    position: wp.array[Record]
    velocity: wp.array[Record]
    spin: wp.array[Record]


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    unit: str
    record: str
    """The array of `Particles` that holds it."""
    words: slice | int
    dtype: type = np.float32


_VECTOR, _LAST_WORD = slice(0, 3), 3
_REMOVED = 2**31 - 1  # as an id, no particle has it; as a radius, it is a NaN

ID = Column("id", "", "velocity", _LAST_WORD, np.uint32)
"""A particle's place in the order of creation, among those that are live. Its row changes at every sort."""
VELOCITY = Column("velocity", "m/s", "velocity", _VECTOR)
RADIUS = Column("radius", "m", "position", _LAST_WORD)
DENSITY = Column("density", "kg/m3", "position", _LAST_WORD)
"""A fluid's particles have one size, so this takes the radius's place."""
SPIN = Column("spin", "rad/s", "spin", _VECTOR)
INVERSE_MASS = Column("inverse_mass", "1/kg", "spin", _LAST_WORD)
"""It is 0 for a frozen particle."""


def records_for(columns: Sequence[Column]) -> set[str]:
    return {"position", *(column.record for column in columns)}


@wp.func
def id_of(velocity: Record) -> wp.uint32:
    return velocity[3]


@wp.func
def radius_of(position: Record) -> float:
    return wp.cast(position[3], wp.float32)


@wp.func
def density_of(position: Record) -> float:
    return wp.cast(position[3], wp.float32)


@wp.func
def inverse_mass_of(spin: Record) -> float:
    return wp.cast(spin[3], wp.float32)


@wp.func
def is_frozen(particles: Particles, row: int) -> bool:
    if particles.spin.shape[0] == 0:
        return False
    return inverse_mass_of(load(particles.spin, row)) == 0.0


@wp.func
def _with_last_word(record: Record, word: wp.uint32) -> Record:
    return Record(record[0], record[1], record[2], word)


@wp.func
def mark_removed(particles: Particles, row: int) -> None:
    store(particles.position, row, _with_last_word(load(particles.position, row), wp.uint32(_REMOVED)))
    store(particles.velocity, row, _with_last_word(load(particles.velocity, row), wp.uint32(_REMOVED)))


@wp.func
def is_removed(position: Record) -> bool:
    return position[3] == wp.uint32(_REMOVED)
