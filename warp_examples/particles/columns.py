"""What a particle carries. Each value is a *column*, which is declared here once and lives in a 16-byte *record*.

A solver's choice of columns decides which records exist. Sorts, saves, halos, migration and the memory estimate all
walk that one list of records, and name none of them. A position fills the first three words of the first record.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import warp as wp

from warp_examples.particles.records import LOAD_RECORD, STORE_RECORD, Record, load, store


@wp.struct
class Particles:
    """One copy of the particles."""

    records: wp.array2d[Record]  # by record and row, in the order of `records_for`

    # Views of single records, for the kernels that compute with them. A view is empty if no column needs its record.
    position: wp.array[Record]
    velocity: wp.array[Record]
    spin: wp.array[Record]
    values: wp.array[Record]  # the temperature, and a user's three values
    surroundings: wp.array[Record]  # the local solid fraction


@dataclass(frozen=True)
class Column:
    name: str
    unit: str
    record: str
    """The name of the record that holds the column."""
    words: slice | int = field(compare=False)
    """Which of the record's four words the column takes."""
    dtype: type = np.float32
    default: float = 0.0
    """The value of a particle that is given none, such as one that a source makes."""


_VECTOR, _LAST_WORD = slice(0, 3), 3
_REMOVED = 2**31 - 1  # marks a removed particle: no particle has this id, and as a radius it is a NaN

ID = Column("id", "", "velocity", _LAST_WORD, np.uint32)
"""A particle's place in the order of creation, among those that are live. Its row changes at every sort."""
VELOCITY = Column("velocity", "m/s", "velocity", _VECTOR)
RADIUS = Column("radius", "m", "position", _LAST_WORD)
DENSITY = Column("density", "kg/m3", "position", _LAST_WORD)
"""A fluid's particles have one size, so this takes the radius's place."""
SPIN = Column("spin", "rad/s", "spin", _VECTOR)
INVERSE_MASS = Column("inverse_mass", "1/kg", "spin", _LAST_WORD)
"""The inverse mass is 0 for a frozen particle."""
TEMPERATURE = Column("temperature", "K", "values", 0, default=293.15)
MOST_VALUES = 3
SOLID_FRACTION = Column("solid_fraction", "", "surroundings", 0)
"""The solid fraction around a particle. A scene has it if its user's code reads it."""

EXTRA_COLUMNS: list[Column] = [TEMPERATURE]
"""The columns that `Spheres` may be given. A scene has `TEMPERATURE` if it has heat, and any other if it is given."""

ID_RECORD = 1
"""Every solver lists `ID` first, so its record follows that of the position."""


VALUE_PREFIX = "value_"


def value_column(name: str, number: int = 0) -> Column:
    """The column of a user's value. Its name has a prefix, so that no key of a snapshot or of a state is the same."""
    return Column(VALUE_PREFIX + name, "", TEMPERATURE.record, 1 + number)


def records_for(columns: Sequence[Column]) -> list[str]:
    return list(dict.fromkeys(["position", *(column.record for column in columns)]))


_AT_RECORD = "(size_t)record * records.shape[1] + unsigned(row)"


@wp.func_native(LOAD_RECORD.format(_AT_RECORD))
def load_record(records: wp.array2d[Record], record: int, row: int) -> Record: ...


@wp.func_native(STORE_RECORD.format(_AT_RECORD))
def store_record(records: wp.array2d[Record], record: int, row: int, value: Record) -> None: ...


@wp.func
def copy_records(source: Particles, source_row: int, target: Particles, target_row: int, first: int = 0) -> None:
    """Copy a particle's records, from record number `first` on."""
    for record in range(first, source.records.shape[0]):
        store_record(target.records, record, target_row, load_record(source.records, record, source_row))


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
def numbers_in(record: Record) -> wp.vec4:
    numbers = wp.vec4()
    for word in range(4):
        numbers[word] = wp.cast(record[word], wp.float32)
    return numbers


@wp.func
def record_of(numbers: wp.vec4) -> Record:
    record = Record()
    for word in range(4):
        record[word] = wp.cast(numbers[word], wp.uint32)
    return record


@wp.func
def solid_fraction_in(particles: Particles, row: int) -> float:
    if particles.surroundings.shape[0] == 0:
        return 0.0
    return wp.cast(load(particles.surroundings, row)[0], wp.float32)


@wp.func
def is_frozen(particles: Particles, row: int) -> bool:
    if particles.spin.shape[0] == 0:
        return False
    return inverse_mass_of(load(particles.spin, row)) == 0.0


@wp.func
def _with_last_word(record: Record, word: wp.uint32) -> Record:
    return Record(record[0], record[1], record[2], word)


@wp.func
def set_id(particles: Particles, row: int, particle: int) -> None:
    store(particles.velocity, row, _with_last_word(load(particles.velocity, row), wp.uint32(particle)))


@wp.func
def mark_removed(particles: Particles, row: int) -> None:
    store(particles.position, row, _with_last_word(load(particles.position, row), wp.uint32(_REMOVED)))
    set_id(particles, row, _REMOVED)


@wp.func
def is_removed(position: Record) -> bool:
    return position[3] == wp.uint32(_REMOVED)
