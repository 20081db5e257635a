"""The kernel for the forces of meshes on the surfaces of spheres. It runs beside the step's main kernel.

For each particle near a mesh, a team of threads (`work_assignment.py`) finds the triangles that the sphere overlaps
(`face_contacts.py`), shares the load among them (`load_sharing.py`), and puts each loaded contact through the law.
"""

import functools
from typing import Any

import warp as wp

from warp_examples.core import split
from warp_examples.core.reduce import lanes, lanes_that, rejoin
from warp_examples.core.threads.share import Share, items_of, task_of
from warp_examples.dem.data.accumulators import own_copy
from warp_examples.dem.data.carried_values import make_gain_flows, note_wall_heat
from warp_examples.dem.data.contact_list import store_word
from warp_examples.dem.data.contacts import (
    force_of,
    friction_torque,
    note_wall_contact,
    record_wall_overlap,
    thawed,
    wall_contact,
    with_recoil,
)
from warp_examples.dem.data.damping_groups import (
    NO_GROUP,
    add_to_group,
    make_amplitude,
    make_damping_share,
    wall_membership,
)
from warp_examples.dem.data.force_sums import Effect
from warp_examples.dem.data.history import wall_key
from warp_examples.dem.data.meshes import NOT_NEAR, FaceContact, NearParticle
from warp_examples.dem.data.model import KERNEL_OPTIONS, Model, law_loaders, material_in, pass_is_skipped
from warp_examples.dem.data.poses import surface_at
from warp_examples.dem.data.wall_loads import NO_FACE, add_wall_load
from warp_examples.dem.laws.law import DeviceLaw, with_normal_speed_scaled
from warp_examples.dem.meshes import contact_storage, culling, damping
from warp_examples.dem.meshes.coincident_walls import ContactPlace, WallPoint, acting_on_mesh, place_on_wall
from warp_examples.dem.meshes.contact_storage import earlier_contact, has_key
from warp_examples.dem.meshes.culling import Sphere, View, view_for
from warp_examples.dem.meshes.damping import Wedge, line_of_force, stiffness_of
from warp_examples.dem.meshes.face_contacts import make_contact_search
from warp_examples.dem.meshes.handover import FROM_MESHES, hand_over, with_other_flows
from warp_examples.dem.meshes.indentations import make_indentations
from warp_examples.dem.meshes.load_sharing import LoadSharing, plan_tilts, review_width, share_load, share_of
from warp_examples.dem.meshes.work_assignment import assign_work, wait_for_team, work_in_slot
from warp_examples.particles.columns import Particles
from warp_examples.stepping.clock import report_fault
from warp_examples.stepping.faults import TOO_MANY_CONTACTS

_MOST_PASSES = 6  # of finding the points of contact and sharing the load; one is nearly always enough
_SETTLED_NARROWING = 1.0e-3


@wp.func
def _own_point(model: Model, sphere: Sphere, start: View, face_contact: FaceContact) -> WallPoint:
    """Where a face contact is on its own triangle."""
    candidate = model.mesh_lists.candidates[face_contact.candidate]
    spot = WallPoint()
    spot.wall = face_contact.wall
    spot.face = NO_FACE
    if model.loads.walls_have_extras == 1:
        spot.face = model.meshes.triangles[candidate.triangle].face
    centre = view_for(model, sphere, candidate, start).centre
    spot.point = split.moved_back(centre, face_contact.distance, face_contact.direction)
    return spot


@wp.func
def _speed_in_wedge(
    model: Model, sphere: Sphere, start: View, face_contacts: wp.array[FaceContact], sharing: LoadSharing, wedge: Wedge
) -> float:
    """The sphere's speed along the wedge's axis [m/s]."""
    opening = wp.vec3()
    passing = wp.vec3()
    stiffness = float(0.0)
    for index in range(sharing.loads):
        face_contact = face_contacts[index]
        point = _own_point(model, sphere, start, face_contact).point
        surface = surface_at(model.poses, sphere.k, face_contact.wall, point)
        velocity = sphere.grain.velocity - surface.velocity
        line = line_of_force(face_contact)
        opening += stiffness_of(face_contact) * wp.dot(velocity, line) * line
        passing += stiffness_of(face_contact) * velocity
        stiffness += stiffness_of(face_contact)
    return damping.wedging_speed(wp.dot(wedge.speed_weights, opening), wp.dot(wedge.axis, passing) / stiffness)


