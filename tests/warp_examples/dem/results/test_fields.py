"""Each cell of `Solver.fields` has what the host works out for its box, and ParaView's own reader gets the same."""

from dataclasses import replace
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest
from grains import GRAIN, RADIUS, WEIGHT, WEIGHTLESS, after, differing, grains, pack, stepped

from warp_examples import dem
from warp_examples.dem.__main__ import EXAMPLE
from warp_examples.dem.results import fields as grids
from warp_examples.errors import InputError
from warp_examples.runner import run


def periodic_pack(seed):
    spheres, length = pack(seed)
    spheres.frozen = np.arange(spheres.count) % 7 == 0
    spheres.velocity, spheres.spin = (values * ~spheres.frozen[:, None] for values in (spheres.velocity, spheres.spin))
    return dem.Scene(spheres, GRAIN, gravity=WEIGHTLESS, periodic=[(0, length)] * 3, steps_per_frame=20), length


def assert_cells_match(solver, fields):
    cells = list(np.ndindex(fields["solid_fraction"].shape))
    boxes = [fields["origin"][:, None] + fields["spacing"][:, None] * np.add.outer(cell, [0, 1]) for cell in cells]
    stress = np.array([solver.stress(box) for box in boxes])
    assert np.abs(stress).max() > 0
    assert np.allclose(fields["stress"].reshape(-1, 3, 3), stress, rtol=0, atol=1e-5 * np.abs(stress).max())
    assert np.allclose(fields["solid_fraction"].ravel(), [1 - solver.porosity(box) for box in boxes], rtol=0, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_any_box_of_a_periodic_pack_matches_stress_and_porosity(seed, device):
    scene, length = periodic_pack(seed)
    solver, random = stepped(scene, device, 2), np.random.default_rng(seed)
    low, sides = random.uniform(-2, 2, 3) * length, random.uniform(0.2, 1, 3) * length
    sides[seed] = length
    assert_cells_match(solver, solver.fields(np.column_stack([low, low + sides]), sides / [3, 1, 2]))


def dropped(kind):
    """Particles that are pressed together, and into a floor."""
    position = np.indices((3, 3, 3)).reshape(3, -1).T * 0.0098 + [0.001, 0.001, 0.0049]
    motion = {"velocity": np.random.default_rng(0).uniform(-0.1, 0.1, (27, 3))}
    scene = dem.Scene(grains(position, **motion), GRAIN, walls=[dem.Plane((0, 0, 0), (0, 0, 1))])
    if kind == "clumps":
        shape = dem.Clump("pair", [[0, 0, -0.002, 0.003], [0.001, 0, 0.002, 0.003]])
        return replace(
            scene, particles=dem.Clumps(shape, position * [0.68, 0.62, 0.9], density=2500, spin=(9, 5, 0), **motion)
        )
    if kind == "cohesive":
        return replace(scene, particles=grains(position - [0, 0, 0.005], **motion), contact=dem.block(1).contact)
    return scene


@pytest.mark.parametrize("kind", ["spheres", "clumps", "cohesive"])
def test_walls_clumps_and_cohesion_match_too(kind, device):
    solver = dem.Solver(scene := dropped(kind), device)
    solver.run(4 * scene.dt)
    assert set(solver.contacts()["wall"]) == {-1, 0}
    whole = solver.fields()
    sides = whole["spacing"] * whole["solid_fraction"].shape
    box = whole["origin"][:, None] + np.outer(sides, [0, 1])
    assert_cells_match(solver, solver.fields(box, sides / [2, 1, 3]))
    assert whole["solid_fraction"].mean() == pytest.approx(1 - solver.porosity(box), rel=1e-6)


@pytest.mark.parametrize("cell", [0.002, 0.013, 1.0])
def test_volume_and_momentum_are_conserved_whatever_the_cell(cell, device):
    solver = stepped(periodic_pack(0)[0], device, 1)
    fields, rows = solver.fields(cell=cell), solver.snapshot()
    volume = 4 / 3 * np.pi * rows["radius"] ** 3
    assert fields["solid_fraction"].sum() * fields["spacing"].prod() == pytest.approx(volume.sum(), rel=1e-6)
    if cell == 1.0:
        assert fields["velocity"][0, 0, 0] == pytest.approx(np.average(rows["velocity"], 0, rows["mass"]), rel=1e-5)
    assert "temperature" not in fields


def test_a_linear_flow_and_a_resting_weight_are_as_in_theory(device):
    position = (np.indices((4, 4, 8)).reshape(3, -1).T + 0.5) * 0.0125
    flow = dem.Scene(grains(position, velocity=np.outer(position[:, 2], [3, 0, 0])), GRAIN, gravity=WEIGHTLESS)
    fields = dem.Solver(flow, device).fields([[0, 0.05], [0, 0.05], [0, 0.15]], (1, 1, 0.025))
    assert fields["velocity"][0, 0, :, 0] == pytest.approx([*3 * 0.025 * (np.arange(4) + 0.5), 0, 0])
    ball = after(0.1, dem.Scene(grains([0, 0, RADIUS]), GRAIN, walls=[dem.Plane((0, 0, 0), (0, 0, 1))]), device)
    assert ball.fields([[-0.5, 0.5]] * 3, 1)["stress"][0, 0, 0, 2, 2] == pytest.approx(WEIGHT * RADIUS, rel=0.01)


def test_a_cell_has_the_mean_temperature_of_the_mass_in_it(device):
    spheres = dem.Spheres([[0.01, 0, 0], [0.025, 0, 0]], RADIUS, mass=[0.001, 0.003], temperature=[300, 400])
    solver = dem.Solver(dem.Scene(spheres, GRAIN, heat=dem.Heat(conductivity=1.0, specific_heat=840.0)), device)
    temperature = solver.fields([[0, 0.075], [-1, 1], [-1, 1]], (0.025, 2, 2))["temperature"].ravel()
    assert temperature == pytest.approx([(300 + 1.5 * 400) / 2.5, 400, np.nan], nan_ok=True)


def test_the_bits_depend_on_neither_the_frames_nor_a_resume(device, tmp_path):
    scene = periodic_pack(1)[0]
    whole, first = stepped(scene, device, 3), stepped(replace(scene, steps_per_frame=30), device, 1)
    first.fields()
    resumed = stepped(dem.read_state(first.save(tmp_path / "state.npz")), device, 1, lean=True)
    assert differing(whole.fields(cell=0.007), resumed.fields(cell=0.007)) == []


def test_unusable_grids_are_refused_and_a_stray_particle_gets_larger_cells(device):
    solver = dem.Solver(periodic_pack(0)[0], device)
    for box, cell, words in [
        ([[0, 1]] * 3, 0.1, "more than the period"),
        ([[0, 0.05]] * 3, 1e-7, "too large"),
        (None, 0, "cell"),
        (None, [1, 2], "three axes"),
    ]:
        with pytest.raises(InputError, match=words):
            solver.fields(box, cell)
    with mock.patch.object(grids, "_MOST_CELLS_BY_DEFAULT", 1000), pytest.warns(UserWarning, match="too many cells"):
        fields = dem.Solver(dem.Scene(grains([[0, 0, 0], [40, 40, 40]]), GRAIN), device).fields(cell=0.01)
    assert fields["solid_fraction"].sum() * fields["spacing"].prod() == pytest.approx(8 / 3 * np.pi * RADIUS**3)


def test_vtk_reads_back_the_series_of_a_resumed_run(device, tmp_path, capsys):
    readers = pytest.importorskip("vtkmodules.vtkIOXML")
    from vtkmodules.util.numpy_support import vtk_to_numpy

    series, state = tmp_path / "run.pvd", tmp_path / "end.npz"
    flags = ["--device", str(device), "--quiet", "--fields", "0.02,0.03,0.01"]
    outputs = [*flags, "--output", str(series), "--save", str(state)]
    for frames in "4", "2":  # The second run replaces the first.
        assert run(EXAMPLE, ["--scene", "bed", "--particles", "100", "--frames", frames, *outputs]) == 0
    assert run(EXAMPLE, ["--resume", str(state), "--frames", "3", *outputs]) == 0
    files = [tmp_path / entry.get("file") for entry in ElementTree.parse(series).iterfind("*/*[@name='fields']")]
    assert files == sorted(tmp_path.glob("*/*.vti")) and len(files) == 3
    reader = readers.vtkXMLImageDataReader()
    reader.SetFileName(str(files[-1]))
    reader.Update()
    image, fields = reader.GetOutput(), dem.Solver(dem.read_state(state), device).fields(cell=(0.02, 0.03, 0.01))
    assert image.GetOrigin() == tuple(fields["origin"]) and image.GetSpacing() == tuple(fields["spacing"])
    numbers = [image.ComputeCellId(cell) for cell in np.ndindex(fields["solid_fraction"].shape)]
    for name in ("solid_fraction", "velocity", "stress"):
        assert np.array_equal(vtk_to_numpy(image.GetCellData().GetArray(name))[numbers].ravel(), fields[name].ravel())

    assert run(EXAMPLE, ["--particles", "100", *outputs[:-2], "--fields-box", "[[-1e3,1e3],[0,1e3],[0,1e3]]"]) == 2
    assert "too large" in capsys.readouterr().err and files[0].exists()
    with pytest.raises(SystemExit):
        run(EXAMPLE, flags)
