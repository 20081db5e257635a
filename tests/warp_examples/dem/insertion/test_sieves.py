"""Sources follow a sieve curve, however it is given."""

import numpy as np
import pytest
from grains import GRAIN, WEIGHTLESS, differing

from warp_examples import dem
from warp_examples.dem.scene.sieve import Sieve
from warp_examples.errors import InputError

TABLE = {"sizes": [0.002, 0.004, 0.008], "passing": [0, 40, 100]}
TABLES_SIZES = [0.002 * 2**0.25, 0.004 * 2 ** (1 / 6), 0.004 * 2 ** (5 / 6)]
SCENE = """
[contact]
law = "hertz"
youngs_modulus = 1e7
poisson_ratio = 0.3
restitution = 0.5
friction = 0.0
[[source]]
box = [[0, 0.1], [0, 0.1], [0, 0.1]]
mass_rate = 2.0
density = 2500
sieve = { file = "sand.csv" }
[[change]]
start = 0.001
set = { contact.friction = 0.5 }
"""


def made(device, sieve, box=((0, 0.3),) * 3, **amount):
    source = dem.Source("in", sieve=sieve, box=box, density=2500, **amount)
    solver = dem.Solver(dem.Scene(None, GRAIN, sources=[source], gravity=WEIGHTLESS, dt=1e-5), device)
    solver.run(seconds=0.003 if "mass_rate" in amount else 0)
    return solver


def d10_d50_d90(rows):
    sizes = np.sort(2 * rows["radius"])
    return np.interp([0.1, 0.5, 0.9], (np.cumsum(sizes**3) - sizes**3 / 2) / np.sum(sizes**3), sizes)


@pytest.mark.parametrize(
    "amount", [{"count": 3000}, {"mass": 0.15}, {"mass_rate": 50.0}, {"solid_fraction": 0.5, "box": [[0, 0.05]] * 3}]
)
def test_a_few_thousand_spheres_have_the_tables_sizes_and_all_differ(device, amount):
    solver = made(device, TABLE, **amount)
    rows = solver.snapshot()
    assert 2000 < solver.count < 4000 and len(np.unique(rows["radius"])) == solver.count
    assert d10_d50_d90(rows) == pytest.approx(TABLES_SIZES, rel=0.02)
    assert rows["mass"] == pytest.approx(2500 * 4 / 3 * np.pi * rows["radius"] ** 3, rel=1e-12)
    assert solver.summary()["source_mass"]["in"] == pytest.approx(rows["mass"].sum(), rel=1e-12)
    assert solver.contacts()["overlap"].max(initial=0) < 1e-6


@pytest.mark.parametrize("seed", range(4))
def test_any_three_sizes_are_met(device, seed):
    sizes = 0.002 * np.cumprod([1, *np.random.default_rng(seed).uniform(1.1, 2.2, 2)])
    solver = made(device, dict(zip(("d10", "d50", "d90"), sizes, strict=True)), count=3000)
    assert d10_d50_d90(solver.snapshot()) == pytest.approx(sizes, rel=0.02)


def test_a_fill_that_is_too_small_for_its_curve_warns(device):
    with pytest.warns(UserWarning, match="sieve curve, whose d90 is off"):
        made(device, {"sizes": [0.002, 0.08], "passing": [0, 100]}, count=500)


def test_a_long_tail_is_refused_with_a_cut_that_keeps_the_rest_of_the_curve():
    table = {"sizes": [7.5e-5, 0.001, 0.01], "passing": [0, 5, 100]}
    with pytest.raises(InputError, match=r"min_size = 0.0002 or more; 1.9% of the mass"):
        Sieve(**table)
    sizes, passing = Sieve(**table, min_size=0.0002).curve()
    assert sizes.tolist() == [0.0002, 0.0002, 0.001, 0.01] and passing == pytest.approx([0, 1.893, 5, 100], abs=1e-3)


def test_a_tail_that_is_too_fine_for_another_source_says_where_to_cut():
    sizes = [{"sieve": TABLE}, {"diameters": [0.15]}]
    with pytest.raises(InputError, match=r"min_size = 0\.003 or more"):
        dem.Scene(None, GRAIN, sources=[dem.Source(box=[[0, 1]] * 3, count=9, density=2500, **own) for own in sizes])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sizes": [0.002, 0.004], "passing": [0, 1]}, "Give percentages"),
        ({"sizes": [0.002, 0.004], "passing": [100, 0]}, "not the shares retained"),
        ({"sizes": [0.002, 0.004], "passing": [100]}, "for each of the 2 sizes"),
        ({"d10": 0.002, "d50": 0.004}, "d90 is missing"),
        ({"d10": 0.005, "d50": 0.004, "d90": 0.006}, "must rise"),
    ],
)
def test_a_curve_that_makes_no_sense_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        Sieve(**keys)


