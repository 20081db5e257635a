"""How the triangles that a sphere overlaps share its load.

Counting each as a contact would make a surface stiffer wherever it has more triangles. Choosing among them
would make the force jump whenever the choice changes. Instead the sphere is taken as one elastic body:

- Each overlap *requires an indentation* of the sphere in its own direction, measured as g = sqrt(2 × the law's elastic
  energy).
- A *load* in one direction indents the sphere in others too, by the load times K(c) = c² (1 + c) / 2, where c is the
  cosine of the angle between them.
- The loads are those of least energy that give every required indentation. A contact then exerts the law's force times
  its load over its required indentation.

So a flat or convex surface gives one whole contact, at its nearest point. Faces at right angles or facing each
other give one each, since K is 0 there. A shallow fold shares about one contact between its faces, and a ring
shares a few among any number. The forces are the gradient of that least energy, so they are continuous and
make no energy, and they depend on the surface alone. Triangles need not share edges, or belong to one mesh.
"""

from typing import Any

import warp as wp

from warp_examples.dem.data.meshes import FaceContact
from warp_examples.dem.meshes.work_assignment import Team, anyone, best_choice, from_leader, wait_for_team

MOST_LOADS = 16  # K has 16 independent modes, so no more loads are ever needed
_CURVATURE = 2.5  # of K at c = 1, against the angle
_WIDTH_MARGIN = 0.45  # K may curve by this share of what the indentations that a plane requires do
_UNMET = 4.0e-6  # An indentation that is short by less than this share of the greatest counts as met.
_RIDGE = 1.0e-6  # keeps the equations of nearly parallel loads solvable; it is over float32's error, and under `_UNMET`
_SETTLED = 1.0e-3  # radians; a tilt that changes by less is left as it is
_MOST_ROUNDS = 100
Factor: Any = wp.types.vector(MOST_LOADS * (MOST_LOADS + 1) // 2, float)  # a lower triangle, row by row
Loads: Any = wp.types.vector(MOST_LOADS, float)


@wp.struct
class LoadSharing:
    """How a sphere's face contacts share its load. The first `loads` of them are loaded."""

    face_contacts: int
    loads: int
    narrowing: float  # K is 1 − narrowing × (1 − K)
    greatest: float  # the greatest required indentation
    softening: float  # the factor on all forces, since a deeper indentation is wider and so holds less energy


@wp.func
def share_of(face_contact: FaceContact) -> float:
    """How much of a whole contact a loaded face contact is."""
    return face_contact.load / face_contact.indentation


@wp.func
def _coupling(sharing: LoadSharing, first: wp.vec3, second: wp.vec3) -> float:
    """K between two directions. It is written in 1 − c, which the chord between them gives without cancellation."""
    versine = 0.5 * wp.length_sq(first - second)
    return 1.0 - sharing.narrowing * versine * (2.5 - versine * (2.0 - 0.5 * versine))


@wp.func
def _depth(face_contacts: wp.array[FaceContact], sharing: LoadSharing, direction: wp.vec3) -> float:
    depth = float(0.0)
    for index in range(sharing.loads):
        depth += face_contacts[index].load * _coupling(sharing, face_contacts[index].direction, direction)
    return depth


@wp.func
def _most_unmet(team: Team, face_contacts: wp.array[FaceContact], sharing: LoadSharing) -> int:
    """The unloaded contact whose required indentation is furthest from being met, or −1."""
    worst = int(-1)
    worst_rank = wp.int64(0)
    most = _UNMET * sharing.greatest
    for index in range(sharing.loads + team.member, sharing.face_contacts, team.size):
        unmet = face_contacts[index].indentation - _depth(face_contacts, sharing, face_contacts[index].direction)
        if unmet > most or (unmet == most and worst >= 0 and face_contacts[index].rank < worst_rank):
            worst = index
            worst_rank = face_contacts[index].rank
            most = unmet
    wait_for_team(team)
    return best_choice(team, worst, most, worst_rank)


@wp.func
def _swap(face_contacts: wp.array[FaceContact], first: int, second: int) -> None:
    if first != second:
        kept = face_contacts[first]
        face_contacts[first] = face_contacts[second]
        face_contacts[second] = kept


@wp.func
def _exact_loads(face_contacts: wp.array[FaceContact], sharing: LoadSharing) -> Loads:
    """The loads, of either sign, that give the loaded contacts' indentations exactly, by a Cholesky solve."""
    factor = Factor()
    loads = Loads()
    for i in range(sharing.loads):
        row = i * (i + 1) // 2
        direction = face_contacts[i].direction
        rest = face_contacts[i].indentation
        diagonal = float(1.0 + _RIDGE)
        for j in range(i):
            other_row = j * (j + 1) // 2
            value = _coupling(sharing, direction, face_contacts[j].direction)
            for inner in range(j):
                value -= factor[row + inner] * factor[other_row + inner]
            value *= factor[other_row + j]
            factor[row + j] = value
            diagonal -= value * value
            rest -= value * loads[j]
        factor[row + i] = 1.0 / wp.sqrt(wp.max(diagonal, _RIDGE))  # kept as its inverse
        loads[i] = rest * factor[row + i]
    for i in range(sharing.loads - 1, -1, -1):
        rest = loads[i]
        for j in range(i + 1, sharing.loads):
            rest -= factor[j * (j + 1) // 2 + i] * loads[j]
        loads[i] = rest * factor[i * (i + 1) // 2 + i]
    return loads


@wp.func
def _balance_few(face_contacts: wp.array[FaceContact], sharing: LoadSharing) -> bool:
    """Solve for two or three loads by elimination, which stays in registers. Return whether all of them push."""
    diagonal = 1.0 + _RIDGE  # its inverse is 1 − ridge, to rounding
    inverse = 1.0 - _RIDGE
    coupling_01 = _coupling(sharing, face_contacts[0].direction, face_contacts[1].direction)
    pivot_1 = wp.max(diagonal - coupling_01 * coupling_01 * inverse, _RIDGE)
    rest_0 = face_contacts[0].indentation
    rest_1 = face_contacts[1].indentation - coupling_01 * inverse * rest_0
    third = float(0.0)
    if sharing.loads == 3:
        coupling_02 = _coupling(sharing, face_contacts[0].direction, face_contacts[2].direction)
        coupling_12 = _coupling(sharing, face_contacts[1].direction, face_contacts[2].direction)
        coupling_12 -= coupling_01 * coupling_02 * inverse
        ratio = coupling_12 / pivot_1
        pivot_2 = wp.max(diagonal - coupling_02 * coupling_02 * inverse - coupling_12 * ratio, _RIDGE)
        third = (face_contacts[2].indentation - coupling_02 * inverse * rest_0 - ratio * rest_1) / pivot_2
        rest_0 -= coupling_02 * third
        rest_1 -= coupling_12 * third
    second = rest_1 / pivot_1
    first = (rest_0 - coupling_01 * second) * inverse
    if not wp.min(wp.vec3(first, second, third)) >= 0.0:
        return False
    face_contacts[0].load = first
    face_contacts[1].load = second
    if sharing.loads == 3:
        face_contacts[2].load = third
    return True


@wp.func
def _rebalance(face_contacts: wp.array[FaceContact], start: LoadSharing) -> LoadSharing:
    """Move the loads towards the exact ones, and unload any contact that would have to pull."""
    sharing = start
    if sharing.loads <= 3:
        if _balance_few(face_contacts, sharing):
            return sharing
    while sharing.loads > 0:
        exact = _exact_loads(face_contacts, sharing)
        share = float(1.0)
        slack = int(-1)
        for i in range(sharing.loads):
            load = face_contacts[i].load
            if exact[i] < 0.0 and load < share * (load - exact[i]):
                share = load / (load - exact[i])
                slack = i
        for i in range(sharing.loads):
            load = face_contacts[i].load
            face_contacts[i].load = wp.max(load + share * (exact[i] - load), 0.0)
        if slack < 0:
            break
        sharing.loads -= 1
        _swap(face_contacts, slack, sharing.loads)
    return sharing


@wp.func
def _narrowing_at(face_contact: FaceContact, depth: float) -> tuple[float, float]:
    """The narrowing for a whole indentation of this `depth` [sqrt(J)], and how fast it falls with ln(depth).

    An indentation must be wider than the patch that a plane cuts from the sphere, or a flat seam would be felt. That
    takes a wider K once the overlap is over about a sixth of the radius. The law's stiffness is taken from
    `face_contact`.
    """
    radius = face_contact.overlap + face_contact.distance
    overlap = face_contact.overlap
    bound = _WIDTH_MARGIN / _CURVATURE * face_contact.slope * face_contact.distance / face_contact.indentation
    if depth > face_contact.indentation and overlap > 0.0:
        power = face_contact.slope * overlap / face_contact.indentation  # as in g ∝ overlap^power
        overlap = wp.min(overlap * wp.pow(depth / face_contact.indentation, 1.0 / power), 0.9 * radius)
        bound = _WIDTH_MARGIN / _CURVATURE * power * (radius - overlap) / overlap
    if bound >= 1.25:
        return 1.0, 0.0
    # A parabola joins the bound to 1, so that the force does not jump.
    excess = wp.max(bound - 0.75, 0.0)
    return bound - excess * excess, (1.0 - 2.0 * excess) * _WIDTH_MARGIN / _CURVATURE * radius / overlap


@wp.func
def review_width(face_contacts: wp.array[FaceContact], sharing: LoadSharing) -> tuple[float, float]:
    """The narrowing that suits the whole indentation by these loads, and the `softening` that goes with it."""
    total = float(0.0)
    squared_depth = float(0.0)  # twice the energy
    deepest = int(0)
    for index in range(sharing.loads):
        total += face_contacts[index].load
        squared_depth += face_contacts[index].load * face_contacts[index].indentation
        if face_contacts[index].indentation > face_contacts[deepest].indentation:
            deepest = index
    narrowing, rate = _narrowing_at(face_contacts[deepest], wp.sqrt(squared_depth))
    # This is the rate at which ln(depth) grows with the narrowing.
    growth = (total * total / squared_depth - 1.0) / (2.0 * sharing.narrowing)
    return narrowing, 1.0 / (1.0 + growth * rate)


@wp.func
def share_load(team: Team, face_contacts: wp.array[FaceContact], count: int, narrowing: float) -> LoadSharing:
    """Find the loads, by Lawson and Hanson's active-set method, and move the loaded contacts to the front.

    A `narrowing` of 0 stands for the narrowing of the deepest contact alone.
    """
    sharing = LoadSharing()
    sharing.softening = 1.0
    sharing.face_contacts = count
    deepest = _most_unmet(team, face_contacts, sharing)
    if deepest < 0:
        return sharing
    if team.member == 0:
        _swap(face_contacts, 0, deepest)
        face_contacts[0].load = face_contacts[0].indentation
    wait_for_team(team)
    sharing.loads = 1
    sharing.greatest = face_contacts[0].indentation
    sharing.narrowing = narrowing
    if count == 1:
        return sharing
    if narrowing == 0.0:
        alone, _rate = _narrowing_at(face_contacts[0], 0.0)
        sharing.narrowing = alone

    for _round in range(_MOST_ROUNDS):
        unmet = _most_unmet(team, face_contacts, sharing)
        if unmet < 0 or sharing.loads == MOST_LOADS:
            break
        if team.member == 0:
            _swap(face_contacts, sharing.loads, unmet)
            face_contacts[sharing.loads].load = 0.0
            sharing.loads += 1
            sharing = _rebalance(face_contacts, sharing)
        sharing.loads = from_leader(team, sharing.loads)
    return sharing


@wp.func
def plan_tilts(team: Team, face_contacts: wp.array[FaceContact], sharing: LoadSharing) -> bool:
    """Set `next_tilt` for each contact that is loaded, or would be once moved, and say whether any must move.

    Where one load's indentation slopes under another contact, the indented sphere first meets that triangle a little
    to the side of the nearest point. Leaving this out would make or lose a few percent of a hit's energy.
    """
    changed = bool(False)
    for index in range(team.member, sharing.face_contacts, team.size):
        direction = face_contacts[index].direction
        gradient = wp.vec3()
        for loaded in range(sharing.loads):
            cosine = wp.dot(face_contacts[loaded].direction, direction)
            rate = sharing.narrowing * cosine * (1.0 + 1.5 * cosine)
            gradient += face_contacts[loaded].load * rate * (face_contacts[loaded].direction - cosine * direction)
        steepness = face_contacts[index].slope * face_contacts[index].distance
        tilt = wp.vec3()
        if steepness > 0.0:
            tilt = gradient / steepness
            tilt *= wp.min(1.0, 0.5 / wp.max(wp.length(tilt), 1.0e-30))
        face_contacts[index].next_tilt = face_contacts[index].tilt
        change = wp.length_sq(tilt - face_contacts[index].tilt)
        # Moving the point of contact can raise the required indentation by about half of this.
        gain = steepness * change
        has_turned = change > _SETTLED * _SETTLED
        if has_turned and face_contacts[index].indentation + gain > _depth(face_contacts, sharing, direction):
            face_contacts[index].next_tilt = tilt
            changed = True
    wait_for_team(team)
    return anyone(team, changed)
