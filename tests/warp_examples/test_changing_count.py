"""Dumps, readbacks and reports of a run whose particles enter and leave."""

import numpy as np
import pytest
from scripted import Script, Scripted, play, rows_at, scripted
from virtual import records

from timing.analysis.scaling import scaling
from timing.log.reader import read_log
from warp_examples.core.capacity import capacity_for
from warp_examples.errors import InputError
from warp_examples.files.particles import read_particles


def test_capacity_changes_seldom_and_never_at_a_steady_count():
    capacity, seen = 0, set()
    for count in [*range(0, 100_000, 50), *range(100_000, -1, -50)]:
        capacity = capacity_for(count, capacity)
        assert count <= capacity <= max(1024, 2 * count)
        assert capacity_for(count, capacity) == capacity
        seen.add(capacity)
    assert len(seen) < 40


def test_positions_follow_the_count_in_one_buffer():
    solver = Scripted(Script(counts=(0, 3, 900, 1500, 1600)), "cpu")
    buffers = []
    for frame, count in enumerate(solver.scene.counts):
        assert solver.positions.shape == (count,)
        assert np.allclose(solver.positions.numpy(), rows_at(frame, count)["position"])
        buffers.append(solver.position_buffer)
        solver.step()
    assert buffers[0] is buffers[1] is buffers[2] is not buffers[3] is buffers[4]


def test_reading_positions_back_keeps_one_host_buffer(monkeypatch):
    from timing import Recorder

    copies, readback = [], Recorder.readback
    monkeypatch.setattr(Recorder, "readback", lambda *words, **named: copies.append(readback(*words, **named)))
    assert play("--readback", "positions", "--quiet", example=scripted(Script(counts=(0, 0, 3, 700, 0, 40)))) == 0
    assert len({copy.ctypes.data for copy in copies}) == 1
    assert np.allclose(copies[-1][:40], rows_at(5, 40)["position"])


def test_a_dump_passes_through_empty_snapshots_and_rewinds(tmp_path):
    whole, broken, state = tmp_path / "whole.dump", tmp_path / "broken.dump", tmp_path / "state.npz"
    assert play("--quiet", "--dump", whole) == 0
    assert [part.split()[0] for part in whole.read_text().split("OF ATOMS")[1:]] == ["0", "3", "1500", "0", "40"]
    assert np.allclose(read_particles(whole).columns["position"], rows_at(5, 40)["position"])
    assert play("--quiet", "--dump", broken, "--frames", 4, "--save", state) == 0
    with pytest.raises(InputError, match="line 1531: the last snapshot has no atoms"):
        read_particles(broken)
    broken.write_bytes(whole.read_bytes()[:-100])
    assert play("--quiet", "--dump", broken, "--frames", 5, "--resume", state) == 0
    assert broken.read_bytes() == whole.read_bytes()


@pytest.mark.parametrize(
    "flags", ["", "--readback none", "--timing async --readback summary", "--emulate-queue 8 --readback positions"]
)
def test_throughput_counts_each_frames_particles(flags, log, capsys):
    assert play("--log", log, *flags.split()) == 0
    assert [frame["values"]["particles"] for frame in records(log)] == [0, 3, 1500, 0, 40]
    (summary,) = records(log, "summary")
    assert summary["particle_steps_per_s"] * summary["elapsed_ms"] / 1e3 == pytest.approx(10 * (1500 + 0 + 40))
    assert "0 to 1,500 particles" in capsys.readouterr().out
    assert "0 to 1,500 particles" in read_log(log).title
    assert scaling([read_log(log)]) == []


def test_an_unknown_count_gives_no_throughput_and_adds_no_wait(log, capsys, monkeypatch):
    monkeypatch.setattr(Scripted, "count", property(lambda solver: pytest.fail("reading the count waits")))
    assert play("--log", log, "--timing", "async", example=scripted(Script(counts=(7, 9)))) == 0
    printed = capsys.readouterr().out
    assert "a changing number of particles" in printed and "Throughput" not in printed
    assert records(log, "summary")[0]["particle_steps_per_s"] is None


@pytest.mark.parametrize("script", [Script(count_changes=False), Script(counts=(7, 9))])
def test_particles_is_refused(script, capsys):
    assert play("--particles", 7, example=scripted(script)) == 2
    assert "enter or leave" in capsys.readouterr().err
