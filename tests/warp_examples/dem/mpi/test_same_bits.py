"""Any number of ranks gives the bits of one process."""

import json
import shutil

import manual
import numpy as np
import pytest
import rank_stories
from exchanges import IN_BATCHES
from launching import on_ranks

from warp_examples import dem
from warp_examples.files.states import read_arrays

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("mpi")]
STORIES = ["bed", "hopper", "periodic", "fed", "sieved", "block", "pressed", "avalanche", "two", "released"]
STORIES += ["packed", "clumps", "rods"]

# A rank that waits offers its core and asks again. Several on one core would spend half the test offering it to each
# other, so they sleep instead. Two ranks wait as a user's do.
SLEEPING_RANKS = """
import os, runpy, time
os.sched_yield = lambda: time.sleep(0)
runpy.run_module("rank_stories", run_name="__main__", alter_sys=True)
"""


def tell(ranks, folder, device, *stories):
    folder.mkdir(exist_ok=True)
    if ranks == 1:
        rank_stories.tell(folder, device, stories)
    else:
        program = ["-m", "rank_stories"] if ranks == 2 else ["-c", SLEEPING_RANKS]
        on_ranks(ranks, "mpi4py", *program, device, *stories, folder=folder)
    return folder


def frame_values(log):
    records = map(json.loads, log.read_text().splitlines())
    return [record["values"] for record in records if record["type"] == "frame"]


def contents(path):
    """What must not depend on the ranks."""
    if path.suffix == ".npz":
        return {name: (values.dtype, values.shape, values.tobytes()) for name, values in read_arrays(path).items()}
    if path.suffix == ".jsonl":
        return [{key: frame[key] for key in set(frame) - {"rank_particles", "ghosts"}} for frame in frame_values(path)]
    return path.read_bytes()


def differing_files(alone, split):
    files = [path.relative_to(alone) for path in alone.rglob("*") if path.is_file()]
    assert files
    return [str(file) for file in files if contents(alone / file) != contents(split / file)]


@pytest.mark.parametrize("ranks", [2, *(pytest.param(ranks, marks=pytest.mark.exhaustive) for ranks in (3, 4))])
def test_states_logs_dumps_and_paraview_files_are_those_of_one_process(ranks, device, tmp_path):
    stories = STORIES + ["mixed", "settled", "dropped"] * (ranks == 2)
    alone, split = tell(1, tmp_path / "alone", device, *stories), tell(ranks, tmp_path / "split", device, *stories)
    assert differing_files(alone, split) == []
    assert (alone / "bed" / "end.npz").read_bytes() == (split / "bed" / "end.npz").read_bytes()

    # The stories must have had something to get wrong.
    for story in set(STORIES) - {"block"}:
        assert len(read_arrays(alone / story / "end.npz")["contact_key"]) >= 2
    fed = frame_values(alone / "fed" / "run.jsonl")[-1]
    assert fed["sink_mass"]["delivered"] > 0 and fed["wall_wear"]["upper belt"] > 0
    assert len(read_arrays(alone / "sieved" / "end.npz")["sink_claims"]) > 5

    # The block flies many times its own length, so only boxes that follow it keep the ranks busy.
    for story in ("block", "hopper", "fed"):
        last = [frame_values(log)[-1] for log in (split / story).glob("run*.jsonl")]
        own = [values["rank_particles"] for values in last]
        assert len(own) == ranks and sum(own) == last[0]["particles"]
        assert max(own) < 1.5 * np.mean(own)
    assert all(frame_values(log)[-1]["ghosts"] > 0 for log in (split / "bed").glob("run*.jsonl"))


def test_users_laws_adhesion_and_bonds_give_the_same_bits_on_three_ranks(device, tmp_path):
    stories = "wet", "sticky", "bonded", "cracked"
    alone, split = tell(1, tmp_path / "alone", device, *stories), tell(3, tmp_path / "split", device, *stories)
    assert differing_files(alone, split) == []
    assert read_arrays(split / "bonded" / "end.npz")["bond_break_count"] > 20
    assert np.load(tmp_path / "bonded.npz")["format"] == 5


@pytest.mark.parametrize(
    ("ranks", "stories"),
    [
        (2, "bed dropped rods"),
        (2, "periodic sieved bonded pressed"),
        pytest.param(3, "block clumps avalanche settled heated", marks=pytest.mark.exhaustive),
    ],
)
def test_batches_give_the_same_bits(ranks, stories, in_batches, device, tmp_path):
    alone, split = (tell(count, tmp_path / str(count), device, *stories.split()) for count in (1, ranks))
    assert differing_files(alone, split) == []
    assert '"exchange":"NCCL' in (split / stories.split()[0] / "run.jsonl").read_text()


