"""`--vary`, `--table` and `--match`, from the command line."""

import csv
import shlex
import signal
from argparse import ArgumentTypeError
from pathlib import Path

import pytest
from grains import WEIGHT
from launching import on_ranks, require_mpi

from warp_examples import dem
from warp_examples.dem.__main__ import EXAMPLE
from warp_examples.dem.sweeps import batches
from warp_examples.runner import run
from warp_examples.runner.variations import variation

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_a_scratch_folder")]
# One grain slides on the floor, which feels its weight and its friction.
SCENE = """
duration = 0.1
steps_per_frame = 50
contact = { law = "hertz", youngs_modulus = 1e7, poisson_ratio = 0.3, restitution = 0.1, friction = 0.5 }
particles = { file = "grain.csv", density = 2500 }
wall = [{ name = "floor", shape = "plane", point = [0, 0, 0], normal = [0, 0, 1] }]
report = [{ name = "=drag", quantity = "force", wall = "floor", axis = [1, 0, 0], start = 0.05 }]
"""
GRID = "--vary contact.friction=0.1:0.4:4 --vary gravity.z=-9.81,-19.62 --table t.csv"


@pytest.fixture
def sweep(capsys):
    Path("s.toml").write_text(SCENE)
    Path("grain.csv").write_text("x,y,z,radius,vx,vy,vz\n0,0,0.005,0.005,9,0,0\n")

    def command(flags, status=0, device="cpu"):
        try:
            ended = run(EXAMPLE, ["--scene", "s.toml", "--device", device, "--threads", "1", *shlex.split(flags)])
        except SystemExit as exit:
            ended = exit.code
        said = "".join(capsys.readouterr())
        assert ended == status, said
        return said

    return command


def table():
    return list(csv.DictReader(Path("t.csv").read_text("utf-8").splitlines()))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.2:0.8:4", [0.2, 0.4, 0.6, 0.8]),
        ("1:3:3", [1, 2, 3]),
        ("0:1:3", [0.0, 0.5, 1.0]),
        ("1e6, 2e6,", [1e6, 2e6]),
        ("[0,0,-1],[0,0,-2]", [[0, 0, -1], [0, 0, -2]]),
        ("a.stl,C:b.stl", ["a.stl", "C:b.stl"]),
        (".5,.25", [0.5, 0.25]),
    ],
)
def test_values_are_read_as_people_write_them(text, values):
    assert repr(variation(f"key={text}").values) == repr(values)


@pytest.mark.parametrize("text", ["key", "key=", "=1", "key=1:1:3", "key=0:1:1", "key=0:1:2.5", "key=1,1"])
def test_other_values_are_refused(text):
    with pytest.raises(ArgumentTypeError):
        variation(text)


def test_a_grid_in_batches_gives_each_worlds_own_results(sweep, device):
    assert "Wrote t.png" in sweep(GRID, device=device)
    rows = table()
    assert list(rows[0]) == ["world", "contact.friction", "gravity.z", "'=drag", "note"] and len(rows) == 8
    for row in rows:
        friction, gravity = float(row["contact.friction"]), float(row["gravity.z"])
        assert float(row["'=drag"]) == pytest.approx(friction * WEIGHT * gravity / -9.81, rel=1e-3)
    alone = dem.Solver(dem.read_scene("s.toml", overrides={"contact.friction": friction, "gravity.z": gravity}), device)
    alone.run()
    assert float(row["'=drag"]) == alone.results()["=drag"]
    assert sorted(path.name for path in Path().iterdir()) == ["grain.csv", "s.toml", "t.csv", "t.png"]


def test_a_stopped_sweep_goes_on_from_where_its_worlds_were(sweep, monkeypatch):
    sweep(GRID)
    whole, running, started_at = Path("t.csv").read_bytes(), dem.Worlds._running, []

    def stopping(worlds, *arguments):
        started_at.append(worlds[0].time)
        for share in running(worlds, *arguments):
            if len(started_at) in (2, 5) and share > 0.6:
                signal.raise_signal(signal.SIGTERM)
            yield share

    monkeypatch.setattr(dem.Worlds, "_running", stopping)
    monkeypatch.setattr("warp_examples.dem.worlds.pacing._MOST_FRAMES", 2)
    Path("t.csv").unlink()
    assert "run the same command" in sweep(GRID, status=130)
    assert [row["note"] for row in table()] == [""] * 4 + ["not finished"] * 4
    assert "4 worlds, and 4 done before" in sweep(GRID)
    assert Path("t.csv").read_bytes() == whole and started_at[2] > 0.06 and not Path("t.csv.unfinished").exists()

    sweep(GRID, status=130)
    assert Path("t.csv").read_bytes() == whole
    Path("grain.csv").write_text(Path("grain.csv").read_text().replace(",9,", ",8,"))
    assert "done before" not in sweep(GRID) and started_at[5:] == [0, 0]


