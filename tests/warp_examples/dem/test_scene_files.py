"""The scene files in scenes/, each made small, and the oedometer against LAMMPS."""

import os
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from benchmarks.validation import oedometer
from warp_examples import dem
from warp_examples.dem.__main__ import EXAMPLE
from warp_examples.runner import run

SCENES = Path(__file__).parents[3] / "scenes"


def job(name, device, overrides):
    return dem.Solver(dem.read_scene(SCENES / f"{name}.toml", overrides=overrides), device)


@pytest.mark.slow
def test_the_oedometer_agrees_with_lammps(device, need, tmp_path, monkeypatch):
    cache = Path(os.environ.get("OEDOMETER_CACHE") or tmp_path / "oedometer.npz")
    need(cache.exists() or oedometer.lammps_program(), "needs LAMMPS: pip install 'lammps[mpi]'")
    monkeypatch.setenv("OEDOMETER_CACHE", str(cache))
    result = oedometer.oedometer(device)
    assert result.misses == []

    monkeypatch.setattr(oedometer, "lammps_program", lambda: pytest.fail("the cache was not used"))
    assert oedometer.reference(device)[2][-1] == result.answers[0].expected


def test_the_triaxial_sample_holds_its_confinement_and_gains_strength(device):
    box = [[0, 0.016]] * 3
    solver = job(
        "triaxial",
        device,
        {"domain.bounds": box, "source.box": box, "domain.motion.2.strain_rate.z": -3, "duration": 0.02},
    )
    solver.run()
    results = solver.results()
    assert results["lateral stress"] == approx(1e5, rel=0.01) and 22 < results["peak friction angle"] < 40
    assert results["solid fraction before shear"] > 0.63


def test_the_sheared_beads_carry_their_load_with_the_friction_of_a_dense_flow(device):
    box = [[0, 0.016]] * 3
    solver = job("shear", device, {"domain.bounds": box, "source.box": box, "duration": 0.1})
    solver.run()
    results = solver.results()
    assert results["normal stress"] == approx(1e4, rel=0.01) and 0.3 < -results["shear stress"] / 1e4 < 0.5


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_wheel_is_carried_by_the_gravel_and_its_pull_rises_and_levels_off(device):
    def at_speed(speed):
        coarse = {"source.sieve": {"d10": 0.016, "d50": 0.018, "d90": 0.02}, "source.solid_fraction": 0.5}
        solver = job("wheel", device, coarse | {"wall.wheel.motion.1.velocity": [speed, 0, 0]})
        solver.run()
        return solver.results()

    results = [at_speed(speed) for speed in (0.3, 0.21, 0.15)]
    assert [result["load carried"] for result in results] == approx([40] * 3, rel=0.01)
    rolling, slipping, spinning = (result["drawbar pull (wheel)"] for result in results)
    assert slipping - rolling > 3 * abs(spinning - slipping)


def test_the_plate_lands_and_its_sinkage_is_measured_from_the_beds_surface(device):
    small = {"source.box": [[-0.12, 0.12], [-0.12, 0.12], [0, 0.05]], "source.solid_fraction": 0.5, "dt": 8e-5}
    solver = job("plate", device, small | {"source.sieve": {"d10": 0.016, "d50": 0.018, "d90": 0.02}})
    solver.run()
    assert solver.results()["weight carried"] == approx(7.55, rel=0.03)

    sites = (np.indices((5, 5, 2)).reshape(3, -1).T + 0.5) * 0.01
    ball = dem.SphereWall((1, 0, 0.1), 0.03, inside=False, name="ball", velocity=(0, 0, -6), angular_velocity=(9, 0, 0))
    bed = dem.Spheres(np.vstack([sites, [0.02, 0.02, 0.3]]), 0.005, density=2500, frozen=True)
    reports = [dem.Report("sinkage", wall="ball")]
    solver = dem.Solver(dem.Scene(bed, solver.scene.contact, walls=[ball], reports=reports, dt=1e-5), device)
    solver.run(seconds=0.01)
    assert solver.results()["sinkage (ball)"] == approx(0.01)


def test_the_heated_drum_gives_its_shot_the_heat_that_it_gains(device):
    solver = job("heated_drum", device, {"source.mass": 0.08, "duration": 0.4, "report.2.start": 0.0})
    solver.run()
    results, capacity = solver.results(), solver.summary()["mass"] * 4.5
    assert results["temperature"] > 300
    assert results["heat flow (shell)"] * solver.time == approx(capacity * (results["temperature"] - 293), rel=1e-3)


def test_a_poured_heap_stands(device):
    smaller = {"source.diameters": [0.014, 0.017], "source.cylinder.radius": 0.04, "source.mass_rate": 2.0}
    solver = job("heap", device, smaller | {"source.end": 1.2, "duration": 1.8, "contact.youngs_modulus": 1e6})
    solver.run()
    assert 20 < solver.results()["angle of repose"] < 42


