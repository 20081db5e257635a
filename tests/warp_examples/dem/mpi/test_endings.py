"""Whatever ends one rank ends them all, with one message and nothing lost."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from launching import PATIENCE, finish, on_ranks, start

from timing.log.reader import read_log
from warp_examples import dem, nbody, sph
from warp_examples.dem.__main__ import EXAMPLE
from warp_examples.files.states import read_arrays
from warp_examples.runner import run

BED = ["--scene", "bed", "--particles", 400]


def messages(done):
    """Ours. Open MPI adds some of its own about the exit status."""
    return [line for line in done.stderr.splitlines() if line.startswith(("error:", "Traceback"))]


def running_job(ranks, folder, device):
    """A long run that has saved a few times, and its processes by rank."""
    flags = [*BED, "--device", device, "--frames", 100_000, "--save", "s.npz", "--save-every", 1, "--log", "run.jsonl"]
    job, deadline = start(ranks, "rank_mishaps", "in_parts", *flags, folder=folder), time.monotonic() + PATIENCE
    while not ((folder / "run.jsonl").exists() and (folder / "run.jsonl").read_text().count('"type":"frame"') >= 3):
        assert job.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)
    return job, [psutil.Process(int((folder / f"pid{rank}").read_text())) for rank in range(ranks)]


def assert_goes_on_as_unbroken(folder, ranks, device):
    frames = int(read_arrays(folder / "s.npz")["frame"]) + 2
    flags = ["--resume", "s.npz", "--frames", frames, "--save", "end.npz", "--device", device, "--quiet"]
    on_ranks(ranks, "warp_examples.dem", *flags, folder=folder)
    unbroken = dem.Solver(dem.bed(400), device)
    for _ in range(frames):
        unbroken.step()
    resumed = read_arrays(folder / "end.npz")
    assert [name for name, values in unbroken.state().items() if not np.array_equal(values, resumed[name])] == []


@pytest.mark.slow
def test_a_killed_rank_ends_the_job_and_the_last_save_resumes_on_fewer_ranks(mpi, device, tmp_path):
    job, processes = running_job(3, tmp_path, device)
    processes[1].kill()
    assert finish(job).returncode != 0
    _gone, alive = psutil.wait_procs(processes, timeout=30)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    assert_goes_on_as_unbroken(tmp_path, 2, device)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "rank"), [(signal.SIGTERM, 1), (signal.SIGINT, 0)])
def test_a_signal_to_one_rank_stops_all_after_the_same_frame(mpi, number, rank, tmp_path):
    job, processes = running_job(2, tmp_path, "cpu")
    processes[rank].send_signal(number)
    done = finish(job)
    assert done.returncode == 130 and messages(done) == []
    logs = [read_log(tmp_path / name) for name in ("run.jsonl", "run.rank1.jsonl")]
    assert [log.last("summary")["status"] for log in logs] == ["interrupted"] * 2
    assert [log.frames.count for log in logs] == [int(read_arrays(tmp_path / "s.npz")["frame"])] * 2
    assert len(list(tmp_path.glob("s.parts/*"))) == 1
    assert_goes_on_as_unbroken(tmp_path, 1 + 2 * rank, "cpu")


@pytest.mark.slow
def test_a_signal_to_one_rank_as_mpi_starts_stops_all(mpi, tmp_path):
    done = on_ranks(2, "rank_mishaps", "early_interrupt", *BED, "--device", "cpu", folder=tmp_path, status=130)
    assert messages(done) == []


@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        ("full_disk", "error: on rank 1: cannot write"),
        ("bug_in_a_sort", "on rank 1: Traceback"),
        ("no_memory_in_a_step", "error: out of memory (on rank 1: "),
    ],
)
@pytest.mark.slow
def test_an_error_on_one_rank_is_told_once_and_keeps_the_earlier_save(mpi, mishap, words, device, tmp_path):
    flags = [*BED, "--device", device, "--frames", 50, "--save", "s.npz", "--save-every", 1, "--log", "run.jsonl"]
    done = on_ranks(2, "rank_mishaps", mishap, *flags, folder=tmp_path, status=1)
    assert done.stderr.count(words) == 1 and len(messages(done)) <= 1, done.stderr
    assert [read_log(log).last("summary")["status"] for log in tmp_path.glob("run*.jsonl")] == ["failed"] * 2
    assert read_arrays(tmp_path / "s.npz")["position"].shape == (400, 3)


@pytest.mark.slow
@pytest.mark.parametrize("mishap", ["bug_in_a_sort", "bug_in_a_batch"])
def test_an_error_is_told_once_while_others_wait_in_their_batches(in_batches, mishap, device, tmp_path):
    flags = [*BED, "--device", device, "--frames", 50, "--save", "s.npz", "--save-every", 1]
    done = on_ranks(2, "rank_mishaps", mishap, *flags, folder=tmp_path, status=1)
    assert done.stderr.count("on rank 1: Traceback") == done.stderr.count("a bug\n") == 1, done.stderr
    assert read_arrays(tmp_path / "s.npz")["position"].shape == (400, 3)


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["mpi", "in_batches"])
def test_a_fault_names_the_particle_as_one_process_does(loop, request, device, tmp_path, command):
    request.getfixturevalue(loop)
    position = np.indices((6, 6, 1)).reshape(3, -1).T * 0.011 + 0.006
    velocity = np.zeros_like(position)
    velocity[33] = 1e7
    np.savez(tmp_path / "fast.npz", position=position, velocity=velocity, radius=0.005)
    (tmp_path / "free.toml").write_text(
        'dt = 4e-5\n[particles]\nfile = "fast.npz"\ndensity = 2500.0\n'
        '[contact]\nlaw = "hertz"\nyoungs_modulus = 1e7\npoisson_ratio = 0.3\nrestitution = 0.5\nfriction = 0.5\n'
    )
    flags = ["--scene", "free.toml", "--device", device, "--quiet"]
    (alone,) = messages(command("warp_examples.dem", *flags, status=1))
    (split,) = messages(on_ranks(3, "rank_mishaps", "none", *flags, folder=tmp_path, status=1))
    assert "particle 33 " in alone and split.endswith(alone.removeprefix("error: "))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--particles", "many"], "is not a whole number"),
        (["--scene", "nowhere.toml"], "nowhere.toml"),
        (["--particles", "4B", "--device", "cpu"], "for each of 2 ranks"),
    ],
)
def test_bad_input_is_told_once(mpi, flags, words, tmp_path):
    (message,) = messages(on_ranks(2, "warp_examples.dem", *flags, folder=tmp_path, status=2))
    assert words in message


@pytest.mark.parametrize("package", [sph, nbody])
def test_the_other_examples_refuse_ranks(package, monkeypatch, capsys):
    example = __import__(f"{package.__name__}.__main__", fromlist=["EXAMPLE"]).EXAMPLE
    monkeypatch.setenv("PMI_SIZE", "3")
    statuses = []
    for rank in range(3):
        monkeypatch.setenv("PMI_RANK", str(rank))
        statuses.append(run(example, []))
    assert statuses == [2, 0, 0] and capsys.readouterr().err.count("only dem can be split") == 1


def test_ranks_without_mpi4py_say_how_to_get_it_or_can_each_run_alone(monkeypatch, capsys, log):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "0")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    flags = ["--particles", "8", "--frames", "1", "--device", "cpu", "--quiet", "--log", str(log)]
    assert run(EXAMPLE, flags) == 2 and 'pip install ".[mpi]"' in capsys.readouterr().err

    # This also shows that one process imports nothing of mpi4py.
    monkeypatch.setenv("WARP_PARTICLES_ALONE", "1")
    assert run(EXAMPLE, flags) == 0 and "ranks" not in json.loads(log.read_text().splitlines()[0])


def test_importing_dem_does_not_import_mpi4py():
    code = "import sys, warp_examples.dem.__main__; sys.exit('mpi4py' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.slow
def test_an_output_that_fails_on_one_rank_costs_no_state_and_no_frame(mpi, tmp_path):
    flags = ["--device", "cpu", "--output", "a.pvd", "--dump", "a.dump", "--save", "s.npz", "--quiet"]
    (blocked := tmp_path / "a_vtu" / "particles_00002.vtu").mkdir(parents=True)
    done = on_ranks(2, "warp_examples.dem", *BED, "--frames", 4, *flags, folder=tmp_path, status=1)
    (message,) = messages(done)
    assert "after frame 2 is in s.npz" in message
    blocked.rmdir()
    on_ranks(2, "warp_examples.dem", "--resume", "s.npz", *flags, folder=tmp_path)
    assert (tmp_path / "a.pvd").read_text().count("particles_") == (tmp_path / "a.dump").read_text().count("STEP") == 4
