"""Reading the particles as plain device arrays, and writing a program's edits back."""

from typing import Any

import numpy as np
import warp as wp

from warp_examples.core.descriptions import RefusedAssignmentError
from warp_examples.core.launching import words_of
from warp_examples.core.turns import using
from warp_examples.dem.data.observations import load_observed
from warp_examples.dem.engine.deep_overlaps import too_deep_overlap
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.scene.spheres import Spheres
from warp_examples.errors import InputError
from warp_examples.particles.columns import Particles, id_of, is_frozen, radius_of
from warp_examples.particles.records import Record, load, pack, store, vector_of
from warp_examples.particles.space import Space, fixed_position, is_in_range
from warp_examples.particles.store import Common, cell_velocity_at, shown_position

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_NO_ROW = 2**31 - 1
_MOTIONS = ("position", "velocity", "spin")
_READ_ONLY_DTYPES = {"radius": wp.float32, "mass": wp.float32, "id": wp.int64, "type": wp.int32}


@wp.struct
class Motions:
    """The particles' motion, indexed by id."""

    position: wp.array[wp.vec3]  # [m]
    velocity: wp.array[wp.vec3]  # [m/s]
    spin: wp.array[wp.vec3]  # [rad/s]


@wp.kernel
def gather_motions(common: Common, particles: Particles, spare: Particles, motions: Motions) -> None:
    particle = wp.tid()
    observed = load_observed(spare, particle)
    at = shown_position(common, load(particles.position, observed.row), load(common.anchor, observed.row))
    motions.position[particle] = wp.vec3(at)
    motions.velocity[particle] = observed.velocity + cell_velocity_at(common, at)
    motions.spin[particle] = observed.spin


@wp.kernel
def find_unusable(space: Space, edited: Motions, first: wp.array[wp.int32]) -> None:
    particle = wp.tid()
    is_finite = wp.isfinite(edited.velocity[particle]) and wp.isfinite(edited.spin[particle])
    if not is_finite or not is_in_range(space, edited.position[particle]):
        wp.atomic_min(first, 0, particle)


@wp.kernel
def write_positions(common: Common, particles: Particles, given: Motions, edited: Motions) -> None:
    """Store the edited components only, so that the others keep the bits that float32 cannot hold."""
    row = wp.tid()
    particle = int(id_of(load(particles.velocity, row)))
    position = load(particles.position, row)
    anchor = load(common.anchor, row)
    new_position, new_anchor = fixed_position(common.space, wp.vec3d(edited.position[particle]), radius_of(position))
    for axis in range(3):
        if edited.position[particle][axis] != given.position[particle][axis]:
            position[axis] = new_position[axis]
            anchor[axis] = new_anchor[axis]
    store(particles.position, row, position)
    store(common.anchor, row, anchor)


@wp.func
def _shift(records: wp.array[Record], row: int, given: wp.vec3, edited: wp.vec3, observed: wp.vec3) -> None:
    """Store the edited components of a velocity or a spin, keeping its half-step lag behind the measured value."""
    record = load(records, row)
    stored = vector_of(record)
    for axis in range(3):
        if edited[axis] != given[axis]:
            stored[axis] = edited[axis] + (stored[axis] - observed[axis])
    store(records, row, pack(stored, record[3]))


@wp.kernel
def write_velocities(common: Common, particles: Particles, spare: Particles, given: Motions, edited: Motions) -> None:
    particle = wp.tid()
    observed = load_observed(spare, particle)
    row = observed.row
    if not is_frozen(particles, row):
        shown = observed.velocity + cell_velocity_at(common, wp.vec3d(given.position[particle]))
        _shift(particles.velocity, row, given.velocity[particle], edited.velocity[particle], shown)
        if particles.spin.shape[0] > 0:
            _shift(particles.spin, row, given.spin[particle], edited.spin[particle], observed.spin)


