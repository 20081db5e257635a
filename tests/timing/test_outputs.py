import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import portalocker
import pytest
from disks import contents, files_limited_to, held
from systems import ON_WINDOWS, windows_lacks

import timing
from timing.__main__ import main
from timing.support.claims import Claims, Kind
from timing.support.outputs import RefusedOutputError, replacing

ANYTHING = Kind("anything", lambda path: True)


def write_whole(path):
    with Claims() as claims:
        claims.claim(path, ANYTHING)
        with replacing(path) as file:
            file.write(b"whole")


def record(log, frames=4, names=1):
    with timing.Recorder(log, device="cpu", output="none") as recorder:
        for frame in range(frames):
            with recorder.frame():
                for name in range(names):
                    with recorder.submit(f"scope {frame} {name}"):
                        pass


@pytest.mark.parametrize("flag", ["--html", "--csv", "--trace"])
def test_a_report_replaces_only_a_report_and_only_when_it_is_whole(flag, log, tmp_path, impatient, capsys):
    record(log)
    record(other := tmp_path / "other.jsonl")
    report = tmp_path / "report"
    assert main(["report", str(log), flag, str(report)]) == 0
    report.chmod(0o640)
    mode = report.stat().st_mode
    before = contents(tmp_path)
    assert main(["report", str(log), flag, str(other)]) == 2
    assert "other.jsonl exists and is not" in capsys.readouterr().err
    with files_limited_to(100):
        assert main(["report", str(other), flag, str(report)]) == 2
    assert f"cannot write {report}: File too large" in capsys.readouterr().err
    assert contents(tmp_path) == before
    with held(report, "reading"):
        assert main(["report", str(other), flag, str(report)]) == 0
    assert f"Wrote {report}.1" in capsys.readouterr().out and before.items() < contents(tmp_path).items()
    assert main(["report", str(other), flag, str(report)]) == 0
    assert report.read_bytes() != before[report] and report.stat().st_mode == mode


def test_an_unedited_programs_held_log_is_written_beside(command, log):
    Path("job.py").write_text("import disks; disks.it = disks.held('run.jsonl'); disks.it.__enter__()")
    assert "run.1.jsonl" in command("timing", "run", "--log", log, "job.py").stderr
    assert b'"status":"done"' in Path("run.1.jsonl").read_bytes()


def test_two_recorders_cannot_share_a_log(log):
    with timing.Recorder(log, device="cpu", output="none"), pytest.raises(ValueError, match="another run is writing"):
        record(log)
    record(log)
    assert len(timing.read(log).frames) == 4 and os.listdir(log.parent) == [log.name]


def test_a_full_log_is_raised_between_frames(log):
    begun = ended = 0
    with files_limited_to(3000), pytest.raises(OSError, match="File too large"):  # noqa: SIM117
        with timing.Recorder(log, device="cpu", output="none", mode="async") as recorder:
            for _ in range(100):
                with recorder.frame():
                    begun += 1
                    with recorder.submit():
                        assert recorder.last_frame is None or recorder.last_frame["frame"] < begun
                    ended += 1
    assert 0 < begun == ended < 100


def test_a_log_that_fails_after_the_last_frame_is_raised_at_the_end(log):
    with files_limited_to(10**9), ExitStack() as limit:  # noqa: SIM117
        with pytest.raises(OSError, match="File too large"), timing.Recorder(log, output="none"):
            limit.enter_context(files_limited_to(log.stat().st_size))


def test_a_file_system_without_locks_is_usable(log, monkeypatch):
    def fail(file, flags):
        raise portalocker.LockException("not supported")

    monkeypatch.setattr(portalocker, "lock", fail)
    record(log)
    assert len(timing.read(log).frames) == 4


@windows_lacks("Unix modes")
def test_a_private_files_successor_is_private_from_its_start(tmp_path):
    (path := tmp_path / "out").touch(0o600)
    with replacing(path) as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600


def test_a_full_log_does_not_stop_an_unedited_program(command):
    Path("job.py").write_text(
        "import disks, warp as wp\n"
        "values = wp.zeros(4, device='cpu')\n"
        "(limit := disks.files_limited_to(4000)).__enter__()\n"
        "for _ in range(300):\n"
        "    with wp.ScopedTimer('step', print=False):\n"
        "        values.zero_()\n"
        "print('all done')\n"
    )
    done = command("timing", "run", "--log", "run.jsonl", "job.py")
    assert "all done" in done.stdout and "run.jsonl: File too large" in done.stderr


