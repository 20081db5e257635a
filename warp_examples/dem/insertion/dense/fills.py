"""What the dense fills of one step make, and how their spheres become particles.

Under MPI, rank 0 packs the whole sample. The ranks then take its spheres in turn, as they do for any source.

A fill that cannot be made is refused at the start. Later, that would end a run, so it adds what it can and warns.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import warp as wp

from warp_examples.dem.data.checkpoint import Checkpoint
from warp_examples.dem.insertion.dense import packing
from warp_examples.dem.insertion.dense.soft_spheres import FREE, OCCUPIED, NoPlaceError, SoftSpheres
from warp_examples.dem.insertion.placement import Placement, count_in, create_particle
from warp_examples.dem.scene.motion import step_at
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.size_bins import counts_for_mass, warn_if_too_few
from warp_examples.dem.scene.spheres import sphere_mass
from warp_examples.domain.ranks import Ranks
from warp_examples.errors import InputError
from warp_examples.particles.records import Record
from warp_examples.particles.space import from_fixed, nearest_image, to_fixed
from warp_examples.particles.store import ParticleStore

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_POINTS_ALONG_A_SPHERE, _FEWEST_POINTS, _MOST_POINTS = 3, 64, 160  # along each axis, to survey a region's free space
_LOOSER = 0.99  # A late fill that is too dense is tried again at this share of the densest that it reached.


class Packed(NamedTuple):
    counts: np.ndarray  # by size bin of the scene
    # By sphere, in the order of their size bins.
    positions: np.ndarray
    anchors: np.ndarray


@wp.kernel
def begin_creating(placing: Placement) -> None:
    placing.state.next_id[0] = placing.common.live[0]


@wp.kernel
def create_packed(placing: Placement, size_bins: wp.array[wp.int32], firsts: wp.array[wp.int32]) -> None:
    sphere = wp.tid()
    ordinal = wp.int64(sphere - firsts[size_bins[sphere]])
    size_bin = placing.state.size_bins[size_bins[sphere]]
    create_particle(placing, size_bin, ordinal, sphere, wp.quat_identity(), sphere, wp.int64(0))


@wp.kernel
def end_creating(placing: Placement, counts: wp.array[wp.int32]) -> None:
    earlier = wp.int64(0)
    for size_bin in range(counts.shape[0]):
        count_in(placing, earlier, counts[size_bin], 1)
        earlier += wp.int64(counts[size_bin])
        placing.state.made[size_bin] += wp.int64(counts[size_bin])


def _refuse_or_warn(step: int, problem: str, outcome: str = "") -> None:
    if step == 0:
        raise InputError(problem)
    warnings.warn(problem + outcome, stacklevel=2)


class DenseFills:
    """The scene's dense fills that are still to come. The host stops the run at each, since packing is its own loop."""

    def __init__(self, scene: ResolvedScene, checkpoint: Checkpoint, placing: Placement, ranks: Ranks) -> None:
        self._scene, self._placing, self._ranks = scene, placing, ranks
        self.due: dict[int, list[int]] = {}
        """The numbers of the sources that start at each step. One that was interrupted is still due after a save."""
        made = checkpoint.array("source_made", np.zeros(len(scene.size_bins), np.int64))
        for number, source in enumerate(scene.sources):
            step = step_at(source.start, scene.dt)
            has_begun = any(made[index] for index, size_bin in enumerate(scene.size_bins) if size_bin.source == number)
            if source.solid_fraction and step >= checkpoint.steps and not has_begun:
                self.due.setdefault(step, []).append(number)
        self._packed: Packed | None = None

    @property
    def waiting(self) -> int:
        """The number of spheres that are packed, and are not yet particles."""
        return len(self._packed.positions) if self._packed else 0

    def pack(self, step: int, particles: ParticleStore) -> None:
        """Pack the fills of this step, for `launch_create`. The walls must be placed, and the particles sorted."""
        sources = self.due[step]
        older = self._ranks.gather(self._older_particles(sources, particles))
        packed = self._pack(step, np.concatenate(older), particles.thread_limit) if older else None
        self._packed = self._ranks.bcast(packed)
        del self.due[step]

    def _older_particles(self, sources: Sequence[int], particles: ParticleStore) -> np.ndarray:
        """Return the position and the anchor of each of this rank's particles that is near the sources' regions."""
        positions = particles.read_live(particles.current.position, wp.array.numpy)
        anchors = particles.read_live(particles.on_device.anchor, wp.array.numpy)
        points, is_near = from_fixed(particles.space, positions[:, :3], anchors[:, :3]), np.zeros(len(positions), bool)
        for low, high in (self._scene.sources[number].region.bounds for number in sources):
            beyond = np.abs(nearest_image(points - (low + high) / 2, self._scene.periodic)) - (high - low) / 2
            is_near |= beyond.max(axis=1) < 2 * self._scene.largest_radius
        if particles.has_ghosts:
            is_near &= particles.read_live(particles.on_device.ghosts, wp.array.numpy) == 0
        positions, anchors = positions[is_near], positions[is_near].copy()
        anchors[:, :3] = to_fixed(particles.space, points[is_near])[1]
        return np.stack([positions, anchors], axis=1)

    def _counts(self, step: int, spheres: SoftSpheres, has_older: bool) -> tuple[np.ndarray, list[float]]:
        """Return how many spheres each size bin makes, and for each source the share of its room that is taken."""
        scene, sources = self._scene, self.due[step]
        counts, taken = np.zeros(len(scene.size_bins), np.int32), []
        for number in sources:
            source = scene.sources[number]
            own = [index for index, size_bin in enumerate(scene.size_bins) if size_bin.source == number]
            size_bins, room, occupied = [scene.size_bins[index] for index in own], 1.0, 0.0
            if scene.walls or has_older:
                points = int(_POINTS_ALONG_A_SPHERE * np.cbrt(sum(size_bin.count for size_bin in size_bins)))
                shares = spheres.survey(own[0], source.region.half_size, min(max(points, _FEWEST_POINTS), _MOST_POINTS))
                room, occupied = shares[FREE] + shares[OCCUPIED], shares[OCCUPIED]
            # The older particles count towards the sum of the fractions that are asked of this region.
            solid = max(0.0, room - occupied / self._asked_of_region(number, sources)) * (source.solid_fraction or 0.0)
            density = size_bins[0].mass / float(sphere_mass(size_bins[0].radius, 1.0))
            counts[own] = counts_for_mass(solid * source.region.volume * density, size_bins)
            taken.append(occupied / room if room else 1.0)
            if not counts[own].any():
                why = f"older particles already take {taken[-1]:.3f} of" if occupied else "walls leave no room in"
                _refuse_or_warn(
                    step,
                    f"[[source]] {scene.source_names[number]!r}: {why} its {source.region_key}, so "
                    f"solid_fraction = {source.solid_fraction:g} adds no sphere",
                )
            counted = [replace(scene.size_bins[index], count=int(counts[index])) for index in own]
            warn_if_too_few(scene.source_names[number], source, counted)
        return counts, taken

    def _asked_of_region(self, number: int, sources: Sequence[int]) -> float:
        """Return the sum of the solid fractions of those sources that have the same region as this one."""
        own, others = self._scene.sources[number], (self._scene.sources[other] for other in sources)
        alike = [
            other
            for other in others
            if (other.box, other.cylinder, other.room_at) == (own.box, own.cylinder, own.room_at)
        ]
        return sum(other.solid_fraction or 0.0 for other in alike)

    def _pack(self, step: int, older: np.ndarray, thread_limit: int) -> Packed | None:
        scene, spheres = self._scene, SoftSpheres(self._placing, older[:, 0], older[:, 1], thread_limit)
        asked, taken = self._counts(step, spheres, bool(len(older)))
        counts, share_tried = asked, 1.0
        while counts.any():
            radii = np.concatenate(
                [size.radii_of_first(count) for size, count in zip(scene.size_bins, counts, strict=True)]
            )
            order = np.argsort(-radii, kind="stable")
            spheres.allocate(radii[order], np.repeat(np.arange(len(counts)), counts)[order])
            try:
                share = packing.pack(spheres)
            except NoPlaceError as error:
                problem = f"[[source]] {scene.source_names[error.source]!r}: {error}"
                _refuse_or_warn(step, problem, ". Nothing is filled at this step.")
                break
            if share == 1:
                positions, anchors = (values[np.argsort(order)] for values in spheres.download())
                return Packed(counts, positions, anchors)
            if share_tried == 1:
                _refuse_or_warn(step, self._too_dense(self.due[step], taken, share), " The run goes on with less.")
            share_tried *= share * _LOOSER
            counts = np.rint(share_tried * asked).astype(np.int32)
            spheres = SoftSpheres(self._placing, older[:, 0], older[:, 1], thread_limit)
        return None

    def _too_dense(self, sources: Sequence[int], taken: Sequence[float], share: float) -> str:
        """Describe a sample that has room for only this share of its new spheres' volume."""
        asked, occupied = max(zip((self._asked_of_region(number, sources) for number in sources), taken, strict=True))
        names = " and ".join(repr(self._scene.source_names[number]) for number in sources)
        reached = occupied + share * (asked - occupied)
        return (
            f"[[source]] {names}: a solid_fraction of {asked:g}{' in all' if len(sources) > 1 else ''} cannot be "
            f"reached without overlaps. The densest that was reached is {np.floor(1000 * reached) / 1000:.3f}; ask for "
            "a little less. A wider range of sizes packs more densely, and so does a region more spheres across."
        )

    def launch_create(self) -> None:
        """Turn any packed spheres into particles. There must be rows for them, and a sort must follow."""
        packed, placing, self._packed = self._packed, self._placing, None
        if packed is None:
            return
        proposals = placing.positions, placing.anchors
        placing.positions, placing.anchors = (
            wp.array(rows, dtype=Record) for rows in (packed.positions, packed.anchors)
        )
        counts = packed.counts
        by_bin = [
            wp.array(values, dtype=wp.int32)
            for values in (np.repeat(np.arange(len(counts)), counts), counts.cumsum() - counts)
        ]
        wp.launch(begin_creating, 1, [placing])
        wp.launch(create_packed, len(packed.positions), [placing, *by_bin])
        wp.launch(end_creating, 1, [placing, wp.array(counts, dtype=wp.int32)])
        wp.synchronize_device()
        placing.positions, placing.anchors = proposals
