"""`timing.read`, and `--json`."""

import json

import pandas
import pytest
import warp as wp
from pytest import approx
from released import FORMAT_1_LOG
from virtual import record, record_job, recording, records, steady

import timing
from timing.__main__ import main


def test_the_tables_go_into_pandas_with_every_frame(log, monkeypatch):
    def body(recorder, clock, frame):
        steady(1 + frame)(recorder, clock, frame)
        recorder.note(wall_ms="mine", **({"energy": 2.5} if frame else {}))

    monkeypatch.setattr("timing.log.run.DETAILED_FRAMES", 2)
    record(log, 5, body, warmup=1, parameters={"particles": 7})
    run = timing.read(str(log))
    frames, scopes = pandas.DataFrame(run.frames), pandas.DataFrame(run.scopes)
    assert frames.execute_ms.tolist() == approx([1, 2, 3, 4, 5])
    assert frames.warmup.tolist() == [True, False, False, False, False]
    assert (frames.energy.sum(), frames["values.wall_ms"][0], frames.wall_ms.dtype) == (10, "mine", float)
    assert scopes[scopes.phase == "submit"].set_index("frame").execute_ms[4] == approx(5)
    assert pandas.DataFrame(run.kernels).empty
    assert (run.parameters["particles"], run.summary["phases"]["execute"]["median_ms"]) == (7, approx(3.5))


def test_a_released_log():
    run = timing.read(FORMAT_1_LOG)
    assert [frame["execute_ms"] for frame in run.frames] == [frame["execute_ms"] for frame in records(FORMAT_1_LOG)]
    assert "<table>" in run._repr_html_()


def test_kernels_and_a_program_with_no_frames(log):
    with timing.Recorder(log, device="cpu", kernels=True, output="none") as recorder:
        for _ in range(3):
            with recorder.submit("<b>fill</b>"):
                wp.zeros(10, device="cpu")
    run = timing.read(log)
    assert (len(run.frames), pandas.DataFrame(run.kernels).set_index("name").calls["memset"]) == (3, 3)
    assert all(scope["execute_ms"] == scope["host_ms"] for scope in run.scopes)
    assert "&lt;b&gt;fill" in run._repr_html_()


def test_ranks_come_together(log, capsys):
    record_job(log, 3, lambda rank, frame: 1 + 4 * (rank == 2))
    by_rank = pandas.DataFrame(timing.read(log).frames).groupby("rank").execute_ms.median()
    assert by_rank.tolist() == approx([1, 1, 5])
    assert main(["report", "--json", str(log)]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert [run["rank"] for run in printed["runs"]] == [0, 1, 2]
    assert "Rank 2 bounds" in printed["jobs"][0]["verdict"]


def test_a_log_that_is_cut_off_warns_and_a_wrong_one_is_refused(log):
    record(log, 4, steady(1))
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join(lines[:4]) + lines[4][:30])
    with pytest.warns(UserWarning) as warned:
        run = timing.read(log)
    assert "cut off" in str(warned[0].message)
    assert (len(run.frames), run.summary["frames"], run.summary["status"]) == (2, 2, "cut off")
    with pytest.raises(ValueError, match="not a timing log"):
        timing.read(__file__)


def test_a_report_as_json_is_all_that_is_printed(tmp_path, capsys):
    assert main(["report", str(FORMAT_1_LOG), "--json", "--csv", str(tmp_path / "frames.csv")]) == 0
    printed = capsys.readouterr()
    (run,) = json.loads(printed.out)["runs"]
    assert "Wrote" in printed.err
    assert main(["report", str(FORMAT_1_LOG)]) == 0
    text = capsys.readouterr().out
    assert run["findings"] and all(finding["text"] in text for finding in run["findings"])
    assert run["summary"]["verdict"] in text and run["critical_path"]["steps"]


def test_a_report_of_no_frames_as_json(log, capsys):
    with recording(log):
        pass
    assert main(["report", "--json", str(log)]) == 0
    assert json.loads(capsys.readouterr().out)["runs"][0]["summary"]["frames"] == 0


@pytest.mark.parametrize(("limit", "status"), [("50%", 0), ("5%", 1)])
def test_a_comparison_as_json(tmp_path, capsys, limit, status):
    for name, ms in (("a", 10), ("b", 12)):
        record(tmp_path / name, 20, steady(ms))
    assert main(["compare", str(tmp_path / "a"), str(tmp_path / "b"), "--json", "--fail-above", limit]) == status
    printed = json.loads(capsys.readouterr().out)
    execute = next(change for change in printed["changes"] if change["phase"] == "execute")
    assert (execute["verdict"], execute["ratio"]) == ("slower", approx(1.2))
    assert "'step'" in printed["grew"] and len(printed["failures"]) == status
