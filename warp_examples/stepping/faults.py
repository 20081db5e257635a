"""The faults that can stop a run. A kernel reports a fault's number, and the host looks up its message."""

UNSTABLE = 1
ESCAPED = 2
PILED_UP = 3
TOO_MANY_CONTACTS = 4
SUPERSONIC = 5
FORCE_OUT_OF_RANGE = 6
THROUGH_MESH = 7
WALL_PUT_BACK = 8
BOND_OVERSTRETCHED = 9
TOO_FAST = 10
WALLS_COINCIDE = 11
# The messages for the faults below depend on the scene, and are in `dem/engine/faults.py`.
OVERLAP_WITH_PARTICLE = 12
OVERLAP_WITH_WALL = 13
FORCE_STIFF_IN_POSITION = 14
FORCE_STIFF_IN_MOTION = 15
CELL_TOO_NARROW = 16
CELL_FILLED_LATE = 17
FLOW_OUT_OF_RANGE = 18
NO_AREA = 24
BODY_UNSTABLE = 25
BODY_IN_PLANE = 26
CALL_REFUSED = 27  # In one of several worlds, a refusal becomes a fault. `other` has its reason.

NO_AREA_ADVICE = (
    "the area that the other walls leave it is unbounded, undefined or empty. Close it in on every side with planes, "
    "a box, periodic axes or a round wall whose axis is square to it, or give the servo a force"
)

MESSAGES = {
    UNSTABLE: "has a NaN velocity, or crossed many radii in one step. The time step is too long "
    "for the forces, or two particles are at the same place",
    ESCAPED: "is 8 million radii from the start. Add walls, or run fewer frames",
    PILED_UP: "shares one small cell with a great many others. Check the units of the positions and the radii",
    TOO_MANY_CONTACTS: "touches more particles than spheres of these sizes can. They overlap deeply: "
    "check the units, or use a stiffer material or a shorter time step",
    SUPERSONIC: "moves faster than the fluid's sound, so the time step is no longer stable. "
    "Start from slower particles",
    FORCE_OUT_OF_RANGE: "feels a force that is NaN, or far greater than a whole radius of overlap gives. "
    "The time step is too long for the forces, or two particles are at the same place",
    THROUGH_MESH: "has passed through the mesh of {wall}. Its material is too soft, or the time step too long, "
    "for the speed or the load: use a stiffer material or a shorter time step",
    WALL_PUT_BACK: "is in the way of {wall}, which was removed and has come back, and would be shot away. "
    "Bring the wall back clear of the particles, and then move it in",
    BOND_OVERSTRETCHED: "has a bond that has stretched by a whole radius of the smallest sphere, and has not broken. "
    "Give the bonds a lower tensile_strength, or a higher youngs_modulus",
    TOO_FAST: "moves past others by more than the smallest radius in one step, so it could jump through one. "
    "Use a shorter time step, or a sink for particles that fall without end",
    WALLS_COINCIDE: "touches the walls {wall} and {other_wall} where they lie in one surface, and they differ in their "
    "motion or their contact values, so the result would depend on which one acts. Give them the same values, "
    "leave out the faces of one that lie in the other, or lower the one that should not act by a radius",
}
