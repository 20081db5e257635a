"""The force of meshes under a law that meets walls with particle centres, as `cohesive` does. See `proxy.py`."""

import functools
from typing import Any

import warp as wp

from warp_examples.core import split
from warp_examples.core.threads.share import Share, items_of, task_of
from warp_examples.dem.data.accumulators import own_copy
from warp_examples.dem.data.contact_list import NEAR_PARTICLES, load_spring, store_spring, store_word
from warp_examples.dem.data.contacts import force_of, note_wall_contact, record_wall_overlap, wall_contact, with_recoil
from warp_examples.dem.data.force_sums import Effect
from warp_examples.dem.data.history import wall_key
from warp_examples.dem.data.model import KERNEL_OPTIONS, Model, law_loaders, pass_is_skipped
from warp_examples.dem.data.wall_loads import add_wall_load
from warp_examples.dem.laws.law import DeviceLaw, springs_type
from warp_examples.dem.meshes.coincident_walls import ContactPlace, WallPoint, acting_on_mesh, place_on_wall
from warp_examples.dem.meshes.culling import Sphere, sphere_in
from warp_examples.dem.meshes.handover import FROM_MESHES, hand_over
from warp_examples.dem.meshes.proxy import NO_CANDIDATE, Rest, follow
from warp_examples.particles.columns import Particles
from warp_examples.particles.space import image_position
from warp_examples.stepping.clock import report_fault
from warp_examples.stepping.faults import THROUGH_MESH


@wp.func
def _keep_proxy(model: Model, number: int, grain_id: wp.uint32, proxy: wp.vec3, rest: Rest) -> None:
    """Store a proxy that is away from its particle's centre, as that particle's one entry of contact history."""
    near_particle = model.mesh_lists.near_particles[number]
    is_away = wp.length_sq(proxy) > 0.0
    model.mesh_lists.near_particles[number].history_count = wp.where(is_away, 1, 0)
    if is_away:
        wall = model.relations.first_mesh
        for place in range(3):
            if rest.candidates[place] != NO_CANDIDATE:
                wall = model.meshes.triangles[model.mesh_lists.candidates[rest.candidates[place]].triangle].wall
        store_word(model.contact_list.words, near_particle.history_at, wall_key(wall, wp.vec3()))
        store_spring(model.contact_list.springs, near_particle.history_at, 0, proxy)
        if wp.length(proxy) + model.proxy_radius > model.mesh_reach:  # The candidates do not reach that far.
            report_fault(model.schedule, THROUGH_MESH, grain_id, wall)


@functools.cache
def make_centre_kernel(law: DeviceLaw, finish: wp.Function) -> wp.Kernel:
    """Build `dem_meshes` for a law with no spin. It takes the same arguments as the kernel of `surface_forces.py`."""
    respond, load_grain = law.respond, law_loaders(law).load_grain
    Constants: Any = law.constants_type
    NoSprings = springs_type(0)

    @wp.func
    def effect_of_planes(
        model: Model,
        constants: wp.array[Constants],
        sphere: Sphere,
        number: int,
        rest: Rest,
        thread: int,
        observing: bool,
    ) -> Effect:
        effect = Effect()
        for place in range(3):
            if rest.candidates[place] == NO_CANDIDATE or rest.clearances[place] <= 0.0:
                continue
            candidate = model.mesh_lists.candidates[rest.candidates[place]]
            distance = model.proxy_radius - rest.clearances[place]
            normal = rest.normals[place]
            own = WallPoint()
            own.wall = model.meshes.triangles[candidate.triangle].wall
            own.face = model.meshes.triangles[candidate.triangle].face
            centre = image_position(model.common.space, sphere.position, sphere.anchor, candidate.image)
            own.point = split.moved_back(centre, distance, normal)
            contact_place = ContactPlace(sphere.position, sphere.anchor, normal, distance)
            acting = acting_on_mesh(model, sphere.k, number, sphere.grain, contact_place, own)
            on_wall = place_on_wall(model, sphere.k, acting, normal)
            if distance >= model.poses[0, on_wall.wall].reach:
                continue
            contact = wall_contact(sphere.grain, on_wall.wall, on_wall.surface, normal, -distance, sphere.history_dt)
            contact = with_recoil(contact, model.poses, sphere.k, on_wall)
            response, _springs = respond(constants[on_wall.wall], contact, NoSprings())
            # The faces of a shallow fold share one contact. Those at a right angle or less have one each.
            share = wp.min(rest.loads[place] / rest.clearances[place], 1.0)
            on_wall.force = share * force_of(contact, response)
            on_wall.moment = wp.cross(distance * normal, on_wall.force)
            on_wall.normal_force = share * response.normal
            effect.force += on_wall.force
            effect.energy += share * response.energy
            copy = own_copy(int(sphere.grain.id), thread)
            add_wall_load(model.loads, model.poses, sphere.k, on_wall, contact, copy, model.dt, observing)
            record_wall_overlap(model, sphere.k, sphere.grain, on_wall.wall, contact, observing)
            if observing:
                note_wall_contact(model, sphere.grain, contact, on_wall)
        return effect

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
        if pass_is_skipped(model, k, observing):
            return
        start, end, step = items_of(task_of(share, wp.tid()), threads, int(model.contact_list.counters[NEAR_PARTICLES]))
        for number in range(start, end, step):
            near_particle = model.mesh_lists.near_particles[number]
            sphere = sphere_in(model, particles, near_particle.row, k)
            sphere.grain = load_grain(model, particles, near_particle.row, sphere.position)
            before = wp.vec3()
            if near_particle.history_count > 0:
                before = load_spring(model.contact_list.springs, near_particle.history_at, 0)
            proxy, rest = follow(model, sphere, near_particle, before)
            effect = effect_of_planes(model, wall_constants[0], sphere, number, rest, share.thread, observing)
            if not observing:
                _keep_proxy(model, number, sphere.grain.id, proxy, rest)
            is_last, total = hand_over(model.mesh_lists, number, FROM_MESHES, effect)
            if is_last:
                finish(model, k, near_particle.row, total, particles, target, observing)

    return kernel
