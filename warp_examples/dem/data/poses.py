"""Where the walls are and how they move, as kernels see it. A *servo* drives a wall so as to press with a set force."""

import warp as wp

from warp_examples.core import split
from warp_examples.core.split import SplitMatrix, SplitVector

MESH = -1  # the `shape` of every wall that is not a primitive (a primitive wall)
ENDLESS = -1  # the `role` of every wall that is not a box, a sphere, a cone or a cylinder with a length
SERVO_STEPS = 8  # between a servo's choices of speed
NO_END = wp.int64(0)  # No move ends at step 0, so a stage of zeros has no end.
_IMMOVABLE = 1.0e-15  # [1/kg]


@wp.struct
class ExactPose:
    """A wall's place and motion in float64, for the host, for sources and for bodies. No particle's step reads it."""

    center: wp.vec3d  # where the wall's own `center` is now [m]
    turning_center: wp.vec3d  # the same, unless the stage has a centre of its own [m]
    rotation: wp.mat33d  # since the start
    velocity: wp.vec3d  # of `turning_center` [m/s]
    angular_velocity: wp.vec3d  # [rad/s]


@wp.struct
class Mobility:
    """How readily a body gives way to a push. Every field is zero for a wall that is no body."""

    inverse_mass: wp.vec3  # along each of the scene's axes; 0 along one that is driven [1/kg]
    offset: wp.vec3  # from the wall's `center` to its centre of mass [m]
    inverse_inertia: wp.mat33  # 0 for the turns that are driven [1/(kg m²)]


@wp.struct
class Pose:
    """One wall in one step. Points are relative to the space's datum."""

    shape: int  # `MESH`, or a primitive's `shape_number`
    reach: float  # the widest gap that counts as a contact with this wall [m]
    # The wall's *own frame* moves with it. A mesh's axes start as the scene's. A primitive's last is its `direction`.
    point: SplitVector  # the origin of that frame [m]
    axes: SplitMatrix  # of that frame, as rows
    # The next three fields are as in `Primitive`, of `scene/primitives.py`, whose `dimensions` are `size`.
    direction: wp.vec3
    size: SplitVector
    can_be_jumped: int
    center: SplitVector  # the centre of rotation [m]
    velocity: wp.vec3  # [m/s]
    angular_velocity: wp.vec3  # [rad/s]
    belt: wp.vec3  # the velocity of its surface over itself [m/s]
    removed: int
    was_put_back: int  # whether it was removed until this very step
    wears: int  # whether its wear is measured
    servo_direction: wp.vec3
    servo_reads: int  # whether its servo reads the force of this step
    # The contact search allows for these bounds on the motion, which hold until the stage ends.
    speed_change: float  # of `velocity` [m/s]
    turn_rate: float  # [rad/s]
    tilt_rate: float  # of `direction` [rad/s]
    sway: float  # the speed at which turning carries the wall's `point` around [m/s]
    has_stage_center: int  # whether `center` is the stage's, and not the wall's own
    # The search also allows a body or a steered wall to stray this far from its course. See `walls/courses.py`.
    leeway: float  # [m]
    angular_leeway: float  # [rad]
    # The next three fields are as in `Solid`, of `scene/solids.py`.
    role: int  # or `ENDLESS`
    facets: int  # a bit for each
    slant: SplitVector
    # The wall's `wear`, and its `erosion` over the time step [1/s], both as shares of its `wear_scale`.
    sliding_weight: float
    impact_weight: float
    first_eroded_face: int  # what to add to a face's row of `Loads.faces`, for the row of its erosion
    is_free: int  # whether the wall is a body
    curvature: float  # as in `Wall` [1/m]
    mobility: Mobility
    exact: ExactPose