@pytest.mark.slow
@pytest.mark.exhaustive
def test_clumps_stand_steeper_than_spheres_of_their_volume(device):
    angles = {}
    for shape in ("lobed", "ball"):
        coarser = {"source.diameters": [0.017, 0.02], "source.cylinder.radius": 0.055, "source.mass_rate": 3.0}
        changes = {"source.clump": shape, "source.end": 1.7, "duration": 2.3, "contact.youngs_modulus": 1e6}
        solver = job("clumps", device, coarser | changes)
        solver.run()
        angles[shape] = solver.results()["angle of repose"]
    assert angles["lobed"] > angles["ball"] + 5


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_powder_stands_steeper_for_its_adhesion(device):
    angles = []
    for surface_energy in (0.01, 0.0):
        coarser = {"source.diameters": [0.001, 0.0013], "source.mass_rate": 0.003, "source.cylinder.radius": 0.0035}
        changes = {"contact.surface_energy": surface_energy, "source.end": 0.35, "duration": 0.48}
        solver = job("powder", device, coarser | changes)
        solver.run()
        angles.append(solver.results()["angle of repose"])
    assert angles[0] > angles[1] + 5


def test_a_crushed_cylinders_strength_is_the_peak_of_its_load_curve(device, tmp_path):
    coarser = {"source.diameters": [0.01, 0.013], "bonds.gap": 0.0016, "source.mass": 0.26, "duration": 0.24}
    solver, loads = job("crush", device, coarser | {"steps_per_frame": 200}), []
    solver.run(seconds=0.145)
    while solver.frame < solver.scene.frames:
        solver.step()
        loads.append(solver.summary()["wall_mean_forces"]["platen"][2] / 0.001963)
        if len(loads) in (3, 100):  # before the peak, and after it
            solver.save(tmp_path / "state.npz")
            solver = dem.Solver(dem.read_state(tmp_path / "state.npz"), device)
    results = solver.results()
    assert results["strength"] == approx(max(loads), rel=1e-6)
    assert loads[0] < 0.7 * max(loads) and loads[-1] < 0.3 * max(loads)
    assert results["broken bonds"] > 20


def test_the_load_curve_is_drawn_from_a_log(tmp_path, monkeypatch):
    flags = [
        "--scene",
        str(SCENES / "crush.toml"),
        "--set",
        "source.diameters=[0.01, 0.013]",
        "--set",
        "source.mass=0.2",
    ]
    assert run(EXAMPLE, [*flags, "--log", str(tmp_path / "crush.jsonl"), "--device", "cpu", "--quiet"]) == 0
    monkeypatch.setattr(sys, "argv", ["load_curve.py", str(tmp_path / "crush.jsonl")])
    drawn = runpy.run_path(str(SCENES / "load_curve.py"))
    assert (tmp_path / "crush.png").exists() and len(drawn["travel"]) > 5
    scene = dem.read_scene(SCENES / "crush.toml")
    crushing = scene.walls[2].motion[-1]
    assert (drawn["START"], drawn["SPEED"], drawn["AREA"]) == (
        crushing.start,
        -crushing.velocity[2],
        scene.reports[0].area,
    )


def test_a_mills_power_is_that_of_lifting_its_charge(device):
    coarser = {"source.balls.diameters": [0.05], "source.ore.diameters": [0.035, 0.04]}
    solver, moments = job("mill", device, coarser | {"material.steel.youngs_modulus": 3e7, "steps_per_frame": 200}), []
    solver.run(seconds=1.33)
    while solver.frame < solver.scene.frames:
        solver.step()
        rows = solver.snapshot()
        moments.append(-9.81 * rows["mass"] @ rows["position"][:, 0])
    results = solver.results()
    assert np.abs(rows["position"]).max() < 0.25
    assert results["torque (shell)"] == approx(np.mean(moments), rel=0.05)
    assert results["power (shell)"] == approx(4.7 * np.mean(moments), rel=0.05)


def test_a_chute_passes_its_feed_and_wears(device):
    solver = job("chute", device, {"source.diameters": [0.024, 0.026, 0.028], "source.mass_rate": 3.0, "duration": 3.0})
    solver.run()
    results = solver.results()
    assert results["flow (delivered)"] == approx(3.0, rel=0.06)
    assert results["flow (spilled)"] < 0.1
    assert 1e-12 < results["wear (chute)"] < 1e-11
    assert 1e-4 < results["wear rate (chute)"] < 1e-2


def test_an_oedometers_lid_carries_its_load(device):
    solver = job("oedometer", device, {"source.diameters": [0.012, 0.014], "source.mass": 0.48})
    solver.run()
    results = solver.results()
    assert results["stress (lid)"] == approx(1e5, rel=0.01)
    assert 2 < results["strain (lid)"] < 12
    assert 0.3 < results["porosity"] < 0.5