def test_a_rank_that_is_its_own_neighbour_has_the_same_bits(in_batches, device, tmp_path):
    on_ranks(1, "own_neighbour", device, folder=tmp_path)


@pytest.mark.parametrize(("story", "scene"), [("first_half", "avalanche_scene"), ("first_rods", "rods_scene")])
def test_a_state_in_parts_resumes_on_any_number_of_ranks(story, scene, device, tmp_path):
    unbroken = dem.Solver(getattr(rank_stories, scene)(), device)
    unbroken.run(seconds=rank_stories.FIRST_HALF)
    unbroken.run(seconds=rank_stories.SECOND_HALF)
    unbroken.save(tmp_path / "unbroken.npz")

    saved = tell(3, tmp_path / "saved", device, story) / story
    assert len(list(saved.glob("end.parts/*/part*.npz"))) == 3
    assert np.array_equal(
        np.load(saved / "end.npz")["parts_bounds"], dem.read_state(saved / "end.npz").resolved().bounds
    )
    for ranks in (1, 2, 3, 4) if story == "first_half" else (1, 2):
        folder = tmp_path / str(ranks)
        shutil.copytree(saved / "end.parts", folder / "start.parts")
        shutil.copy(saved / "end.npz", folder / "start.npz")
        tell(ranks, folder, device, "second_half")
        assert contents(folder / "second_half" / "end.npz") == contents(tmp_path / "unbroken.npz")


def test_serials_and_ids_go_past_four_billion(device, tmp_path):
    """A state in parts is given the serials and the ids that its particles would have late in a very long feed."""
    saved = tell(2, tmp_path / "saved", device, "first_feed") / "first_feed"
    late = 2**32 - 100
    for path in saved.glob("end.parts/*/part*.npz"):
        part = dict(np.load(path))
        part["contact_key"] += late * (part["contact_key"] >= 0)
        np.savez(path, **part | {name: part[name] + late for name in ("serial", "contact_particle", "id")})
    index = dict(np.load(saved / "end.npz"))
    np.savez(saved / "end.npz", **index | {"next_id": index["next_id"] + late})

    for ranks in (1, 3):
        folder = tmp_path / str(ranks)
        shutil.copytree(saved / "end.parts", folder / "start.parts")
        shutil.copy(saved / "end.npz", folder / "start.npz")
        tell(ranks, folder, device, "second_half")
    assert differing_files(tmp_path / "1" / "second_half", tmp_path / "3" / "second_half") == []
    ids = read_arrays(tmp_path / "3" / "second_half" / "end.npz")["id"]
    assert ids.min() < 2**32 < ids.max() and (np.diff(ids) > 0).all()


@pytest.mark.parametrize(("ranks", "batches"), [(1, ""), (2, ""), (2, "cpu")])
def test_one_program_serves_any_number_of_ranks(ranks, batches, tmp_path, monkeypatch):
    monkeypatch.setenv(IN_BATCHES, batches)
    on_ranks(ranks, "mpi4py", "-m", "rank_program", folder=tmp_path)
    assert (tmp_path / "finished").exists()


@pytest.mark.parametrize(
    ("code", "output"),
    [(manual.program("solver on ranks"), "bed.npz"), (manual.program("recorder on ranks"), "run.rank1.jsonl")],
    ids=["solver", "recorder"],
)
def test_the_docs_python_runs_on_ranks(code, output, tmp_path):
    (tmp_path / "script.py").write_text(code)
    on_ranks(2, "mpi4py", "script.py", folder=tmp_path)
    assert (tmp_path / output).exists()


def test_a_picture_shows_the_whole_scene(need, tmp_path, command):
    from PIL import Image

    flags = ["--scene", "drum", "--particles", 400, "--frames", 1, "--size", "200x150", "--device", "cpu"]
    try:
        command("warp_examples.dem", *flags, "--output", "alone.png")
    except AssertionError as failure:
        need("OpenGL" not in str(failure) and "EGL" not in str(failure), "needs OpenGL")
        raise
    on_ranks(3, "warp_examples.dem", *flags, "--output", "split.png", folder=tmp_path)
    alone, split = (np.asarray(Image.open(tmp_path / name), int) for name in ("alone.png", "split.png"))
    assert np.abs(alone - split).mean() < 0.5 < alone.std() / 10
