"""A periodic cell that compresses and shears."""

import itertools
import math
from dataclasses import replace
from pathlib import Path

import lammps_runs
import numpy as np
import pytest
from grains import ELASTIC, GRAIN, MASS, RADIUS, WEIGHTLESS, after, differing, grains, layout_with, pack

from benchmarks.validation import cell
from warp_examples import dem
from warp_examples.dem.__main__ import EXAMPLE
from warp_examples.errors import InputError, SimulationError
from warp_examples.files.particles import read_particles
from warp_examples.runner import run

pytestmark = pytest.mark.filterwarnings(r"ignore:\[\[domain.motion\]\] 1 ends")  # `busy_scene` cuts that stage short.


def in_cell(spheres, length, *stages, law=GRAIN, **settings):
    box = [(0, side) for side in np.broadcast_to(length, 3)]
    return dem.Scene(spheres, law, periodic=box, cell_motion=stages, **{"gravity": WEIGHTLESS} | settings)


def busy_scene(seed):
    """It shears in all three planes, by enough to flip each edge, while a servo holds one stress."""
    random = np.random.default_rng(seed)
    spheres, length = pack(seed)
    shears = dict(zip(("xy", "xz", "yz"), random.choice([-1, 1], 3) * random.uniform(25, 35, 3), strict=True))
    stages = (
        dem.CellMotion(stress={"z": 2e3}),
        dem.CellMotion(0.00107, strain_rate=shears | {"x": -3}, stress={"z": 2e3}),
    )
    return in_cell(spheres, length, *stages, dt=1e-5, steps_per_frame=70)


def test_a_lone_particle_keeps_its_real_velocity_while_the_cell_shears_around_it(device):
    motion = dem.CellMotion(strain_rate={"xz": 10.0, "yz": 4.0})
    solver = dem.Solver(in_cell(grains([0.55, 0.42, 0.6], velocity=(0.1, 0.2, -0.3)), 1.0, motion), device)
    start = solver.snapshot()
    solver.run(seconds=0.1)
    assert start["velocity"][0] == pytest.approx([0.1 + 1.0, 0.2 + 0.4, -0.3], rel=1e-5)
    assert solver.snapshot()["velocity"] == pytest.approx(start["velocity"], abs=2e-4)
    assert solver.snapshot()["position"] == pytest.approx(start["position"] + solver.time * start["velocity"], abs=5e-5)
    assert solver.positions.numpy() == pytest.approx(solver.snapshot()["position"], abs=1e-6)
    assert solver.arrays.velocity.numpy() == pytest.approx(solver.snapshot()["velocity"], abs=1e-5)


def test_a_gas_cools_along_an_axis_that_stretches_and_warms_along_one_that_shrinks(device):
    motion = dem.CellMotion(strain_rate={"x": 3.0, "y": -2.0})
    gas = grains([[0.2] * 3, [0.8] * 3], velocity=[[0.1] * 3, [-0.1] * 3])
    solver = after(0.1, in_cell(gas, 1.0, motion), device)
    stretch, summary = np.exp(solver.time * np.array([3.0, -2.0, 0])), solver.summary()
    assert summary["cell_size"] == pytest.approx(stretch, rel=1e-6)
    stresses = 2 * MASS * (0.1 / stretch) ** 2 / stretch.prod()
    assert [summary["cell_stress"][axis] for axis in "xyz"] == pytest.approx(stresses, rel=1e-3)


def test_a_cubic_lattice_takes_the_spacing_at_which_hertz_gives_each_held_stress(device):
    held, spacing = {"x": 2e3, "y": 3e3, "z": 5e3}, 2.01 * RADIUS
    spheres = grains((np.indices((4, 4, 4)).reshape(3, -1).T + 0.5) * spacing)
    summary = after(0.05, in_cell(spheres, 4 * spacing, dem.CellMotion(stress=held)), device).summary()
    spacings = np.array(summary["cell_size"]) / 4
    forces = 4 / 3 * 1e7 / (2 * (1 - 0.3**2)) * math.sqrt(RADIUS / 2) * (2 * RADIUS - spacings) ** 1.5
    assert forces * spacings / spacings.prod() == pytest.approx(list(held.values()), rel=1e-3)
    assert [summary["cell_stress"][axis] for axis in held] == pytest.approx(list(held.values()), rel=1e-3)
    assert summary["solid_fraction"] == pytest.approx(4 / 3 * math.pi * RADIUS**3 / spacings.prod(), rel=1e-5)