@pytest.mark.parametrize(
    "text",
    [
        "Sieve size (mm),% passing\n8,100\n4,40\n2,10\nPan,0\n",
        "\ufeffSieve analysis;;\r\nSample;12;\r\n\r\nNo.;Opening;Retained\r\n;[µm];[%]\r\n"
        "#1;8 000;0,0\r\n#5;4 000;60,0\r\n#10;2 000;30,0\r\nPan;;10,0\r\nTotal;;100,0\r\n",
        "size_mm\tcumulative retained %\n2\t90\n4\t60\n8\t0\n",
        'Sieve,"Mass\nretained (g)"\n8 mm,\n4 mm,300\n2000 µm,150\n<2 mm,50\n\nTested by,A. N.\n',
        "Size (in),Size (mm),Mass retained (g),Percent finer,Spec min % passing\n"
        "0.31,8,0,1,1\n0.16,4,6,0.4,0\n0.08,2,3,0.1,0\n",
        "# d [mm] passing [%]\n8 100\n4 40\n2 10\n",
        "mm,Sieve + retained (g),Retained (g)\n8,400,0\n4,700,300\n2,550,150\nPan,450,50\n",
        'Sieve,% passing\n"5/16 in (8 mm)",100\nNo. 5 (4 mm),40\n2 mm (No. 10),10\n',
        "Class [mm],retained [%]\n+8,0\n-8+4,60\n-4 +2,30\n-2,10\n",
    ],
)
def test_a_laboratorys_table_reads_like_the_typed_one(tmp_path, text):
    (path := tmp_path / "sand.csv").write_bytes(text.encode())
    assert Sieve(file=path) == Sieve(sizes=[0.008, 0.004, 0.002], passing=[100, 40, 10])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("size,passing\n8,100\n2,0\n", "line 1: no column of sizes has a unit"),
        ("8,100\n2,0\n", "no header"),
        ("mm,Sieve + retained (g)\n8,400\n4,700\nPan,450\n", "without the sieve's mass"),
        ("mm,passing A,passing B\n8,100,100\n2,0,0\n", "could each be meant"),
        ("mm,% retained\n8,0\n4,20\n2,60\n", "put cumulative in its name"),
        ("mm,retained [g]\n8,0\n4,20\n2,60\n", "a row for the Pan"),
        ("No.,mm,% passing\n#1,8,100\n#5,4,n/a\n#10,2,0\n", "line 3: .* not a number"),
        ("mm,% passing\n8,100\n4,40,5\n2,0\n", "Decimal commas need semicolons"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, message):
    (path := tmp_path / "sand.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        Sieve(file=path)


def test_fractions_of_an_inch_are_read_and_a_heavy_top_sieve_is_warned_of(tmp_path):
    (path := tmp_path / "gravel.csv").write_text("Sieve (in),% passing\n1 1/2,70\n3/4,40\n3/8 in,0\n")
    with pytest.warns(UserWarning, match="30% of the mass stays on the coarsest sieve"):
        assert Sieve(file=path).sizes == (0.0381, 0.01905, 0.009525)


def test_a_fill_whose_radii_straddle_a_power_of_two_resumes_with_the_same_bits(device, tmp_path):
    sieve = {"d10": 0.006, "d50": 0.008, "d90": 0.011}
    source = dem.Source(sieve=sieve, box=[[0, 0.08], [0, 0.06], [0, 0.04]], count=100, density=2500)
    solver = dem.Solver(dem.Scene(None, GRAIN, sources=[source], walls=[dem.Plane((0, 0, 0), (0, 0, 1))]), device)
    solver.run(seconds=0.08)
    resumed = dem.Solver(dem.read_state(solver.save(tmp_path / "half.npz")), device)
    for run in (solver, resumed):
        run.run(seconds=0.03)
    assert differing(solver.snapshot(), resumed.snapshot()) == []


def test_a_scene_files_feed_resumes_without_its_table(device, tmp_path):
    (table := tmp_path / "sand.csv").write_text("size [mm],passing [%]\n8,100\n4,40\n2,0\n")
    (tmp_path / "scene.toml").write_text(SCENE)
    scene = dem.read_scene(tmp_path / "scene.toml", overrides={"change.start": 0.004})
    assert scene.files_read == [table] and scene.changes == [dem.Change(0.004, {"contact.friction": 0.5})]
    table.unlink()
    solver = dem.Solver(scene, device)
    solver.run(seconds=0.003)
    resumed = dem.Solver(dem.read_state(solver.save(tmp_path / "half.npz")), device)
    for run in (solver, resumed):
        run.run(seconds=0.003)
    assert solver.count > 100 and differing(solver.snapshot(), resumed.snapshot()) == []
