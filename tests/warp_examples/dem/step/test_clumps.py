from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import warp as wp
from grains import ELASTIC, GRAIN, WEIGHTLESS
from hypothesis import given, settings
from hypothesis import strategies as st
from mixtures import TRIANGLE, clump_scene, drag
from pytest import approx
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from warp_examples import dem
from warp_examples.dem.scene.clumps import union
from warp_examples.errors import InputError

ROD = dem.Clump("rod", [[0.004 * place, 0, 0, 0.003] for place in range(8)])


@settings(max_examples=8)
@given(seed=st.integers(0, 2**31), count=st.integers(2, 7))
def test_a_unions_moments_are_those_of_the_points_in_it(seed, count):
    """Some spheres lie inside others, and one is there twice."""
    random = np.random.default_rng(seed)
    rows = np.c_[random.uniform(-1, 1, (count, 3)), random.uniform(0.3, 1.2, count)]
    clump = dem.Clump("lump", np.r_[rows, rows[:1], [[*rows[0, :3], 0.1]]])
    points = (np.indices((60,) * 3).reshape(3, -1).T + random.random((60**3, 3))) * 4.4 / 60 - 2.2
    points = points[(np.linalg.norm(points[:, None] - rows[:, :3], axis=2) < rows[:, 3]).any(axis=1)]
    spread = np.cov(points.T)
    assert clump.volume == approx(len(points) * (4.4 / 60) ** 3, rel=0.02)
    assert clump.center == approx(points.mean(axis=0), abs=0.02)
    assert clump.inertia == approx(np.trace(spread) * np.eye(3) - spread, abs=0.02 * np.trace(spread))


def momenta(solver, shape):
    bodies = solver.clumps()
    turns = Rotation.from_quat(bodies["orientation"]).as_matrix()
    own = np.einsum("nij,jk,nlk,nl->ni", turns, shape.inertia, turns, bodies["spin"])
    own *= (bodies["radius"][:, None] / shape.radius) ** 2
    return np.r_[
        bodies["mass"] @ bodies["velocity"], bodies["mass"] @ (own + np.cross(bodies["position"], bodies["velocity"]))
    ]


def test_clumps_that_collide_stay_rigid_and_keep_their_momenta_and_their_energy(device):
    random, centres = np.random.default_rng(0), (np.indices((3, 3, 2)).reshape(3, -1).T - (1, 1, 0.5)) * 0.018
    motion = {"velocity": -20 * centres + random.uniform(-0.1, 0.1, (18, 3)), "spin": random.uniform(-50, 50, (18, 3))}
    sizes = random.uniform(0.7, 1.0, 18)
    clumps = dem.Clumps(TRIANGLE, centres, density=2500, orientation=random.normal(size=(18, 4)), scale=sizes, **motion)
    for law in (ELASTIC, GRAIN):
        solver = dem.Solver(dem.Scene(clumps, law, gravity=WEIGHTLESS, dt=4e-6), device)
        before, summaries = momenta(solver, TRIANGLE), [solver.summary()]
        solver.run(seconds=0.06)
        summaries.append(solver.summary())
        first, last = (sum(row[f"{kind}_energy"] for kind in ("kinetic", "rotational", "elastic")) for row in summaries)
        assert last == approx(first, rel=1e-3) if law is ELASTIC else last < 0.7 * first
        assert np.abs(solver.clumps()["velocity"] - motion["velocity"]).max() > 0.3
        assert momenta(solver, TRIANGLE)[:3] == approx(before[:3], abs=1e-8)
        assert momenta(solver, TRIANGLE)[3:] == approx(before[3:], abs=2e-4 * np.abs(before[3:]).max())
        for now, start in zip(
            solver.snapshot()["position"].reshape(18, 3, 3), clumps.position.reshape(18, 3, 3), strict=True
        ):
            assert pdist(now) == approx(pdist(start), abs=5e-9)