@wp.kernel
def note_edited_motions(given: Motions, edited: Motions, flags: wp.array[wp.int32]) -> None:
    """Set a flag for each edited array, in the order of `_MOTIONS`. A NaN counts as an edit."""
    particle = wp.tid()
    for axis in range(3):
        if edited.position[particle][axis] != given.position[particle][axis]:
            flags[0] = 1
        if edited.velocity[particle][axis] != given.velocity[particle][axis]:
            flags[1] = 1
        if edited.spin[particle][axis] != given.spin[particle][axis]:
            flags[2] = 1


@wp.kernel
def note_edited_words(
    given: wp.array[wp.int32], edited: wp.array[wp.int32], flags: wp.array[wp.int32], place: int
) -> None:
    if edited[wp.tid()] != given[wp.tid()]:
        flags[place] = 1


def _motions(count: int, device: wp.Device) -> Motions:
    motions = Motions()
    motions.position, motions.velocity, motions.spin = (wp.empty(count, wp.vec3, device=device) for _ in range(3))
    return motions


class Arrays:
    """Warp arrays on the solver's device, with the rows of a snapshot. They are read again after every step.

    velocity = wp.to_torch(solver.arrays.velocity)
    velocity[:, 2] += 1.0
    solver.arrays.write_back()
    """

    __slots__ = ("_edit_flags", "_edited", "_engine", "_given", "_read_at", "_read_only")

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._read_at: tuple[int, ...] | None = None
        self._given = self._edited = Motions()
        self._edit_flags = wp.zeros(len(_MOTIONS) + len(_READ_ONLY_DTYPES), wp.int32, device=engine.device)
        self._read_only: dict[str, tuple[wp.array, wp.array]] = {}
        """By name, each read-only array: the original, and the user's copy."""

    def __setattr__(self, name: str, value: Any) -> None:
        # Python assigns an array to itself after `arrays.velocity += change` has changed it in place.
        if name in self.__slots__:
            super().__setattr__(name, value)
        elif name not in _MOTIONS or value is not getattr(self, name):
            raise RefusedAssignmentError(
                f"solver.arrays.{name} cannot be replaced. Change position, velocity or spin in place, "
                "as with solver.arrays.velocity.assign(values), and then call solver.arrays.write_back()."
            )

    def _read(self) -> Motions:
        engine, particles = self._engine, self._engine.particles
        if self._read_at == engine.unattended.moment:
            return self._edited
        count = engine.recount()
        if self._read_at is None or count != len(self._given.position):
            self._given, self._edited = _motions(count, engine.device), _motions(count, engine.device)
        if engine.insertion:
            self._read_only.clear()
        with using(engine.device):
            engine.launch_observe()
            for motions in (self._given, self._edited):
                wp.launch(gather_motions, count, [particles.on_device, particles.current, particles.spare, motions])
        engine.check(wait=True)
        self._read_at = engine.unattended.moment
        return self._edited

    def _read_only_array(self, name: str) -> wp.array:
        self._read()
        if name not in self._read_only:
            values = self._engine.attributes.download(wp.array.numpy)[name]
            given = wp.array(np.array(values), dtype=_READ_ONLY_DTYPES[name], device=self._engine.device)
            self._read_only[name] = given, wp.clone(given)
        return self._read_only[name][1]

    @property
    def position(self) -> wp.array:
        """[m]"""
        return self._read().position

    @property
    def velocity(self) -> wp.array:
        """[m/s]"""
        return self._read().velocity

    @property
    def spin(self) -> wp.array:
        """[rad/s]"""
        return self._read().spin

    @property
    def radius(self) -> wp.array:
        """[m]. The radius, mass, id and type are only for reading."""
        return self._read_only_array("radius")

    @property
    def mass(self) -> wp.array:
        """[kg]"""
        return self._read_only_array("mass")

    @property
    def id(self) -> wp.array:
        return self._read_only_array("id")

    @property
    def type(self) -> wp.array:
        return self._read_only_array("type")

    def write_back(self) -> None:
        """Give the solver the changes to `position`, `velocity` and `spin`. Contacts keep their history."""
        if self._read_at != self._engine.unattended.moment:
            raise InputError("these arrays were not read since the last step; take them from solver.arrays again")
        with using(self._engine.device):
            try:
                self._write_edits()
            except InputError as error:
                for given, edited in self._pairs.values():
                    wp.copy(edited, given)
                raise InputError(f"{error}. Nothing was written back, and the arrays are as they were read.") from None
            for name in _MOTIONS:
                wp.copy(getattr(self._given, name), getattr(self._edited, name))

    @property
    def _pairs(self) -> dict[str, tuple[wp.array, wp.array]]:
        """By name, every array that has been read: the original, and the user's copy."""
        return {name: (getattr(self._given, name), getattr(self._edited, name)) for name in _MOTIONS} | self._read_only

    def _write_edits(self) -> None:
        engine, particles, edited = self._engine, self._engine.particles, self._edited_names()
        if engine.bodies.is_used:
            raise InputError("the arrays of a scene with clumps are only for reading; move its particles with a force")
        if refused := [name for name in edited if name in self._read_only]:
            raise InputError(f"solver.arrays.{refused[0]} is only for reading; for other particles, make a new solver")
        if "spin" in edited and particles.current.spin is None:
            raise InputError("particles have no spin under this scene's law; to turn them, use hertz or hooke")
        first_unusable = wp.full(1, _NO_ROW, dtype=wp.int32)
        wp.launch(find_unusable, particles.count, [particles.space, self._edited, first_unusable])
        if (row := int(first_unusable.numpy()[0])) != _NO_ROW:
            raise InputError(f"row {row} of the arrays holds a NaN, an infinity, or a position millions of radii away")
        if "position" not in edited:
            engine.launch_observe()
        elif engine.bonds or engine.cell:
            raise InputError("in a scene with bonds or a deforming cell, only velocity and spin can be changed")
        else:
            self._write_positions()
        engine.check(wait=True)
        copies = [particles.current, particles.spare]
        wp.launch(write_velocities, particles.count, [particles.on_device, *copies, self._given, self._edited])
        engine.rebuild()  # The list's skin depends on the particles' speeds.

    def _write_positions(self) -> None:
        """Move the particles and measure them there. If any then overlaps too deeply, put them all back."""
        engine, particles = self._engine, self._engine.particles
        with engine.trying_positions():
            changes = [particles.on_device, particles.current, self._given, self._edited]
            wp.launch(write_positions, particles.count, changes)
            engine.rebuild()
            engine.launch_observe()
            if overlap := too_deep_overlap(engine, self._edited_spheres):
                raise InputError(f"in the arrays, {overlap}")

    def _edited_spheres(self) -> Spheres:
        rows = self._engine.attributes.download(wp.array.numpy)
        position = self._edited.position.numpy()
        return Spheres(position, rows["radius"], mass=rows["mass"], frozen=rows["frozen"], locate="row {}".format)

    def _edited_names(self) -> list[str]:
        """Return the names of the arrays that the user has changed."""
        device, flags = self._engine.device, self._edit_flags
        wp.synchronize_device(device)  # Another library may have written them on a stream of its own.
        flags.zero_()
        wp.launch(note_edited_motions, len(self._given.position), [self._given, self._edited, flags], device=device)
        for place, pair in enumerate(self._read_only.values(), len(_MOTIONS)):
            if pair[0].size:
                given, edited = map(words_of, pair)
                wp.launch(note_edited_words, len(given), [given, edited, flags, place], device=device)
        return [name for name, differs in zip(self._pairs, flags.numpy(), strict=False) if differs]


def require_write_back(arrays: Arrays) -> None:
    """Raise if a step or a save would drop the user's edits. This waits for the device if the arrays were read."""
    engine = arrays._engine
    if arrays._read_at is None or engine.device.is_capturing:
        return
    if arrays._read_at == engine.unattended.moment and (edited := arrays._edited_names()):
        raise InputError(
            f"solver.arrays.{edited[0]} was changed, and a step or a save would drop that. "
            "Call solver.arrays.write_back() first; or to compute with the array, copy it first. Nothing was done."
        )
