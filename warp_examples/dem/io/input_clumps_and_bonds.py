"""The clumps and the bonds of a particle file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from warp_examples.dem.io.clump_fitting import Placements, fitted, has_these_spheres
from warp_examples.dem.io.reading import steps_in
from warp_examples.dem.laws.bonds import BOND_SPRINGS, HOLDS, REST_GAP, STATUS
from warp_examples.dem.neighbors.saved_history import check_contacts
from warp_examples.dem.scene.clumps.grouping import Grouping
from warp_examples.dem.scene.clumps.shapes import Clump, unit_shape
from warp_examples.dem.scene.spheres import ExistingBonds, Spheres
from warp_examples.dem.scene.walls import MOST_WALLS
from warp_examples.errors import InputError
from warp_examples.files.states import damage_reported
from warp_examples.files.table import ParticleTable
from warp_examples.particles.space import Period, nearest_image


def how_to_ignore(what: str) -> str:
    return f'To read the spheres without {what}, set particles.ignore to "{what}"'


def gather_clumps(table: ParticleTable, periodic: Sequence[Period]) -> np.ndarray | None:
    """Put the rows of each clump next to each other, and its spheres on one side of every periodic face.

    Return the first row of each body, or None if no two spheres share a clump. A negative `clump` marks a loose sphere.
    """
    if "clump" not in table.columns:
        return None
    labels = table.columns["clump"]
    is_loose = (labels < 0) & ~np.isin(labels, table.columns.get("id", ()))
    _, first_with_label, which = np.unique(labels, return_index=True, return_inverse=True)
    body = np.where(is_loose, np.arange(table.count), first_with_label[which])
    table.reorder(np.argsort(body, kind="stable"))
    _, first_rows, sizes = np.unique(np.sort(body), return_index=True, return_counts=True)
    position, first = table.columns["position"], np.repeat(first_rows, sizes)
    offsets = position - position[first]
    table.columns["position"] = position + (nearest_image(offsets, periodic) - offsets)
    return first_rows if len(first_rows) < table.count else None


def _placements(table: ParticleTable, spheres: Spheres, first_rows: np.ndarray, known: Sequence[Clump]) -> Placements:
    if table.state and table.saved_scene.get("clumps"):
        with damage_reported(table.path):
            shapes = [Clump(name, members) for name, members, _is_named in table.saved_scene["clumps"]]
            members = sum(len(shapes[kind].spheres) for kind in table.state["body_kind"])
            saved = Grouping.restored(shapes, table.state) if members == len(table.state["position"]) else None
        if saved and has_these_spheres(saved, spheres.position, spheres.radius, first_rows):
            return Placements(saved.shapes, saved.kind, saved.orientation, saved.radius)
        known = [*known, *shapes]
    return fitted(spheres.position, spheres.radius, first_rows, known)


def as_clumps(table: ParticleTable, spheres: Spheres, first_rows: np.ndarray, known: Sequence[Clump]) -> Grouping:
    """Return the bodies of the table's `spheres`, and set each sphere's mass to its share of its body's."""
    sizes = np.diff(first_rows, append=spheres.count)
    if (is_wrong := spheres.frozen & np.repeat(sizes > 1, sizes)).any():
        raise InputError(f"{table.locate(int(is_wrong.argmax()))}: a clump's sphere cannot be frozen")

    def mean(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.add.reduceat(values, first_rows) / sizes[:, None])

    placed = _placements(table, spheres, first_rows, known)
    mass, spin = np.add.reduceat(spheres.mass, first_rows), mean(spheres.spin)
    if "mass" not in table.columns:  # A density fills the spheres' union, which is less than the spheres together.
        mass /= np.array([unit_shape(shape).volume_ratio for shape in placed.shapes])[placed.kind]
    moving_mass = np.where(spheres.frozen[first_rows], np.inf, mass)
    grouping = Grouping.in_motion(*placed, moving_mass, np.zeros_like(spin), spin)
    velocity = mean(spheres.velocity - np.cross(spheres.spin, grouping.offsets))
    spheres.mass = grouping.for_each_sphere(mass) * grouping.member_values("mass_shares")
    return replace(grouping, velocity=velocity.astype(np.float32))


def _mismatch(table: ParticleTable) -> InputError:
    return InputError(f"{table.path}: its bonds do not match its particles. {how_to_ignore('bonds')}")


def _saved_bonds(table: ParticleTable, state: Mapping[str, np.ndarray]) -> ExistingBonds | None:
    try:
        check_contacts(state, BOND_SPRINGS, table.count, MOST_WALLS)
        bonds = ExistingBonds.in_state(state, steps_in(state, table.saved_scene))
    except (ValueError, KeyError):
        raise _mismatch(table) from None
    if bonds is None:
        return None
    row_now = np.argsort(table.file_rows)
    ends = {name: row_now[bonds.contacts[name]] for name in ("contact_particle", "contact_key")}
    return replace(bonds, contacts={**bonds.contacts, **ends}, broken_each=table.columns["broken_bonds"])


def bonds_in(table: ParticleTable, spheres: Spheres, periodic: Sequence[Period]) -> ExistingBonds | None:
    """Return the file's bonds, if any. Each of our outputs of a run with bonds has the column `broken_bonds`."""
    if "broken_bonds" not in table.columns:
        return None
    if table.state:
        return _saved_bonds(table, table.state)
    # A ParaView file says which spheres are bonded, but not how far each bond is strained, so they start unstrained.
    pairs, broken_each = table.bonded_ids, table.columns["broken_bonds"]
    if pairs is None:
        raise InputError(
            f"{table.path} is from a run with bonds, and does not say which spheres are bonded. "
            f"Start from that run's saved state or its .pvd file. {how_to_ignore('bonds')}"
        )
    if not len(pairs) and not broken_each.any():
        return None
    if not np.isin(pairs, spheres.ids).all():
        raise _mismatch(table)
    order = np.argsort(spheres.ids)
    first, second = order[np.searchsorted(spheres.ids, pairs.T, sorter=order)]
    distance = np.linalg.norm(nearest_image(spheres.position[first] - spheres.position[second], periodic), axis=1)
    records = np.zeros((len(pairs), 3), np.float32)
    records[:, STATUS], records[:, REST_GAP] = HOLDS, distance - spheres.radius[first] - spheres.radius[second]
    contacts = {"contact_particle": first, "contact_key": second, "contact_bond": records}
    return ExistingBonds(contacts, broken_each, int(broken_each.sum() + 1) // 2)
