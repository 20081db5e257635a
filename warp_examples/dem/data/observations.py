"""What a measuring pass records, and how to read it back."""

import warp as wp

from warp_examples.core.threads import atomics
from warp_examples.dem.laws.law import Contact
from warp_examples.particles.columns import Particles
from warp_examples.particles.records import load, pack, store, vector_of

NO_BOND = -1.0


@wp.struct
class ContactRecord:
    first: int  # an id
    second: int  # an id, or `NO_ID` for a wall
    wall: int  # or `NO_ID` for a pair
    overlap: float  # [m]
    normal: wp.vec3  # towards the first particle
    force: wp.vec3  # on the first particle [N]
    bond_load: float  # a bond breaks at 1; or `NO_BOND`


@wp.struct
class Observations:
    """The contacts that a measuring pass records."""

    contacts: wp.array[ContactRecord]  # empty unless they were asked for
    contact_count: wp.array[wp.int32]  # all that were found, even if `contacts` is too short


@wp.func
def note_contact(
    observations: Observations, first: int, second: int, wall: int, contact: Contact, force: wp.vec3, bond_load: float
) -> None:
    if observations.contacts.shape[0] > 0:
        place = atomics.add(observations.contact_count, 0, 1)
        if place < observations.contacts.shape[0]:
            record = ContactRecord(first, second, wall, contact.overlap, contact.normal, force, bond_load)
            observations.contacts[place] = record


@wp.struct
class Observed:
    """One particle, with its velocity level with its position. These are kept by id, in the particles' spare copy."""

    row: int
    velocity: wp.vec3  # [m/s]
    spin: wp.vec3  # [rad/s]
    inverse_mass: float  # [1/kg]
    pairs: float  # its contacts with other particles
    energy: float  # its share of the elastic energy [J]


@wp.func
def store_observed(spare: Particles, particle: int, observed: Observed) -> None:
    """The velocity and the spin go in their own columns, so a snapshot can read those as they are."""
    numbers = wp.vec3(observed.pairs, observed.energy, observed.inverse_mass)
    store(spare.position, particle, pack(numbers, wp.uint32(observed.row)))
    store(spare.velocity, particle, pack(observed.velocity, wp.uint32(particle)))
    if spare.spin.shape[0] > 0:
        store(spare.spin, particle, pack(observed.spin, wp.uint32(0)))


@wp.func
def load_observed(spare: Particles, particle: int) -> Observed:
    record = load(spare.position, particle)
    numbers = vector_of(record)
    observed = Observed()
    observed.row = int(record[3])
    observed.pairs = numbers[0]
    observed.energy = numbers[1]
    observed.inverse_mass = numbers[2]
    observed.velocity = vector_of(load(spare.velocity, particle))
    if spare.spin.shape[0] > 0:
        observed.spin = vector_of(load(spare.spin, particle))
    return observed