def test_the_work_of_the_stress_is_the_energy_that_elastic_spheres_gain(device):
    spheres, length = pack(1)
    rates = {"z": -1.0, "xz": 8.0}
    solver = dem.Solver(in_cell(spheres, length, dem.CellMotion(strain_rate=rates), law=ELASTIC, dt=4e-6), device)
    energy, work = lambda now: now["kinetic_energy"] + now["elastic_energy"], 0.0
    start = energy(solver.summary())
    for _ in range(100):
        solver.step()
        now = solver.summary()
        work -= sum(now["cell_mean_stress"][key] * rates[key] for key in rates) * np.prod(now["cell_size"]) * 4e-4
    assert energy(now) - start == pytest.approx(work, rel=0.01) and work > start / 3


def touching_pairs(solver):
    """Every pair that overlaps, by a search of all images."""
    rows, edges = solver.snapshot(), solver.state()["cell_edges"]
    apart, reach = rows["position"][:, None] - rows["position"], rows["radius"][:, None] + rows["radius"]
    images = np.array(list(itertools.product(range(-2, 3), range(-1, 2), range(-1, 2)))) @ edges.T
    overlap = reach - np.min([np.linalg.norm(apart + image, axis=2) for image in images], axis=0)
    return {pair: overlap[pair] for pair in zip(*np.nonzero(np.triu(overlap, 1) > 1e-8), strict=True)}