@functools.cache
def make_surface_kernel(law: DeviceLaw, finish: wp.Function, has_clumps: bool, has_one_mesh: bool) -> wp.Kernel:
    """Build `dem_meshes` for a law that meets walls with particle surfaces. `finish` is from `step/integration.py`."""
    respond, has_springs, acts_across_gaps = law.respond, bool(law.springs), law.acts_across_gaps
    find_contacts, move_contacts = make_contact_search(law, has_one_mesh)
    exchange: Any = law.exchange
    has_flows, gain_flows = exchange is not None, make_gain_flows(law.flowing, has_clumps)
    _, damper_of, _ = make_indentations(law)
    Constants: Any = law.constants_type
    load_grain, load_springs, store_springs = law_loaders(law)
    amplitude_of, (damping_share, with_damping_share) = make_amplitude(law.is_hertzian), make_damping_share(law)

    @wp.func
    def add_to_groups(
        model: Model, sphere: Sphere, row: int, face_contacts: wp.array[FaceContact], sharing: LoadSharing
    ) -> None:
        """Add a clump's loaded face contacts to its group."""
        for index in range(sharing.loads):
            face_contact = face_contacts[index]
            size = amplitude_of(model.groups, face_contact.overlap, sphere.grain.radius)
            member = wall_membership(model.groups, row)
            if not add_to_group(model.groups, member, size, face_contact.direction, share_of(face_contact)):
                report_fault(model.schedule, TOO_MANY_CONTACTS, sphere.grain.id)

    @wp.func
    def apply_loads(
        model: Model,
        constants: wp.array[Constants],
        sphere: Sphere,
        number: int,
        before: NearParticle,
        start: View,
        face_contacts: wp.array[FaceContact],
        sharing: LoadSharing,
        thread: int,
        observing: bool,
    ) -> tuple[NearParticle, Effect, wp.vec4]:
        """Put each loaded face contact through the law, and give it its share of the result."""
        near = before
        effect = Effect()
        flows = wp.vec4()
        factor = float(1.0)
        wedge = Wedge()
        lacking_speed = float(0.0)  # times a contact's damper, it is the force that a wedge lacks [m/s]
        if sharing.loads > 1:
            factor = damping.damper_factor(face_contacts, sharing)
            if damping.may_lack_damping(face_contacts, sharing):
                wedge = damping.find_wedge(face_contacts, sharing, factor)
        if wedge.shortfall > 0.0:
            lacking_speed = wedge.shortfall * _speed_in_wedge(model, sphere, start, face_contacts, sharing, wedge)
        writes_history = (
            wp.static(has_springs) and not observing and (wp.static(acts_across_gaps) or sphere.history_dt > 0.0)
        )
        kept = int(0)
        for index in range(sharing.loads):
            face_contact = face_contacts[index]
            tilted = line_of_force(face_contact)
            normal = wp.normalize(tilted)
            place = ContactPlace(sphere.position, sphere.anchor, face_contact.direction, face_contact.distance)
            own = _own_point(model, sphere, start, face_contact)
            acting = own
            if wp.static(not has_one_mesh):
                acting = acting_on_mesh(model, sphere.k, number, sphere.grain, place, own)
            on_wall = place_on_wall(model, sphere.k, acting, normal)
            contact = wall_contact(
                sphere.grain, on_wall.wall, on_wall.surface, normal, face_contact.overlap, sphere.history_dt
            )
            contact = with_recoil(contact, model.poses, sphere.k, on_wall)
            key = wall_key(face_contact.wall, contact.normal)
            earlier = earlier_contact(model.contact_list, before, key)
            contact.is_new = earlier < wp.int64(0)
            springs = load_springs(model.contact_list, earlier, earlier >= wp.int64(0))
            in_group = float(1.0)
            if wp.static(has_clumps):
                in_group = damping_share(model.groups, wall_membership(model.groups, before.row), contact)
            # The sphere's own face contacts are among those of its group, so the two shares do not multiply.
            contact = with_normal_speed_scaled(contact, wp.min(factor / in_group, 1.0))
            response, stretched = respond(constants[on_wall.wall], with_damping_share(contact, in_group), springs)
            if wp.static(acts_across_gaps):
                if response.apart:
                    continue
            if writes_history and not has_key(model.contact_list, before.next_history_at, kept, key):
                store_word(model.contact_list.words, before.next_history_at + wp.int64(kept), key)
                store_springs(model.contact_list, before.next_history_at + wp.int64(kept), stretched)
                kept += 1

            share = share_of(face_contact)
            effect.energy += share * response.energy
            share *= sharing.softening
            force = wp.vec3()
            if lacking_speed != 0.0:
                force = -share * damper_of(model, constants, sphere, face_contact) * lacking_speed * wedge.axis
            share *= wp.length(tilted)
            force += share * force_of(contact, response)
            effect.force += force
            torque = share * friction_torque(sphere.grain.radius, contact, response, 1.0)
            effect.torque += torque

            on_wall.force = force
            on_wall.moment = torque + wp.cross(face_contact.distance * face_contact.direction, force)
            on_wall.normal_force = share * response.normal
            copy = own_copy(int(sphere.grain.id), thread)
            add_wall_load(model.loads, model.poses, sphere.k, on_wall, contact, copy, model.dt, observing)
            record_wall_overlap(model, sphere.k, sphere.grain, on_wall.wall, contact, observing)
            if observing:
                note_wall_contact(model, sphere.grain, contact, on_wall)
            elif wp.static(has_flows):
                own_flows = share_of(face_contact) * exchange(constants[on_wall.wall], contact, response)
                note_wall_heat(model, on_wall.wall, copy, own_flows)
                flows += own_flows
        if writes_history:
            near.history_count = kept
            near.history_at = before.next_history_at
            near.next_history_at = before.history_at
        return near, effect, flows

    @wp.kernel(name="dem_meshes", module="unique", module_options=KERNEL_OPTIONS)
    def kernel(
        share: Share,
        model: Model,
        wall_constants: wp.array2d[Constants],
        k: int,
        particles: Particles,
        target: Particles,
        threads: int,
        observing: bool,
        summing_groups: bool,
    ) -> None:
        """With `summing_groups`, this only adds clumps' contacts to their damping groups, for the step to read."""
        work = assign_work(model.mesh_lists, threads)
        if pass_is_skipped(model, k, observing):
            return
        start, end, step = items_of(task_of(share, wp.tid()) - wp.tid() % lanes(), threads, work.slots)
        for first_slot in range(start, end, step):
            number, team = work_in_slot(work, model.mesh_lists, first_slot + wp.tid() % lanes())
            if wp.static(has_clumps):
                if summing_groups and number != NOT_NEAR:
                    member = wall_membership(model.groups, model.mesh_lists.near_particles[number].row)
                    number = wp.where(member.key == NO_GROUP, NOT_NEAR, number)
            # Lanes part ways in every stage. Unless they then wait for each other, each runs all the rest alone.
            working = lanes_that(number != NOT_NEAR)
            if number == NOT_NEAR:
                continue
            near = model.mesh_lists.near_particles[number]
            constants = wall_constants[material_in(model, near.row)]
            sphere = culling.sphere_in(model, particles, near.row, k)
            sphere.grain = thawed(model, load_grain(model, particles, near.row, sphere.position))
            view = culling.first_view(model, sphere, near)
            view.is_only = wp.static(has_one_mesh)
            storage = contact_storage.storage_for(model.mesh_lists, near, team)
            address, count, in_reach = find_contacts(model, constants, team, sphere, near, view, storage)
            near.in_reach = in_reach
            face_contacts = wp.array(ptr=address, shape=(count,), dtype=FaceContact)
            rejoin(working)

            passes = int(0)
            sharing = LoadSharing()
            narrowing = float(0.0)
            while True:
                sharing = share_load(team, face_contacts, count, narrowing)
                passes += 1
                if wp.static(acts_across_gaps):
                    if model.mesh_reach > 0.0:  # The indentations are then only stand-ins, so they tilt no contact.
                        break
                narrowing = sharing.narrowing
                if sharing.loads > 1:
                    narrowing, softening = review_width(face_contacts, sharing)
                    sharing.softening = softening
                if count < 2 or passes == _MOST_PASSES:
                    break
                must_move = plan_tilts(team, face_contacts, sharing)
                if not must_move and wp.abs(narrowing - sharing.narrowing) < _SETTLED_NARROWING:
                    break
                move_contacts(model, constants, team, sphere, view, face_contacts)
            rejoin(working)
            if wp.static(has_clumps):
                if summing_groups and team.member == 0:
                    add_to_groups(model, sphere, near.row, face_contacts, sharing)
            if team.member == 0 and not summing_groups:
                after, effect, flows = apply_loads(
                    model, constants, sphere, number, near, view, face_contacts, sharing, share.thread, observing
                )
                model.mesh_lists.near_particles[number] = after
                if wp.static(has_flows):
                    model.flows.halves[number, FROM_MESHES] = flows
                is_last, total = hand_over(model.mesh_lists, number, FROM_MESHES, effect)
                if is_last:
                    finish(model, k, near.row, total, particles, target, observing)
                    if wp.static(has_flows):
                        if not observing:
                            flows = with_other_flows(model.flows.halves, number, FROM_MESHES, flows)
                            gain_flows(model, k, near.row, flows, particles, target)
            wait_for_team(team)

    return kernel
