"""The meshes, and the triangles near each particle, as kernels see them. The code that uses these is in `meshes/`."""

import warp as wp

from warp_examples.core import split
from warp_examples.core.intrinsics import make_wide_access
from warp_examples.core.split import SplitMatrix, SplitVector
from warp_examples.dem.data.force_sums import Effect

NOT_NEAR = -1


@wp.struct
class Triangle:
    """A triangle in its body's own frame."""

    corners: SplitMatrix  # as rows, anticlockwise about the normal [m]
    outwards: SplitMatrix  # for the side from each corner to the next, the direction out across it
    normal: SplitVector
    wall: int
    face: int  # its number among the faces of all meshes; see `walls/face_totals.py`


load_triangle, _ = make_wide_access(Triangle)


@wp.struct
class MeshBody:
    """Meshes that move as one, and so share a tree."""

    wall: int  # the first of its walls, whose pose is the body's
    first_triangle: int
    middle: SplitVector  # of its bounding box, in its own frame [m]
    half_size: wp.vec3  # of that box [m]
    arm: float  # no corner is further from any axis that it turns about [m]
    own_arm: float  # the same, for parallel axes through the origin of its own frame [m]
    tree: wp.uint64  # the id of a `wp.Bvh` of its triangles' boxes, relative to `middle`
    # A grid over the box lets most particles skip the tree. Each cell has a *clearance*: no triangle is nearer.
    first_cell: int
    cells: wp.vec3i
    cell_size: float  # [m]


@wp.struct
class Meshes:
    bodies: wp.array[MeshBody]
    triangles: wp.array[Triangle]
    clearances: wp.array[float]  # [m]


@wp.func
def rounding_margin(body: MeshBody) -> float:
    """A bound on float32's rounding error anywhere in the body's box [m]."""
    return 2.0e-6 * wp.length(body.half_size)


@wp.func
def from_middle(body: MeshBody, point: SplitVector) -> wp.vec3:
    """A point of the body's own frame, relative to the middle of its box [m]."""
    return split.rounded_difference(point, body.middle)


@wp.func
def clearance_at(meshes: Meshes, body: MeshBody, point: wp.vec3) -> float:
    """A lower bound on the distance [m] to any triangle, from a point relative to the body's middle."""
    inside = wp.min(wp.max(point, -body.half_size), body.half_size)
    cell = wp.min(wp.vec3i((inside + body.half_size) / body.cell_size), body.cells - wp.vec3i(1))
    mapped = meshes.clearances[body.first_cell + (cell.z * body.cells.y + cell.y) * body.cells.x + cell.x]
    return wp.max(mapped, wp.length(point - inside)) - rounding_margin(body)


@wp.struct
class FaceContact:
    """A triangle that a sphere overlaps. `meshes/load_sharing.py` defines its indentation and its load."""

    direction: wp.vec3  # from the point of contact to the sphere's centre
    indentation: float  # that this overlap requires [sqrt(J)]
    load: float  # [sqrt(J)]
    slope: float  # of `indentation` against the overlap [sqrt(J)/m]
    distance: float  # from the point of contact to the sphere's centre [m]
    overlap: float  # [m]
    tilt: wp.vec3  # the slope of the sphere's indentation that moved the point of contact, as an angle
    next_tilt: wp.vec3  # the same as `tilt`, unless the point must move
    candidate: int
    wall: int
    rank: wp.int64  # breaks ties in a way that does not depend on the order of candidates


@wp.struct
class Candidate:
    """A triangle that a particle may touch before the next sort."""

    triangle: int
    body: int
    image: wp.vec3i  # the particle's periodic image, in periods from its position at the last sort
    alike: int  # how many consecutive candidates have this body and image, from this one on


@wp.struct
class NearParticle:
    """A particle near a mesh: one that has candidates."""

    row: int
    first_candidate: int
    candidates: int
    meets_several_walls: int  # whether its candidates belong to more than one wall
    in_reach: int  # the candidates that the last step could not cull
    history_count: int  # the contacts that it had in the last step
    history_at: wp.int64  # the entry of the contact list where their history starts
    next_history_at: wp.int64  # the entry where this step writes the new history


@wp.struct
class MeshLists:
    near_particle_of: wp.array[wp.int32]  # by row: an index of `near_particles`, or `NOT_NEAR`; empty without meshes
    rows_to_query: wp.array[wp.int32]  # the rows that the maps of clearances could not rule out
    near_particles: wp.array[NearParticle]
    halves: wp.array2d[Effect]  # by near particle; see `meshes/handover.py`
    has_half: wp.array[wp.int32]
    queues: wp.array2d[wp.int32]  # by place and queue: an index of `near_particles`
    queue_lengths: wp.array[wp.int32]  # See `meshes/work_assignment.py`.
    candidates: wp.array[Candidate]
    # By candidate, a plane that its whole triangle is behind, relative to its body's middle. See `meshes/culling.py`.
    culling_planes: wp.array[wp.vec4]
    face_contacts: wp.array[FaceContact]  # a step's working memory, one for each candidate