@pytest.mark.parametrize("seed", range(2))
def test_the_contacts_are_those_of_a_search_of_all_images_and_give_the_cell_its_stress(device, seed):
    solver = dem.Solver(busy_scene(seed), device)
    for _ in range(8):
        solver.run(seconds=0.00413)
        contacts = solver.contacts()
        found = {
            tuple(sorted(rows)): overlap for rows, overlap in zip(contacts["rows"], contacts["overlap"], strict=True)
        }
        assert {pair: overlap for pair, overlap in found.items() if overlap > 1e-8} == pytest.approx(
            touching_pairs(solver), abs=1e-8
        )
    summary, stress = solver.summary(), solver.stress(solver.periodic)
    assert len(found) > 100 and min(abs(summary["cell_strain"][key]) for key in ("xy", "xz", "yz")) > 0.7
    symmetric = ((stress + stress.T) / 2)[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
    assert list(summary["cell_stress"].values()) == pytest.approx(symmetric, abs=0.01 * stress[2, 2])
    box = np.array(solver.periodic)
    halves = [((low, (low + high) / 2), ((low + high) / 2, high)) for low, high in box]
    assert 1 - np.mean([solver.porosity(eighth) for eighth in itertools.product(*halves)]) == pytest.approx(
        summary["solid_fraction"], rel=1e-5
    )


def test_frozen_spheres_move_with_the_cell_and_share_their_damping_as_they_then_lie(device):
    slippery, stages = replace(GRAIN, friction=0.0), (dem.CellMotion(strain_rate={"x": -30}), dem.CellMotion(0.01))
    spheres = grains(
        [[0.044, 0.05, 0.05], [0.056, 0.05, 0.05], [0.05, 0.05, 0.07]],
        frozen=[True, True, False],
        velocity=(0, 0, -0.5),
    )
    solver = after(0.015, in_cell(spheres, 0.1, *stages, law=slippery, dt=1e-5), device)
    rows = solver.snapshot()
    assert rows["position"][1, 0] - rows["position"][0, 0] == pytest.approx(0.012 * math.exp(-0.3), rel=1e-5)
    same = grains(rows["position"], frozen=rows["frozen"], velocity=rows["velocity"])
    undeformed = after(0.015, dem.Scene(same, slippery, gravity=WEIGHTLESS, dt=1e-5), device)
    solver.run(seconds=0.015)
    rebound = undeformed.snapshot()["velocity"][2, 2]
    assert solver.snapshot()["velocity"][2, 2] == pytest.approx(rebound, rel=1e-3) and rebound > 0.2


def test_fields_cover_a_sheared_cell_and_show_its_flow(device):
    solver = after(0.012, busy_scene(0), device)
    fields, (x, y, z) = solver.fields(cell=(0.03, 0.03, 0.015)), solver.periodic
    counts = fields["solid_fraction"].shape
    corner = [(low, low + (high - low) / count) for (low, high), count in zip((x, y, z), counts, strict=True)]
    assert fields["solid_fraction"].mean() == pytest.approx(solver.summary()["solid_fraction"], rel=1e-5)
    assert fields["solid_fraction"][0, 0, 0] == pytest.approx(1 - solver.porosity(corner), rel=1e-5)
    assert fields["stress"][0, 0, 0] == pytest.approx(solver.stress(corner), rel=1e-3, abs=0.1)
    layers = grains([[0.5, 0.5, 0.25], [0.5, 0.5, 0.75]])
    flow = dem.Solver(in_cell(layers, 1.0, dem.CellMotion(strain_rate={"xz": 2.0})), device).fields(cell=(1, 1, 0.5))
    assert flow["velocity"][0, 0, :, 0] == pytest.approx([-0.5, 0.5]) and not flow["stress"].any()


def test_no_bit_depends_on_saves_frames_or_sorts(device, tmp_path):
    unbroken, resumed = after(0.03, busy_scene(2), device), dem.Solver(busy_scene(2), device)
    for seconds in (0.0, 0.00107, 0.00013, 0.0171, 0.0117):
        resumed.run(seconds=seconds)
        resumed = dem.Solver(dem.read_state(resumed.save(tmp_path / "state.npz")), device)
    assert differing(unbroken.state(), resumed.state()) == [] and unbroken.summary() == resumed.summary()
    for layout in ({"max_list_age": 1}, {"block_rows": 32, "both_sides": True, "sort_cost": 1e3}):
        with layout_with(**layout):
            other = after(0.03, replace(busy_scene(2), steps_per_frame=3), device)
        assert differing(unbroken.snapshot(), other.snapshot()) == []


def test_a_saved_sample_can_be_given_its_test_later(device, tmp_path):
    spheres, length = pack(3)
    scene = dem.read_state(after(0.002, in_cell(spheres, length, dt=1e-5), device).save(tmp_path / "sample.npz"))
    with pytest.raises(InputError, match="cannot change the cell's motion so far"):
        replace(scene, cell_motion=[dem.CellMotion(0.001, strain_rate={"z": -1})])
    pressed = after(0.001, replace(scene, cell_motion=[dem.CellMotion(0.002, strain_rate={"z": -1})]), device)
    scene = dem.read_state(pressed.save(tmp_path / "sample.npz"))
    scene.cell_motion = [*scene.cell_motion, dem.CellMotion(pressed.time, strain_rate={"z": -2})]
    assert after(0.001, scene, device).summary()["cell_strain"]["z"] == pytest.approx(-0.003)


def test_a_sample_unloads_as_fast_as_it_was_loaded_and_a_stress_that_it_cannot_bear_is_warned_of(device):
    spheres = grains((np.indices((4, 4, 4)).reshape(3, -1).T + 0.5) * 2 * RADIUS)
    stages = [dem.CellMotion(start, stress={"z": held}) for start, held in ((0, 5e3), (0.03, 50), (0.06, -50))]
    solver = after(0.06, in_cell(spheres, 8 * RADIUS, *stages, duration=0.07), device)
    assert solver.summary()["cell_stress"]["z"] == pytest.approx(50, rel=0.01)
    with pytest.warns(UserWarning, match=r"\[\[domain.motion\]\] 3 ends with a stress in z of .* and not -50"):
        solver.run(seconds=0.0101)


def test_a_new_scene_takes_a_pressed_sample_with_its_cell(device, tmp_path):
    spheres, length = pack(3)
    pressed = after(0.01, in_cell(spheres, length, dem.CellMotion(strain_rate={"z": -2}), dt=1e-5), device)
    state, path = pressed.save(tmp_path / "sample.npz"), tmp_path / "scene.toml"
    law = "\n".join(f"{key} = {value}" for key, value in list(vars(GRAIN).items())[:4])
    path.write_text(f'[contact]\nlaw = "hertz"\n{law}\n[domain]\nperiodic = ["x", "y", "z"]')
    assert len(dem.Solver(dem.read_scene(path, state), device).contacts()["ids"]) == len(pressed.contacts()["ids"])
    with pytest.raises(InputError, match="has deformed to"):
        dem.read_scene(path, state, overrides={"domain.bounds": [[0, length]] * 3})
    with pytest.raises(InputError, match="has a sheared cell"):
        dem.read_scene(path, after(0.002, busy_scene(0), device).save(tmp_path / "sheared.npz"))


def test_dumps_and_paraview_files_have_the_cell_as_it_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state = dem.Solver(busy_scene(0), "cpu").save(tmp_path / "start.npz")
    outputs = ["--dump", "run.dump", "--output", "run.pvd", "--save", "end.npz"]
    assert run(EXAMPLE, ["--resume", str(state), "--frames", "5", "--device", "cpu", "--quiet", *outputs]) == 0
    end, table = dem.Solver(dem.read_state("end.npz"), "cpu"), read_particles(Path("run.pvd"))
    assert (table.bounds, table.tilts) == (list(end.periodic), list(end.tilts)) and all(end.tilts)
    *_, last = Path("run.dump").read_text().split("ITEM: BOX BOUNDS xy xz yz pp pp pp\n")
    around, (xy, xz, yz) = np.loadtxt(last.splitlines()[:3]), end.tilts
    assert around[:, 2] == pytest.approx(end.tilts)
    assert np.diff(around[:, :2]).ravel() - (abs(xy) + abs(xz), abs(yz), 0) == pytest.approx(end.summary()["cell_size"])


@pytest.mark.parametrize(("rate", "words"), [(-50, "under three of the largest diameters"), (50, "by a factor of 8")])
def test_a_cell_that_gets_too_narrow_or_too_wide_stops_the_run(device, rate, words):
    with pytest.raises(SimulationError, match=f"the cell has gone from 0.05 m to .* in y, .*{words}"):
        after(0.1, in_cell(grains([0, 0, 0]), 0.05, dem.CellMotion(strain_rate={"y": rate})), device)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"periodic": [(0, 1), (0, 1), None]}, "periodic along every axis"),
        ({"gravity": (0, 0, -9.81)}, r"set gravity = \[0, 0, 0\]"),
        ({"changes": [dem.Change(0.1, {"gravity.z": -9.81})]}, r"set gravity = \[0, 0, 0\]"),
        ({"sinks": [dem.Sink(below=0)]}, "cannot have sinks"),
        ({"sources": [dem.Source(box=[[0, 1]] * 3, mass_rate=1, diameters=[0.01], density=1e3)]}, "must have finished"),
        ({"cell_motion": [dem.CellMotion(stress={"z": 0})]}, "add a max_strain_rate"),
        ({"cell_motion": [dem.CellMotion(1.0), dem.CellMotion(0.5)]}, "List the stages in order"),
        ({"cell_motion": [dem.CellMotion(strain_rate={"z": -1e5})]}, "in one step"),
        ({"cell_motion": [], "reports": [dem.Report("friction_angle")]}, r"needs a scene with \[\[domain.motion\]\]"),
    ],
)
def test_mistakes_are_named(changes, words):
    with pytest.raises(InputError, match=words):
        replace(in_cell(grains([0, 0, 0]), 1.0, dem.CellMotion()), **changes)


def test_a_component_is_driven_in_one_way():
    with pytest.raises(InputError, match="z has both a strain_rate and a stress"):
        dem.CellMotion(strain_rate={"z": -1}, stress={"z": 1e5})
    with pytest.raises(InputError, match="strain_rate: the key 'zx' is unknown"):
        dem.CellMotion(strain_rate={"zx": -1})


@pytest.mark.slow
def test_a_small_triaxial_test_and_a_short_shear_follow_lammps(need):
    need(lammps_runs.lammps_program(), lammps_runs.NEEDED)
    sample = cell.dense_sample(300, "cpu")
    ours, rates = cell.our_run(sample, cell.TRIAXIAL, 4000, "cpu")
    assert ours[:, :3] == pytest.approx(cell.lammps_triaxial(sample, rates)[:, :3], rel=0.01)
    assert ours[-1, 2] > 2 * cell.CONFINING and ours[1:, :2] == pytest.approx(cell.CONFINING, rel=0.01)
    sheared = cell.our_run(sample, cell.SHEAR, 4000, "cpu")[0]
    assert sheared[0] == pytest.approx(cell.lammps_shear(sample, 4000)[0], rel=0.01)
