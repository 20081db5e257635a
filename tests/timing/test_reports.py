import csv
import json
from collections import Counter
from pathlib import Path

import pytest
from released import FORMAT_1_LOG
from virtual import VirtualGpu, record

from timing.__main__ import main
from timing.analysis.saturation import saturation
from timing.analysis.summary import summarize
from timing.log.reader import read_log
from timing.support.errors import LogError

NAME = "<b>[red]=x\x1b[2J"


@pytest.fixture
def log(tmp_path):
    def body(recorder, clock, frame):
        with recorder.submit(NAME), recorder.submit("inner"):
            clock.launch(10)

    record(tmp_path / "=run.jsonl", 40, body, VirtualGpu(20), mode="async", name=NAME, warmup=2)
    return tmp_path / "=run.jsonl"


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\n\n").encode(),
        lambda text: text.replace('{"type":"drain"', '{"type":"from the future"}\n{"type":"drain"').encode(),
    ],
)
def test_a_resaved_log_reads_the_same(log, resave):
    before = summarize(read_log(log))
    log.write_bytes(resave(log.read_text()))
    assert summarize(read_log(log)) == before


def test_a_log_cut_anywhere_opens_as_far_as_it_goes(log):
    whole = log.read_bytes()
    for cut in range(whole.index(b"\n"), len(whole) - 2, 997):
        log.write_bytes(whole[:cut])
        run = read_log(log)
        assert run.frames.count == sum(line.endswith(b"}]}") for line in whole[:cut].split(b"\n"))
        assert run.gaps
        assert main(["report", str(log)]) == 0


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: [], "line 1: the log is empty"),
        (lambda lines: ["x,y", *lines], "line 1: not a timing log"),
        (lambda lines: [lines[0].replace('"format":3', '"format":4')], "has format 4"),
        (lambda lines: [*lines[:4], lines[4][:50], *lines[5:]], "line 5: not valid JSON"),
        (lambda lines: [*lines[:4], lines[4].replace("wall_ms", "wall")], "line 5: the record has no 'wall_ms'"),
        (lambda lines: [*lines[:4], lines[4].replace('"wait_ms":0.0', '"wait_ms":"0"')], "line 5: .* wrong type"),
        (lambda lines: [*lines[:4], "[1]"], "line 5"),
        (lambda lines: [*lines[:4], *lines], "line 5: a second run"),
    ],
)
def test_damage_is_named_by_line(log, damage, message):
    log.write_text("\n".join(damage(log.read_text().splitlines())))
    with pytest.raises(LogError, match=message):
        read_log(log)
    assert main(["report", str(log)]) == 2


def test_frames_that_were_removed_are_missed(log):
    lines = log.read_text().splitlines()
    log.write_text("\n".join(lines[:9] + lines[12:]))
    assert read_log(log).gaps == ["The log lacks 3 frames that its summary counts."]


def test_names_stay_text_everywhere(log, monkeypatch, capsys):
    monkeypatch.chdir(log.parent)
    assert main(["report", log.name, "--html", "page.html", "--csv", "frames.csv"]) == 0
    printed, page = capsys.readouterr().out, Path("page.html").read_text()
    assert "<b>[red]=x\\x1b[2J" in printed
    assert "\x1b" not in printed
    assert "<b>" not in page
    assert page.count("data:image/png") == 4
    assert page.index("bounds this run") < page.index("<img")
    rows = list(csv.DictReader(Path("frames.csv").read_text().splitlines()))
    assert [(row["log"], int(row["frame"])) for row in rows] == [("'=run.jsonl", frame) for frame in range(40)]


def test_a_report_never_overwrites_its_log(log):
    assert main(["report", str(log), "--csv", str(log)]) == 2
    assert read_log(log).frames.count == 40


def test_the_trace_follows_the_format(log, tmp_path):
    assert main(["report", str(log), "--trace", str(tmp_path / "trace.json")]) == 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    kinds = Counter(event["ph"] for event in events)
    assert (kinds["s"], kinds["f"], kinds["C"]) == (80, 80, 40)
    slices = sorted((e["pid"], e["tid"], e["ts"], -e["dur"]) for e in events if e["ph"] == "X")
    open_ends = {}
    for pid, tid, start, length in slices:  # on one track, slices nest or are apart
        ends = [end for end in open_ends.get((pid, tid), []) if end > start + 1e-4]
        assert all(start - length <= end + 1e-4 for end in ends)
        open_ends[pid, tid] = [*ends, start - length]
    starts = {place[:3] for place in slices}
    assert all((e["pid"], e["tid"], e["ts"]) in starts for e in events if e["ph"] in "sf")


def test_the_sample_from_a_real_gpu_opens_whole():
    run = read_log(FORMAT_1_LOG)
    found = saturation(run)
    assert (run.header["format"], run.gaps, run.emulated) == (1, [], False)
    assert found.naive_after_ms > 20 * found.naive_before_ms
    assert summarize(run).phases["execute"].median_ms == run.last("summary")["phases"]["execute"]["median_ms"]


def test_no_two_processes_of_a_trace_share_a_thread_id(log, tmp_path):
    assert main(["report", str(log), str(FORMAT_1_LOG), "--trace", str(tmp_path / "trace.json")]) == 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {(event["pid"], event["tid"]) for event in events if event["ph"] == "X"}
    assert len({process for process, _ in tracks}) > 1
    assert len({thread for _, thread in tracks}) == len(tracks)
