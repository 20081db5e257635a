"""Particle attributes that steps seldom need, such as labels and types. They are kept by id, so no sort moves them.

*Ids* count the live particles in the order of their creation, from 0. When some leave, the rest are renumbered in the
same order, so ids never run out. The number that users see, and that never changes, is the *label*.

Each MPI rank numbers its own particles and its *ghosts*, the copies of other ranks' particles, in the order of their
*serials*. A serial has 64 bits and never changes, so every rank sees a pair in the same order.
"""

import numpy as np
import warp as wp

from warp_examples.core import launching
from warp_examples.core.simulation import Reader
from warp_examples.dem.data.checkpoint import Checkpoint
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.errors import InputError
from warp_examples.particles.columns import Particles, id_of
from warp_examples.particles.records import load
from warp_examples.particles.store import Common, ParticleStore, enlarged

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})


@wp.struct
class Attributes:
    label: wp.int64
    radius: wp.float64  # [m]
    mass: wp.float64  # [kg]
    type: int
    material: wp.uint8
    frozen: wp.uint8
    is_ghost: wp.uint8
    broken_bonds: wp.uint8  # saturates at 255


@wp.func_native("""
#ifdef __CUDA_ARCH__
    // There is no atomic for one byte. This one is the last of the struct's four bytes, so it tops a 32-bit word.
    unsigned* word = (unsigned*)&by_id.data[particle].material;
    unsigned expected, found = *word;
    do {
        expected = found;
        if (expected >> 24 == 255)
            return;
        found = atomicCAS(word, expected, expected + (1u << 24));
    } while (found != expected);
#else
    by_id.data[particle].broken_bonds += by_id.data[particle].broken_bonds < 255;
#endif
""")
def count_broken_bond(by_id: wp.array[Attributes], particle: int) -> None: ...


@wp.kernel
def copy_materials(
    common: Common, particles: Particles, by_id: wp.array[Attributes], materials: wp.array[wp.uint8]
) -> None:
    row = wp.tid()
    if row < common.live[0]:
        materials[row] = by_id[int(id_of(load(particles.velocity, row)))].material


@wp.kernel
def copy_ghost_marks(common: Common, particles: Particles, by_id: wp.array[Attributes]) -> None:
    row = wp.tid()
    if row < common.live[0]:
        common.ghosts[row] = by_id[int(id_of(load(particles.velocity, row)))].is_ghost


