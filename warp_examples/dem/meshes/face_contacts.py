"""Finds a sphere's *face contacts*: the triangles that it overlaps, and the point of contact on each."""

import functools
from typing import Any

import warp as wp

from warp_examples.core import split
from warp_examples.core.split import Split
from warp_examples.dem.data.meshes import FaceContact, NearParticle, Triangle, load_triangle
from warp_examples.dem.data.model import Model
from warp_examples.dem.data.poses import to_own_axes, to_scene_axes
from warp_examples.dem.laws.law import DeviceLaw
from warp_examples.dem.meshes import contact_storage, culling
from warp_examples.dem.meshes.coincident_walls import is_buried
from warp_examples.dem.meshes.contact_storage import ContactStorage
from warp_examples.dem.meshes.culling import Sphere, View, view_for
from warp_examples.dem.meshes.indentations import make_indentations
from warp_examples.dem.meshes.triangles import from_triangle
from warp_examples.dem.meshes.work_assignment import Team, anyone, team_votes, wait_for_team
from warp_examples.stepping.clock import report_fault
from warp_examples.stepping.faults import THROUGH_MESH


@wp.func
def _went_through(sphere: Sphere, triangle: Triangle, view: View, distance: float) -> bool:
    """Whether the last step took the sphere's centre through the triangle, or as good as."""
    margin = culling.CROSSING_MARGIN * sphere.grain.radius
    if distance < margin:
        return sphere.history_dt > 0.0
    if distance * distance > 4.0 * wp.length_sq(view.last_move):
        return False
    return culling.crossed_in_last_step(sphere, triangle, view)


@functools.cache
def make_contact_search(law: DeviceLaw, has_one_mesh: bool) -> tuple[wp.Function, wp.Function]:
    """Build `find_contacts` and `move_contacts`. Every member of a team calls them."""
    acts_across_gaps = law.acts_across_gaps
    face_contact_at, _, is_apart = make_indentations(law)
    Constants: Any = law.constants_type

    @wp.func
    def try_candidate(
        model: Model, constants: wp.array[Constants], sphere: Sphere, near: NearParticle, view: View, index: int
    ) -> tuple[bool, FaceContact]:
        """Whether the sphere overlaps a candidate's triangle, and if so their face contact."""
        candidate = model.mesh_lists.candidates[index]
        triangle = load_triangle(model.meshes.triangles, candidate.triangle)
        apart = from_triangle(triangle, view.local)
        if _went_through(sphere, triangle, view, apart.distance.high):
            report_fault(model.schedule, THROUGH_MESH, sphere.grain.id, triangle.wall)
        reach = sphere.grain.radius
        if wp.static(acts_across_gaps):
            reach += model.mesh_reach
        if not apart.distance.high <= reach:
            return False, FaceContact()
        offset = to_scene_axes(model.poses, sphere.k, view.wall, apart.offset)
        closest = split.moved_back(view.centre, 1.0, offset)
        if is_buried(model, sphere.k, triangle, view.wall, closest, sphere.grain.radius):
            return False, FaceContact()
        face_contact = face_contact_at(model, constants, sphere, triangle.wall, offset, apart.distance)
        if wp.static(acts_across_gaps):
            if face_contact.overlap <= 0.0 and is_apart(model, constants, sphere, near, face_contact):
                return False, FaceContact()
        face_contact.candidate = index
        face_contact.rank = culling.candidate_rank(candidate)
        return True, face_contact

    @wp.func
    def find_contacts(
        model: Model,
        constants: wp.array[Constants],
        team: Team,
        sphere: Sphere,
        near: NearParticle,
        start: View,
        storage: ContactStorage,
    ) -> tuple[wp.uint64, int, int]:
        """Store a face contact for each candidate that the sphere overlaps.

        Return their address, their number, and how many candidates this thread could not cull.
        """
        count = int(0)
        in_reach = int(0)
        view = start
        first = int(near.first_candidate)
        while first < near.first_candidate + near.candidates:
            if wp.static(not has_one_mesh):
                view = view_for(model, sphere, model.mesh_lists.candidates[first], view)
            culled = culling.cull(model, team, first, view)
            first = culled.end
            while anyone(team, culled.remaining != wp.uint32(0)):
                overlaps = bool(False)
                face_contact = FaceContact()
                if culled.remaining != wp.uint32(0):
                    index, remaining = culling.pop_remaining(team, culled)
                    culled.remaining = remaining
                    in_reach += 1
                    overlaps, face_contact = try_candidate(model, constants, sphere, near, view, index)
                votes = team_votes(team, overlaps)
                if overlaps:
                    contact_storage.store_contact(storage, count + votes[0], face_contact)
                count += votes[1]
        wait_for_team(team)
        return contact_storage.gathered_contacts(storage, count), count, in_reach

    @wp.func
    def move_contacts(
        model: Model,
        constants: wp.array[Constants],
        team: Team,
        sphere: Sphere,
        start: View,
        face_contacts: wp.array[FaceContact],
    ) -> None:
        """Move each point of contact to where the tilted surface of the sphere meets its triangle."""
        for index in range(team.member, face_contacts.shape[0], team.size):
            old = face_contacts[index]
            if old.next_tilt == old.tilt:
                continue
            candidate = model.mesh_lists.candidates[old.candidate]
            view = view_for(model, sphere, candidate, start)
            shift = old.next_tilt * old.distance
            shifted = split.shifted(view.local, to_own_axes(model.poses, sphere.k, view.wall, shift))
            apart = from_triangle(load_triangle(model.meshes.triangles, candidate.triangle), shifted)
            offset = to_scene_axes(model.poses, sphere.k, view.wall, apart.offset) - shift
            # Finding the distance as a small change from that of the shifted centre keeps its digits.
            change = -wp.dot(shift, 2.0 * offset + shift) / (wp.length(offset) + apart.distance.high)
            distance = split.tidied(split.plus(apart.distance, Split(change, 0.0)))
            face_contact = face_contact_at(model, constants, sphere, old.wall, offset, distance)
            face_contact.candidate = old.candidate
            face_contact.rank = old.rank
            face_contact.tilt = old.next_tilt
            face_contacts[index] = face_contact
        wait_for_team(team)

    return find_contacts, move_contacts
