"""Which side of an open box, cone or cylinder a source fills, on the device. `vessels.py` decides that for each."""

import warp as wp

from warp_examples.core import split
from warp_examples.dem.data.poses import Pose, in_own_frame
from warp_examples.dem.scene.solids import FAR_SIDE, SIDE, VESSEL
from warp_examples.dem.walls.solids import BOX, MOST_FACETS, gap_to_solid, has_facet
from warp_examples.particles.space import Space, image_near

EITHER_SIDE, INSIDE, OUTSIDE = range(3)


@wp.func
def is_on_own_side(
    space: Space, poses: wp.array2d[Pose], sides: wp.array2d[wp.int32], source: int, point: wp.vec3d
) -> bool:
    """Whether a source may fill this point [m]. It fills its vessels and past their openings, but not beside them."""
    is_in_one, is_beside_one = bool(False), bool(False)
    for wall in range(sides.shape[1]):
        if sides[source, wall] == EITHER_SIDE or poses[0, wall].removed == 1:
            continue
        own = in_own_frame(
            poses, 0, wall, image_near(space, split.vector_from(point - space.datum), poses[0, wall].point)
        )
        is_inside, is_past_opening = bool(True), bool(False)
        for face in range(wp.where(poses[0, wall].shape == BOX, MOST_FACETS, FAR_SIDE)):
            if gap_to_solid(poses, 0, wall, VESSEL, face, own).distance.high < 0.0:
                is_tip = face < SIDE and poses[0, wall].size.high[face & 1] == 0.0
                is_inside = False
                is_past_opening = is_past_opening or not (is_tip or has_facet(poses[0, wall].facets, face))
        if sides[source, wall] == INSIDE:
            is_in_one = is_in_one or is_inside
            is_beside_one = is_beside_one or not (is_inside or is_past_opening)
        elif is_inside:
            return False
    return is_in_one or not is_beside_one
