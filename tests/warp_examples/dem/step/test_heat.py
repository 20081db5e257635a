"""Heat through contacts and walls, and the door that users have to the same machinery."""

import math
from dataclasses import replace

import mixtures
import numpy as np
import pytest
import warp as wp
from damp_grains import dampened, wicking
from grains import GRAIN, MASS, RADIUS, WEIGHT, WEIGHTLESS, after, grains
from surfaces import as_mesh, fold

from benchmarks.validation import heat
from warp_examples import dem
from warp_examples.errors import InputError, SimulationError
from warp_examples.files.particles import read_particles

FLOOR = dem.Plane((0, 0, 0), (0, 0, 1), name="floor", temperature=400.0)


@pytest.mark.parametrize("case", [heat.two_spheres, heat.chain_between_walls, heat.insulated_drum])
def test_known_answers(device, case):
    assert case(device).misses == []


def patch_under_weight(modulus, is_rigid):
    """Hertz's radius of contact for one grain that lies on a floor [m]."""
    return (0.75 * WEIGHT * RADIUS * (1 - 0.3**2) / modulus * (1 if is_rigid else 2)) ** (1 / 3)


@pytest.mark.parametrize("is_rigid", [False, True])
@pytest.mark.parametrize("true_modulus", [None, 7e10])
def test_a_softened_grain_on_a_hot_floor_conducts_as_the_true_one_would(device, true_modulus, is_rigid):
    sunk = patch_under_weight(1e7, is_rigid) ** 2 / RADIUS
    walls, copper = [replace(FLOOR, material="copper", rigid=is_rigid)], dem.Material("copper", conductivity=400.0)
    scene = dem.Scene(
        grains([0, 0, RADIUS - sunk]), GRAIN, walls=walls, materials=[copper], heat=dem.Heat(100.0, 2.0, true_modulus)
    )
    solver = after(0.02, scene, device)
    conductance = 4 * patch_under_weight(true_modulus or 1e7, is_rigid) * 100 * 400 / 500
    gain = (400 - 293.15) * -math.expm1(-conductance / (MASS * 2.0) * solver.time)
    assert solver.snapshot()["temperature"][0] - 293.15 == pytest.approx(gain, rel=0.002)
    assert solver.summary()["wall_heat"]["floor"] == pytest.approx(MASS * 2.0 * gain, rel=0.002)


def test_a_grain_on_a_plates_vertex_even_in_an_insulated_floor_gets_the_heat_of_one_contact(device):
    gains = []
    plate = as_mesh(fold(0, cells=2), temperature=400.0)
    for walls in ([FLOOR], [plate], [replace(FLOOR, temperature=None), plate]):
        solver = after(0.01, dem.Scene(grains([0, 0, RADIUS]), GRAIN, walls=walls, heat=heat.HEAT), device)
        gains.append(solver.snapshot()["temperature"][0] - 293.15)
    assert gains[0] > 10 and gains[1:] == pytest.approx([gains[0]] * 2, rel=1e-4)


def test_a_change_of_a_walls_temperature_turns_heating_into_cooling(device):
    scene = replace(heat.chain([300.0], ends=(400.0, None)), changes=[dem.Change(0.01, {"wall.left.temperature": 250})])
    solver = after(0.02, scene, device)
    kept = math.exp(-2 * 400 * math.sqrt(heat.OVERLAP / 2 ** (1 / 3) * RADIUS) / (MASS * 2.0) * 0.01)
    assert solver.snapshot()["temperature"][0] == pytest.approx(250 + (150 - 100 * kept) * kept, abs=0.2)
    with pytest.raises(InputError, match="cannot change in a run"):
        replace(scene, changes=[dem.Change(0.01, {"wall.right.temperature": 250})])


def test_the_default_step_is_short_enough_for_heat_that_is_sped_up(device):
    scene = heat.chain([300.0, 400.0] * 3, heat=dem.Heat(400.0, 1e-4))
    temperatures = after(3 * heat.chain([300.0]).dt, scene, device).snapshot()["temperature"]
    assert temperatures == pytest.approx(350, abs=1)