@windows_lacks("limit on the size of another process's files")
def test_neither_does_a_log_that_its_writer_cannot_write(command):
    Path("job.py").write_text("def step(): pass\nfor _ in range(3000): step()\nprint('all done')")
    Path("limited.py").write_text(
        "import disks, runpy\n"
        "disks.limit = disks.files_limited_to(4000); disks.limit.__enter__()\n"
        "runpy.run_module('timing', run_name='__main__')"
    )
    done = command("limited", "run", "--log", "run.jsonl", "--frame", "job:step", "job.py")
    assert "all done" in done.stdout and "run.jsonl: File too large" in done.stderr


@pytest.mark.parametrize("way", ["name", "link"])
def test_a_long_name_and_a_link_are_written_through(tmp_path, way):
    path = real = tmp_path / ("a" * (250 - ON_WINDOWS * len(str(tmp_path))))
    if way == "link":
        with suppress(OSError):
            (path := tmp_path / way).symlink_to(real)
        if not path.is_symlink():
            pytest.skip("no symbolic link can be made here")
    write_whole(path)
    assert (real.read_bytes(), path.is_symlink()) == (b"whole", way == "link")


@windows_lacks("FIFOs")
def test_so_is_a_pipe(log):
    os.mkfifo(log)
    with open(os.open(log, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_whole(log)
        assert reader.read() == b"whole" and log.is_fifo()


@pytest.mark.skipif(not ON_WINDOWS, reason="only Windows reserves names")
def test_a_reserved_name_is_refused_but_nul_is_a_sink(in_a_scratch_folder):
    for name in ("aux.csv", "run 12:30.csv", "a?/b.csv"):
        with pytest.raises(RefusedOutputError, match="Windows"):
            write_whole(Path(name))
    write_whole(Path("NUL"))
    assert not os.listdir()


def test_a_killed_run_holds_nothing_and_its_leftovers_go(command, tmp_path):
    code = (
        "import pathlib; from timing.support.claims import *; from timing.support.outputs import replacing\n"
        "claims = Claims(); claims.claim(path := pathlib.Path('out'), Kind('', bool))\n"
        "with replacing(path): print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        with Claims() as claims, pytest.raises(RefusedOutputError, match="another run"):
            claims.claim(Path("out"), ANYTHING)
        job.kill()
    assert len(os.listdir()) == 2
    with Claims() as claims:
        claims.claim(Path("out"), ANYTHING)
    assert not os.listdir()


@windows_lacks("Unix modes")
def test_a_writable_file_in_a_read_only_folder_can_be_added_to_but_not_replaced(command):
    code = (
        "import encodings.ascii, os, pathlib, sys, portalocker; from timing.support.claims import *\n"
        "if os.getuid() == 0: os.setuid(65534)  # root may write anywhere\n"
        "for in_place in (True, False):\n"
        "    with Claims() as claims:\n"
        "        claims.claim(pathlib.Path(sys.argv[1]), Kind('', bool, in_place))\n"
        "        print(in_place)"
    )
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "out")).touch()
        path.chmod(0o666)
        Path(folder).chmod(0o555)
        done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert done.stdout == "True\n" and f"cannot write {path}: Permission denied" in done.stderr


def test_a_report_of_very_many_names_shows_the_top_rows_and_the_rest_as_one(log, capsys):
    record(log, frames=7, names=100)
    assert main(["report", str(log)]) == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if " execute " in line or "the other" in line]
    assert len([row for row in rows if row.startswith("scope ")]) == 59
    assert any(row.startswith("the other 441, on average") for row in rows)


def test_a_program_that_closes_every_descriptor_gets_nothing_of_the_timers_in_its_files(command):
    Path("job.py").write_text(
        "import os\n"
        "def step(): pass\n"
        "step()\n"
        "os.closerange(3, 256)\n"
        "files = [open(f'{index}.txt', 'w') for index in range(20)]\n"
        "for _ in range(5): step()\n"
        "for file in files: file.write('mine')\n"
    )
    done = command("timing", "run", "--frame", "job:step", "job.py")
    assert [file.read_text() for file in Path().glob("*.txt")] == ["mine"] * 20
    assert "closed the timer's files" in done.stderr


@windows_lacks("fork")
def test_a_forked_child_leaves_its_parents_log_alone(command):
    Path("job.py").write_text(
        "import os, sys, timing, warp as wp\n"
        "values = wp.zeros(4, device='cpu')\n"
        "with timing.Recorder('run.jsonl', device='cpu', kernels=True, warmup=0, output='summary') as recorder:\n"
        "    for frame in range(6):\n"
        "        with recorder.frame(): values.zero_()\n"
        "        if frame == 2 and not os.fork():\n"
        "            with recorder.frame(): values.zero_()\n"
        "            sys.exit()\n"
        "    os.wait()\n"
    )
    assert command("job").stdout.count("frames, ms a frame") == 1
    run = timing.read("run.jsonl")
    assert ([frame["frame"] for frame in run.frames], run.kernels[0]["calls"]) == ([0, 1, 2, 3, 4, 5], 6)
