"""What differs on Windows: encodings, patterns and Ctrl-C."""

import subprocess
import sys
from pathlib import Path

import pytest
from released import LOGS

from timing.__main__ import main
from timing.support.processes import APART, interrupt


@pytest.mark.parametrize("encoding", ["cp1252", "cp932"])
def test_output_in_a_code_page_loses_nothing(command, monkeypatch, encoding):
    monkeypatch.setenv("PYTHONIOENCODING", encoding)
    Path("job.py").write_text(
        "import sys, timing, warp_examples.scale.__main__ as scale\n"
        "with timing.Recorder('a.jsonl', device='cpu', output='details') as recorder:\n"
        "    for _ in range(5):\n"
        "        with recorder.frame(), recorder.submit('\\u0142'): pass\n"
        "print(timing.read('a.jsonl'), timing.compare('a.jsonl', 'a.jsonl'), timing.bench(int))\n"
        "timing.support.streams.emit(timing.support.units.duration(0.01), sys.stdout)\n"
        "scale.main(['--help'])"
    )
    said = command("job").stdout
    assert said.isascii() and "?" not in said and said.count("\\u") == said.count("\\u0142") > 0
    assert all(words in said for words in ("\n- cost of timing", "10.0 us", " +/- ", "(x4)"))


def test_a_pattern_that_no_shell_expanded_names_its_logs(capsys):
    assert main(["report", str(LOGS / "job*.jsonl")]) == 0 and "2 ranks" in capsys.readouterr().out
    assert main(["report", str(LOGS / "none*.jsonl")]) == 2 and "no file matches" in capsys.readouterr().err


def test_a_ctrl_c_reaches_a_child_unless_it_was_started_apart(command):
    code = """
import subprocess, sys, time
from timing.support.processes import APART
waiting = [sys.executable, "-c", "import sys, time; print(flush=True); input(); time.sleep(0.5)"]
children = [subprocess.Popen(waiting, stdin=-1, stdout=-1, stderr=-1, **options) for options in ({}, APART)]
try:
    print([child.stdout.readline() for child in children], flush=True)
    time.sleep(100)
except KeyboardInterrupt:
    print([b"KeyboardInterrupt" in child.communicate(b"\\n")[1] for child in children])
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, **APART) as job:
        job.stdout.readline()
        interrupt(job.pid)
        assert job.stdout.read() == "[True, False]\n"