@pytest.mark.parametrize("seed", range(3))
def test_what_one_particle_gains_another_or_a_wall_loses(device, seed):
    solver = dem.Solver(dampened(mixtures.dry_scene(seed), seed, power=3.0), device)
    before, start = solver.summary(), solver.snapshot()
    solver.run(seconds=0.03)
    summary, rows = solver.summary(), solver.snapshot()
    given = sum(summary["wall_heat"].values()) + 3.0 * solver.time
    assert summary["heat"] - before["heat"] == pytest.approx(given, abs=1e-6 * before["heat"]) and given > 1
    capacity = rows["mass"] * np.array([5.0, 2.0])[rows["material"]]
    assert summary["heat"] == pytest.approx(capacity @ rows["temperature"], rel=1e-6)
    assert summary["values"]["water"] == pytest.approx(start["value_water"].sum(dtype=float), rel=1e-6)
    assert rows["value_water"].std() < 0.9 * start["value_water"].std()
    charge = rows["value_charge"].astype(float)
    assert charge[rows["material"] == 0].min() >= 0 >= charge[rows["material"] == 1].max()
    assert abs(charge.sum()) < 1e-5 * np.abs(charge).sum()


def test_functions_see_the_ids_that_users_gave_and_sources_give_their_own_values(device):
    scene = mixtures.heated_scene()
    scene.particles.ids = 134 - np.arange(128)
    scene.walls = [replace(wall, temperature=None) for wall in scene.walls]
    solver = dem.Solver(scene, device)
    start = solver.snapshot()
    solver.run(seconds=10 * solver.dt)  # Nothing touches yet.
    gain = (solver.snapshot()["temperature"] - start["temperature"]) * start["mass"] * 2.0
    assert np.flatnonzero(gain).tolist() == [127] and gain[127] == pytest.approx(5.0 * solver.time, rel=1e-3)
    solver.run(seconds=190 * solver.dt)
    rows = solver.snapshot()
    assert (rows["temperature"][-1], rows["value_water"][-1], rows["value_charge"][-1]) == (600, np.float32(2e-6), 0)
    is_frozen = rows["frozen"]
    assert rows["temperature"][is_frozen].tolist() == start["temperature"][start["frozen"]].tolist()


def test_a_flow_that_the_sums_cannot_hold_stops_the_run(device):
    scene = dampened(mixtures.dry_scene(0))
    with pytest.raises(SimulationError, match=r"gets a flow from wicking .* far over its value's size"):
        after(0.02, replace(scene, values={"water": 1e-20, "charge": 1e-10}), device)
    with pytest.raises(SimulationError, match="cools it to 0 K"):
        after(0.02, dampened(mixtures.dry_scene(0), power=-1000.0), device)


@wp.func
def through_a_gas(contact: dem.Contact) -> dem.Flows:
    flows = dem.Flows()
    flows.heat = 0.1 * (contact.second.temperature - contact.first.temperature)
    return flows


@pytest.mark.slow
def test_an_exchange_reads_a_walls_temperature_and_needs_no_conduction(device):
    walls = [FLOOR, dem.Plane((-0.9999 * RADIUS, 0, 0), (1, 0, 0))]
    parts = {"walls": walls, "heat": dem.Heat(1e-9, 2.0), "exchanges": [through_a_gas]}
    solver = after(0.01, dem.Scene(grains([0, 0, 0.999 * RADIUS]), GRAIN, **parts), device)
    gain = (400 - 293.15) * -math.expm1(-0.1 / (MASS * 2.0) * solver.time)
    assert solver.snapshot()["temperature"][0] - 293.15 == pytest.approx(gain, rel=0.005)


def test_a_new_scene_keeps_the_values_of_a_state_that_it_names(tmp_path):
    solver = dem.Solver(dampened(mixtures.dry_scene(0)), "cpu")
    law = "\n".join(f"{key} = {value}" for key, value in list(vars(GRAIN).items())[:4])
    text = f'[contact]\nlaw = "hertz"\n{law}\n[heat]\nconductivity = 1\nspecific_heat = 1\n[values]\nwater = 1e-6'
    (tmp_path / "scene.toml").write_text(text)
    with pytest.warns(UserWarning) as caught:
        scene = dem.read_scene(tmp_path / "scene.toml", solver.save(tmp_path / "damp.npz"))
    assert any("value 'charge' is not used" in str(warning.message) for warning in caught)
    assert list(scene.particles.values) == ["water"]
    assert scene.particles.values["water"] == pytest.approx(solver.snapshot()["value_water"])