def _scene_columns(scene: ResolvedScene, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """The fields of `Attributes` for the scene's own particles."""
    given = scene.particles
    assert given is not None
    columns = {"label": given.ids, "type": given.types, "material": scene.particle_materials}
    columns |= {name: getattr(given, name) for name in ("radius", "mass", "frozen")}
    if scene.bonds:
        columns["broken_bonds"] = checkpoint.array("broken_bonds", np.zeros(given.count, np.uint8), is_optional=True)
    return {name: np.broadcast_to(values, given.count) for name, values in columns.items()}


def _saved_catches(scene: ResolvedScene, checkpoint: Checkpoint, labels: np.ndarray) -> np.ndarray:
    """`caught_by` for the particles with these labels. A state lists the label and the sink of each caught particle."""
    caught_by = np.zeros(len(labels), np.int32)
    listed_count = np.size(checkpoint.arrays.get("sink_claims", ())) // 2
    caught, sinks = checkpoint.array("sink_claims", np.zeros((listed_count, 2), np.int64), is_optional=True).T
    if ((sinks < 1) | (sinks > len(scene.sinks))).any():
        raise InputError("the saved state is damaged: sink_claims names a sink that its scene does not have")
    if listed_count:
        _, own, listed = np.intersect1d(labels, caught, return_indices=True)
        caught_by[own] = sinks[listed]
    return caught_by


def _is_on_device(scene: ResolvedScene, on_ranks: bool) -> bool:
    is_mixed = len(scene.kinds.materials) > 1
    reads_ids = any(function.may_read_ids for function in scene.user_functions)
    return scene.count_changes or is_mixed or scene.bonds is not None or reads_ids or on_ranks


class ParticleAttributes:
    """In one process, the attributes are on the device only if a scene's kernels need them."""

    def __init__(self, scene: ResolvedScene, checkpoint: Checkpoint, particles: ParticleStore) -> None:
        self._scene, self._checkpoint, self._particles = scene, checkpoint, particles
        self._is_mixed = len(scene.kinds.materials) > 1
        self._is_on_device = _is_on_device(scene, particles.has_ghosts)
        self.by_id = wp.empty(0, Attributes, device=particles.device)
        self.serials = wp.empty(0, wp.int64, device=particles.device)
        """By id, and so in ascending order. It is empty in one process."""
        self.caught_by = wp.empty(0, wp.int32, device=particles.device)
        """By id, in a scene with sinks: the number, from 1, of the sink that has caught the particle, or 0."""
        self.materials = wp.empty(0, wp.uint8, device=particles.device)
        """By row. It is empty if all particles are of one material."""
        self._one_material = wp.array(scene.kinds.materials[:1], dtype=wp.uint8, device=particles.device)
        self.follow_capacity()

    def upload(self, chosen: np.ndarray | slice = slice(None)) -> None:
        """Upload the attributes of the scene's own particles, or of the `chosen` ones."""
        if not len(self.by_id):
            return
        columns = {name: values[chosen] for name, values in _scene_columns(self._scene, self._checkpoint).items()}
        by_id: np.ndarray = np.zeros(len(columns["label"]), Attributes.numpy_dtype())  # type: ignore[attr-defined]
        for name, values in columns.items():
            by_id[name] = values
        if len(by_id):
            self.by_id[: len(by_id)].assign(by_id)
            if self._scene.sinks:
                self.caught_by[: len(by_id)].assign(_saved_catches(self._scene, self._checkpoint, by_id["label"]))

    @staticmethod
    def footprint(scene: ResolvedScene, capacity: int, on_ranks: bool) -> int:
        each = wp.types.type_size_in_bytes(Attributes) + 1 if _is_on_device(scene, on_ranks) else 0
        serial_and_mark = 8 + 1 if on_ranks else 0
        sink_number = (8 if on_ranks else 4) if scene.sinks else 0  # a migration needs a second copy
        return capacity * (each + serial_and_mark + sink_number)

    def follow_capacity(self) -> None:
        """Grow the arrays to the particle store's capacity."""
        if self._is_on_device:
            self.by_id = enlarged(self.by_id, self._particles.capacity)
        if self._particles.has_ghosts:
            self.serials = enlarged(self.serials, self._particles.capacity)
        if self._scene.sinks and (kept := len(self.caught_by)) < self._particles.capacity:
            self.caught_by = enlarged(self.caught_by, self._particles.capacity)
            self.caught_by[kept:].zero_()
        if self._is_mixed:
            self.materials = enlarged(self.materials, self._particles.capacity)

    @property
    def materials_to_draw(self) -> wp.array:
        """The material of each row, or a single material for all."""
        return self.materials if self._is_mixed else self._one_material

    def launch_after_sort(self) -> None:
        particles = self._particles
        inputs = [particles.on_device, particles.current, self.by_id]
        launching.launch(copy_materials, len(self.materials), [*inputs, self.materials])
        launching.launch(copy_ghost_marks, len(self.serials), inputs)

    def serial_of(self, particle: int) -> int:
        """The serial of an id. That is the particle's index in the scene, if none has entered or left."""
        return int(self.serials[particle : particle + 1].numpy()[0]) if particle < len(self.serials) else particle

    def name_of(self, particle: int) -> str:
        """How a message names a particle. If the count changes, ids change too, so the label is used."""
        if self._scene.count_changes and particle < len(self.by_id):
            return f"the particle with id {self.by_id[particle : particle + 1].numpy()['label'][0]}"
        return f"particle {self.serial_of(particle)}"

    def download_ghost_marks(self, read: Reader) -> np.ndarray:
        return self._particles.read_live(self.by_id, read)["is_ghost"].astype(bool)

    def download_catches(self) -> np.ndarray:
        """The label and the sink of each caught particle, ghosts aside."""
        by_id, caught_by = (self._particles.read_live(part, wp.array.numpy) for part in (self.by_id, self.caught_by))
        chosen = (caught_by != 0) & (by_id["is_ghost"] == 0)
        return np.column_stack([by_id["label"][chosen], caught_by[chosen]])

    def download(self, read: Reader) -> dict[str, np.ndarray]:
        """The attributes, as arrays for a snapshot."""
        if self._is_on_device:
            by_id = self._particles.read_live(self.by_id, read)
            columns = {name: by_id[name].copy() for name in by_id.dtype.names or ()}
        else:
            columns = _scene_columns(self._scene, self._checkpoint)
        rows = {name: columns[name] for name in ("radius", "mass", "type")}
        rows |= {"frozen": columns["frozen"].astype(bool), "id": columns["label"]}
        if self._scene.materials:
            rows["material"] = columns["material"].astype(np.int32)
        if self._scene.bonds:
            rows["broken_bonds"] = columns["broken_bonds"]
        return rows