@wp.struct
class Stage:
    """One stage of a wall's motion: the scene's `Motion`, on the device."""

    first_step: wp.int64
    velocity: wp.vec3d  # [m/s]
    angular_velocity: wp.vec3d  # [rad/s]
    frequency: wp.float64  # of the oscillation [rad/s]
    amplitude: wp.vec3d  # [m]
    angle: wp.vec3d  # [rad]
    has_center: int
    center: wp.vec3d  # the point that the wall turns about as the stage begins, if it `has_center` [m]
    servo_force: wp.float64  # [N]; 0 without a servo. With a stress, it is worked out anew for each choice of speed.
    servo_stress: wp.float64  # [Pa]; 0 unless the servo holds a stress
    servo_limit: wp.float64  # [m/s]
    servo_direction: wp.vec3d  # in the wall's orientation at the start
    belt: wp.vec3d  # in the wall's orientation at the start [m/s]
    removed: int
    # A move to a pose stops `velocity` and `angular_velocity` at these steps. Otherwise they are `NO_END`.
    shift_end: wp.int64
    turn_end: wp.int64
    launches: int  # whether the velocities have yet to be given to a body's free axes


@wp.struct
class WallState:
    """A wall's present stage, and where the wall was when that stage began. A body's place is kept up to date."""

    stage: Stage
    next_stage: int  # an index into all walls' stages
    is_steered: int  # whether `stage` came from a program, and not from the scene
    is_commanded: int  # whether `stage` holds more than any `Motion` on the host; see `walls/commands.py`
    was_removed: int  # in the stage before
    since: wp.int64  # the step at which the wall had this `center` and `turn`
    center: wp.vec3d  # [m]
    turn: wp.quatd
    servo_step: wp.int64  # the step at which the servo last chose its speed
    servo_travel: wp.float64  # from `since` to `servo_step` [m]
    servo_speed: wp.float64  # [m/s]
    servo_trim: wp.float64  # see `walls/servo.py` [N]
    servo_has_arrived: int
    servo_touches: int  # whether it pressed on anything at its last choice


@wp.struct
class Surface:
    """How a point of a wall moves."""

    velocity: wp.vec3  # [m/s]
    spin: wp.vec3  # [rad/s]


@wp.func
def in_own_frame(poses: wp.array2d[Pose], k: int, wall: int, point: SplitVector) -> SplitVector:
    return split.along_rows(poses[k, wall].axes, split.subtract(point, poses[k, wall].point))


@wp.func
def to_scene_axes(poses: wp.array2d[Pose], k: int, wall: int, vector: wp.vec3) -> wp.vec3:
    """A vector that is given along the wall's own axes."""
    return vector * poses[k, wall].axes.high


@wp.func
def to_own_axes(poses: wp.array2d[Pose], k: int, wall: int, vector: wp.vec3) -> wp.vec3:
    return poses[k, wall].axes.high * vector


@wp.func
def lever_to(poses: wp.array2d[Pose], k: int, wall: int, point: SplitVector) -> wp.vec3:
    return split.rounded_difference(point, poses[k, wall].center)


@wp.func
def surface_at(poses: wp.array2d[Pose], k: int, wall: int, point: SplitVector) -> Surface:
    spin = poses[k, wall].angular_velocity
    return Surface(poses[k, wall].velocity + wp.cross(spin, lever_to(poses, k, wall, point)), spin)


@wp.func
def gives_way(poses: wp.array2d[Pose], k: int, wall: int) -> bool:
    """Whether a push can move the wall. Only such a wall meets frozen particles."""
    if poses[k, wall].is_free == 0:
        return False
    return wp.max(poses[k, wall].mobility.inverse_mass) + wp.trace(poses[k, wall].mobility.inverse_inertia) > _IMMOVABLE


@wp.func
def inverse_mass_along(mobility: Mobility, lever: wp.vec3, direction: wp.vec3) -> float:
    """The acceleration of a body's point at `lever` from its `center`, for each newton in this direction [1/kg]."""
    free_part = wp.vec3()
    for axis in range(3):
        free_part[axis] = wp.where(mobility.inverse_mass[axis] > 0.0, direction[axis], 0.0)
    torque = wp.cross(lever, direction) - wp.cross(mobility.offset, free_part)
    by_sliding = wp.dot(direction, wp.cw_mul(mobility.inverse_mass, direction))
    return by_sliding + wp.dot(torque, mobility.inverse_inertia * torque)


@wp.func
def with_belt(poses: wp.array2d[Pose], k: int, wall: int, surface: Surface, normal: wp.vec3) -> Surface:
    belt = poses[k, wall].belt
    return Surface(surface.velocity + (belt - wp.dot(belt, normal) * normal), surface.spin)
