"""Jobs of several ranks: their logs, the one summary, and the merged report."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from virtual import VirtualRank, record, record_job, recording, records, steady

from timing.__main__ import main
from timing.analysis.balance import imbalance, judge_ranks
from timing.analysis.ranks import figures_over_same_frames
from timing.log.job import read_jobs
from timing.log.ranks import rank_log


def even(rank, frame):
    return 10


def rank_1_is_slow(rank, frame):
    return 16 if rank == 1 else 10


def figures(log):
    (job,) = read_jobs([log])
    return figures_over_same_frames(job.runs)


@pytest.fixture
def report(capsys):
    def run(*words):
        assert main(["report", *map(str, words)]) == 0
        return capsys.readouterr().out

    return run


def test_where_each_rank_writes():
    assert [rank_log("a/run.jsonl", rank) for rank in (0, 2)] == [Path("a/run.jsonl"), Path("a/run.rank2.jsonl")]
    assert [rank_log("/dev/stdout", rank) for rank in (0, 1)] == [Path("/dev/stdout"), Path(os.devnull)]
    assert rank_log("/dev/shm/run.jsonl", 1) == Path("/dev/shm/run.rank1.jsonl")


def test_a_job_has_a_log_for_each_rank_and_one_summary(log, capsys):
    record_job(log, 3, rank_1_is_slow, output="summary", parameters={"particles": 3600, "steps_per_frame": 1})
    (header,) = records(rank_log(log, 2), "run")
    assert (header["format"], header["rank"], header["ranks"], header["job"]) == (3, 2, 3, "a job")
    printed = capsys.readouterr().out
    assert printed.count("by rank") == printed.count("Throughput") == 1
    assert "Throughput: 224 k particle-steps/s, for all ranks together" in printed
    assert "Rank 1 bounds this run, by its device" in printed
    assert "1.33 times the mean number of particles" in printed
    assert "3 ranks share one card" in printed
    assert imbalance(figures(log)) == approx(1 / 3, abs=0.01)


def test_one_rank_is_no_job(log):
    record(log, 1, steady(1), comm=VirtualRank(0, 1, None, "a job"))
    (header,) = records(log, "run")
    assert header["format"] == 3 and "rank" not in header


def test_an_error_makes_no_collective_call(log, capsys):
    gathered = {}
    comm = VirtualRank(0, 2, gathered, "a job")
    with pytest.raises(KeyError), recording(log, comm=comm, output="summary") as (recorder, _), recorder.frame():
        raise KeyError
    assert not gathered
    assert "rank 0's figures alone" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("job", "bound", "slowest", "words"),
    [
        ({"execute": even}, "balanced", (), "on its device"),
        ({"execute": even, "render": lambda rank, frame: 8 * (rank == 0)}, "rank", (0,), "by its rendering"),
        ({"execute": lambda rank, frame: 10 + 6 * (rank > 1)}, "rank", (2, 3), "Ranks 2 and 3 bound"),
        ({"execute": even, "moving": 20}, "communication", (), "moving data"),
        ({"execute": lambda rank, frame: 1 + 9 * (frame % 4 == rank)}, "communication", (), "take turns"),
        ({"execute": lambda rank, frame: 10 + 40 * (rank == frame == 2)}, "unknown", (), "steadily"),
        ({"execute": rank_1_is_slow, "frames": 3}, "unknown", (), "noise"),
    ],
)
def test_what_bounds_a_job(log, job, bound, slowest, words):
    record_job(log, 4, **job)
    balance = judge_ranks(figures(log), 4)
    assert (balance.bound, balance.slowest) == (bound, slowest)
    assert words in balance.sentence


@pytest.mark.parametrize(("rank_0_renders", "words"), [(True, "Rank 0 bounds"), (False, "rank 1 spends")])
def test_time_between_frames_is_nobodys_work(log, rank_0_renders, words):
    """Rank 1 pauses between frames: to wait for rank 0's rendering, or while rank 0 waits for it."""
    gathered = {}
    for rank in (1, 0):
        with recording(log, comm=VirtualRank(rank, 2, gathered, "a job")) as (recorder, clock):
            for _ in range(10):
                with recorder.frame():
                    clock.launch(10)
                    recorder.wait()
                    with recorder.render() if rank_0_renders else recorder.communicate(waiting=True):
                        clock.sleep(20 if rank == 0 else 0)
                clock.sleep(20 if rank == 1 else 0)
    assert words in judge_ranks(figures(log), 2).sentence


def test_many_noisy_ranks_make_a_short_report_that_names_none(log, report):
    noise = np.random.default_rng(0).uniform(8, 14, (64, 6))
    record_job(log, 64, lambda rank, frame: noise[rank, frame], frames=6)
    printed = report(log)
    assert "no rank is steadily the slowest" in printed
    assert len(printed.splitlines()) < 80


def test_any_way_of_naming_a_job_gives_one_report(log, tmp_path, report):
    record_job(log, 3, rank_1_is_slow, name="<b>")
    printed = report(log)
    assert "Rank 1: Critical path" in printed
    assert report(tmp_path) == report(*sorted(tmp_path.iterdir())) == report(rank_log(log, 2)) == printed
    page, table, trace = (tmp_path / name for name in ("page.html", "frames.csv", "trace.json"))
    report(log, "--html", page, "--csv", table, "--trace", trace)
    assert "each rank" in page.read_text() and "<b>" not in page.read_text()
    assert [row["rank"] for row in csv.DictReader(table.read_text().splitlines())][::10] == ["0", "1", "2"]
    assert "rank 2 of 3" in trace.read_text()
    assert main(["report", str(log), "--csv", str(rank_log(log, 1))]) == 2


def test_missing_stale_and_damaged_logs_are_said(log, tmp_path, report):
    record_job(log, 6, even, job="earlier")
    stale = rank_log(log, 2).read_bytes()
    record_job(log, 5, rank_1_is_slow)
    rank_log(log, 1).unlink()
    rank_log(log, 2).write_bytes(stale)
    rank_log(log, 3).write_bytes(b"")
    rank_log(log, 4).write_bytes(b"".join(rank_log(log, 4).read_bytes().splitlines(keepends=True)[:8]))
    printed = report(tmp_path)
    for words in (
        "no log of rank 1",
        "another run: the log of rank 2",
        "rank 3 is left out",
        "Rank 4: The log has no summary",
        "earlier run: the log of rank 5",
        "compared over 6 frames",
        "unknown: there are no figures for ranks 1 to 3",
    ):
        assert printed.count(words) == 1, words


def test_a_communicate_scope_is_not_added_to_the_scope_of_its_name_around_it(tmp_path, capsys):
    record_job(tmp_path / "a.jsonl", 2, even)
    record_job(tmp_path / "b.jsonl", 2, lambda rank, frame: 20, render=lambda rank, frame: 3 * rank)
    assert main(["compare", str(tmp_path / "a.jsonl"), str(tmp_path / "b.jsonl"), "--fail-above", "10%"]) == 1
    assert "the scope 'step', from 10.1 ms to 23.1 ms" in " ".join(capsys.readouterr().err.split())


def test_ranks_are_not_repeats(tmp_path, capsys):
    record_job(tmp_path / "a" / "run.jsonl", 3, even)
    record_job(tmp_path / "b" / "run.jsonl", 3, rank_1_is_slow)
    assert main(["compare", str(tmp_path / "a"), str(tmp_path / "b"), "--fail-above", "10%"]) == 1
    printed = capsys.readouterr()
    assert "B (1 run) against A (1 run)" in printed.out
    assert "execute is 60.0% slower" in printed.err