def test_a_true_modulus_in_gigapascals_is_warned_of():
    with pytest.warns(UserWarning, match="check that it is in Pa"):
        dem.Scene(grains([0, 0, 1]), GRAIN, heat=dem.Heat(1, 1, 70))


@pytest.mark.slow
def test_a_clump_has_one_temperature_and_the_capacity_of_its_whole_mass(device):
    pair = dem.Clump("pair", [[-0.002, 0, 0, RADIUS], [0.002, 0, 0, RADIUS]])
    clump = dem.Clumps(pair, [[0, 0, RADIUS]], density=2500, temperature=300.0)
    solver = after(0.02, dem.Scene(clump, GRAIN, walls=[FLOOR], heat=heat.HEAT), device)
    temperatures, given = solver.snapshot()["temperature"], solver.summary()["wall_heat"]["floor"]
    assert temperatures[0] == temperatures[1] > 320
    assert given == pytest.approx(solver.clumps()["mass"][0] * 2.0 * (temperatures[0] - 300), rel=1e-4)
    assert solver.summary()["mean_temperature"] == pytest.approx(temperatures[0])


@pytest.mark.slow
def test_bonds_and_adhesion_conduct_through_their_own_areas(device):
    sticky = replace(GRAIN, surface_energy=5.0)
    patch = (9 * math.pi * 5.0 * (RADIUS / 2) ** 2 * 2 * (1 - 0.3**2) / 1e7) ** (1 / 3)  # JKR's, with no load
    overlap = patch**2 / (RADIUS / 2) / 3
    bonds = replace(mixtures.CEMENT, radius_ratio=0.2)
    for gap, bonds_start, radius in ((1e-4, 0.0, 0.2 * RADIUS), (-overlap, 1.0, patch)):
        pair = grains([[0, 0, 0], [2 * RADIUS + gap, 0, 0]], temperature=[300.0, 400.0])
        scene = dem.Scene(
            pair, sticky, gravity=WEIGHTLESS, heat=dem.Heat(40.0, 2.0), bonds=replace(bonds, start=bonds_start)
        )
        solver = after(0.01, scene, device)
        left = 100 * math.exp(-4 * 40.0 * radius / (MASS * 2.0) * solver.time)
        assert np.diff(solver.snapshot()["temperature"])[0] == pytest.approx(left, rel=0.002)


@pytest.mark.parametrize(
    ("heading", "kelvin"), [("temperature", 20.0), ("Temp [°C]", 293.15), ("temperature_C", 293.15)]
)
def test_a_table_may_give_temperatures_in_celsius(tmp_path, heading, kelvin):
    (tmp_path / "hot.csv").write_text(f"x,y,z,{heading}\n0,0,0,20\n", encoding="utf-8")
    assert read_particles(tmp_path / "hot.csv").columns["temperature"] == pytest.approx([kelvin])


@wp.func
def returns_a_number(contact: dem.Contact) -> float:
    return contact.overlap


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"heat": None}, r"the wall 'floor' has a temperature; add \[heat\]"),
        ({"heat": dem.Heat(conductivity=1.0)}, r"the key specific_heat is missing; add it to \[heat\]"),
        ({"particles": grains([0, 0, 1], temperature=-20.0)}, "particle 0 has a temperature of -20 K"),
        ({"particles": grains([0, 0, 1], values={"watr": 1}), "values": {"water": 1}}, "Did you mean water"),
        ({"values": dict.fromkeys("abcd", 1.0)}, "up to 3"),
        ({"contact": dem.Hooke(1e3, 0, 0, 0, 0.5), "heat": dem.Heat(1, 1, 7e10)}, "the hooke law has none"),
        ({"contact": dem.block(1).contact}, "need a law with spin"),
        ({"exchanges": [returns_a_number]}, "returns_a_number must return a dem.Flows"),
        ({"exchanges": [wicking]}, "the key rate is missing"),
        (
            {"walls": [replace(FLOOR, temperature=None)], "reports": [dem.Report("heat_flow", wall="floor")]},
            "insulated",
        ),
    ],
)
def test_mistakes_are_named(changes, words):
    usual = {"particles": grains([0, 0, 1]), "contact": GRAIN, "walls": [FLOOR], "heat": heat.HEAT}
    with pytest.raises(InputError, match=words):
        dem.Scene(**usual | changes)
