"""Marks and resets, and what they bring back on the device and on the host."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
import warp as wp
from grains import GRAIN, RADIUS, SPRING, after, assert_alike, differing, grains, pack
from small_worlds import on_device, with_a_lid, worlds_of
from surfaces import as_mesh, fold

from warp_examples import dem
from warp_examples.errors import InputError

pytestmark = pytest.mark.slow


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
