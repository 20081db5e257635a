"""Scales the damping so that a head-on hit on several triangles rebounds as it does from a plane.

Stiffnesses add up, but the right damper goes as the square root of their sum. So face contacts that push the same way
have too much damping between them, and the faces of a narrow wedge have far too little along it.

`FaceContact.slope` goes as the square root of the contact's stiffness, and so does its damper. Here a stiffness is
therefore measured as a slope squared, and a damper as a slope.
"""

from typing import Any

import warp as wp

from warp_examples.dem.data.meshes import FaceContact
from warp_examples.dem.meshes.load_sharing import LoadSharing, share_of

_LEAST_STIFFNESS = 1.0e-6  # in any direction, as a share of the whole; it lets two contacts' stiffness be inverted
_NO_WEDGE = 1.0e-3  # a shortfall under this share of the damping is left as it is
Equations: Any = wp.types.matrix((3, 4), float)  # an upper triangular matrix, with a right-hand side as its last column


@wp.struct
class Wedge:
    """The damping that contacts lack along the direction that leads out from all of them alike."""

    axis: wp.vec3
    shortfall: float  # as a share of all the contacts' dampers together
    # The sphere's speed along the axis is this times the sum of stiffness × direction × each contact's opening speed.
    speed_weights: wp.vec3


@wp.func
def stiffness_of(face_contact: FaceContact) -> float:
    return share_of(face_contact) * face_contact.slope * face_contact.slope


@wp.func
def line_of_force(face_contact: FaceContact) -> wp.vec3:
    """The vector that the law's normal force is multiplied by. It is a little longer than 1 for a tilted contact."""
    return face_contact.direction + face_contact.tilt


@wp.func
def _damping_along(face_contacts: wp.array[FaceContact], sharing: LoadSharing, heading: wp.vec3) -> float:
    damping = float(0.0)
    for index in range(sharing.loads):
        line = line_of_force(face_contacts[index])
        cosine = wp.dot(heading, line)
        damping += share_of(face_contacts[index]) * face_contacts[index].slope * cosine * cosine / wp.length(line)
    return damping


@wp.func
def damper_factor(face_contacts: wp.array[FaceContact], sharing: LoadSharing) -> float:
    """The factor on each contact's own damper. It is at most 1, since more would be unstable across a wedge."""
    resultant = wp.vec3()
    for index in range(sharing.loads):
        resultant += share_of(face_contacts[index]) * face_contacts[index].slope * line_of_force(face_contacts[index])
    heading = wp.normalize(resultant)
    stiffness = float(0.0)
    for index in range(sharing.loads):
        cosine = wp.dot(heading, line_of_force(face_contacts[index]))
        stiffness += stiffness_of(face_contacts[index]) * cosine * cosine
    damping = _damping_along(face_contacts, sharing, heading)
    if damping == 0.0:  # the contacts balance exactly, so there is no heading
        return 1.0
    return wp.min(wp.sqrt(stiffness) / damping, 1.0)


@wp.func
def may_lack_damping(face_contacts: wp.array[FaceContact], sharing: LoadSharing) -> bool:
    """Whether any two loads are over a right angle apart, as in a wedge; or a deep indentation couples them all."""
    if sharing.narrowing < 1.0:
        return True
    for index in range(1, sharing.loads):
        for other in range(index):
            if wp.dot(face_contacts[index].direction, face_contacts[other].direction) < -_NO_WEDGE:
                return True
    return False


@wp.func
def _with_equation(before: Equations, equation: wp.vec4) -> Equations:
    """Take one more equation into the triangular three, by Givens rotations."""
    equations = before
    rest = equation
    for index in range(3):
        own = equations[index]
        turn = wp.normalize(wp.vec2(own[index], rest[index]))
        equations[index] = turn.x * own + turn.y * rest
        rest = turn.x * rest - turn.y * own
    return equations


@wp.func
def _solve(equations: Equations, right: wp.vec3) -> wp.vec3:
    z = right.z / equations[2, 2]
    y = (right.y - equations[1, 2] * z) / equations[1, 1]
    return wp.vec3((right.x - equations[0, 1] * y - equations[0, 2] * z) / equations[0, 0], y, z)


@wp.func
def _solve_transposed(equations: Equations, right: wp.vec3) -> wp.vec3:
    x = right.x / equations[0, 0]
    y = (right.y - equations[0, 1] * x) / equations[1, 1]
    return wp.vec3(x, y, (right.z - equations[0, 2] * x - equations[1, 2] * y) / equations[2, 2])


@wp.func
def find_wedge(face_contacts: wp.array[FaceContact], sharing: LoadSharing, factor: float) -> Wedge:
    """The wedge that the contacts form, whose shortfall is 0 if there is none. `factor` is the `damper_factor`.

    Its axis is the motion that opens every contact alike, by least squares, so it does not lean to the stiffer side.
    A narrow wedge's stiffness matrix is too near singular for float32, so this works with that matrix's square root.
    """
    whole = float(0.0)
    all_dampers = float(0.0)
    for index in range(sharing.loads):
        whole += stiffness_of(face_contacts[index]) * wp.length_sq(line_of_force(face_contacts[index]))
        all_dampers += share_of(face_contacts[index]) * face_contacts[index].slope
    equations = Equations()
    for index in range(3):
        equations[index, index] = wp.sqrt(_LEAST_STIFFNESS)
    for index in range(sharing.loads):
        line, weight = line_of_force(face_contacts[index]), wp.sqrt(stiffness_of(face_contacts[index]) / whole)
        equations = _with_equation(equations, weight * wp.vec4(line.x, line.y, line.z, 1.0))

    wedge = Wedge()
    wedge.axis = wp.normalize(_solve(equations, wp.vec3(equations[0, 3], equations[1, 3], equations[2, 3])))
    root_of_compliance = _solve_transposed(equations, wedge.axis)
    wedge.speed_weights = _solve(equations, root_of_compliance) / whole
    compliance_along = wp.length_sq(root_of_compliance) / whole
    if compliance_along > 0.0:
        lacking = 1.0 / wp.sqrt(compliance_along) - factor * _damping_along(face_contacts, sharing, wedge.axis)
        wedge.shortfall = wp.where(lacking > _NO_WEDGE * all_dampers, lacking / all_dampers, 0.0)
    return wedge


@wp.func
def wedging_speed(by_overlaps: float, past_walls: float) -> float:
    """The speed to damp [m/s], from the sphere's speed along the axis as judged in two ways.

    Faces that slide in their own planes leave the overlaps alone, and jaws that close on a sphere do not pass it.
    Neither is a hit. So this is the smaller of the two, and 0 if they disagree.
    """
    return wp.clamp(by_overlaps, wp.min(past_walls, 0.0), wp.max(past_walls, 0.0))
