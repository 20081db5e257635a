"""Logs that earlier releases wrote. The expected figures are those that the release itself reported."""

import pytest
from pytest import approx
from released import FORMAT_1_LOG, LOGS

import timing
from timing.__main__ import main

RANKS, KILLED = LOGS / "job.jsonl", LOGS / "killed.jsonl"


def medians(run):
    return {name: phase["median_ms"] for name, phase in run.summary["phases"].items() if phase["median_ms"]}


def test_a_jobs_logs_of_format_2(capsys):
    run = timing.read(RANKS)
    assert medians(run) == approx(
        {"submit": 0.005, "execute": 2, "wait": 2, "communicate": 3.1, "other": 0.002, "wall": 5.107}
    )
    assert ({frame["upload_ms"] for frame in run.frames}, len(run.frames), run.waits) == ({0}, 12, [])
    main(["report", str(RANKS)])
    assert "Rank 1 bounds this run, by its device: 5.00 ms a frame" in capsys.readouterr().out


def test_the_stretches_of_a_killed_program_of_format_2():
    with pytest.warns(UserWarning):
        run = timing.read(KILLED)
    assert medians(run) == approx({"execute": 1.365788, "render": 0.066354, "other": 0.292524, "wall": 1.726569})
    assert (run.summary["frames"], run.summary["bound"]) == (4, "device")


@pytest.mark.parametrize("log", [FORMAT_1_LOG, RANKS, KILLED], ids=lambda log: log.name)
def test_each_goes_into_every_report_and_a_comparison(log, tmp_path):
    outputs = [f"--{kind}={tmp_path / f'report.{kind}'}" for kind in ("html", "csv", "trace")]
    assert main(["report", str(log), *outputs]) == 0
    assert "The host and the device in typical frames" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert {change["ratio"] for change in timing.compare(log, log).changes} == {1}