def test_a_damaged_journal_costs_only_time(sweep, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(batches.Journal, "close", lambda *_: None)
        sweep(GRID)
    whole = table()
    first, *_ = Path("t.csv.unfinished").iterdir()
    first.write_text('{"results": [')
    first.with_suffix(".npz").write_bytes(b"PK")
    said = sweep(GRID)
    assert "is damaged" in said and "1 world, and 7 done before" in said and table() == whole


def test_a_fault_leaves_a_note_and_other_laws_run_apart(sweep):
    said = sweep("--vary gravity.z=-9.81,-1e7 --table t.csv")
    assert "world 1, with gravity.z = -1e+07: stopped in frame" in said
    assert [bool(row["'=drag"]) for row in table()] == [True, False] and "overlaps the wall" in table()[1]["note"]
    assert "z = 0.009: could not start" in sweep("--vary wall.floor.point.z=0.009,0 --table t.csv")
    assert [bool(row["'=drag"]) for row in table()] == [False, True]
    assert "no world gave" in sweep("--vary gravity.z=-2e7,-1e7", status=1)
    assert "kinetic_energy" in sweep("--set report=[] --vary wall.floor.name=one,two")


def test_ranks_share_the_worlds_out(sweep, need, tmp_path):
    require_mpi(need)
    sweep(GRID)
    whole = table()
    Path("t.csv").unlink()
    on_ranks(2, "warp_examples.dem", "--scene", "s.toml", "--device", "cpu", *GRID.split(), folder=tmp_path)
    assert table() == whole


def test_a_match_finds_coulombs_friction_or_says_that_none_fits(sweep):
    said = sweep(f"--vary contact.friction=0.1:0.8 --match force={0.37 * WEIGHT} --table t.csv")
    assert float(said.partition("--set contact.friction=")[2].split()[0]) == pytest.approx(0.37, abs=0.002)
    assert "The seed changes nothing" in said and len({row["seed"] for row in table()}) == len(table())
    said = sweep(f"--vary contact.friction=0.1:0.3 --vary gravity.z=-9:-10 --match force={WEIGHT} --table t.csv", 1)
    assert "no values were found" in said and "Nearest: contact.friction = 0.3, gravity.z = -10" in said


def test_a_key_of_whole_numbers_is_searched_in_whole_numbers(sweep):
    sweep(f"--vary steps_per_frame=20:60 --match force={0.5 * WEIGHT} --table t.csv")
    assert len({int(row["steps_per_frame"]) for row in table()}) > 9


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--vary contact.fricton=0.1,0.2", "with contact.fricton = 0.1"),
        ("--vary contact.friction=0.1,-1", "with contact.friction = -1"),
        ("--vary contact.friction=0.1:0.2", "a number of values too"),
        ("--vary seed=1,2 --seed 3", "seed is given twice"),
        ("--vary seed=1,2 --log run.jsonl", "--log does not go with"),
        ("--match force=1", "needs the values to search"),
        ("--vary dt=1e-5:2e-5 --match angle=27", "choose from '=drag'"),
        ("--vary contact.law=hertz,hooke --match force=1", "range of numbers"),
        ("--vary seed=1,2 --table grain.csv", "would overwrite"),
        ("--vary seed=1,2 --table mine.csv", "is not a table as --table wrote it"),
        ("--vary seed=1,2 --table photo.csv", "photo.png exists"),
    ],
)
def test_bad_flags_are_named_and_lose_nothing(sweep, flags, words):
    for name in ("mine.csv", "photo.png"):
        Path(name).write_text("mine")
    assert words in sweep(flags, status=2)
    assert Path("mine.csv").read_text() == Path("photo.png").read_text() == "mine"
