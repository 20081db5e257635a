"""Faults, control, resets and memory, in worlds that share their launches."""

import ast
import re
import weakref
from dataclasses import replace

import numpy as np
import pytest
import trimesh
import warp as wp
from grains import GRAIN, RADIUS, SPRING, after, assert_alike, differing, grains, layout_with, pack, stepped
from hypothesis import given
from hypothesis import strategies as st
from manual import ROOT, program
from surfaces import as_mesh, fold

from warp_examples import dem
from warp_examples.core import launching, reduce
from warp_examples.core.threads.launches import Threads
from warp_examples.dem.neighbors import builder
from warp_examples.errors import InputError, SimulationError
from warp_examples.stepping.merging.program import MergedProgram

pytestmark = pytest.mark.slow


def with_a_lid(count=60, seed=0, **keys):
    scene = dem.bed(count, seed)
    scene.walls = [*scene.walls, dem.Plane((0, 0, 0.045), (0, 0, -1), name="lid", **keys)]
    return replace(scene, steps_per_frame=50)


def worlds_of(scenes, device):
    worlds = dem.Worlds(scenes, device, threads=2)
    assert worlds[0]._plan.merges
    return worlds


def on_device(mask, device):
    return wp.array(mask, dtype=wp.bool, device=device)


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=5), st.integers(0, 99))
def test_merged_loops_and_scans_do_each_worlds_own_work(device, lengths, seed):
    numbers = [np.random.default_rng(seed).integers(0, 9, length, np.int32) for length in lengths]
    with wp.ScopedDevice(device):
        arrays, flags = [wp.array(own) for own in numbers], [wp.array([length % 2], dtype=int) for length in lengths]
        scans = [reduce.scanner(array) for array in arrays]
        tapes = [launching.taped(lambda own=own: launching.run_if(*own)) for own in zip(flags, scans, strict=True)]
        MergedProgram(tapes, Threads(1)).launch()
    for array, own in zip(arrays, numbers, strict=True):
        assert (array.numpy() == (own.cumsum() if len(own) % 2 else own)).all()


def test_worlds_share_their_launches_and_taping_launches_nothing(device, monkeypatch):
    launched = []

    def launches_of(count):
        worlds = dem.Worlds([with_a_lid(50 + seed, seed) for seed in range(count)], device, threads=1)
        launched.clear()
        worlds._pacer.frames.frame.prepare()
        assert not launched
        with wp.ScopedDevice(device):
            worlds._pacer.frames.frame.launch()
        return len(launched)

    monkeypatch.setattr(
        wp, "launch", lambda *inputs, launch=wp.launch, **keys: (launched.append(1), launch(*inputs, **keys))[1]
    )
    assert launches_of(2) == launches_of(7) > 20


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


@wp.kernel
def press(force: wp.array[wp.vec3], goal: wp.array[float], velocity: wp.array[wp.vec3]):
    row = wp.tid()
    velocity[row] = wp.vec3(0.05, 0.0, wp.clamp(0.05 * (force[row].z - goal[row]), -1.0, 1.0))


def pressing(lid, run, goals, device):
    goal, force, velocity = wp.array(goals, dtype=float, device=device), lid.force, lid.velocity

    def control_step():
        wp.launch(press, len(goals), [force, goal, velocity], device=device)
        run.step()

    return control_step


@pytest.mark.parametrize("is_captured", [False, True])
def test_each_world_obeys_its_own_row_and_a_reset_repeats_its_episode(device, is_captured):
    scenes, goals = [with_a_lid(seed=seed) for seed in range(3)], [10.0, 20.0, 30.0]
    worlds, mask = worlds_of(scenes, device), on_device([False] * 3, device)
    control_step = pressing(worlds.walls["lid"], worlds, goals, device)

    def turn():
        worlds.reset(mask)
        control_step()

    turn()
    if is_captured:
        with wp.ScopedCapture(device) as capture:
            turn()
    for number in range(1, 30):
        mask.assign([False, number == 12, False])
        wp.capture_launch(capture.graph) if is_captured else turn()
    for number, frames in enumerate([30, 18, 30]):
        solver = dem.Solver(scenes[number], device)
        alone = pressing(solver.walls["lid"].arrays, solver, goals[number : number + 1], device)
        for _ in range(frames):
            alone()
        assert_alike(worlds[number], solver)
        assert (worlds.walls["lid"].force.numpy()[number] == solver.walls["lid"].arrays.force.numpy()).all()
    assert (worlds.walls["lid"].force.numpy()[:, 2] > 1).all()