def test_a_source_fits_long_clumps_into_a_thin_slab_and_turns_others_every_way(device):
    slab = dem.Source(clump="rod", box=[[0, 0.2], [0, 0.2], [0, 0.012]], count=60, density=2500)
    cloud = dem.Source(clump="triangle", box=[[0, 0.2], [0, 0.2], [0.1, 0.3]], count=1500, density=1000)
    balls = dem.Source(box=[[0, 0.2], [0, 0.2], [0, 0.012]], count=40, diameters=[0.006], density=2500)
    scene = dem.Scene(
        None, GRAIN, clumps=[ROD, TRIANGLE], sources=[slab, cloud, balls], periodic=[(0, 0.2), None, None]
    )
    solver = dem.Solver(scene, device)
    rows, bodies = solver.snapshot(), solver.clumps()
    assert solver.count == scene.count == 60 * 8 + 1500 * 3 + 40 and not len(solver.contacts()["wall"])
    assert bodies["mass"] == approx([2500 * ROD.volume] * 60 + [1000 * TRIANGLE.volume] * 1500)
    assert np.array_equal(rows["clump"][bodies["rows"][:, 1] - 1], bodies["id"])
    assert np.abs(rows["position"][:480, 2] - 0.006).max() <= 0.003 + 1e-9

    turns = Rotation.from_quat(bodies["orientation"][60:]).as_matrix()
    assert np.abs(turns.mean(axis=0)).max() < 0.05 and np.abs((turns**2).mean(axis=0) - 1 / 3).max() < 0.03
    offsets = np.einsum("nij,mj->nmi", turns, np.array(TRIANGLE.spheres)[:, :3] - TRIANGLE.center)
    apart = rows["position"][480:-40].reshape(-1, 3, 3) - (bodies["position"][60:, None] + offsets)
    assert np.abs((apart + 0.1) % 0.2 - 0.1).max() < 1e-8


def test_sinks_take_whole_clumps_and_every_gram_is_counted(device):
    solver = dem.Solver(clump_scene(), device)
    start = solver.summary()["mass"]
    solver.run(seconds=0.03)
    summary, bodies = solver.summary(), solver.clumps()
    assert summary["mass"] == approx(
        start + summary["source_mass"]["source 1"] - summary["sink_mass"]["sink 1"], rel=1e-9
    )
    sides = np.array([pdist(solver.snapshot()["position"][first:end]) for first, end in bodies["rows"]])
    assert sides / bodies["radius"][:, None] * TRIANGLE.radius == approx(
        np.tile(pdist(np.array(TRIANGLE.spheres)[:, :3]), (len(sides), 1)), rel=1e-5
    )
    frozen = solver.snapshot()["frozen"]
    assert solver.snapshot()["position"][frozen] == approx(np.array([[0.02, 0.015, 0.007]]))


def test_a_resting_clump_gives_the_stress_and_the_porosity_of_one_body(device):
    rod = dem.Clumps(ROD, [[0, 0, 0.003]], density=2500)
    solver = dem.Solver(dem.Scene(rod, GRAIN, walls=[dem.Plane((0, 0, 0), (0, 0, 1))]), device)
    solver.run(seconds=0.05)
    solver.gravity = (2.0, 0, -20.0)
    solver.run(seconds=0.1)
    box, mass = [[-0.05, 0.05]] * 3, 2500 * ROD.volume
    assert solver.porosity(box) == approx(1 - ROD.volume / 1e-3)
    # The tilt loads its spheres unequally, and only about the centre of the whole do the moments balance.
    stress = solver.stress(box) * 1e-3 / (mass * 0.003)
    assert [stress[2, 2], stress[2, 0], stress[0, 2]] == approx([20.0, -2.0, -2.0], rel=0.01)
    assert solver.summary()["potential_energy"] == approx(mass * 20 * 0.003, rel=0.01)
    with pytest.raises(InputError, match="only for reading"):
        solver.arrays.velocity.zero_()
        solver.arrays.write_back()


def test_each_clump_keeps_one_colour_as_others_leave(device):
    solver, colours = dem.Solver(clump_scene(), device), {}
    for _ in range(3):
        solver.run(seconds=0.01)
        points, values = wp.empty(solver.count, wp.vec4, device=device), wp.empty(solver.count, float, device=device)
        solver.launch_points(points, values, "clump", in_order=True)
        for clump, colour in zip(solver.snapshot()["clump"], values.numpy(), strict=True):
            assert colours.setdefault(clump, colour) == colour
    assert len(set(colours.values())) == 10


def test_a_force_acts_once_on_a_whole_clump_at_its_centre(device):
    clumps = dem.Clumps(TRIANGLE, [[1e-4, 0, 0], [-1e-4, 0.1, 0]], mass=0.002)
    solver = dem.Solver(dem.Scene(clumps, GRAIN, gravity=WEIGHTLESS, forces=[drag(0.0)], dt=1e-5), device)
    solver.run(seconds=0.01)
    assert solver.clumps()["velocity"] == approx(np.array([[0.0025, 0, -0.01], [0, 0, 0]]), abs=1e-6)
    assert not solver.clumps()["spin"].any()


