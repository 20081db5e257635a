"""The jobs in scenes/, each made small, and the oedometer against LAMMPS."""

import os
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from benchmarks.validation import oedometer
from warp_examples import dem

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


def test_a_poured_heap_stands(device):
    smaller = {"source.diameters": [0.014, 0.017], "source.cylinder.radius": 0.04, "source.mass_rate": 2.0}
    solver = job("heap", device, smaller | {"source.end": 1.2, "duration": 1.8, "contact.youngs_modulus": 1e6})
    solver.run()
    assert 20 < solver.results()["angle of repose"] < 42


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