def test_a_refused_command_stops_one_world_until_it_is_reset(device):
    worlds = worlds_of([with_a_lid()] * 3, device)
    lid, stopped = worlds.walls["lid"], worlds.stopped
    lid.velocity.assign([(0, 0, -0.1), (0, np.nan, 0), (0, 0, -0.2)])
    for _ in range(3):
        worlds.step()
    assert "'lid' was given a NaN" in worlds.faults[1] and np.isnan(lid.position.numpy()[1]).all()
    worlds.reset(stopped)
    worlds.step()
    assert lid.position.numpy()[:, 2] - 0.045 == pytest.approx([-0.0008, 0, -0.0016], abs=1e-7)


def test_bodies_take_their_own_rows_of_force(device):
    worlds = worlds_of([with_a_lid(body=dem.Body(2.0, free=["z"], force=(0, 0, 19.62)))] * 2, device)
    worlds.walls["lid"].applied_force.assign([(0, 0, 19.62), (0, 0, 39.24)])
    worlds.run(0.02)
    assert [world.walls["lid"].velocity[2] for world in worlds] == pytest.approx([0, 0.02 * 9.81], abs=1e-4)
    worlds.reset([False, True])
    worlds.run(0.02)
    assert worlds[1].walls["lid"].velocity[2] == pytest.approx(0, abs=1e-4)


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


def test_changes_late_fills_reports_and_until_follow_each_worlds_own_time(device):
    def scene(start):
        fill = dem.Source(
            box=[[0.03, 0.06], [0, 0.03], [0, 0.02]], diameters=[0.008], density=2500, solid_fraction=0.3, start=start
        )
        changes = [dem.Change(start, set={"contact.friction": 0.1, "gravity": (0, 0, -30)})]
        reports = [dem.Report("force", wall="floor", start=start), dem.Report("peak_stress", wall="floor", area=1.0)]
        keys = {"sources": [fill], "changes": changes, "reports": reports, "duration": 0.6, "until": "settled"}
        floor = dem.Plane((0, 0, 0), (0, 0, 1), name="floor")
        law = replace(GRAIN, restitution=0.1, rolling_friction=0.5)
        return dem.Scene(grains([0, 0, RADIUS]), law, walls=[floor], steps_per_frame=100, **keys)

    scenes = [scene(0.011), scene(0.023)]
    worlds = worlds_of(scenes, device)
    worlds.run(0.03)
    worlds.reset([True, False])
    assert worlds[0].count == 1 < worlds[1].count
    worlds.run()
    for world, own, first in zip(worlds, scenes, (0, 0.03), strict=True):
        solver = after(first, own, device)
        solver.run()
        assert_alike(world, solver)
        assert world.settled and world.time < 0.5
    with pytest.raises(InputError, match="host has work"), wp.ScopedCapture(device):
        worlds.step()


def test_a_deforming_cell_is_reset_too(device):
    spheres, length = pack(1)
    stages = [[dem.CellMotion(strain_rate={"xz": rate}, stress={"z": 1e3})] for rate in (40.0, 90.0)]
    scenes = [
        dem.Scene(spheres, SPRING, gravity=(0, 0, 0), periodic=[(0, length)] * 3, cell_motion=own) for own in stages
    ]
    worlds = worlds_of(scenes, device)
    worlds.run(0.008)
    worlds.reset([False, True])
    worlds.run(0.008)
    assert_alike(worlds[1], after(0.008, scenes[1], device))


def test_particle_arrays_follow_a_reset_to_the_same_step(device):
    worlds = worlds_of([with_a_lid()] * 2, device)
    arrays, lid = worlds[0].arrays, worlds.walls["lid"]
    seen, marks = [], []
    for speed in (0.0, -1.0):
        worlds.reset()
        lid.velocity.fill_(wp.vec3(0, 0, speed))
        worlds.run(0.026)
        marks.append(worlds.mark())
    for mark in marks:
        worlds.reset(to=mark)
        seen.append(arrays.position.numpy().copy())
        assert seen[-1] == pytest.approx(worlds[0].snapshot()["position"], abs=1e-7)
    assert np.abs(seen[0] - seen[1]).max() > 1e-3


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