def test_a_clump_is_read_from_a_file_beside_its_scene(tmp_path):
    (tmp_path / "pair.csv").write_text("# two spheres\nx;y;z;r\n0;0;0;4\n4;0;0;4\n")
    source = '[[source]]\nclump = "pair"\nbox = [[0,1],[0,1],[0,1]]\ncount = 2\ndensity = 2500\n'
    law = '[contact]\nlaw = "hooke"\nkn = 1e3\nkt = 0\ngamma_n = 0\ngamma_t = 0\nfriction = 0\n'
    (tmp_path / "scene.toml").write_text(f'{law}{source}[[clump]]\nname = "pair"\nfile = "pair.csv"\nscale = 1e-3')
    scene = dem.read_scene(tmp_path / "scene.toml")
    assert scene.clumps == [dem.Clump("pair", [[0, 0, 0, 0.004], [0.004, 0, 0, 0.004]])]
    assert tmp_path / "pair.csv" in scene.files_read


def test_bad_clumps_are_refused():
    def fed(**keys):
        source = dem.Source(**{"clump": "rod", "box": [[0, 1]] * 3, "count": 1, "density": 2500} | keys)
        return dem.Scene(None, GRAIN, clumps=[ROD], sources=[source])

    one = dem.Clumps(ROD, [[0, 0, 0]], density=2500)
    for make, words in (
        (lambda: dem.Clump("flat", [0, 0, 0, 1]), r"\[x, y, z, radius\]: spheres must have shape \(N, 4\)"),
        (lambda: dem.Clump("hollow", [[0, 0, 0, 0]]), "radius of sphere 1"),
        (lambda: dem.Clump("nothing"), "spheres, file"),
        (lambda: dem.Clumps(ROD, [[0, 0, 0]], density=2500, orientation=(0, 0, 0, 0)), "cannot be zero"),
        (lambda: fed(clump="rods"), "Did you mean rod"),
        (lambda: fed(box=[[0, 0.015]] * 3), "'rod'.*does not fit"),
        (lambda: replace(fed(), contact=dem.Cohesive()), "use hertz or hooke"),
        (lambda: dem.Scene(one, GRAIN, periodic=[(0, 0.03), None, None]), "its own image"),
        (
            lambda: dem.Solver(dem.Scene([one, one], GRAIN), "cpu"),
            r"of clump 0 of particles\[0\] overlaps .*particles\[1\]",
        ),
    ):
        with pytest.raises(InputError, match=words):
            make()


@pytest.mark.parametrize("layout", ["cloud", "lattice", "row", "twins"])
def test_many_spheres_are_cut_by_few_planes_and_give_what_all_planes_give(layout, monkeypatch):
    random = np.random.default_rng(0)
    centres, radii = {
        "cloud": (random.normal(size=(200, 3)), random.uniform(0.3, 1.5, 200)),
        "lattice": (np.indices((6, 6, 5)).reshape(3, -1).T * 1.0, np.full(180, 1.6)),
        "row": (np.outer(np.arange(150), [0.1, 0, 0]), np.ones(150)),
        "twins": (np.tile(random.normal(size=(75, 3)), (2, 1)), np.ones(150)),
    }[layout]
    assert np.mean([len(near) for near in union._neighbours(centres, radii)]) < 20
    quick = union.union_of(centres, radii)
    monkeypatch.setattr(union, "_FEW_SPHERES", 1000)
    full = union.union_of(centres, radii)
    assert quick.volume == pytest.approx(full.volume, rel=1e-6) and np.allclose(quick.inertia, full.inertia, atol=1e-5)


def test_a_shape_is_worked_out_once_for_its_scene_and_its_states(tmp_path):
    with mock.patch("warp_examples.dem.scene.clumps.shapes.union_of", wraps=union.union_of) as working_out:
        clumps = dem.Clumps(dem.Clump("new", [[0, 0, 0, 0.00412], [0.004, 0, 0, 0.003]]), [[0, 0, 0]], density=2500)
        dem.Solver(dem.Scene(clumps, GRAIN), "cpu").save(tmp_path / "a.npz")
        dem.Solver(dem.read_state(tmp_path / "a.npz"), "cpu")
    assert sum(len(call.args[1]) == 2 for call in working_out.call_args_list) == 1
