import math
import signal
import warnings
from types import SimpleNamespace

import pytest
from scripted import Script, Scripted, play, scripted
from virtual import records

from timing.analysis.compare import differences
from timing.log.reader import read_log
from warp_examples.core.simulation import Finding
from warp_examples.runner import values


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("contact.friction=0.5", ("contact.friction", 0.5)),
        ("gravity = [0, 0, -1]", ("gravity", [0, 0, -1])),
        ("on=true", ("on", True)),
        ("name='12'", ("name", "12")),
        ("file=a=b.csv", ("file", "a=b.csv")),
        ("name=1\nother=2", ("name", "1\nother=2")),
    ],
)
def test_a_setting_is_toml_or_else_text(text, expected):
    assert values.setting(text) == expected


def test_settings_reach_the_scene_and_the_log(log):
    calls = []

    def note(*arguments, **named):
        calls.append((arguments, named))
        return Script(counts=(2,))

    example = scripted(override=note, read_scene=note)
    flags = ["--quiet", "--set", "a=1", "--set", "b=x", "--set", "a=2", "--seed", 0]
    assert play("--quiet", example=example) == 0 and not calls
    assert play(*flags, "--log", log, example=example) == 0
    assert calls.pop() == ((Script(), {"a": 2, "b": "x"}), {})
    parameters = read_log(log).parameters
    assert (parameters["set"], parameters["particles"]) == ({"a": 2, "b": "x"}, 2)
    assert play(*flags, "--scene", "a.toml", example=example) == 0
    assert calls.pop()[1] == {"overrides": {"a": 2, "b": "x", "seed": 0}}
    assert play("--quiet", "--scene", "a.toml", "--seed", 3, example=scripted(read_scene=note)) == 0
    assert calls.pop()[1] == {}


@pytest.mark.parametrize(
    ("flags", "override", "message"),
    [
        ("--set a=1", None, "no values that --set can change"),
        ("--set a", print, "KEY=VALUE"),
        ("--set =1", print, "KEY=VALUE"),
        ("--set a=1 --resume a.npz", print, "--scene FILE --input STATE"),
        ("--set seed=1 --seed 2", print, "both give the seed"),
    ],
)
def test_a_bad_setting_is_refused(flags, override, message, capsys):
    assert play(*flags.split(), example=scripted(override=override)) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("asked", "flags", "frames"), [(3, [], 3), (None, [], 5), (3, ["--frames", 4], 4)])
def test_a_scene_may_ask_for_its_frames(asked, flags, frames, log):
    assert play("--quiet", "--log", log, *flags, example=scripted(frames_of=lambda scene: asked)) == 0
    assert len(records(log)) == frames


def test_the_files_that_a_scene_was_read_from_are_protected(log, capsys):
    scene = SimpleNamespace(count=0, frame=0, files_read=[log])
    assert play("--log", log, example=scripted(scene)) == 2
    assert "would overwrite" in capsys.readouterr().err


def findings(solver):
    return [Finding("[red]power", solver.frame * 24.6913, "W"), Finding("角", math.nan, "°"), Finding("n", 3, "")]


def test_findings_come_last_and_go_into_the_log(log, tmp_path, capsys):
    assert play("--log", log, example=scripted(findings=findings)) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[-3:] == ["[red]power: 123.5 W", "角:         not reached", "n:          3"]
    assert [finding["value"] for finding in read_log(log).parameters["findings"]] == [5 * 24.6913, None, 3]
    assert play("--log", tmp_path / "b.jsonl", example=scripted(findings=lambda solver: [Finding("n", 4, "")])) == 0
    assert "findings" not in [row[0] for row in differences([read_log(log)], [read_log(tmp_path / "b.jsonl")])]


def test_a_quiet_interrupted_run_gives_its_findings_and_last_warning(capsys, monkeypatch):
    def check(solver):
        if solver.frame == 1:  # as the second frame begins
            signal.raise_signal(signal.SIGINT)
        if solver.frame == 2:
            warnings.warn("the source cannot keep up", stacklevel=1)

    monkeypatch.setattr(Scripted, "check", check)
    assert play("--quiet", "--readback", "none", example=scripted(findings=findings)) == 130
    printed = capsys.readouterr()
    assert printed.out.splitlines()[0] == "[red]power: 49.38 W"
    assert "warning: the source cannot keep up" in printed.err
