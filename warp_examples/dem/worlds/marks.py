"""Resets. A *mark* is a copy of all that evolves in each world, kept on the device.

A mark holds no contact list, only the history table. So it outlives any growth of a list or of a capacity, and a reset
ends with a rebuild.
"""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import warp as wp

from warp_examples.core import launching
from warp_examples.dem.access.wall_control import take_wall_edits
from warp_examples.dem.data.contact_list import ENTRIES
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.worlds.frames import Board, Frames
from warp_examples.dem.worlds.together import Together
from warp_examples.dem.worlds.world import HOST_WORK, World
from warp_examples.errors import InputError
from warp_examples.stepping.clock import Schedule

wp.set_module_options({"enable_backward": False})


def evolving_arrays(engine: Engine, entries: int | None = None) -> list[wp.array]:
    """Return every array that steps change and that a rebuild does not fill. Only so many `entries` have a history.

    Whatever a part of the engine saves in a state must be here too.
    """
    particles, history, bodies = engine.particles, engine.contacts.history, engine.bodies.on_device
    records, common = particles.current.records, particles.on_device
    arrays = [*(records[number] for number in range(len(records))), common.anchor, common.live]
    arrays += [
        engine.loop.schedule.clock,
        engine.overlaps.deepest,
        engine.attributes.by_id,
        engine.attributes.caught_by,
    ]
    arrays += engine.walls.evolving + engine.wall_loads.evolving
    if engine.law.springs:
        rows = slice(None if entries is None else entries // 32 + 1)
        arrays += [history.heads, history.nodes[rows], history.springs[rows]]
    if engine.bodies.is_used:
        arrays += [bodies.member_of, bodies.states]
    if engine.insertion:
        arrays += engine.insertion.evolving
    if engine.bonds:
        arrays.append(engine.bonds.on_device.counts)
    if engine.flows:
        arrays.append(engine.flows.on_device.wall_heat)
    if engine.cell:
        cell = engine.cell.on_device
        arrays += [cell.state, cell.readings.totals, cell.listed_edges, common.deformations]
    return [array for array in arrays if array.size]


class _HostState:
    """What the host knows of how far a world has got: its events, its readings, and so on."""

    def __init__(self, world: World) -> None:
        engine = world._engine
        owners: list[Any] = [world._events, world._events.stresses, world._reports, world._summary, world._settling]
        owners.append(engine.insertion.dense if engine.insertion else None)
        self._fields = [
            (owner, name, value, copy.copy(value) if isinstance(value, dict) else None)
            for owner in filter(None, owners)
            for name, value in vars(owner).items()
        ]
        self._world, self._gravity, self._steered = world, engine.gravity, dict(engine.walls.steered)
        self._steps, self._episode = engine.steps, world._episode
        self._will_change = _host_has_state(world)

    @property
    def may_differ(self) -> bool:
        """Whether the host's present state may be another. If not, the host need not learn of a reset."""
        return self._will_change or self._world._episode is not self._episode

    def restore(self) -> None:
        world, engine = self._world, self._world._engine
        for owner, name, value, contents in self._fields:
            setattr(owner, name, value)
            if contents is not None:  # Two owners may share a dict, so it is filled again in place.
                value.clear()
                value.update(contents)
        engine.walls.steered |= self._steered
        world._episode = object() if self._will_change else self._episode
        if engine.unattended.is_captured:  # A program's graph would run past the host's work.
            engine.unattended.outdate_graphs()
        if any(change.sets_gravity for change in engine.scene.changes):
            engine.gravity = self._gravity
            engine.model.gravity.fill_(wp.vec3(*self._gravity))
            world._summary.set_gravity(self._gravity)
        if engine.scene.changes:
            engine.take_constants_of(self._steps)


def _host_has_state(world: World) -> bool:
    """Whether what the host knows of a world can change from now on."""
    walls = world._engine.walls
    return world._has_stops or world._resolved.outlet is not None or (bool(walls.steered) and walls.has_steered_stage)


@wp.kernel
def choose_world(
    mask: wp.array[wp.bool], world: int, version: wp.array[wp.int32], taped: int, is_chosen: wp.array[wp.int32]
) -> None:
    """Leave out a world whose arrays have been replaced since a program captured this reset."""
    is_chosen[0] = wp.where(mask[world] and version[0] == taped, 1, 0)


@wp.kernel
def end_reset(
    board: Board,
    world: int,
    schedule: Schedule,
    seconds_owed: wp.float64,
    batch_period: int,
    faces_read_at: wp.array[wp.int64],
) -> None:
    """Count the reset, and keep up what a program has begun since the mark: a servo, or measuring the faces' forces."""
    schedule.clock[0].batch_period = batch_period
    if faces_read_at.shape[0] > 0:
        faces_read_at[0] = schedule.clock[0].steps_done
    board.resets[world] = board.resets[world] + 1
    board.seconds_owed[world] = seconds_owed
    schedule.clock[0].resets = board.resets[world]


class Mark:
    """A state of all the worlds, which `Worlds.reset` can return any of them to."""

    def __init__(self, worlds: Sequence[World], frames: Frames) -> None:
        self._worlds, self._frames = worlds, frames
        self._copies = [self._copy_of(world._engine) for world in worlds]
        self._seconds_owed = [world._time_remainder for world in worlds]
        self._on_host = [_HostState(world) for world in worlds]
        self._mask, self._is_chosen = wp.zeros(len(worlds), wp.bool), wp.zeros(len(worlds), wp.int32)
        self._reset = Together(worlds, self._launch_if_chosen)

    @staticmethod
    def _copy_of(engine: Engine) -> list[wp.array]:
        take_wall_edits(engine)
        engine.launch_save_history()
        entries = int(engine.contacts.contact_list.counters.numpy()[ENTRIES])
        return [wp.clone(array) for array in evolving_arrays(engine, entries)]

    def _launch_if_chosen(self, number: int) -> None:
        counter, is_chosen = self._worlds[number]._engine.unattended, self._is_chosen[number : number + 1]
        inputs = [self._mask, number, counter.version_on_device, counter.graph_version, is_chosen]
        launching.launch(choose_world, 1, inputs)
        launching.run_if(is_chosen, partial(self._launch_reset, number))

    def _launch_reset(self, number: int) -> None:
        engine = self._worlds[number]._engine
        for array, kept in zip(evolving_arrays(engine), self._copies[number], strict=True):
            # An array may be longer than its copy. Of what lies beyond, only the sinks' claims are ever read.
            launching.copy(array if array is engine.attributes.caught_by else array[: len(kept)], kept)
        engine.loop.launch_forget_fault()
        loop, faces = engine.loop, engine.wall_loads.faces
        if faces.measures_forces:
            launching.fill(engine.wall_loads.on_device.face_forces, 0)
        inputs = [self._frames.board, number, loop.schedule, self._seconds_owed[number], loop.batch_period]
        launching.launch(end_reset, 1, [*inputs, faces.read_at])
        engine.launch_rebuild_from_saved_history()
        if engine.control:
            engine.control.launch_show()
        self._frames.launch_note(number)

    def _restore(self, mask: wp.array | None) -> bool:
        """Reset the chosen worlds, and return whether the host had a part in that, and so has waited."""
        if mask is None:
            self._mask.fill_(True)
        else:
            wp.copy(self._mask, mask)
        on_host = [number for number, state in enumerate(self._on_host) if state.may_differ]
        if on_host:
            if self._mask.device.is_capturing:
                raise InputError(f"a reset cannot be captured {HOST_WORK}")
            is_chosen = self._mask.numpy()
            for number in on_host:
                if is_chosen[number]:
                    self._on_host[number].restore()
        self._reset.launch()
        return bool(on_host)
