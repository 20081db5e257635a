"""Scales the damping so that a head-on hit on several triangles rebounds as it does from a plane.

Stiffnesses add up, but the right damper goes as the square root of their sum. So face contacts that push the same way
have too much damping between them, and the faces of a narrow wedge have far too little along it.

`FaceContact.slope` goes as the square root of the contact's stiffness, and so does its damper. Here a stiffness is
therefore measured as a slope squared, and a damper as a slope.
"""

import warp as wp

from warp_examples.dem.data.meshes import FaceContact
from warp_examples.dem.meshes.load_sharing import LoadSharing, share_of

_LEAST_STIFFNESS = 1.0e-6  # in any direction, as a share of the whole; it lets two contacts' stiffness be inverted
_NO_WEDGE = 1.0e-3  # a shortfall under this share of the damping is left as it is


@wp.struct
class Wedge:
    """The damping that contacts lack along the direction that leads out from all of them alike."""

    axis: wp.vec3
    shortfall: float  # as a share of all the contacts' dampers together
    # The sphere's speed along the axis is this times the sum of stiffness × direction × each contact's opening speed.
    speed_weights: wp.vec3d


@wp.func
def stiffness_of(face_contact: FaceContact) -> float:
    return share_of(face_contact) * face_contact.slope * face_contact.slope


@wp.func
def line_of_force(face_contact: FaceContact) -> wp.vec3:
    """The vector that the law's normal force is multiplied by. It is a little longer than 1 for a tilted contact."""
    return wp.vec3(face_contact.direction) + face_contact.tilt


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
    if sharing.narrowing < wp.float64(1.0):
        return True
    for index in range(1, sharing.loads):
        for other in range(index):
            if wp.dot(face_contacts[index].direction, face_contacts[other].direction) < wp.float64(-_NO_WEDGE):
                return True
    return False


@wp.func
def find_wedge(face_contacts: wp.array[FaceContact], sharing: LoadSharing, factor: float) -> Wedge:
    """The wedge that the contacts form, whose shortfall is 0 if there is none. `factor` is the `damper_factor`."""
    stiffness = wp.mat33d()
    resultant = wp.vec3d()
    all_dampers = float(0.0)
    for index in range(sharing.loads):
        direction = wp.vec3d(line_of_force(face_contacts[index]))
        stiffness += wp.float64(stiffness_of(face_contacts[index])) * wp.outer(direction, direction)
        resultant += wp.float64(stiffness_of(face_contacts[index])) * direction
        all_dampers += share_of(face_contacts[index]) * face_contacts[index].slope
    whole = wp.trace(stiffness)
    compliance = wp.inverse(stiffness / whole + wp.diag(wp.vec3d(wp.float64(_LEAST_STIFFNESS)))) / whole
    # This motion opens every touch alike, so it does not lean towards the stiffer side.
    axis = wp.normalize(compliance * resultant)

    wedge = Wedge()
    wedge.axis = wp.vec3(axis)
    wedge.speed_weights = compliance * axis
    compliance_along = float(wp.dot(axis, wedge.speed_weights))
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