def test_the_manuals_digging_loop_digs_deeper_with_a_higher_limit(device):
    pytest.importorskip("torch")
    names = {}
    with wp.ScopedDevice(device):
        exec(program("digging").replace("COUNT = 256", "COUNT = 4") if device == "cpu" else program("digging"), names)
    assert names["best"][-1] > names["best"][0] > 0 and names["worlds"].faults == {}


def test_dropped_worlds_are_freed_at_once_but_a_captured_mark_is_kept(device):
    worlds, mask = worlds_of([with_a_lid()] * 2, device), on_device([True, False], device)
    mark = worlds.mark()
    worlds.reset(mask, mark)
    with wp.ScopedCapture(device):
        worlds.reset(mask, mark)
    kept, engine = weakref.ref(mark), weakref.ref(worlds[0]._engine)
    del mark
    assert kept()
    del worlds
    assert not engine()


def test_a_reset_keeps_up_what_a_program_began_after_the_mark(device):
    """These are a servo, whose choices end batches, and the forces on a mesh's faces."""
    scene = replace(with_a_lid(), steps_per_frame=51, gravity=(0, 0, -50))
    scene.walls = [*scene.walls, as_mesh(fold(0, cells=2) + (0.03, 0.03, 0.0002))]
    worlds, solver = worlds_of([scene] * 2, device), dem.Solver(scene, device)

    def episode(run, own):
        own.walls["lid"].motion = dem.Motion(servo={"force": 5.0, "max_speed": 1.0})
        own.walls.measure_face_stresses()
        run.run(0.0301)

    episode(worlds, worlds[0])
    worlds.reset()
    assert "seconds_owed" not in worlds[0].state()
    episode(worlds, worlds[0])
    episode(solver, solver)
    ours, expected = (own.walls.face_stresses()[6] for own in (worlds[0], solver))
    assert repr(ours) == repr(expected) and differing(worlds[0].snapshot(), solver.snapshot()) == []


def test_a_graph_does_not_run_past_a_change_that_a_reset_has_brought_back(device):
    fill = dem.Source(
        box=[[0, 0.05], [0, 0.05], [0.025, 0.04]], diameters=[0.008], density=2500, solid_fraction=0.2, start=0.003
    )
    worlds = worlds_of([replace(with_a_lid(), sources=[fill])] * 2, device)
    worlds.reset()
    worlds.run(0.004)
    with wp.ScopedCapture(device) as capture:
        worlds.step()
    worlds.reset([True, False])
    wp.capture_launch(capture.graph)
    assert list(worlds.faults) == [0] and "Capture it again" in worlds.faults[0]
    assert worlds[0].time == 0 and worlds[1].time > 0.0045


def test_a_late_mark_brings_back_its_changes_and_readings_after_a_reset_to_the_start(device):
    changes, reports = [dem.Change(0.004, set={"gravity.z": -50})], [dem.Report("force", wall="floor", start=0.01)]
    scene = replace(with_a_lid(), changes=changes, reports=reports)
    worlds = worlds_of([scene] * 2, device)
    worlds.run(0.02)
    late = worlds.mark()
    assert not any(state.may_differ for state in late._on_host)
    worlds.reset([True, False])
    worlds.reset(to=late)
    assert not any(state.may_differ for state in late._on_host)
    worlds.run(0.02)
    expected = after(0.02, scene, device)
    expected.run(0.02)
    assert_alike(worlds[0], expected)


def test_only_kernels_ask_for_their_block():
    """Merging replaces these calls only in a kernel's own body. One elsewhere would go wrong on a GPU alone."""
    trees = [ast.parse(path.read_text("utf-8")) for path in (ROOT / "warp_examples").rglob("*.py")]
    functions = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    texts = [ast.unparse(function) for function in functions if function.decorator_list]
    asking = [text for text in texts if re.search(r"(?<!def )\b(block_of|is_merged)\(", text)]
    assert asking and all("@wp.kernel" in text for text in asking)
