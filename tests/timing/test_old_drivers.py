"""What a CUDA 12 driver gets: the right CUPTI, and the command that installs a Warp for it."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import warp as wp
from systems import windows_lacks

from timing.clocks import devices, driver, installing
from timing.report import terminal
from timing.sources import cupti_library
from timing.support import processes

STUB = b"""
#include <string.h>
int cuInit(int flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = CUDA; return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGetAttribute(int *value, int which) { *value = which == 75 ? ARCH / 10 : ARCH % 10; return 0; }
static int unsupported(void) { return 801; }
int cuGetProcAddress(const char *name, void **found) {
    *found = !strcmp(name, "cuInit") ? (void *)cuInit : (void *)unsupported;
    if (!strcmp(name, "cuDriverGetVersion")) *found = cuDriverGetVersion;
    return 0;
}
"""
ASKING = """
from timing.clocks.devices import select_device
for name in (None, "cuda:1", "cpu", None):
    try:
        print(select_device(name))
    except ValueError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs Linux and gcc")
@pytest.mark.parametrize(
    ("cuda", "arch", "said"), [(12050, 86, "+cu12-py3"), (11080, 86, "update the driver"), (11040, 35, "no device")]
)
def test_the_real_warp_on_an_old_driver(command, monkeypatch, tmp_path, cuda, arch, said):
    if (wp.get_cuda_toolkit_version() or (0,)) < (13,):
        pytest.skip("needs a Warp that is built for CUDA 13")
    subprocess.run(f"gcc -shared -fPIC -DCUDA={cuda} -DARCH={arch} -xc -o libcuda.so.1 -".split(), input=STUB)
    (tmp_path / "libcuda.so").symlink_to("libcuda.so.1")
    (tmp_path / "asking.py").write_text(ASKING)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    default, named, *later = command("asking").stdout.replace("build:\n", "build: ").splitlines()[-4:]
    assert said in named and default == (named if arch > 35 else "cpu") and later == ["cpu", "cpu"]


def test_a_card_that_cuda_13_dropped_gets_the_command_for_its_interpreter(monkeypatch):
    monkeypatch.setattr(installing, "sys", SimpleNamespace(platform="win32", executable=r"C:\Jo Doe\python.exe"))
    monkeypatch.setattr(processes, "sys", installing.sys)
    monkeypatch.setattr(installing, "platform", SimpleNamespace(machine=lambda: "AMD64"))
    monkeypatch.setattr(installing, "importlib", SimpleNamespace(util=SimpleNamespace(find_spec=str)))
    monkeypatch.setattr(wp, "__version__", "1.20.1")
    monkeypatch.setattr(wp, "get_cuda_toolkit_version", lambda: (13, 4))
    monkeypatch.setattr(driver, "version", lambda: 13000)
    monkeypatch.setattr(wp, "is_cuda_available", lambda: True)
    monkeypatch.setattr(devices, "_last_named", None)
    monkeypatch.setattr(devices, "_named_device", lambda name: SimpleNamespace(is_cuda=True, arch=61))
    with pytest.raises(ValueError, match="sm_61") as refusal:
        devices.select_device()
    assert str(refusal.value).endswith(
        ':\nC:/"Jo Doe"/python.exe -m pip install https://github.com/NVIDIA/warp/releases/download/'
        "v1.20.1/warp_lang-1.20.1+cu12-py3-none-win_amd64.whl nvidia-cuda-cupti-cu12"
    )


@windows_lacks("a Unix shell")
def test_a_shell_takes_the_interpreters_path_as_it_stands(monkeypatch, tmp_path):
    (python := tmp_path / "it's $HOME `a b`" / "python").parent.mkdir()
    python.symlink_to(shutil.which("echo"))
    monkeypatch.setattr(installing, "sys", SimpleNamespace(executable=str(python)))
    monkeypatch.setattr(installing, "importlib", SimpleNamespace(util=SimpleNamespace(find_spec=str)))
    assert subprocess.getoutput(installing.install_command("a")) == "-m pip install a"


def test_a_terminal_shows_the_command_on_one_line_of_its_own(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    command = installing.install_command("a" * 60, "b")
    terminal.complain(f"install this:\n{command}")
    assert capsys.readouterr().err.splitlines()[1:] == [command]


def test_a_solver_with_loops_names_the_driver_that_it_needs(monkeypatch):
    from warp_examples.core import devices as solvers

    monkeypatch.setattr(solvers, "select_device", lambda name: SimpleNamespace(is_cuda=True))
    monkeypatch.setattr(wp, "is_conditional_graph_supported", bool)
    assert solvers.checked_device(None, has_loops=False).is_cuda
    with pytest.raises(ValueError, match="R550"):
        solvers.checked_device(None)


SO_12, SO_13 = "nvidia/cuda_cupti/lib/libcupti.so.12", "nvidia/cu13/lib/libcupti.so.13"
DLL_13 = "nvidia/cu13/bin/x86_64/cupti64_13.dll"
TORCHS_12, TORCHS_13 = "torch/lib/cupti64_2025.1.1.dll", "torch/lib/cupti64_2025.3.0.dll"
RUNTIME_12, JAX_13 = "nvidia/cuda_runtime/any", "jax_cuda13_plugin/any"


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize(
    ("cuda", "torch", "files", "wanted"),
    [
        (12, None, [SO_13], None),
        (12, None, [SO_13, SO_12, RUNTIME_12], SO_12),
        (13, None, [SO_12, SO_13, RUNTIME_12, JAX_13], SO_13),
        (13, "12.8", [SO_13, SO_12], SO_12),
        (13, "13.0", [SO_12, SO_13, RUNTIME_12], SO_13),
        (12, None, [SO_13, "lib/libcupti.so.2024.2.1"], "lib/libcupti.so.2024.2.1"),
        (13, "12.8", [DLL_13, TORCHS_12], TORCHS_12),
        (13, "13.0", [DLL_13, TORCHS_13], TORCHS_13),
        (12, "13.0", [DLL_13, TORCHS_13], None),
        (13, "11.8", [DLL_13, "torch/lib/cupti64_2022.3.0.dll"], DLL_13),
        (12, None, [DLL_13, "extras/CUPTI/lib64/cupti64_2025.3.1.dll"], None),
    ],
)
def test_cupti_suits_the_driver_and_the_framework(tmp_path, monkeypatch, cuda, torch, files, wanted, is_loaded):
    for file in [*files, "torch/version.py"]:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(f"cuda: Optional[str] = {torch!r}\n")
    system = "win32" if DLL_13 in files else "linux"
    loaded = [tmp_path / file for file in files if is_loaded and system == "linux"]
    monkeypatch.setattr(cupti_library, "Path", lambda path: tmp_path)  # Every toolkit is this folder.
    monkeypatch.setattr(cupti_library, "_folders_of", lambda package: [tmp_path / package])
    monkeypatch.setattr(cupti_library, "_already_loaded", lambda: loaded)
    monkeypatch.setattr(cupti_library, "sys", SimpleNamespace(platform=system, prefix=""))
    monkeypatch.setattr(cupti_library, "ctypes", SimpleNamespace(CDLL=Path))
    monkeypatch.setattr(driver, "version", lambda: 1000 * cuda)
    if wanted:
        assert cupti_library.load_cupti.__wrapped__() == tmp_path / wanted
    else:
        with pytest.raises(cupti_library.Unavailable, match=r"pip install .*nvidia-cuda-cupti-cu12"):
            cupti_library.load_cupti.__wrapped__()
