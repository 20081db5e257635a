"""Making and running worlds: their memory, their faults and bad input."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
import warp as wp
from grains import RADIUS, SPRING, after, assert_alike, differing, grains, layout_with, stepped
from small_worlds import with_a_lid, worlds_of

from warp_examples import dem
from warp_examples.dem.neighbors import builder
from warp_examples.errors import InputError, SimulationError

pytestmark = pytest.mark.slow


def test_a_world_that_has_a_fault_stops_alone_and_says_why(device):
    scenes = [with_a_lid(), replace(with_a_lid(), gravity=(0, 0, -3e5)), with_a_lid(seed=1)]
    worlds = worlds_of(scenes, device)
    with pytest.warns(UserWarning, match="world 1 has stopped: .* overlaps"):
        worlds.run(0.02)
    with pytest.raises(SimulationError) as alone:
        after(0.02, scenes[1], device)
    assert list(worlds.faults) == [1] and worlds.faults[1][:10] == str(alone.value)[:10]
    assert worlds.stopped.numpy().tolist() == [False, True, False]
    assert_alike(worlds[2], after(0.02, scenes[2], device))
    with pytest.raises(SimulationError, match="world 1 has stopped"):
        worlds.mark()
    worlds.reset(worlds.stopped)
    assert worlds.faults == {} and [world.time for world in worlds] == pytest.approx([0.02, 0, 0.02])


@pytest.mark.parametrize("waits", [True, False])
def test_lists_that_fill_up_grow_and_their_worlds_catch_up(device, waits, monkeypatch):
    def imploding(speed):
        """Soft grains fly together, until each has far more contacts than the list has room for."""
        sites = (np.indices((7, 7, 7)).reshape(3, -1).T - 3) * 2.3 * RADIUS
        law = dem.Hooke(20.0, 6.0, 1.0, 1.0, 0.4)
        return dem.Scene(grains(sites, velocity=-speed * sites), law, gravity=(0, 0, 0), dt=2e-5, max_overlap=2.0)

    scenes = [replace(imploding(speed), steps_per_frame=300) for speed in (60.0, 70.0)]
    expected = [stepped(scene, device, 2) for scene in scenes]
    monkeypatch.setattr(builder, "LEAST_CAPACITY", 32)
    with layout_with(entries=5.0):
        worlds = worlds_of(scenes, device)
    before = [world._engine.contacts.memory.entries for world in worlds]
    for _ in range(2):
        with wp.ScopedDevice(device):  # On a CPU, `step` always waits.
            worlds.step() if waits else worlds._pacer._submit_frame()
    assert worlds.faults == {}
    for world, solver, entries in zip(worlds, expected, before, strict=True):
        assert_alike(world, solver)
        assert world._engine.contacts.memory.entries > entries
    worlds.reset()
    assert_alike(worlds[1], dem.Solver(scenes[1], device))


def test_a_mesh_is_stored_once_wherever_it_is_put(device):
    ball = trimesh.creation.icosphere(2, 0.01)
    meshes = [
        dem.Mesh(ball.vertices, ball.faces, translate=(0.02, 0.013 * place, 0.05), velocity=(0, 0, -place))
        for place in (1, 2, 3)
    ]
    scenes = [replace(dem.bed(60), walls=[*dem.bed(60).walls, mesh]) for mesh in meshes]
    worlds = worlds_of(scenes, device)
    stored = [world._engine.model.meshes for world in worlds]
    assert len({(own.triangles.ptr, int(own.bodies.numpy()["tree"][0])) for own in stored}) == 1
    worlds.run(0.01)
    assert differing(worlds[2].state(), after(0.01, scenes[2], device).state()) == []


def test_only_meshes_that_differ_count_towards_the_memory_again(monkeypatch):
    ball = trimesh.creation.icosphere(5, 0.01)

    def scenes(growth):
        meshes = [
            dem.Mesh(ball.vertices, ball.faces, translate=(1, place, 0), scale=1 + growth * place)
            for place in range(1, 7)
        ]
        return [replace(dem.bed(9), walls=[mesh]) for mesh in meshes]

    monkeypatch.setattr("warp_examples.dem.worlds.world.usable_memory", lambda device: 20_000_000)
    assert len(dem.Worlds(scenes(0), "cpu")) == 6
    with pytest.raises(InputError, match="6 worlds need"):
        dem.Worlds(scenes(0.1), "cpu")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda worlds: dem.Worlds([]), "list of one or more"),
        (lambda worlds: dem.Worlds(dem.bed(9)), "list of one or more"),
        (lambda worlds: dem.Worlds([dem.bed(9), with_a_lid()]), "same walls, but world 0 .* world 1"),
        (lambda worlds: dem.Worlds([dem.bed(9), replace(dem.bed(9), contact=SPRING)]), "same law"),
        (
            lambda worlds: dem.Worlds([dem.bed(9), replace(dem.bed(9), particles=grains([(0.01,) * 3] * 2))]),
            "world 1: ",
        ),
        (lambda worlds: dem.Worlds([dem.bed(10_000_000)] * 1000), "worlds need .* fit at once"),
        (lambda worlds: worlds.reset([0, 1]), "True or False"),
        (lambda worlds: worlds.reset([True]), "each of the 2 worlds"),
        (lambda worlds: worlds.reset(to=dem.Worlds([dem.bed(9)]).mark()), "mark of these worlds"),
        (lambda worlds: worlds.run(), "no duration"),
        (lambda worlds: worlds.walls["floor"].applied_force, "has no body"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(InputError, match=words):
        call(dem.Worlds([dem.bed(9)] * 2, "cpu"))
