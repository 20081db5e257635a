"""A change acts at its step, keeps the contacts' history, and is allowed for from the start."""

from dataclasses import replace

import numpy as np
import pytest
from grains import GRAIN, RADIUS, WEIGHTLESS, differing, grains, pack

from warp_examples import dem
from warp_examples.dem.io.reading import restore_scene
from warp_examples.errors import InputError

DT = 2e-5
SMOOTH = replace(GRAIN, friction=0.0)
FLOOR = dem.Plane((0, 0, 0), (0, 0, 1), name="floor")


def after_steps(scene, device, steps):
    solver = dem.Solver(scene, device)
    solver.run(seconds=steps * DT)
    return solver


def packed(law, *changes):
    spheres, length = pack(1, side=4)
    return dem.Scene(spheres, law, periodic=[(0, length)] * 3, dt=DT, changes=changes)


@pytest.mark.parametrize("key", ["contact.friction", "wall.floor.friction"])
def test_a_sliding_sphere_slows_by_coulombs_law_from_the_change_on(device, key):
    sphere = grains([0, 0, RADIUS * (1 - 5e-4)], velocity=(1, 0, 0))
    solver = dem.Solver(dem.Scene(sphere, SMOOTH, walls=[FLOOR], dt=DT, changes=[dem.Change(0.03, {key: 0.3})]), device)
    solver.run(seconds=0.03 - DT)
    assert solver.snapshot()["velocity"][0, 0] == 1
    solver.run(seconds=0.02 + DT)
    assert 1 - solver.snapshot()["velocity"][0, 0] == pytest.approx(0.3 * 9.81 * 0.02, rel=0.002)


@pytest.mark.parametrize("seed", range(3))
def test_a_change_gives_the_bits_of_a_run_that_was_edited_at_that_step(device, seed):
    """The edited run keeps its history through its state. Its modulus stays, since that sets the rounding of forces."""
    random = np.random.default_rng(seed)
    step, friction, pull = int(random.integers(1, 150)), random.uniform(0.1, 0.4), random.uniform(-50, 50)
    changed = packed(GRAIN, dem.Change(step * DT, {"contact.friction": friction, "gravity.x": pull}))
    edited = restore_scene(after_steps(packed(GRAIN), device, step).state())
    edited.contact, edited.gravity = replace(GRAIN, friction=friction), (pull, 0, -9.81)
    wanted = after_steps(edited, device, 160 - step).snapshot()
    assert differing(after_steps(changed, device, 160).snapshot(), wanted) == []
    assert "position" in differing(after_steps(packed(GRAIN), device, 160).snapshot(), wanted)


def test_a_run_resumes_before_at_and_after_its_changes(device):
    stiffer = dem.Change(60 * DT, {"contact": {"youngs_modulus": 2e7, "friction": 0.4}})
    scene = packed(SMOOTH, dem.Change(130 * DT, {"contact.rolling_friction": 0.2, "gravity": [5, 0, 0]}), stiffer)
    solver = dem.Solver(scene, device)
    for steps in (59, 1, 1, 69, 30):
        solver.run(seconds=steps * DT)
        solver = dem.Solver(restore_scene(solver.state()), device)
    assert differing(solver.snapshot(), after_steps(scene, device, 160).snapshot()) == []
    assert solver.gravity == (5, 0, 0) and np.abs(solver.state()["contact_rolling_spring"]).max() > 0

    resumed = restore_scene(solver.state())
    assert replace(resumed, changes=[*resumed.changes, dem.Change(1.0, {"contact.friction": 0.1})])
    with pytest.raises(InputError, match="the changes up to its last step"):
        replace(resumed, changes=[])
    with pytest.raises(InputError, match="one of its changes has replaced"):
        replace(resumed, contact=replace(SMOOTH, friction=0.9))


def test_the_step_the_reach_and_the_kernel_allow_for_every_value_to_come():
    def scene_of(law, *changes):
        return dem.Scene(grains([0, 0, 1]), law, walls=[FLOOR], gravity=WEIGHTLESS, changes=changes).resolved()

    values = {"youngs_modulus": 1e9, "surface_energy": 0.05, "rolling_friction": 0.1}
    changing, last = scene_of(SMOOTH, dem.Change(1.0, {"contact": values})), scene_of(replace(SMOOTH, **values))
    assert changing.dt == last.dt < scene_of(SMOOTH).dt / 5
    assert (changing.reach, changing.wall_reaches) == (last.reach, last.wall_reaches) and last.reach > 0
    assert changing.device_law == last.device_law and changing.full_forces() == last.full_forces()


def test_materials_and_pairs_are_addressed_as_set_addresses_them():
    materials = [dem.Material("rock", density=2500), dem.Material("steel", friction=0.1)]
    change = dem.Change(0.1, {"material.rock.restitution": 0.2, "pair.rock.steel.friction": 0.7})
    scene = dem.Scene(grains([0, 0, 0], material="rock"), GRAIN, materials=materials, changes=[change], dt=DT)
    before, after = (scene.resolved().at_step(step).material_table for step in (4999, 5000))
    assert (before.own(0).restitution, after.own(0).restitution) == (0.5, 0.2)
    assert (before.between(0, 1).friction, after.between(0, 1).friction) == (pytest.approx(0.05**0.5), 0.7)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("dt", 1e-6, "'dt' cannot change in a run"),
        ("contact.law", "hooke", "cannot change in a run"),
        ("contact.fricton", 0.1, "Did you mean friction"),
        ("contact.friction", -1, "friction must be a number"),
        ("material.rock.density", 100, "cannot change in a run"),
        ("material.rock.name", "sand", "cannot change in a run"),
        ("material.clay.friction", 0.1, "no material 'clay'"),
        ("pair.rock.rock.youngs_modulus", 1e8, "belongs to one body"),
        ("wall.floor.velocity.z", 1, r"\[\[wall.motion\]\]"),
        ("wall.floor.restitution", 2, "restitution must be a number"),
        ("gravity", 9.81, "three numbers"),
    ],
)
def test_what_cannot_change_is_refused_with_the_scene(key, value, message):
    parts = {"walls": [FLOOR], "materials": [dem.Material("rock", density=2500)]}
    with pytest.raises(InputError, match=rf"\[\[change\]\] 1: .*{message}"):
        dem.Scene(grains([0, 0, 1]), GRAIN, changes=[dem.Change(0.1, {key: value})], **parts)
