"""Shares the damping among primitive walls that push a sphere the same way, so that it rebounds as from one.

Such walls meet in a *fold*, as the two sides of a shallow trough do. The rule is that of `data/damping_groups.py`, but
a scene has few primitive walls, so each contact finds the others by itself.
"""

import functools

import warp as wp

from warp_examples.core import split
from warp_examples.dem.data.model import Model
from warp_examples.dem.laws.law import Contact
from warp_examples.dem.scene.primitives import PARALLEL
from warp_examples.dem.walls.joints import is_hidden
from warp_examples.dem.walls.primitives import Nearest, facet_count, geometry_of, repeats_earlier_wall
from warp_examples.dem.walls.solids import ON_FACE, has_facet
from warp_examples.particles.records import Record


@functools.cache
def make_share_in_fold(is_hertzian: bool, has_solids: bool) -> wp.Function:
    """Build `share_in_fold`, which gives the share of its damping that a sphere's contact with a facet keeps."""
    nearest_on_facet = geometry_of(has_solids=has_solids).nearest_on_facet

    @wp.func
    def amplitude_of(overlap: float, radius: float) -> float:
        depth = overlap / radius
        if wp.static(is_hertzian):
            return depth * wp.sqrt(wp.sqrt(depth))
        else:
            return depth

    @wp.func
    def share_in_fold(
        model: Model, k: int, wall: int, touched: Nearest, position: Record, anchor: Record, contact: Contact
    ) -> float:
        radius = contact.first_radius
        others_squared = float(0.0)
        others_sum = wp.vec3()
        for index in range(model.relations.folding.shape[0]):
            other = model.relations.folding[index]
            if wp.static(has_solids):  # A face of a box or a cylinder is square to the wall's other contacts.
                if other == wall and touched.place == ON_FACE and model.poses[k, wall].slant.high.x == 0.0:
                    continue
            for facet in range(wp.where(wp.static(has_solids), facet_count(model.poses, other), 1)):
                if (other == wall and facet == touched.facet) or model.poses[k, other].removed == 1:
                    continue
                if wp.static(has_solids):
                    if not has_facet(model.poses[k, other].facets, facet):
                        continue
                nearest = nearest_on_facet(model.common.space, model.poses, k, other, facet, position, anchor)
                overlap = split.taken_from(radius, nearest.distance)
                if overlap > 0.0 and wp.dot(nearest.normal, contact.normal) > PARALLEL:
                    if wp.static(has_solids):
                        if is_hidden(model, k, other, nearest, position, anchor, radius):
                            continue
                    if not repeats_earlier_wall(model, k, other, nearest.point, radius):
                        amplitude = amplitude_of(overlap, radius)
                        others_squared += amplitude * amplitude
                        others_sum += amplitude * nearest.normal
        if others_squared == 0.0 or contact.overlap <= 0.0:
            return 1.0
        own = amplitude_of(contact.overlap, radius)
        heading = wp.normalize(others_sum + own * contact.normal)
        along = wp.sqrt(others_squared + own * own) * wp.dot(contact.normal, heading)
        return wp.where(along > own, own / along, 1.0)

    return share_in_fold
